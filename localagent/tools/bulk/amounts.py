"""Finds the amounts in a text, with their signs and currencies, and what each means under either mark."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import NamedTuple

from localagent.documents.tables.numbers import is_currency
from localagent.workspace.cells import NUMBER

_RUN = re.compile(r"(?:(?<![\w.])\.)?\d+(?:[.,'’٫٬，．]\d+|[ \u00a0\u202f\u2009]\d{3}(?!\d))*")
_PLAIN = str.maketrans("٫٬，．\u2009", ".,,. ")
_MINUS = "[-−–△▲]"
_SIGN = r"[^\s\d()\[\]|:;,=*+−–-]{1,4}"
_BEFORE = re.compile(
    rf"(?P<open>\()?(?P<minus>(?<![\w-]){_MINUS})?(?:(?<![^\W\d])(?P<sign>{_SIGN})\s?)?(?P<inner>(?<!-){_MINUS})?$"
)
_AFTER = re.compile(
    rf"(?P<minus>{_MINUS}(?![\w-]))?(?:[.,][-–—]{{1,2}})?(?:[^\S\n]?(?P<sign>{_SIGN})(?![^\W\d]))?(?P<close>\))?"
)
_IN_A_CODE = re.compile(r"\d[-/:]\d")
_SCALE = re.compile(
    r"(?i)[^\S\n]?(?:[mb]il+(?:[ijh][oõaã]|[oó]n)|thousand|tausend|lakh|crore|милли|тыс"
    r"|(?:mio|mrd|mln|mld|bn|tsd|tys|млн|млрд)\b|[万萬亿億千만억])|(?-i:[kKM])\b"
)
_CENTS = re.compile(r"\d([.,])\d\d$")
_LONGEST = 30


class Amount(NamedTuple):
    start: int
    end: int
    """With `start`, it takes in the sign and the currency."""
    digits: str
    readings: dict[str, Decimal]
    """By decimal mark, and without the sign."""
    negative: bool
    bracketed: bool
    currency: str
    scaled: bool
    """A word such as "million" follows it."""
    within: str
    """The longer number that it may be a part of."""


def amounts(text: str) -> Iterator[Amount]:
    """Whole numbers only: not the parts of a date, a time or a code."""
    for run in _RUN.finditer(text):
        start, end = run.span()
        if (start > 1 and _IN_A_CODE.match(text, start - 2)) or _IN_A_CODE.match(text, end - 1):
            continue
        if whole := _readings(run[0]):
            yield from _amount(text, start, end, "")
        # In 2 100.00, the 2 is often a quantity. Those who group with spaces seldom write a point.
        if not whole or (" " in run[0] and "." in run[0]):
            for word in re.finditer(r"\S+", run[0]):
                cells = [word] if _readings(word[0]) else re.compile("[^,]+").finditer(run[0], *word.span())
                for cell in cells:
                    yield from _amount(text, start + cell.start(), start + cell.end(), run[0] * bool(whole))


def decimal_marks(found: Iterable[Amount]) -> Counter[str]:
    """How often each mark stands before cents."""
    return Counter(cents[1] for amount in found if (cents := _CENTS.search(amount.digits)))


def _is_currency(sign: str) -> bool:
    return is_currency(sign.rstrip(".。")) or sign.rstrip("。") in ("円", "元", "원")


def _readings(written: str) -> dict[str, Decimal]:
    plain = _ascii(written)
    if len(plain) > _LONGEST or re.match(r"0[\d ]", plain):
        return {}
    marks = [mark for mark in ".," if NUMBER[mark].fullmatch(plain)]
    marks = [plain[1]] if re.match("0[.,]", plain) and plain[1] in marks else marks
    return {mark: Decimal(re.sub(f"[^0-9{mark}]", "", plain).replace(",", ".")) for mark in marks}


def _ascii(written: str) -> str:
    return re.sub(r"\d", lambda digit: str(unicodedata.digit(digit[0])), written.translate(_PLAIN))


def _amount(text: str, start: int, end: int, within: str) -> Iterator[Amount]:
    digits, line = _ascii(text[start:end]), text.rfind("\n", 0, start) + 1
    before, after = _BEFORE.search(text, max(line, start - 8), start), _AFTER.match(text, end)
    assert before and after, "all of their parts are optional"
    leading, trailing = (
        found["sign"] if _is_currency(found["sign"] or "") else "" for found in (before, after)
    )
    glued = text[start - 1 : start].isascii() and text[start - 1 : start].isalpha()
    # OCR drops the space in TOTAL 4.80, but the 4 of A4 is no amount.
    if not (readings := _readings(digits)) or (glued and not leading and digits.isdigit()):
        return
    if before["sign"] and not leading:
        # Only what follows that word counts. A hyphen right after it is no minus, as in INV-1042.
        before = _BEFORE.search(text, before.end("sign") + text[before.end("sign")].isspace(), start)
        assert before
        apart = not text[max(0, start - 2) : start - 1].isalnum()
    else:
        apart = bool(leading) or not text[max(0, start - 2) : max(0, start - 1)].isalnum()
    minus = bool(before["minus"] or (before["inner"] and apart))
    bracketed = bool(before["open"] and after["close"])
    first = (
        before.start() + bool(before["open"] and not bracketed) if leading or minus or bracketed else start
    )
    last = after.end() if bracketed else after.end("sign") if trailing else max(end, after.end("minus"))
    if leading.endswith(".") and leading.isupper() and len(digits) == 2 and text[start - 1] == ".":
        within = f".{digits}"  # Rs.50 is fifty, but a till prints USD.50 for a half.
    negative, scaled = minus or bool(after["minus"]), bool(_SCALE.match(text, end))
    currency = (leading or trailing).rstrip(".。")
    yield Amount(first, last, digits, readings, negative, bracketed, currency, scaled, within)
