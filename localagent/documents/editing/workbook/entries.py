"""Reads a call's `cells` into what each cell is to get."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches

from localagent.contracts.errors import ToolError
from localagent.documents.editing.workbook.blocks import Blocks
from localagent.documents.editing.workbook.parts import EditedBook
from localagent.documents.tables.cells import key as plain_key
from localagent.documents.tables.rows import letters
from localagent.documents.tables.workbooks.book import Address
from localagent.documents.tables.workbooks.references import (
    LAST_COLUMN,
    LAST_ROW,
    Area,
    address,
    area_of,
    title_in,
)
from localagent.workspace.cells import listed, short

MAX_CELLS = 200_000
Scalar = str | float | bool | None
_OPEN = re.compile(r"(\$?[A-Za-z]{1,3}\$?\d+):(\$?[A-Za-z]{1,3})")
_TITLE = re.compile(r"(?i)(?!history$|')[^][:*?/\\\x00-\x1f\ud800-\udfff]+(?<!')")
_FORMS = 'Use addresses such as "D1", "D2:D40", "D2:D" for the rest of a column, or "Sheet 2!B3".'


@dataclass
class Entry:
    """One member of `cells`."""

    key: str
    title: str
    """Of its sheet, if it names one."""
    area: Area
    rows: list[list[Scalar]] | None
    """A list's values. Without one, all cells get `value`."""
    value: Scalar = None
    open: bool = False
    """It goes on to the last row of its table."""
    tab: int = 0
    cells: list[Address] = field(default_factory=list)
    """Those that it sets in the end."""


def read_entries(
    cells: Mapping[str, object], sheet: str, names: Mapping[tuple[int, str], str]
) -> list[Entry]:
    if not cells:
        raise ToolError('cells is empty. Give addresses with their values, such as {"D1": "Sum"}.')
    entries = [
        _entry(key, value, sheet, names.get((-1, key.casefold()), key)) for key, value in cells.items()
    ]
    _check_count(sum(entry.area.size for entry in entries))
    return entries


def _check_count(cells: int) -> None:
    if cells > MAX_CELLS:
        raise ToolError(
            f"That is {cells:,} cells, and one call sets at most {MAX_CELLS:,}. Give smaller ranges."
        )


def _entry(key: str, value: object, sheet: str, target: str) -> Entry:
    prefix, _, cells = target.replace("：", ":").strip().rpartition("!")
    cells = cells.replace(" ", "")
    is_open = _OPEN.fullmatch(cells)
    area = area_of(f"{is_open[1]}:{is_open[2]}{re.sub(r'[^0-9]', '', is_open[1])}" if is_open else cells)
    if not area or area.bottom - area.top == LAST_ROW or area.right - area.left == LAST_COLUMN:
        raise ToolError(f"{short(key)!r} is not a cell or a range of cells. {_FORMS}")
    title = title_in(prefix.strip()) or sheet
    if not isinstance(value, list):
        return Entry(key, title, area, None, _scalar(key, value), bool(is_open))
    downward = area.left == area.right and (bool(is_open) or area.size > 1)
    if not all(isinstance(row, list) for row in value):
        value = [[item] for item in value] if downward else [value]
    rows = [[_scalar(key, item) for item in row] for row in value]
    height, width = len(rows), max(map(len, rows), default=0)
    needed = Area(area.top, area.left, area.top + height - 1, area.left + width - 1)
    if not width or needed.bottom > LAST_ROW or needed.right > LAST_COLUMN:
        raise ToolError(f"The list for {short(key)} is empty, or goes past the edge of the sheet.")
    if needed != area and (needed.right != area.right if is_open else area.size > 1):
        raise ToolError(
            f"The list for {short(key)} would fill {needed}. Give as many values as the range has cells, "
            "or name only the first cell: a list is a row, and a list of lists is several."
        )
    return Entry(key, title, needed, rows)


def _scalar(key: str, value: object) -> Scalar:
    if value is None or isinstance(value, str | int | float):
        return None if value == "" else value
    raise ToolError(
        f'{short(key)} needs text, a number, a formula such as "=B2*C2", a list of those, or null.'
    )


def find_sheets(book: EditedBook, entries: list[Entry]) -> list[int]:
    """Gives each entry its sheet, and adds those that are missing. It returns the added ones."""
    new, first = [], min(book.sheets.keys() - book.hidden or book.sheets)
    for entry in entries:
        alike = [
            tab
            for tab, title in enumerate(book.titles)
            if title.strip().casefold() == entry.title.strip().casefold()
        ]
        if not entry.title:
            entry.tab = first
        elif (tab := book.tab(entry.title)) is not None or alike:
            entry.tab = alike[0] if tab is None else tab
        else:
            _check_new(book, entry.title, [each for each in entries if each.title == entry.title])
            new.append(book.add_sheet(entry.title))
            entry.tab = new[-1]
        if entry.tab not in book.sheets:
            raise ToolError(f"The sheet {short(entry.title)} has no cells, since it is a chart or a macro.")
    return new


def check_title(title: str) -> None:
    if not _TITLE.fullmatch(title) or len(title.encode("utf-16-le")) > 2 * 31:
        raise ToolError(
            f"Excel allows no sheet named {short(title)!r}. Use up to 31 characters, without []:*?/ or \\."
        )


def _check_new(book: EditedBook, title: str, entries: list[Entry]) -> None:
    """A name that is misspelt or guessed must not make a sheet."""
    guessed = re.fullmatch(r"(?i)(?:sheet|table|tabelle|feuil|hoja|t) ?1?|.*\.xls[xm]", title)
    alike = get_close_matches(plain_key(title), map(plain_key, book.titles), 1, 0.75)
    if (guessed or alike) and all(entry.area[:2] != (0, 0) for entry in entries):
        raise ToolError(
            f"{book.name} has no sheet {short(title)}. Use one of: {listed(book.titles, 20)}. "
            "To add a sheet with that name, set its A1 too."
        )
    check_title(title)


def planned_values(book: EditedBook, entries: list[Entry]) -> tuple[dict[Address, Scalar], list[str]]:
    """What each cell gets, and remarks on where open ranges end. A later entry wins, unless it is open."""
    planned: dict[Address, Scalar] = {}
    owners: dict[Address, Entry] = {}
    remarks: list[str] = []
    for entry in sorted(entries, key=lambda entry: entry.open):
        area, rows = entry.area, list(entry.area.rows)
        if entry.open:
            if not (rows := list(Blocks(book, planned).data_rows(entry.tab, area.top, area.columns))):
                raise ToolError(
                    f"No table has data in row {area.top + 1}, so {short(entry.key)} has no end. "
                    f'Give its last row, as in "{letters(area.left)}{area.top + 1}:{letters(area.right)}40".'
                )
            _check_count(len(planned) + len(rows) * len(area.columns))
            remarks += _beyond(book, entry, rows[-1], Blocks(book, planned))
        for at, value in _cells(book, entry, rows):
            if not (entry.open and at in planned):
                planned[at], owners[at] = value, entry
    for at, entry in owners.items():
        entry.cells.append(at)
    return planned, list(dict.fromkeys(remarks))


def _cells(book: EditedBook, entry: Entry, rows: list[int]) -> Iterator[tuple[Address, Scalar]]:
    """A fill passes over the cells that a merged one covers."""
    area = entry.area
    merged = _merged(book, entry.tab, area._replace(bottom=rows[-1]))
    for row in rows:
        line = [entry.value] * len(area.columns) if entry.rows is None else entry.rows[row - area.top]
        for column, value in enumerate(line, area.left):
            over = [each for each in merged.get(row, ()) if each.holds(row, column)]
            if not over or over[0][:2] == (row, column):
                yield (entry.tab, row, column), value
            elif value is not None and (entry.rows or area.size == 1) and not entry.open:
                first = address(*over[0][:2])
                raise ToolError(f"{address(row, column)} is in the merged cells {over[0]}. Set {first}.")


def merged_areas(book: EditedBook, tab: int) -> Iterator[Area]:
    found = book.sheets[tab].frame.iterfind("{*}mergeCells/{*}mergeCell")
    return filter(None, (area_of(each.get("ref", "")) for each in found))


def _merged(book: EditedBook, tab: int, within: Area) -> dict[int, list[Area]]:
    by_row: dict[int, list[Area]] = {}
    for area in filter(within.meets, merged_areas(book, tab)):
        for row in range(max(area.top, within.top), min(area.bottom, within.bottom) + 1):
            by_row.setdefault(row, []).append(area)
    return by_row


def _beyond(book: EditedBook, entry: Entry, last: int, blocks: Blocks) -> Iterator[str]:
    sheet, columns = book.sheets[entry.tab], blocks.columns(entry.tab, last, entry.area.columns)
    below = (
        row for row in sorted(sheet.rows) if row > last and any(sheet.filled(row, each) for each in columns)
    )
    if (row := next(below, None)) is not None:
        totals = blocks.has_totals(entry.tab, row, columns)
        what = "holds totals" if totals else "has data again, after a gap"
        yield f"The fill ends at row {last + 1}. Row {row + 1} {what}, and was left alone."
