"""Compares cells of two workbooks by the rules of SpreadsheetBench's evaluator."""

import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from itertools import product
from typing import NamedTuple

from localagent.documents.tables.rows import column_of, letters
from localagent.documents.tables.workbooks.reading import repacked

_RANGE = r"[A-Z]{1,3}\d{1,7}(?::[A-Z]{0,3}\d{1,7})?|[A-Z]{1,3}:[A-Z]{1,3}"
# The published positions have quotation marks missing or misplaced, and commas in the names of sheets.
_AREA = re.compile(rf"(?:([^!:]+)!)??[' ]*({_RANGE})[' ]*(?:,\s*|\Z)")
_EPOCH, _DAY = datetime(1899, 12, 30), timedelta(days=1)
_LAST_ROW = 1 << 20

_Cells = dict[tuple[int, int], object]


class Area(NamedTuple):
    sheet: str
    """Empty where the position names none."""
    rows: range
    columns: range


def areas_in(position: str) -> tuple[Area, ...]:
    """From text such as `'Sheet 2'!A1:C9,E4`."""
    areas, start, text = [], 0, position.replace("：", ":").replace("$", "").strip()
    while start < len(text):
        if not (found := _AREA.match(text, start)):
            raise ValueError(f"answer_position {position[:60]!r} is not a list of ranges")
        corners = re.findall(r"(?=\w)([A-Z]*)(\d*)", found[2])
        columns = [column_of(name) + 1 for name, _ in corners if name]
        rows = [int(digits) for _, digits in corners if digits] or [1, _LAST_ROW]
        spans = (range(min(numbers), max(numbers) + 1) for numbers in (rows, columns))
        areas.append(Area(_unquoted(found[1] or ""), *spans))
        start = found.end()
    return tuple(areas)


def _unquoted(sheet: str) -> str:
    return sheet.strip().strip("'").replace("''", "'")


def _title(sheet: str, titles: Iterable[str]) -> str:
    """The sheet's name as a workbook has it, or nothing."""
    return next((title for title in titles if title.strip().casefold() == sheet.strip().casefold()), "")


def differences(wanted: bytes, found: bytes, areas: tuple[Area, ...], sheet: str = "") -> Iterator[str]:
    """The first wrong cell of each area. One that names no sheet is on `sheet`, or failing that the first.

    Native code reads the files, so run this in a worker.
    """
    wanted, found = (repacked(data).getvalue() for data in (wanted, found))
    right, own = _sheets(wanted), _sheets(found)
    calculated_goal, calculated = _calculator(wanted), _calculator(found)
    for area in areas:
        name = area.sheet or _title(_unquoted(sheet), right) or next(iter(right))
        title, own_title = _title(name, right), _title(name, own)
        if not (title and own_title):
            yield f"{'the workbook' if title else 'the right answer'} has no sheet {name!r}"
            continue
        cells, stored = right[title], own[own_title]
        # Below the last value of either, a whole column has nothing to compare.
        last = max((row for row, _ in (*cells, *stored)), default=0)
        rows = range(1, last + 1) if len(area.rows) == _LAST_ROW else area.rows
        for row, column in product(rows, area.columns):
            goal, value = cells.get((row, column)), stored.get((row, column))
            # The makers let Excel calculate first, so a formula's stored value may be absent or stale.
            if goal is None:
                goal = calculated_goal(title, row, column, None)
            if value is None or _comparable(value) != _comparable(goal):
                value = _typed(calculated(own_title, row, column, value), goal)
            if _comparable(value) != _comparable(goal):
                yield f"{title}!{letters(column - 1)}{row} has {value!r:.60} in place of {goal!r:.60}"
                break


def _sheets(data: bytes) -> dict[str, _Cells]:
    """The stored values, by row and column from 1."""
    from python_calamine import CalamineWorkbook, CellError, SheetTypeEnum

    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    sheets: dict[str, _Cells] = {}
    for entry in book.sheets_metadata:
        if entry.typ == SheetTypeEnum.WorkSheet:
            sheet = book.get_sheet_by_name(entry.name, load_merged_cells=False)
            rows = sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
            sheets[entry.name] = {
                (row, column): value.value if isinstance(value, CellError) else value
                for row, values in enumerate(rows, 1)
                for column, value in enumerate(values, 1)
                if value is not None
            }
    return sheets


def _calculator(data: bytes) -> Callable[[str, int, int, object], object]:
    """Gives the value of a cell's formula, or else the stored value that it is handed."""
    from localagent.documents.tables.workbooks.book import CellError
    from localagent.documents.tables.workbooks.calculating import Calculator, open_book

    book = open_book(data, "the workbook")
    calculator = Calculator(book)
    values = calculator.calculate(calculator.formulas).values

    def calculated(sheet: str, row: int, column: int, stored: object) -> object:
        value = values.get((book.titles.index(sheet), row - 1, column - 1), stored)
        return value.value if isinstance(value, CellError) else value

    return calculated


def _typed(value: object, goal: object) -> object:
    """A calculated date or time is a count of days."""
    if isinstance(value, int | float) and isinstance(goal, date | time | timedelta) and 0 <= value < 2e6:
        span = timedelta(seconds=round(value * 86400))
        if isinstance(goal, timedelta):
            return span
        return (_EPOCH + span).time() if isinstance(goal, time) else _EPOCH + span
    return value


def _comparable(value: object) -> object:
    """Numbers count to two places, also as text. Dates count to the day, and times to the minute."""
    if isinstance(value, date):
        moment = value if isinstance(value, datetime) else datetime.combine(value, time())
        return float(round((moment - _EPOCH) / _DAY))
    if isinstance(value, time):
        return f"{value:%H:%M}"
    if isinstance(value, int | float | str):
        with suppress(ValueError):
            return round(float(value), 2)
    return "" if value is None else value
