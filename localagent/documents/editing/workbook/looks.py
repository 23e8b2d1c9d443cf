"""Gives a new cell the style of its neighbours, and a formula the format of what it calculates with."""

from typing import NamedTuple

from localagent.documents.editing.workbook.blocks import Blocks
from localagent.documents.editing.workbook.parts import EditedBook
from localagent.documents.editing.workbook.styles import GENERAL, Styles, blank_style
from localagent.documents.tables.workbooks.book import Address
from localagent.documents.tables.workbooks.formats import number_format
from localagent.documents.tables.workbooks.references import TOKEN, Reference, title_in
from localagent.documents.tables.workbooks.translating import Node
from localagent.documents.tables.workbooks.worksheet import Cell

_NEAR = 20
_DAY = "yyyy-mm-dd"
_OWN_FORMAT = {
    **dict.fromkeys(("DATE", "DATEVALUE", "TODAY", "EDATE", "EOMONTH", "WORKDAY", "WORKDAY.INTL"), _DAY),
    **dict.fromkeys(("TIME", "TIMEVALUE"), "h:mm"),
    "NOW": f"{_DAY} hh:mm",
}
_KEEPING = {
    **dict.fromkeys(("SUM", "AVERAGE", "MEDIAN", "MIN", "MAX", "SUMPRODUCT", "IFERROR", "IFNA"), slice(None)),
    **dict.fromkeys(("ROUND", "ROUNDUP", "ROUNDDOWN", "MROUND", "ABS", "INDEX", "LARGE", "SMALL"), slice(1)),
    **dict.fromkeys(("SUMIFS", "AVERAGEIFS", "MAXIFS", "MINIFS", "EDATE", "EOMONTH", "WORKDAY"), slice(1)),
    **dict.fromkeys(("SUMIF", "AVERAGEIF", "XLOOKUP"), slice(2, 3)),
    **dict.fromkeys(("IF", "SUBTOTAL"), slice(1, None)),
}
"""The arguments whose format suits a function's result."""


class Look(NamedTuple):
    style: int
    model: Cell | None = None
    """A cell of the same column that holds data."""
    beside: int | None = None
    """The style of the cell to its left, if its look is taken from that."""


class Looks:
    """Ask for cells row by row, and before any is changed."""

    def __init__(self, book: EditedBook, styles: Styles, inserted: set[tuple[int, int]]) -> None:
        """`inserted` has the sheets and numbers of rows that were just made room for."""
        self._book, self._styles, self._inserted, self._blocks = book, styles, inserted, Blocks(book, {})
        self._blank: dict[Address, Look] = {}

    def of(self, tab: int, row: int, column: int) -> Look:
        sheet = self._book.sheets[tab]
        cell = sheet.cell(row, column)
        if cell and cell.filled:
            above = sheet.cell(row - 1, column)
            alike = above and above.style == cell.style and type(self._book.value(above)) is float
            return Look(cell.style, above if alike else cell)
        own = cell.style if cell else blank_style(sheet, row, column)
        up, left = self._blank.get((tab, row - 1, column)), self._blank.get((tab, row, column - 1))
        model = up.model if up else self._model(tab, row, column)
        if cell and cell.style:
            look = Look(own, model)
        elif model:
            look = Look(model.style, model)
        elif (beside := left.beside if left else self._beside(tab, row, column - 1)) is not None:
            look = Look(self._styles.with_format(beside, self._styles.format_of(own)), None, beside)
        else:
            look = Look(own)
        if self._styles.is_locked(look.style) and not self._styles.is_locked(own):
            look = Look(own, model)
        self._blank[tab, row, column] = look
        return look

    def model_row(self, tab: int, row: int, column: int) -> int | None:
        """The nearest row of the same table that has data in this column."""
        sheet, blocks = self._book.sheets[tab], self._blocks
        below = row
        while (tab, below) in self._inserted:
            below += 1
        for above in range(row - 1, max(-1, row - _NEAR), -1):
            if sheet.filled(above, column):
                if blocks.is_heading(tab, above, column):
                    break
                if not blocks.has_totals(tab, above, sheet.filled_columns(above)):
                    return above
            elif (tab, above) not in self._inserted and not sheet.filled_columns(above):
                break
        usable = below > row and sheet.filled(below, column)
        return below if usable and not blocks.has_totals(tab, below, sheet.filled_columns(below)) else None

    def _model(self, tab: int, row: int, column: int) -> Cell | None:
        found = self.model_row(tab, row, column)
        return None if found is None else self._book.sheets[tab].cell(found, column)

    def _beside(self, tab: int, row: int, column: int) -> int | None:
        sheet = self._book.sheets[tab]
        cell = sheet.cell(row, column)
        return cell.style if cell and (cell.filled or sheet.filled(row, column - 1)) else None

    def heading(self, apart: list[int]) -> int:
        """The style of a header on some other sheet, for a new sheet's."""
        for tab, sheet in self._book.sheets.items():
            for row in sorted(sheet.rows)[: _NEAR * (tab not in apart)]:
                if (columns := sheet.filled_columns(row))[1:]:
                    cell, below = (sheet.cell(each, columns[0]) or Cell() for each in (row, row + 1))
                    if cell.style not in (0, below.style) and self._blocks.is_heading(tab, row, columns[0]):
                        return cell.style
                    break
        return self._styles.bold()

    def showing(self, style: int, code: str) -> int:
        """`style`, with the format `code` unless its own is of that kind already."""
        own, wanted = self._styles.format_of(style), number_format(code) if code else None
        kind = (meaning := self._styles.meaning(own)) and meaning.kind
        if not code or (wanted.kind == kind if wanted else own != GENERAL):
            return style
        return self._styles.with_format(style, self._styles.format(code))

    def format_for(self, node: Node, tab: int) -> int:
        """The number format that suits a formula's result."""
        match node["node_type"]:
            case "Reference":
                return self._format_at(node["reference"], tab)
            case "UnaryOp":
                return self.format_for(node["operand"], tab)
            case "BinaryOp" if node["operator"] in "+-*/":
                left, right = (self.format_for(node[side], tab) for side in ("left", "right"))
                return self._combined(node["operator"], left, right)
            case "Function":
                name, arguments = node["name"], node["args"]
                if name == "VLOOKUP" and type(column := arguments[2].get("value")) is float:
                    return self._format_at(arguments[1].get("reference", ""), tab, int(column) - 1)
                counts = name == "SUBTOTAL" and arguments[0].get("value") in (2, 3, 102, 103)
                formats = [self.format_for(each, tab) for each in arguments[_KEEPING.get(name, slice(0))]]
                if any(formats) and not counts:
                    return max(formats, key=lambda each: (self._kind(each) == "unit", each != GENERAL))
                return self._styles.format(_OWN_FORMAT[name]) if name in _OWN_FORMAT else GENERAL
        return GENERAL

    def _combined(self, operator: str, left: int, right: int) -> int:
        kinds = self._kind(left), self._kind(right)
        if operator in "+-":
            days = operator == "-" and kinds == ("date", "date")
            return (
                GENERAL
                if days
                else right
                if kinds[1] in ("date", "unit") and kinds[0] != "date"
                else left or right
            )
        if operator == "/":
            return left if kinds[0] in ("unit", "percent", "duration") and kinds[0] != kinds[1] else GENERAL
        amounts = [
            each for each, kind in zip((left, right), kinds, strict=True) if each and kind in ("unit", "")
        ]
        # A whole count times a price has the price's places.
        return max(
            amounts,
            key=lambda each: (self._kind(each) == "unit", self._styles.has_places(each)),
            default=GENERAL,
        )

    def _kind(self, format: int) -> str:
        return meaning.kind if (meaning := self._styles.meaning(format)) else ""

    def _format_at(self, cells: str, tab: int, across: int = 0) -> int:
        """Of a range, that of its second row, since the first may be a header."""
        if not ((token := TOKEN.fullmatch(cells)) and token["cells"]):
            return GENERAL
        area, own = Reference.parse(token["cells"]).area, self._book.tab(title_in(token["sheet"] or ""))
        sheet = self._book.sheets.get(tab if own is None else own)
        cell = sheet and sheet.cell(min(area.top + 1, area.bottom), area.left + across)
        found = self._styles.format_of(cell.style) if cell else GENERAL
        return GENERAL if self._styles.is_text(found) or self._kind(found) == "code" else found
