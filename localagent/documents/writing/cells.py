"""Turns the text of a query's result into the numbers, dates and times that it stands for."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal

from localagent.documents.tables.cells import amount, figure, marks
from localagent.documents.tables.result import INTERVAL, Result
from localagent.documents.writing.workbook import Cell, Formatted

_AFFIXES = re.compile(r"([^\d*†‡§[]*?)[.,]?\d(?:[\d.,'’\s]*\d)?([^\d*†‡§[]*)")
_BARE = re.compile(r"[-+]?[\d.,]+(?:[eE][-+]?\d+)?")
_SIGNS = re.compile(r'[-+−–()"\\]|^[.,]$')
_FIXED_PLACES = 4


def columns_of(result: Result) -> list[list[Cell]]:
    """A cell that its column's kind does not fit, such as "pending" among amounts, stays as it is written."""
    columns = []
    for place, (_, kind) in enumerate(result.columns):
        texts = [row[place] for row in result.rows]
        if meant := result.meant.get(place):
            columns.append(list(map(as_written, texts, _values(*meant))))
        else:
            columns.append(_values(kind, texts))
    return columns


def as_written(text: str | None, value: Cell) -> Cell:
    """`value`, shown with the currency, unit or percent sign that its `text` has."""
    if text is None or value is None:
        return text
    if isinstance(value, bool):
        return value if text.lower() in ("true", "false") else text
    if not isinstance(value, int | float | Decimal) or _BARE.fullmatch(text):
        return value
    if not (found := _AFFIXES.fullmatch(text)):
        return text
    before, after = (_SIGNS.sub("", affix) for affix in found.groups())
    if not (before + after).strip():
        return value
    number = value if isinstance(value, Decimal) else Decimal(figure(value))
    if after.strip() == "%":
        # A workbook's 15% is 0.15 already, and a text file's is 15.
        if any(amount(text, mark) == number for mark in marks(text)):
            number = number.scaleb(-2)
        return Formatted(number, f"0{_places(number.scaleb(2))}%")
    before, after = (f'"{affix}"' * bool(affix) for affix in (before.lstrip(), after.rstrip()))
    return Formatted(value, f"{before}#,##0{_places(number)}{after}")


def _places(number: Decimal) -> str:
    return f".{'0' * -int(number.as_tuple().exponent)}".removesuffix(".")


def _values(kind: str, texts: Sequence[str | None]) -> list[Cell]:
    make = _maker(kind, [text for text in texts if text is not None])

    def value(text: str) -> Cell:
        with suppress(ValueError, OverflowError):  # Such as a date before the year 1.
            return make(text)
        return text

    return [None if text is None else value(text) for text in texts]


def _maker(kind: str, texts: list[str]) -> Callable[[str], Cell]:
    if kind.endswith(("INT", "INTEGER")):
        return int
    if kind.startswith("DECIMAL") and kind.endswith(")"):
        # A product has all the places of both factors, and most of them are zeros.
        places = max((len(text.partition(".")[2].rstrip("0")) for text in texts), default=0)
        return float if places > _FIXED_PLACES else lambda text: _cut(text, max(places, 2))
    if kind in ("DOUBLE", "FLOAT"):
        return lambda text: float(figure(float(text)))
    if kind == "DATE" or (kind == "TIMESTAMP" and all(text.endswith(" 00:00:00") for text in texts)):
        return lambda text: date.fromisoformat(text.removesuffix(" 00:00:00"))
    makers: dict[str, Callable[[str], Cell]] = {
        **dict.fromkeys(("INTERVAL", "HOURS", "MINUTES"), _duration),
        "TIMESTAMP": datetime.fromisoformat,
        "TIME": time.fromisoformat,
        "BOOLEAN": lambda text: text == "true",
    }
    return makers.get(kind, str)


def _cut(text: str, places: int) -> Decimal:
    whole, _, fraction = text.partition(".")
    return Decimal(f"{whole}.{fraction[:places]}")


def _duration(text: str) -> Cell:
    if not (found := INTERVAL.fullmatch(text + " 0:00:00" * text.endswith(("day", "days")))):
        return text
    days, sign, hours, minutes, seconds = found.groups()
    clock = timedelta(hours=int(hours), minutes=int(minutes), seconds=float(seconds))
    return timedelta(int(days or 0)) + (-clock if sign else clock)
