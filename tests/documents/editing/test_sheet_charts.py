import io
import zipfile
from datetime import date

import openpyxl
import pytest
import xlsxwriter
from openpyxl.styles import Font
from openpyxl.workbook.protection import WorkbookProtection

from localagent.contracts.errors import ToolError
from localagent.documents.editing.sheet_charts import with_chart


def charted():
    options = {"constant_memory": True, "default_date_format": "yyyy-mm-dd"}
    with xlsxwriter.Workbook(data := io.BytesIO(), options) as book:
        sheet, chart = book.add_worksheet("Chart"), book.add_chart({"type": "line"})
        sheet.write_row(0, 0, ["day", "sum"], book.add_format({"bold": True}))
        sheet.write_row(1, 0, [date(2024, 1, 5), 3])
        sheet.write_row(2, 0, [date(2024, 1, 6), 4])
        chart.add_series({"categories": "=Chart!$A$2:$A$3", "values": "=Chart!$B$2:$B$3"})
        sheet.insert_chart(1, 3, chart)
    return data.getvalue()


def existing(change=lambda book: None):
    book = openpyxl.Workbook()
    book.active["A1"] = "Kept"
    book.active["A1"].font = Font(italic=True)
    change(book)
    book.save(data := io.BytesIO())
    return data.getvalue()


def test_each_chart_gets_a_sheet_that_it_follows_and_the_other_sheets_stay():
    first = existing()
    data, title = with_chart(with_chart(first, "a.xlsx", charted())[0], "a.xlsx", charted())
    book = openpyxl.load_workbook(io.BytesIO(data))
    assert (title, book.sheetnames) == ("Chart 2", ["Sheet", "Chart", "Chart 2"])
    sheet = book[title]
    assert sheet._charts[0].series[0].val.numRef.f == "'Chart 2'!$B$2:$B$3"
    assert sheet["A1"].font.b and sheet["A2"].value.date() == date(2024, 1, 5) and sheet["B3"].value == 4
    assert book["Sheet"]["A1"].font.i and not sheet.sheet_view.tabSelected
    old, new = (zipfile.ZipFile(io.BytesIO(each)).read("xl/worksheets/sheet1.xml") for each in (first, data))
    assert old == new


def test_dates_keep_their_day_in_a_workbook_that_counts_from_1904():
    late = existing(lambda book: setattr(book, "epoch", openpyxl.utils.datetime.CALENDAR_MAC_1904))
    data, title = with_chart(late, "a.xlsx", charted())
    assert openpyxl.load_workbook(io.BytesIO(data))[title]["A2"].value.date() == date(2024, 1, 5)


def test_a_protected_structure_gets_no_sheet():
    locked = existing(lambda book: setattr(book, "security", WorkbookProtection(lockStructure=True)))
    with pytest.raises(ToolError, match=r"structure of a\.xlsx is protected"):
        with_chart(locked, "a.xlsx", charted())
