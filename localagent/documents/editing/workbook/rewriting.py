"""Changes the text of formulas wherever a workbook has them: in cells, names, rules, tables and charts."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lxml import etree

from localagent.documents.editing.workbook.cells import put_formula, unshare
from localagent.documents.editing.workbook.parts import EditedBook
from localagent.documents.package import Element, tag
from localagent.documents.tables.workbooks.book import Address
from localagent.documents.tables.workbooks.references import Formula
from localagent.documents.tables.workbooks.worksheet import Cell

Rewrite = Callable[[str, int | None, bool], str]
"""Takes a formula, the sheet that it is on, and whether it is one of a column of copies."""
_TEXTS = (
    "f",
    "formula",
    "formula1",
    "formula2",
    "definedName",
    "calculatedColumnFormula",
    "totalsRowFormula",
)


def rewritten(
    book: EditedBook, rewrite: Rewrite, concerns: Callable[[Formula, int], bool]
) -> dict[Address, str]:
    """The new text of each cell's formula that changes. `concerns` says quickly which ones may."""
    found = {}
    for tab, sheet in book.sheets.items():
        formulas, asked = sheet.formulas, dict[Formula, bool]()
        for (row, column), cell in formulas.items():
            if cell.formula not in asked:
                asked[cell.formula] = concerns(cell.formula, tab)
            if asked[cell.formula]:
                near = (formulas.get((row + step, column)) for step in (-1, 1))
                text = cell.formula.at(row, column)
                if (
                    new := rewrite(text, tab, any(each and each.formula is cell.formula for each in near))
                ) != text:
                    found[tab, row, column] = new
    return found


def rewrite_all(book: EditedBook, rewrite: Rewrite, concerns: Callable[[Formula, int], bool]) -> set[Address]:
    """Returns the cells whose formulas changed."""
    changes = rewritten(book, rewrite, concerns)
    for tab, sheet in book.sheets.items():
        unshare(sheet, {sheet.formulas[at[1:]].formula for at in changes if at[0] == tab})
        _rewrite_tree(sheet.frame, rewrite, tab)
    above: dict[tuple[int, int], Formula] = {}
    for (tab, row, column), text in changes.items():
        sheet = book.sheets[tab]
        if not (formula := above.get((tab, column))) or formula.at(row, column) != text:
            formula = above[tab, column] = Formula(text, row, column)
        calculated = sheet.formulas[row, column]._replace(formula=formula)
        put_formula(sheet, row, column, calculated, sheet.cell(row, column) or Cell())
    _rewrite_tree(book.root, rewrite, None)
    book.names = book.read_names()
    charts = [
        (part, None) for part in book.package.names() if "/charts/chart" in part and part.endswith(".xml")
    ]
    for part, own in (*charts, *((table.part, table.sheet) for table in book.tables)):
        with changing(book, part) as root:
            _rewrite_tree(root, rewrite, own)
    return set(changes)


@contextmanager
def changing(book: EditedBook, part: str) -> Iterator[Element]:
    """A part's tree, which is stored only if it changes."""
    before = etree.tostring(root := book.package.xml(part))
    yield root
    if etree.tostring(root) != before:
        book.package.put(part, root)


def _rewrite_tree(root: Element, rewrite: Rewrite, tab: int | None) -> None:
    for element in root.iter():
        name = tag(element)
        if name in _TEXTS and element.text:
            # A rule's formula is copied over its cells.
            element.text = rewrite(element.text, tab, name.startswith(("formula", "calculated")))
        elif (key := {"hyperlink": "location", "cfvo": "val"}.get(name)) and (text := element.get(key)):
            element.set(key, rewrite(text, tab, False))
