"""Keeps Excel's tables and filters true to their cells. Excel takes any difference for damage."""

import re
from collections.abc import Mapping
from itertools import count

from localagent.contracts.errors import ToolError
from localagent.documents.editing.workbook.blocks import Blocks
from localagent.documents.editing.workbook.entries import Scalar, merged_areas
from localagent.documents.editing.workbook.parts import EditedBook, added, child
from localagent.documents.editing.workbook.rewriting import changing, rewrite_all
from localagent.documents.editing.workbook.rows import NewRows
from localagent.documents.editing.workbook.values import is_formula
from localagent.documents.package import Element, number
from localagent.documents.tables.workbooks.book import Address, ExcelTable, table_columns
from localagent.documents.tables.workbooks.dependants import SPECIFIER, column_name, inside
from localagent.documents.tables.workbooks.references import TOKEN, Area, address, area_of
from localagent.documents.tables.workbooks.worksheet import encoded

_MAX_NAME = 255


def grow_tables(book: EditedBook, planned: dict[Address, Scalar]) -> set[Address]:
    """Has tables take in the rows and columns that are written next to them, and their headers' new names.

    It returns the formulas that this changes.
    """
    changed = set()
    for place, table in enumerate(list(book.tables)):
        if not any(
            table.area._replace(bottom=table.area.bottom + 1, right=table.area.right + 1).holds(*at[1:])
            for at in planned
            if at[0] == table.sheet
        ):
            continue
        with changing(book, table.part) as root:
            usual = root.get("tableType", "worksheet") == "worksheet"
            area = _grown(book, table, planned) if usual else table.area
            names = _names(table, area, planned)
            if not usual and names != table.columns:
                raise ToolError(
                    f"The table {table.name} comes from a query, so its columns keep their names."
                )
            _reshape(root, table, area, names)
        book.tables[place] = book.read_table(table.part, table.sheet)
        if renamed := {
            old.casefold(): new for old, new in zip(table.columns, names, strict=False) if old != new
        }:
            changed |= _rename(book, table, renamed)
        if rows := range(table.area.bottom + 1, area.bottom + 1):
            changed |= NewRows(book, table.sheet, rows, inserted=False, last=True, within=table.area).apply()
    return changed


def _grown(book: EditedBook, table: ExcelTable, planned: Mapping[Address, Scalar]) -> Area:
    tab, area, blocks = table.sheet, table.area, Blocks(book, planned)
    taken = [*(other.area for other in book.tables if other.sheet == tab), *merged_areas(book, tab)]

    def is_free(strip: Area) -> bool:
        return not any(map(strip.meets, taken)) and not any(
            book.sheets[tab].filled(*each) for each in strip.places()
        )

    while planned.get((tab, area.top, area.right + 1)) is not None and is_free(
        area._replace(left=area.right + 1, right=area.right + 1)
    ):
        area = area._replace(right=area.right + 1)
    while not table.has_totals and is_free(
        strip := area._replace(top=area.bottom + 1, bottom=area.bottom + 1)
    ):
        written = any(planned.get((tab, *place)) is not None for place in strip.places())
        if not written or blocks.has_totals(tab, strip.top, list(strip.columns)):
            break
        area = area._replace(bottom=strip.bottom)
    return area


def _names(table: ExcelTable, area: Area, planned: dict[Address, Scalar]) -> tuple[str, ...]:
    names = list(table.columns)
    for place, column in enumerate(area.columns):
        if place == len(names):
            names.append(next(name for n in count(place + 1) if (name := f"Column{n}") not in names))
        if table.has_header and (at := (table.sheet, area.top, column)) in planned:
            name = str(planned[at]).replace("\r\n", "\n").removeprefix("'")
            if planned[at] is None or is_formula(name) or not name.strip() or len(name) > _MAX_NAME:
                raise ToolError(
                    f"{address(*at[1:])} heads a column of the table {table.name}, so it needs a short name. "
                    f"The table's data begins in row {area.top + 2}."
                )
            planned[at] = names[place] = name
    if len({name.casefold() for name in names}) < len(names):
        raise ToolError(f"The table {table.name} would have two columns of the same name. Give another.")
    return tuple(names)


def _reshape(root: Element, table: ExcelTable, area: Area, names: tuple[str, ...]) -> None:
    columns = child(root, "tableColumns")
    for _ in names[len(table.columns) :]:
        added(columns, "tableColumn", id=str(max(number(each.get("id", "")) for each in columns) + 1))
        columns.set("count", str(len(columns)))
    for column, name, old in zip(
        table_columns(root), names, (*table.columns, *[""] * len(names)), strict=False
    ):
        if name != old:
            column.set("name", encoded(name).replace("\n", "_x000a_"))
    if area != table.area:
        root.set("ref", str(area))
        for own in root.iterfind("{*}autoFilter"):
            own.set("ref", str(area._replace(bottom=area.bottom - table.has_totals)))


def _rename(book: EditedBook, table: ExcelTable, renamed: dict[str, str]) -> set[Address]:
    def column(found: re.Match[str]) -> str:
        new = renamed.get(column_name(found[1] or found[2]).casefold())
        return "[" + re.sub(r"[][#'@]", r"'\g<0>", new) + "]" if new else found[0]

    def reference(token: re.Match[str], tab: int | None) -> str:
        ours = token["table"].casefold() == table.name.casefold() if token["table"] else tab == table.sheet
        if not (ours and token["columns"]):
            return token[0]
        return token[0].replace(old := inside(token["columns"]), SPECIFIER.sub(column, old), 1)

    return rewrite_all(
        book,
        lambda text, tab, _: TOKEN.sub(lambda token: reference(token, tab), text),
        lambda formula, _: "[" in formula.text,
    )


def describe_columns(book: EditedBook, planned: Mapping[Address, Scalar]) -> None:
    """After the cells are written: a table lists the formula that fills each column, and its totals."""
    touched = {(tab, column) for tab, _, column in planned}
    for table in book.tables:
        tab, sheet, data = table.sheet, book.sheets[table.sheet], table.data
        with changing(book, table.part) as root:
            for column, element in zip(data.columns, table_columns(root), strict=False):
                if (tab, column) in touched and all((tab, row, column) in planned for row in data.rows):
                    cells = {sheet.formulas.get((row, column)) for row in data.rows}
                    formulas = {cell and not cell.array and cell.formula for cell in cells}
                    whole = formulas.pop() if len(formulas) == 1 else None
                    _set_formula(
                        element, "calculatedColumnFormula", whole.at(data.top, column) if whole else ""
                    )
                if table.has_totals and (tab, table.area.bottom, column) in planned:
                    cell = sheet.formulas.get(place := (table.area.bottom, column))
                    for key in ("totalsRowFunction", "totalsRowLabel"):
                        element.attrib.pop(key, "")
                    _set_formula(element, "totalsRowFormula", cell.formula.at(*place) if cell else "")
                    if cell:
                        element.set("totalsRowFunction", "custom")
                    elif isinstance(label := book.value_at(tab, *place), str):
                        element.set("totalsRowLabel", encoded(label))


def _set_formula(column: Element, kind: str, text: str) -> None:
    element = child(column, kind, after=("calculatedColumnFormula",))
    element.text = text
    element.attrib.clear()
    if not text:
        column.remove(element)


def widen_filter(book: EditedBook, tab: int, planned: Mapping[Address, Scalar]) -> None:
    """A sheet's own filter takes in a new header, or sorting would leave that column behind."""
    for own in book.sheets[tab].frame.iterfind("{*}autoFilter"):
        if area := area_of(own.get("ref", "")):
            while planned.get((tab, area.top, area.right + 1)) is not None:
                area = area._replace(right=area.right + 1)
                own.set("ref", str(area))
            for name in book.root.iterfind(
                f".//{{*}}definedName[@name='_xlnm._FilterDatabase'][@localSheetId='{tab}']"
            ):
                prefix, _, cells = (name.text or "").rpartition("!")
                if area_of(cells) not in (area, None):
                    name.text = f"{prefix}!" + re.sub(r"[A-Z]+|\d+", r"$\g<0>", str(area))
