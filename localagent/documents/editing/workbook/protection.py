"""Refuses to write where Excel would not let a person, or where it would do harm that is easily missed."""

from collections.abc import Mapping

from localagent.contracts.errors import ToolError
from localagent.documents.editing.workbook.blocks import Blocks
from localagent.documents.editing.workbook.entries import Scalar
from localagent.documents.editing.workbook.parts import EditedBook
from localagent.documents.editing.workbook.styles import Styles, blank_style
from localagent.documents.editing.workbook.values import is_formula
from localagent.documents.tables.workbooks.book import Address
from localagent.documents.tables.workbooks.references import Formula, area_of


def check_cells(book: EditedBook, styles: Styles, planned: Mapping[Address, Scalar]) -> None:
    for tab in {at[0] for at in planned}:
        places = sorted(at[1:] for at in planned if at[0] == tab)
        sheet, blocks = book.sheets[tab], Blocks(book, {})
        for row, column in places if sheet.protected else ():
            cell = sheet.cell(row, column)
            if styles.is_locked(cell.style if cell else blank_style(sheet, row, column)):
                raise ToolError(
                    f"{book.label((tab, row, column))} is locked, since its sheet is protected. "
                    "Ask the user to unprotect it."
                )
        for part in book.package.linked(book.parts[tab], "pivotTable"):
            for location in book.package.xml(part).iterfind("{*}location"):
                if (area := area_of(location.get("ref", ""))) and any(area.holds(*place) for place in places):
                    raise ToolError(f"{area} is a pivot table, which cannot be changed. Change its source.")
        for first, calculated in sheet.formulas.items():
            if (area := calculated.array) and area.size > 1:
                hit = [place for place in places if area.holds(*place)]
                if hit and len(hit) < area.size and not (calculated.dynamic and first in hit):
                    whole = book.label((tab, *first)) if calculated.dynamic else f"all of {area}"
                    raise ToolError(f"{area} is filled by one array formula. To change it, set {whole}.")
        for row, column in sheet.formulas.keys() & set(places):
            given = planned[tab, row, column]
            beside = [planned.get((tab, row, each)) for each in (column - 1, column + 1)]
            as_row = given is not None and any(each is not None and not is_formula(each) for each in beside)
            if as_row and blocks.is_total(tab, row, column) and not _is_total(given, row, column):
                raise ToolError(
                    f"Nothing was saved, since row {row + 1} holds totals. To add rows above it, send "
                    'the same call with "insert": true. To replace the totals, first set them to null.'
                )


def _is_total(given: Scalar, row: int, column: int) -> bool:
    """A formula over other rows is taken for new totals, and one over its own row for data."""
    references = Formula(str(given), row, column).references
    return is_formula(given) and "[@" not in str(given) and all(each.area.top != row for each in references)
