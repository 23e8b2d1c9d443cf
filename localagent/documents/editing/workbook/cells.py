"""Puts values and formulas into cells, and keeps shared formulas and arrays whole."""

import re
from collections.abc import Container

from localagent.documents.tables.workbooks.book import CellError, Value
from localagent.documents.tables.workbooks.references import Area, Formula
from localagent.documents.tables.workbooks.worksheet import Calculated, Cell, Worksheet, escaped

_RICH_VALUE = re.compile(rb' vm="\d+"')


def holding(cell: Cell, value: Value) -> Cell:
    """The cell with this value. Text is stored in the cell itself, so the shared strings stay as they are."""
    match value:
        case None:
            kind, content = b"", b""
        case bool():
            kind, content = b"b", b"<v>%d</v>" % value
        case CellError():
            kind, content = b"e", b"<v>%s</v>" % value.value.encode()
        case str() if cell.formula:
            kind, content = b"str", b"<v>%s</v>" % escaped(value)
        case str():
            kind, content = b"inlineStr", b'<is><t xml:space="preserve">%s</t></is>' % escaped(value)
        case _:
            kind, content = b"", b"<v>%s</v>" % repr(value + 0.0).removesuffix(".0").encode()
    return Cell(cell.style, kind, content, cell.formula, cell.marks and _RICH_VALUE.sub(b"", cell.marks))


def store(sheet: Worksheet, row: int, column: int, value: Value) -> None:
    """Changes the value alone, so a formula stays."""
    if (cell := sheet.cell(row, column)) or value is not None:
        sheet.put(row, column, holding(cell or Cell(), value))
    if calculated := sheet.formulas.get((row, column)):
        sheet.formulas[row, column] = calculated._replace(stored=None if value is None else b"?")


def formula_xml(text: str, array: Area | None = None, *, withheld: bool = False) -> bytes:
    kind = b' t="array" ref="%s"' % str(array).encode() if array else b""
    return b"<f%s%s>%s</f>" % (kind, b' ca="1"' * withheld, escaped(text))


def put_formula(sheet: Worksheet, row: int, column: int, calculated: Calculated, cell: Cell) -> None:
    xml = formula_xml(calculated.formula.at(row, column), calculated.array, withheld=calculated.withheld)
    sheet.put(row, column, cell._replace(formula=xml))
    sheet.formulas[row, column] = calculated


def unshare(sheet: Worksheet, formulas: Container[Formula]) -> None:
    """Gives each copy of these formulas its own text, where the sheet holds it only in the first."""
    for (row, column), calculated in sheet.formulas.items():
        if calculated.formula in formulas and (cell := sheet.cell(row, column)) and is_shared(cell):
            put_formula(sheet, row, column, calculated, cell)


def is_shared(cell: Cell) -> bool:
    return b't="shared"' in cell.formula.partition(b">")[0]
