"""Makes a sheet's column widths and its stated extent fit the cells that were written."""

from collections.abc import Container, Mapping, Sequence
from itertools import groupby
from operator import itemgetter

from rich.cells import cell_len

from localagent.documents.editing.workbook.looks import Look
from localagent.documents.editing.workbook.styles import column_entry, set_width, width_of
from localagent.documents.tables.workbooks.book import Address, Book
from localagent.documents.tables.workbooks.references import Area, area_of
from localagent.documents.tables.workbooks.worksheet import Worksheet

_WIDEST, _MEASURED, _DIGITS = 50, 200, 12


def fit_columns(
    book: Book,
    before: Book,
    cells: Sequence[Address],
    looks: Mapping[Address, Look],
    reformatted: Container[tuple[int, int]],
) -> None:
    """A new column is as wide as its neighbour or its content. Another widens only for a new format."""
    for (tab, column), group in groupby(sorted(cells, key=itemgetter(0, 2, 1)), itemgetter(0, 2)):
        sheet, own = book.sheets[tab], list(group)
        is_new = not (tab in before.sheets and before.sheets[tab].uses(column))
        if sheet.protected or not (is_new or (tab, column) in reformatted):
            continue
        width = min(_WIDEST, max(_needed(book, at, is_new) for at in own[:_MEASURED] + own[-_MEASURED:]))
        entry = column_entry(sheet, column)
        chosen = entry is not None and entry.get("min") == entry.get("max") and entry.get("customWidth")
        if is_new and not chosen and any(at in looks and looks[at].beside is not None for at in own):
            width = max(width, width_of(sheet, column - 1))
        if width > width_of(sheet, column):
            set_width(sheet, column, width)


def _needed(book: Book, at: Address, with_text: bool) -> float:
    cell = book.sheets[at[0]].cell(*at[1:])
    text = book.text(value := book.value(cell), style := book.style(cell))
    if type(value) is float:
        # A format rounds the places, and may add separators.
        return len(text if style.form and style.form.kind == "date" else text[:_DIGITS]) * 1.1 + 2
    return max(map(cell_len, text.split("\n"))) * 1.1 + 2 if with_text else 0


def extend_dimension(sheet: Worksheet, cells: Sequence[Address]) -> None:
    _, rows, columns = zip(*cells, strict=True)
    used = Area(min(rows), min(columns), max(rows), max(columns))
    for dimension in sheet.frame.iterfind("{*}dimension"):
        if (area := area_of(dimension.get("ref", ""))) and area.joined(used) != area:
            dimension.set("ref", str(area.joined(used)))
