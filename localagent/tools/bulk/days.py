"""Finds the dates in a text, in any language, with what each means under each order of day and month."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from functools import lru_cache
from typing import NamedTuple

from localagent.documents.tables import cldr

ANY_ORDER = ""
_END = r"(?:(?![.,]?\d)|(?=\d\d:\d\d))"
"""OCR can drop the space before a time."""
_CELL = r"(?:(?<=\d{4})|(?<=\d{4}\D\d\d\D\d\d))(?=,)"
"""After a date with a whole year, a comma ends a CSV file's cell."""
_NUMERIC = re.compile(rf"(?<!\d)(\d{{4}}|\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{{4}}|\d\d?)(?!\2\d)(?:{_END}|{_CELL})")
_EASTERN = re.compile(r"(?<!\d)(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?)(?!\d) ?[日일号]?")
_DAY = r"(?<![\d.,])(?P<day>\d\d?)(?:st|nd|rd|th|er|º)?"
_MONTH = r"(?P<month>[^\s\d.,;:()|*/-]{3,14})"
_GAP = r"[\s.,/-]{0,3}"
_WORDED = (
    re.compile(rf"{_DAY}{_GAP}(?:de |of )?{_MONTH}{_GAP}(?:del? |')?(?P<year>\d{{4}}|\d\d(?!:)){_END}"),
    re.compile(rf"(?<![^\W\d]){_MONTH}{_GAP}{_DAY.partition(')')[2]}[\s.,/-]{{1,3}}(?P<year>\d{{4}}){_END}"),
    re.compile(rf"(?<!\d)(?P<year>\d{{4}})(?:\.| m\.| gada)?[ -]{_MONTH}\.?[ -](?P<day>\d\d?)(?![\d:])"),
)
_IDEOGRAPHS = re.compile("[\u3040-\u9fff\uac00-\ud7af]")
_YEARS, _AHEAD = range(1000, 2200), 15


class Day(NamedTuple):
    start: int
    end: int
    readings: dict[str, date]
    """By order, such as `dmy`. One that can be read in no other order is under `ANY_ORDER`."""
    short_year: bool = False


def days(text: str) -> list[Day]:
    """Those with a day, a month and a year. Where two overlap, the earlier kind above stands."""
    found: list[Day] = []
    for day in (*_numeric(text), *_worded(text)):
        if day.readings and not any(day.start < other.end and other.start < day.end for other in found):
            found.append(day)
    return sorted(found)


def _numeric(text: str) -> Iterator[Day]:
    for found in _EASTERN.finditer(text):
        yield Day(*found.span(), _valid({ANY_ORDER: found.groups()}))
    eastern = bool(_IDEOGRAPHS.search(text))
    for found in _NUMERIC.finditer(text):
        first, mark, second, last = found.groups()
        if re.fullmatch(rf"\d\{mark}", text[max(0, found.start() - 2) : found.start()]):
            continue  # It is the end of a longer code.
        if len(first) == 4:
            yield Day(*found.span(), _valid({ANY_ORDER: (first, second, last)} if len(last) < 3 else {}))
            continue
        readings = _valid({"dmy": (last, second, first), "mdy": (last, first, second)})
        # No country writes the month first with points.
        if mark == "." and "dmy" in readings:
            readings.pop("mdy", None)
        if len(last) < 4 and (mark == "-" or eastern):
            early = _valid({"ymd": (first, second, last)})
            readings |= {order: day for order, day in early.items() if -_AHEAD < day.year - _now() <= 1}
        yield Day(*found.span(), readings, len(last) < 4)


def _worded(text: str) -> Iterator[Day]:
    for pattern in _WORDED:
        at = 0
        while found := pattern.search(text, at):
            at = found.end() if (month := _month(found["month"])) else found.end("month")
            if month:
                parts = found["year"], str(month), found["day"]
                yield Day(*found.span(), _valid({ANY_ORDER: parts}), len(found["year"]) < 4)


@lru_cache(4096)
def _month(word: str) -> int:
    return cldr.month_in(cldr.words(word), cldr.month_words([word]))


def _now() -> int:
    return date.today().year


def _valid(readings: dict[str, tuple[str, ...]]) -> dict[str, date]:
    """A year of two digits lies at most `_AHEAD` years in the future."""
    valid, latest = dict[str, date](), _now() + _AHEAD
    for order, (year, month, day) in readings.items():
        number = latest - (latest - int(year)) % 100 if len(year) == 2 else int(year)
        with suppress(ValueError):
            valid |= {order: date(number, int(month), int(day))} if number in _YEARS else {}
    return valid
