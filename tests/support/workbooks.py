"""Workbooks as Excel saves them, and edits of them without a worker."""

import io
import zipfile
from datetime import date

import openpyxl
import xlsxwriter

from localagent.documents.editing.workbook.editor import edited
from localagent.documents.editing.workbook.outcome import Request

ITEMS = [("Pen", 2, 3), ("Pad", 4, 5.5), ("Ink", 1, 12.5)]
EUROS = '#,##0.00 "€"'


def built(fill, **options):
    """`fill` gets XlsxWriter's workbook and its sheet Sales."""
    with xlsxwriter.Workbook(data := io.BytesIO(), {"in_memory": True, **options}) as book:
        book.calc_on_load = False
        fill(book, book.add_worksheet("Sales"))
    return data.getvalue()


def sales(more=lambda book, sheet: None, *, totals=True, table=False, **options):
    """Item, Day, Qty, Price and Sum in A to E, three rows of them, and totals in row 5."""

    def fill(book, sheet):
        bold, plain = book.add_format({"bold": True, "bg_color": "#DDEEFF"}), book.add_format({"border": 1})
        euros, day = (book.add_format({"num_format": code, "border": 1}) for code in (EUROS, "dd.mm.yyyy"))
        sheet.set_column(0, 4, 14)
        names = ["Item", "Day", "Qty", "Price", "Sum"]
        if table:
            columns = [{"header": name} for name in names]
            columns[4] |= {"formula": "=[@Qty]*[@Price]"}
            columns[4] |= {"total_function": "sum", "total_value": 40.5} if totals else {}
            sheet.add_table(0, 0, 3 + totals, 4, {"name": "T", "total_row": totals, "columns": columns})
        sheet.write_row(0, 0, names, bold)
        for row, (name, quantity, price) in enumerate(ITEMS, 1):
            for column, cell in enumerate([(name, plain), (date(2024, 1, row), day), (quantity, plain)]):
                sheet.write(row, column, *cell)
            sheet.write(row, 3, price, euros)
            formula = "=T[[#This Row],[Qty]]*T[[#This Row],[Price]]" if table else f"=C{row + 1}*D{row + 1}"
            sheet.write_formula(row, 4, formula, euros, quantity * price)
        if totals and not table:
            sheet.write(4, 0, "Total", bold)
            sheet.write_formula(4, 4, "=SUM(E2:E4)", euros, 40.5)
        more(book, sheet)

    return built(fill, **options)


def parts(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name).decode(errors="surrogateescape") for name in archive.namelist()}


def repacked(data, change=lambda xml: xml, only="", **added):
    """With `change` made to the parts whose names have `only`."""
    own = {name: change(xml) if only in name else xml for name, xml in parts(data).items()}
    with zipfile.ZipFile(new := io.BytesIO(), "w") as archive:
        for name, xml in (own | added).items():
            archive.writestr(name, xml if isinstance(xml, bytes) else xml.encode(errors="surrogateescape"))
    return new.getvalue()


class Edit:
    """`edit["E2"]` is the stored value as another library reads it, and `edit.cell("E2")` has the formula."""

    def __init__(self, data, cells, **options):
        self.done = edited(data, "a.xlsx", Request(cells, **options))
        self.data, self.result, self.parts = self.done.data, self.done.result, parts(self.done.data)
        self.book, self._values = (
            openpyxl.load_workbook(io.BytesIO(self.data), data_only=only) for only in (0, 1)
        )
        self.sheet, self.xml = self.book.worksheets[0], self.parts["xl/worksheets/sheet1.xml"]

    def cell(self, place, book=None):
        title, _, cells = place.rpartition("!")
        return (book or self.book)[title or self.sheet.title][cells]

    def __getitem__(self, place):
        found = self.cell(place, self._values)
        return [cell.value for row in found for cell in row] if ":" in place else found.value
