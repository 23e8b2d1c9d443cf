"""Finds the cells of CSV and TSV text that a spreadsheet would run as formulas."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import PurePath
from typing import NamedTuple

from localagent.config.encodings import BOM, decode
from localagent.contracts.errors import ToolError
from localagent.contracts.text import FORMULA_SIGNS
from localagent.workspace import disk
from localagent.workspace.cells import CURRENCY, delimiter_of, is_number, listed
from localagent.workspace.draft import Entry
from localagent.workspace.text import open_text

# Excel also opens plain text under the name .xls.
_TABBED, _TABLES = (".tsv", ".tab"), (".csv", ".xls")
_HEAD = 1 << 16
_BLANK = r"\s\x00-\x1f\u200b\ufeff"
_LEAD = re.compile(f"[{_BLANK}]*+")
_OPENING = re.compile(r'(?: *"+)?')
_QUANTITY = re.compile(
    rf"[-+] ?{CURRENCY}?[.,]?\d[\d.,:'’\s]*+(?:[eE][-+]?\d+)?"
    r"[%‰°]?[^\W\d_]{0,8}[²³]?(?:/[a-z]{1,3})?\.?"
    r"|[-+]?\d+\.\d+[,;] ?-?\d+\.\d+"
)
_PHONE = re.compile(r"(?i)\+(?=(?:\D*+\d){7})[\d\s().\-‐‑–/]++(?:(?:x|ext\.?|#) ?\d+)?")
_CALL = re.compile(r"(?<![\w.])([\w.]++)\s*+\(")
_OTHER_PROGRAM = re.compile(r"\|[^|!]*+!|['\[](?:\\\\|//|\w++://)")
# No formula goes on after a quote that follows a word, so that quote ends the cell which holds it.
_CLOSED = re.compile(r'[^"]*[\w.!?)]"')
_CALCULATING = re.compile(
    r"(?i)(?:SUM|COUNT|AVERAGE|MIN|MAX)(?:A|IFS?)?|SUMPRODUCT|SUBTOTAL|PRODUCT|MEDIAN|STDEV(?:\.[PS])?|RANK"
    r"|ROUND(?:UP|DOWN)?|ABS|INT|MOD|SQRT|POWER|EXP|LN|LOG|PMT|NPV|IRR|IF(?:S|ERROR)?|AND|OR|NOT|ISBLANK"
    r"|[VHX]?LOOKUP|INDEX|MATCH|CONCAT(?:ENATE)?|LEFT|RIGHT|MID|LEN|TRIM|UPPER|LOWER|TEXT|VALUE"
    r"|DATE(?:DIF)?|DAYS?|MONTH|YEAR|TODAY|NOW|WEEKDAY"
)


class Formula(NamedTuple):
    start: int
    """Where in the text an apostrophe makes it plain text."""
    cell: str
    reaches_out: bool
    """Whether it may do more than calculate, such as open an address or start a program."""


def is_table(name: str) -> bool:
    return PurePath(name).suffix.lower() in (*_TABBED, *_TABLES)


def new_formulas(name: str, text: str) -> list[Formula]:
    """The formulas in a new file's `text`. Empty unless `name` is that of a table."""
    return compare(name, text, "")[0]


def compare(name: str, text: str, before: str) -> tuple[list[Formula], int]:
    """The new formulas, and how many of the old ones are gone."""
    if not is_table(name):
        return [], 0
    delimiters = _delimiters(name, text)
    found = _formulas(text, delimiters)
    old = _formulas(before, delimiters) if found else []
    # Of equal formulas, the old one is that which stands as far from the start or the end as before.
    places = {
        (formula.cell, formula.start + shift) for formula in old for shift in (0, len(text) - len(before))
    }
    left, new = Counter(formula.cell for formula in old), []
    for formula in sorted(found, key=lambda formula: (formula.cell, formula.start) not in places):
        left[formula.cell] -= 1
        if left[formula.cell] < 0:
            new.append(formula)
    return sorted(new), (+left).total()


def as_text(text: str, formulas: list[Formula]) -> str:
    starts = [formula.start for formula in formulas]
    return "'".join(text[start:end] for start, end in zip([0, *starts], [*starts, len(text)], strict=True))


def described(formulas: list[Formula]) -> str:
    """Formulas in words for a message, such as `2 formulas: =A1, =A2`."""
    count = f"{len(formulas)} formula{'s' * (len(formulas) != 1)}"
    return f"{count}: {listed([formula.cell for formula in formulas], 3)}"


def caution_for_name(old: str, entry: Entry, name: str) -> str:
    """Why giving the file `old` this name needs a person, if it does. It quotes nothing from the file."""
    if not is_table(name) or is_table(old) or entry.kind != "file":
        return ""
    try:
        if entry.real and entry.data is None:
            with open_text(entry.real, old) as file:
                text = file.read(disk.MAX_EDITED)
        else:
            text = decode(entry.data or b"")
    except (ToolError, OSError):
        return ""
    return f"A spreadsheet would run cells of {name} as formulas." if new_formulas(name, text) else ""


def _delimiters(name: str, text: str) -> str:
    """The file's own, and then those with which a spreadsheet in another country would open it."""
    tabbed = PurePath(name).suffix.lower() in _TABBED and "\t" in text
    own = "\t" if tabbed else delimiter_of(re.sub(r"\r\n?", "\n", text[:_HEAD]).removeprefix(BOM))
    return "".join(dict.fromkeys(f"{own},;\t"))


def _formulas(text: str, delimiters: str) -> list[Formula]:
    own, others = delimiters[0], delimiters[1:]
    found = {
        start: Formula(start, cell, _reaches_out(cell)) for start, cell in _cells(text, own) if _runs(cell)
    }
    header = text[:_HEAD].partition("\n")[0]
    for other in others:
        for start, cell in _cells(text, other):
            # Read this way it is part of a cell, so only what is clearly meant as a formula counts.
            head = cell.partition(own)[0]
            # A tab before a formula is part of its cell, which needs no second apostrophe.
            if other == "\t" and start - 1 in found:
                start -= 1
            if _runs(head) or ('"' in head and not any(map(str.isalnum, head))):
                if _reaches_out(head if _CLOSED.fullmatch(head) else cell):
                    found[start] = Formula(start, found[start].cell if start in found else cell, True)
                elif (
                    (other != "," or other in header)
                    and text[start - 1] == other
                    and (cell[0] == "=" or (other == ";" and text[start] == cell[0] and _runs(head)))
                ):
                    found.setdefault(start, Formula(start, cell, False))
    return list(found.values())


def _cells(text: str, delimiter: str) -> Iterator[tuple[int, str]]:
    """Each cell that begins with a formula's sign, without its quotes and the blanks around it."""
    ends = re.escape(delimiter) + r"\r\n"
    quoted = r'"((?:[^"]++|"")*+)"?'
    bare = rf'(?:(?![{ends}])[{_BLANK}"])*+(?=[{FORMULA_SIGNS}])'
    first = int(text.startswith(BOM))
    for match in re.finditer(rf"(?<![^{ends}])(?:{quoted}|{bare})([^{ends}]*+)", text[first:]):
        cell = (match[1] or "").replace('""', '"') + match[2]
        cell = _LEAD.sub("", cell, 1).rstrip()
        if cell and cell[0] in FORMULA_SIGNS:
            opening = _OPENING.match(match[0])
            yield first + match.start() + (opening.end() if opening else 0), cell


def _runs(cell: str) -> bool:
    """Whether a spreadsheet would run the cell.

    Signs alone, amounts and phone numbers can do nothing, and an apostrophe would spoil them.
    """
    if not any(map(str.isalnum, cell)):
        return False
    cell = cell.replace("＋", "+").replace("－", "-").removesuffix('"')
    return not (len(cell) < 60 and (_QUANTITY.fullmatch(cell) or _PHONE.fullmatch(cell) or is_number(cell)))


def _reaches_out(cell: str) -> bool:
    return bool(_OTHER_PROGRAM.search(cell)) or not all(map(_CALCULATING.fullmatch, _CALL.findall(cell)))
