"""One call of edit_sheet, from a workbook's bytes to its new bytes. It runs in a worker process."""

import io
from collections import Counter
from collections.abc import Mapping
from functools import cache

import xlsxwriter

from localagent.contracts.errors import ToolError
from localagent.documents.editing.workbook import tables
from localagent.documents.editing.workbook.added_rows import AddedRows, make_room
from localagent.documents.editing.workbook.cells import holding, is_shared, put_formula, store, unshare
from localagent.documents.editing.workbook.entries import (
    check_title,
    find_sheets,
    planned_values,
    read_entries,
)
from localagent.documents.editing.workbook.fitting import extend_dimension, fit_columns
from localagent.documents.editing.workbook.formulas import Checked, Formulas
from localagent.documents.editing.workbook.looks import Look, Looks
from localagent.documents.editing.workbook.outcome import Outcome, Request
from localagent.documents.editing.workbook.parts import EditedBook
from localagent.documents.editing.workbook.protection import check_cells
from localagent.documents.editing.workbook.recalculating import recalculate
from localagent.documents.editing.workbook.report import Report
from localagent.documents.editing.workbook.styles import GENERAL, Styles
from localagent.documents.editing.workbook.values import Context, Typed, is_formula, typed
from localagent.documents.tables.workbooks.book import Address
from localagent.documents.tables.workbooks.references import Area
from localagent.documents.tables.workbooks.worksheet import Calculated, Cell


def edited(data: bytes | None, name: str, request: Request, *, calculating: bool = True) -> Outcome:
    """Without `data`, the workbook is new. Without `calculating`, all calculation is left to Excel."""
    book = EditedBook(_blank(name, request) if data is None else data, name)
    return _Editor(book, request, is_new=data is None).run(calculating)


def _blank(name: str, request: Request) -> bytes:
    entries = read_entries(request.cells, request.sheet, {})
    # A misspelt path must not make a workbook of one stray cell.
    if not any(entry.area[:2] == (0, 0) for entry in entries):
        raise ToolError(f"{name} does not exist. Check the path. To create it, begin at A1.")
    check_title(title := entries[0].title or "Sheet1")
    with xlsxwriter.Workbook(data := io.BytesIO(), {"in_memory": True}) as book:
        book.add_worksheet(title)
    return data.getvalue()


class _Editor:
    def __init__(self, book: EditedBook, request: Request, *, is_new: bool) -> None:
        self._book, self._before, self._styles, self._is_new = book, book.copy(), Styles(book), is_new
        self._entries = read_entries(request.cells, request.sheet, book.names)
        self._room = request.room
        self._new_sheets = [0] * is_new + find_sheets(book, self._entries)
        self._inserted = make_room(book, self._entries) if request.insert and not is_new else None
        self._rewritten = self._inserted.apply() if self._inserted else set()
        """The formulas that have moved or got another text."""
        self._changed = self._inserted.consequences(self._rewritten) if self._inserted else set()
        """The cells, beside those that are written, from which calculation starts."""
        self._planned, self._remarks = planned_values(book, self._entries)
        room = self._inserted
        self._looks = Looks(book, self._styles, {(room.tab, row) for row in room.rows} if room else set())
        self._written: dict[Address, None] = {}
        self._copied: dict[Address, Calculated] = {}
        """The formulas that a new row gets from the row above."""
        self._checked: dict[Address, Checked] = {}
        self._reformatted: set[tuple[int, int]] = set()

    def run(self, calculating: bool) -> Outcome:
        book, planned = self._book, self._planned
        check_cells(book, self._styles, planned)
        self._changed |= (stretched := tables.grow_tables(book, planned))
        self._rewritten |= stretched
        added = AddedRows(book, self._before, planned, self._looks, self._inserted)
        added.complete(self._new_sheets)
        self._copied = added.copied
        looks = self._choose_looks()
        self._release_formulas()
        self._write_values(looks)
        self._write_formulas(looks)
        tables.describe_columns(book, planned)
        result = recalculate(
            book,
            self._before,
            {*self._changed, *self._written},
            lambda at: None if at in self._written else self._origin(at),
            calculating=calculating,
        )
        report = Report(
            book, self._before, self._origin, self._entries, list(self._written), result, self._room
        )
        report.check({at for at, checked in self._checked.items() if not checked.wants_error})
        for tab in {at[0] for at in (*self._written, *result.changed)}:
            tables.widen_filter(book, tab, planned)
            cells = [at for at in (*self._written, *result.changed) if at[0] == tab]
            fit_columns(book, self._before, cells, looks, self._reformatted)
            extend_dimension(book.sheets[tab], cells)
        self._styles.save()
        return report.outcome(
            is_new=self._is_new,
            new_sheets=self._new_sheets,
            inserted=self._inserted,
            rewritten=self._rewritten,
            copied=list(self._copied),
            reaching=[at for at, checked in self._checked.items() if checked.reaches_out],
            remarks=[*self._remarks, *added.remarks],
        )

    def _origin(self, at: Address) -> Address | None:
        """Where a cell was before."""
        (tab, row, column), room = at, self._inserted
        if tab not in self._before.sheets or (room and tab == room.tab and row in room.rows):
            return None
        return (tab, row - len(room.rows), column) if room and tab == room.tab and row > room.rows[0] else at

    def _choose_looks(self) -> dict[Address, Look]:
        looks = {at: self._looks.of(*at) for at in sorted(self._planned)}
        for tab in self._new_sheets:
            rows = Counter(at[1] for at, value in self._planned.items() if at[0] == tab and value is not None)
            top = min((row for row, cells in rows.items() if cells > 1), default=-1)
            header = {at: value for at, value in self._planned.items() if at[:2] == (tab, top)}
            if all(isinstance(value, str) and not is_formula(value) for value in header.values()) and header:
                looks |= dict.fromkeys(header, Look(self._looks.heading(self._new_sheets)))
        return looks

    def _release_formulas(self) -> None:
        """Takes the old formulas out of the cells that are set, with what else holds them."""
        for tab, sheet in self._book.sheets.items():
            old = {place: cell for place, cell in sheet.formulas.items() if (tab, *place) in self._planned}
            cells = ((sheet.cell(*place) or Cell(), calculated) for place, calculated in old.items())
            unshare(
                sheet, {each.formula for cell, each in cells if is_shared(cell) and b" ref=" in cell.formula}
            )
            for place, calculated in old.items():
                del sheet.formulas[place]
                for each in calculated.array.places() if calculated.array else ():
                    store(sheet, *each, None)
                    self._changed.add((tab, *each))
            if old:
                self._book.forget_calculation_order()

    def _write_values(self, looks: Mapping[Address, Look]) -> None:
        book, styles = self._book, self._styles
        rows = {at[:2] for at, value in self._planned.items() if value is not None}
        for at, look in looks.items():
            if is_formula(given := self._planned[at]) or at in self._copied:
                continue
            sheet, table = book.sheets[at[0]], book.table_at(*at)
            old, format = sheet.cell(*at[1:]), styles.format_of(look.style)
            if table and table.has_header and at[1] == table.area.top:
                value, code = Typed(str(given))
            else:
                context = Context(book.value(look.model), styles.meaning(format), styles.is_text(format))
                value, code = typed(given, context, book, book.label(at))
            if value is None and not (old and old.filled):
                # A cell that is left blank in a new row or column still gets its borders.
                if look.style != (old.style if old else 0) and at[:2] in rows:
                    sheet.put(*at[1:], Cell(look.style))
            elif not old or old.formula or (type(was := book.value(old)), was) != (type(value), value):
                if (style := self._looks.showing(look.style, code)) != look.style:
                    self._reformatted.add(at[::2])
                sheet.put(*at[1:], holding(Cell(style), value))
                self._written[at] = None

    def _write_formulas(self, looks: Mapping[Address, Look]) -> None:
        book, styles, formulas = self._book, self._styles, Formulas(self._book, self._before)
        owners = {at: entry for entry in self._entries for at in entry.cells if is_formula(self._planned[at])}
        dynamic_mark = cache(book.dynamic_mark)

        @cache
        def read(given: str, first: Address) -> tuple[Checked, int]:
            checked = formulas.checked(given, first, book.label(first))
            return checked, self._looks.format_for(checked.tree, first[0]) if checked.tree else GENERAL

        for at, look in looks.items():
            style, (tab, row, column), calculated = look.style, at, self._copied.get(at)
            if entry := owners.get(at):
                checked, format = read(str(self._planned[at]), at if entry.rows else (tab, *entry.area[:2]))
                array = Area(row, column, row, column) if checked.is_array else None
                self._checked[at] = checked
                calculated = Calculated(checked.formula, None, array, checked.is_array)
                if styles.is_text(own := styles.format_of(style)) or (own == GENERAL and format != GENERAL):
                    style = styles.with_format(style, format)
                    self._reformatted.add((tab, column))
            if calculated:
                cell = Cell(style, marks=dynamic_mark() if calculated.dynamic else b"")
                put_formula(book.sheets[tab], row, column, calculated, cell)
                self._written[at] = None
