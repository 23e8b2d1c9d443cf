"""Gives a row that is added to a table the styles, formulas and rules of all the table's columns."""

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, field

from localagent.contracts.errors import ToolError
from localagent.documents.editing.workbook.blocks import Blocks
from localagent.documents.editing.workbook.entries import Entry, Scalar
from localagent.documents.editing.workbook.looks import Looks
from localagent.documents.editing.workbook.parts import EditedBook
from localagent.documents.editing.workbook.rows import NewRows
from localagent.documents.tables.workbooks.book import Address, Book
from localagent.documents.tables.workbooks.references import Area
from localagent.documents.tables.workbooks.worksheet import Calculated


def make_room(book: EditedBook, entries: Sequence[Entry]) -> NewRows:
    """The rows to insert for these entries."""
    rows, tab = sorted({row for entry in entries for row in entry.area.rows}), entries[0].tab
    if rows[-1] - rows[0] >= len(rows) or any(entry.open or entry.tab != tab for entry in entries):
        raise ToolError('With "insert", cells must have only the new rows, one after another on one sheet.')
    start, blocks = rows[0], Blocks(book, {})
    above, own = (book.sheets[tab].filled_columns(row) for row in (start - 1, start))
    in_table = bool(above) and not blocks.has_totals(tab, start - 1, above)
    first = in_table and blocks.is_heading(tab, start - 1, above[0])
    last = in_table and not first and (not own or blocks.has_totals(tab, start, own))
    return NewRows(book, tab, range(start, rows[-1] + 1), inserted=True, first=first, last=last)


@dataclass
class AddedRows:
    book: EditedBook
    before: Book
    planned: dict[Address, Scalar]
    """It gains the other cells of the new rows, as blank ones."""
    looks: Looks
    inserted: NewRows | None
    copied: dict[Address, Calculated] = field(default_factory=dict)
    """The formulas that those get from a neighbouring row."""
    remarks: list[str] = field(default_factory=list)

    def complete(self, new_sheets: Container[int]) -> None:
        book, planned, blocks = self.book, self.planned, Blocks(self.book, self.planned)
        given: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
        for (tab, row, column), value in sorted(planned.items()):
            if value is not None and tab not in new_sheets and not book.sheets[tab].protected:
                given[tab, row].append(column)
        runs: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
        models: dict[tuple[int, int], int | None] = {}
        for (tab, row), own in given.items():
            sheet, table = book.sheets[tab], book.table_at(tab, row, own[0])
            if sheet.filled(row, own[0] - 1) or sheet.filled(row, own[0]):
                continue
            found = (model for each in own if (model := self.looks.model_row(tab, row, each)) is not None)
            above = tab, row - 1
            model = models[tab, row] = models[above] if above in models else next(found, None)
            # One cell under a list is more likely a note.
            if model is None or not (table or own[1:] or self.inserted) or blocks.has_totals(tab, row, own):
                continue
            others = table.area.columns if table else blocks.columns(tab, model, range(own[0], own[0] + 1))
            if any(sheet.filled(row, column) for column in others):
                continue
            if self.inserted or not table:
                runs[tab, model].append(row)
            for column in others:
                if (tab, row, column) not in planned:
                    planned[tab, row, column] = None
                    if formula := self._column_formula(tab, model, column):
                        self._copy(formula, (tab, row, column))
        for (tab, model), rows in runs.items():
            if self.inserted:
                self._mend_chains(tab, model, self.inserted.rows)
            else:
                self._appended(tab, model, rows)

    def _column_formula(self, tab: int, row: int, column: int) -> Calculated | None:
        """The formula in that cell, if it is one that each row has."""
        formulas = self.book.sheets[tab].formulas
        if not (cell := formulas.get((row, column))) or (cell.array and cell.array.size > 1):
            return None
        near = filter(None, (formulas.get((row + step, column)) for step in (-1, 1)))
        repeated = any(each.formula is cell.formula for each in near)
        suits = repeated or cell.formula.reads_own_row or self.book.table_at(tab, row, column)
        return cell if suits else None

    def _copy(self, cell: Calculated, at: Address) -> None:
        down, array = at[1] - cell.formula.row, cell.array and Area(*at[1:], *at[1:])
        if all(each.moved(down, 0).top >= 0 for each in cell.formula.references):
            self.copied[at] = Calculated(cell.formula, None, array, cell.dynamic)

    def _mend_chains(self, tab: int, model: int, rows: range) -> None:
        """In a column such as a running balance, the row below the new ones must go on from them."""
        old, now = self.before.sheets[tab].formulas, self.book.sheets[tab].formulas
        for column in [at[2] for at in self.copied if at[:2] == (tab, rows[-1]) and model < rows[0]]:
            above, under, place = old.get((model, column)), old.get((rows[0], column)), (rows.stop, column)
            chained = above and under and above.formula is under.formula
            if chained and now[place].formula.at(*place) != now[model, column].formula.at(*place):
                self.planned[tab, *place] = None
                self._copy(now[model, column], (tab, *place))

    def _appended(self, tab: int, model: int, rows: list[int]) -> None:
        book, following = self.book, model + 1
        new = NewRows(book, tab, range(following, rows[-1] + 1), inserted=False, last=True)
        if rows[0] == following:
            new.extend_rules()
        if not (short := [at for at in new.left_out_by() if at not in self.planned]):
            return
        cells = ", ".join(book.label(at, tab) for at in short[:5]) + ", ..." * bool(short[5:])
        advice = "If they should count, set those formulas again with longer ranges."
        if any(at[0] == tab and following <= at[1] < rows[0] for at in short):
            again = f'set them at row {following + 1} with "insert": true'
            advice = f"To move them above the totals, set them to null, and then {again}."
        self.remarks.append(f"The ranges in {cells} end at row {model + 1}, without the new rows. {advice}")
