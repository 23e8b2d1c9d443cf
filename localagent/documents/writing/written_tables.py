"""Reads the CSV or Markdown tables that a model wrote as the sheets of a workbook."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from functools import partial
from typing import NoReturn

from localagent.contracts.errors import ToolError
from localagent.documents.tables.cells import amount, marks
from localagent.documents.tables.workbooks.references import address, sheet_prefix
from localagent.documents.writing import markdown
from localagent.documents.writing.blocks import Block, Code, Listing, Paragraph, Quote, Table
from localagent.documents.writing.cells import as_written
from localagent.documents.writing.workbook import Cell, Sheet, titles_of
from localagent.workspace.cells import DECLARED_DELIMITER, delimiter_of, short

_FORM = "Give CSV whose first line names the columns, or Markdown tables."
_RULER = re.compile(r"(?m)^(?=.*\|)[ |:]*-[- |:]*$")
_FENCE = re.compile(r"\s*```\w*\n(.*\n)```\s*", re.DOTALL)
_CODE = re.compile(r"0\d[\d ]*|\+\d[\d ]{7,}")
_FRACTION = re.compile(r"\D*0([.,])\d+\D*")
_ISO = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d)?)?")
_CLOCK = re.compile(r"\d\d:\d\d(:\d\d)?")
_DAY = re.compile(r"(\d\d?)([./])(\d\d?)\2(\d{4})")

_Grid = list[list[str]]


def sheets_of(text: str) -> tuple[list[Sheet], list[str]]:
    """Also gives a note on each column that stays text because it could be read in two ways."""
    text = markdown.clean(text)
    text = fenced[1] if (fenced := _FENCE.fullmatch(text)) else text
    if re.match(r'\s*(\[\s*[{[]|\{\s*")', text):
        raise ToolError(f"A workbook is not made from JSON. {_FORM}")
    delimiter = "" if _RULER.search(text) else delimiter_of(text.lstrip("\n"))
    grids = {"Sheet1": _from_csv(text.lstrip("\n"), delimiter)} if delimiter else _from_markdown(text)
    sheets, notes = [], list[str]()
    for name, (header, *rows) in grids.items():
        shown = {_mark(cell) for row in rows for cell in row} - {""}
        usual = shown.pop() if len(shown) == 1 else "." if delimiter == "," else ""
        columns = [_column(title, cells, usual, notes) for title, *cells in zip(header, *rows, strict=True)]
        sheets.append(Sheet(name, header, list(zip(*columns, strict=True))))
    return sheets, notes


def without_formulas(sheets: Sequence[Sheet]) -> tuple[list[Sheet], dict[str, str]]:
    """The sheets with a blank for each cell that is written as a formula, and those by their address."""
    blanked, formulas = [], {}
    for sheet, title in zip(sheets, titles_of(sheets), strict=True):
        rows = [list(row) for row in sheet.rows]
        for number, row in enumerate(rows, 1):
            for column, cell in enumerate(row):
                if isinstance(cell, str) and cell.startswith("=") and any(map(str.isalnum, cell)):
                    formulas[sheet_prefix(title) + address(number, column)], row[column] = cell, None
        blanked.append(sheet._replace(rows=rows))
    return blanked, formulas


def _from_csv(text: str, delimiter: str) -> _Grid:
    text = text[declared.end() :] if (declared := DECLARED_DELIMITER.match(text)) else text
    try:
        lines = csv.reader(io.StringIO(text.rstrip("\n")), delimiter=delimiter, skipinitialspace=True)
        rows = [[cell.strip() for cell in row] for row in lines] or [[]]
    except csv.Error as error:
        raise ToolError(f"The CSV is not valid: {error}.") from None
    width = len(rows[0])
    for number, row in enumerate(rows, 1):
        if any(row[width:]):
            raise ToolError(
                f"Row {number} has more cells than the first, which has {width}. {_FORM} "
                f"Put a cell that holds {delimiter!r} in double quotes."
            )
    return [[*row, *[""] * width][:width] for row in rows]


def _from_markdown(text: str) -> dict[str, _Grid]:
    """Each table is a sheet, named by the heading above it. Any other text gets a sheet of its own."""
    grids: dict[str, _Grid] = {}
    rest, before = list[str](), None
    # A formula's * is no mark.
    text = re.sub(r"(?<=\|) *=[^|\n]*", lambda cell: re.sub(r"(?<!\\)([*_])", r"\\\1", cell[0]), text)
    for block in _leaves(markdown.parse(text, _no_picture).blocks):
        if isinstance(block, Table):
            name = (
                rest.pop() if isinstance(before, Paragraph) and before.heading else f"Sheet{len(grids) + 1}"
            )
            grid = [[cell.text for cell in row] for row in block.rows]
            grids[name + " " * len(grids)] = grid if block.headed else [[""] * len(grid[0]), *grid]
        elif isinstance(block, Paragraph | Code):
            rest.append(block.text)
        before = block
    if not grids:
        raise ToolError(f"A table's row of dashes must have as many cells as its header. {_FORM}")
    return grids | ({"Notes": [[line] for line in rest]} if rest else {})


def _leaves(blocks: Sequence[Block]) -> Iterator[Block]:
    for block in blocks:
        if isinstance(block, Listing):
            yield from _leaves([inner for item in block.items for inner in item])
        else:
            yield from _leaves(block.blocks) if isinstance(block, Quote) else [block]


def _no_picture(name: str) -> NoReturn:
    raise ToolError(f"A workbook is made from tables alone, so leave out {short(name)}. chart adds a chart.")


def _mark(cell: str) -> str:
    """The decimal mark that the cell alone shows, if any."""
    if len(found := marks(cell)) == 1:
        return found[0]
    return fraction[1] if found and (fraction := _FRACTION.fullmatch(cell)) else ""


def _column(title: str, cells: list[str], usual: str, notes: list[str]) -> list[Cell]:
    numbers = [cell for cell in cells if marks(cell)]
    if any(map(_CODE.fullmatch, cells)) or _are_sections(numbers):
        return list(cells)
    shown = set(map(_mark, numbers)) - {""}
    mark = shown.pop() if len(shown) == 1 else "" if shown else usual
    either = next((cell for cell in numbers if not _mark(cell) and re.search(r"\d[.,]\d", cell)), "")
    if either and not mark and not shown and "," in either and not re.search(r",\d+ ?€", either):
        mark = "."
    if either and not mark:
        notes.append(
            f"{short(title)} is saved as text, since {either} could have decimals or thousands. "
            "For numbers, write them like 1250 or 1.25."
        )
        return list(cells)
    days = [found for cell in cells if (found := _DAY.fullmatch(cell))]
    orders = {"dmy" for day in days if int(day[1]) > 12 or day[2] == "."}
    orders |= {"mdy" for day in days if int(day[3]) > 12}
    if days and len(orders) != 1:
        notes.append(
            f"{short(title)} is saved as text, since it does not show which part of {days[0][0]} is the day. "
            "For dates, write them like 2024-12-31."
        )
    read: Callable[[str], Cell] = partial(_cell, mark=mark or ".", order="".join(orders))
    return list(map(read, cells))


def _are_sections(numbers: list[str]) -> bool:
    """As 1.1 and 1.10, which as numbers would be the same."""
    return any(f"{cell}0" in numbers for cell in numbers[:1000] if re.fullmatch(r"\d+\.\d", cell))


def _cell(text: str, mark: str, order: str) -> Cell:
    with suppress(ValueError):
        if found := _ISO.fullmatch(text):
            return datetime.fromisoformat(text) if found[1] else date.fromisoformat(text)
        if _CLOCK.fullmatch(text):
            return time.fromisoformat(text)
        if (found := _DAY.fullmatch(text)) and order in ("dmy", "mdy"):
            day, month = (found[1], found[3]) if order == "dmy" else (found[3], found[1])
            return date(int(found[4]), int(month), int(day))
    if not (mark := _mark(text) or mark) or mark not in marks(text) or re.search(r"\d[eE]", text):
        return text
    value = amount(text, mark)
    return as_written(text, value if mark in text else int(value))
