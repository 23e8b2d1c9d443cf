"""Where the rows of a table end on a sheet, and which of them hold a heading or totals."""

from collections.abc import Iterator, Mapping

from localagent.documents.tables.totals import names_total
from localagent.documents.tables.workbooks.book import Address, Book
from localagent.documents.tables.workbooks.evidence import Evidence
from localagent.documents.tables.workbooks.references import Formula


class Blocks:
    """A block is a run of rows without a blank one. `planned` has the values that are about to be written."""

    def __init__(self, book: Book, planned: Mapping[Address, object]) -> None:
        self._book, self._planned = book, planned
        self._adding: dict[tuple[Formula | str, int], bool] = {}

    def filled(self, tab: int, row: int, column: int) -> bool:
        if (tab, row, column) in self._planned:
            return self._planned[tab, row, column] is not None
        return self._book.sheets[tab].filled(row, column)

    def columns(self, tab: int, row: int, own: range) -> list[int]:
        """The other columns of the block that has the columns `own` in that row."""
        sheet, found = self._book.sheets[tab], []
        for column, step in ((own[0] - 1, -1), (own[-1] + 1, 1)):
            while column >= 0 and any(self.filled(tab, each, column) for each in (row, row - 1, row + 1)):
                found.append(column)
                column += step
        return sorted(found) or [column for column in sheet.filled_columns(row) if column not in own]

    def data_rows(self, tab: int, row: int, own: range) -> Iterator[int]:
        """From that row down to the block's end, without its totals and what only follows from them."""
        book = self._book
        if table := book.table_at(tab, row, own[0]) or book.table_at(tab, row, own[0] - 1):
            yield from range(row, table.data.bottom + 1)
            if table.has_totals:
                return
            row = max(row, table.area.bottom + 1)
        columns, formulas, closed = self.columns(tab, row, own) or list(own), book.sheets[tab].formulas, False
        if table:
            columns = [column for column in table.area.columns if column not in own]
        while any(self.filled(tab, row, column) for column in (*columns, *own[: not table and not closed])):
            if self.has_totals(tab, row, [*columns, *own]):
                closed = True
            elif (
                not closed or sum(self.filled(tab, row, c) and (row, c) not in formulas for c in columns) > 1
            ):
                closed = False
                yield row
            row += 1

    def has_totals(self, tab: int, row: int, columns: list[int]) -> bool:
        book, sheet = self._book, self._book.sheets[tab]
        if (table := book.table_at(tab, row, columns[0])) and table.has_totals:
            return row == table.area.bottom
        if any(self.is_total(tab, row, column) for column in columns):
            return True
        # Typed totals are known by their label, which in a block's midst is more likely a name.
        if any(self.filled(tab, row + 1, column) for column in columns):
            return False
        cells = (
            self._planned.get((tab, row, column)) or book.value(sheet.cell(row, column)) for column in columns
        )
        label = next(filter(None, cells), None)
        return isinstance(label, str) and names_total(label)

    def is_total(self, tab: int, row: int, column: int) -> bool:
        """Whether the cell has a sum, a mean or the like of its own column."""
        source: Formula | str
        if (planned := self._planned.get((tab, row, column))) is not None:
            if not (isinstance(planned, str) and planned[:1] == "="):
                return False
            source = planned[1:]
        elif cell := self._book.sheets[tab].formulas.get((row, column)):
            source = cell.formula
        else:
            return False
        if (source, column) not in self._adding:
            text = source if isinstance(source, str) else source.at(row, column)
            self._adding[source, column] = Evidence().role_of(text, (row, column)) in ("sum", "statistic")
        return self._adding[source, column]

    def is_heading(self, tab: int, row: int, column: int) -> bool:
        """By the sheet as it is: text that begins a column, or that is bold where the cell above differs."""
        book, sheet = self._book, self._book.sheets[tab]
        if (table := book.table_at(tab, row, column)) and table.has_header:
            return row == table.area.top
        cell, above = sheet.cell(row, column), sheet.cell(row - 1, column)
        if not (cell and isinstance(book.value(cell), str)):
            return False
        if book.style(cell).bold and not (above and above.style == cell.style):
            return True
        return len(sheet.filled_columns(row - 1)) < min(2, len(sheet.filled_columns(row)))
