import csv
import io
import tempfile
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import openpyxl
import pytest

from localagent.contracts.errors import ToolError
from localagent.documents.writing import workbook as module
from localagent.documents.writing.workbook import Formatted, sheet_name, workbook
from tests import libreoffice

TEXTS = ["=1+1", "{=A1}", "+49 30", "007", "https://example.com", "<r><t>x</t></r>", " a&b ", "a\nb", "東京"]
# What is given, what is stored, and what a spreadsheet shows.
CELLS = [
    *((text, text, text) for text in TEXTS),
    (12, 12, "12"),
    (123456789012345, 123456789012345, "123456789012345"),
    (1234567890123456, "1234567890123456", "1234567890123456"),
    (0.25, 0.25, "0.25"),
    (float("inf"), "inf", "inf"),
    (Decimal("1234.50"), 1234.5, "1,234.50"),
    (Formatted(0.155, "0.0%"), 0.155, "15.5%"),
    (True, True, "TRUE"),
    (date(2024, 2, 29), datetime(2024, 2, 29), "2024-02-29"),
    (date(1899, 5, 1), "1899-05-01", "1899-05-01"),
    (datetime(2024, 2, 29, 8, 5), datetime(2024, 2, 29, 8, 5), "2024-02-29 08:05"),
    (datetime(2024, 2, 29, tzinfo=UTC), "2024-02-29 00:00:00+00:00", "2024-02-29 00:00:00+00:00"),
    (time(8, 5, 9), time(8, 5, 9), "08:05:09"),
    (timedelta(hours=30), timedelta(hours=30), "30:00"),
    (None, None, ""),
]


def every_kind():
    return workbook(["=n", "value"], ([number, given] for number, (given, _, _) in enumerate(CELLS)))


def test_each_value_keeps_its_type_and_text_stays_text():
    sheet = openpyxl.load_workbook(io.BytesIO(every_kind())).active
    assert [cell.value for cell in sheet["B"][1:]] == [stored for _, stored, _ in CELLS]
    assert not [cell for row in sheet for cell in row if cell.data_type == "f" or cell.hyperlink]
    assert sheet["A1"].font.bold
    assert sheet.freeze_panes == "A2"


def test_libreoffice_shows_each_value():
    shown = libreoffice.convert({"kinds.xlsx": every_kind()}, libreoffice.CSV)["kinds.xlsx"].decode()
    assert [row[1] for row in csv.reader(io.StringIO(shown))][1:] == [text for _, _, text in CELLS]


def test_columns_fit_their_widest_cell_and_long_text_wraps():
    rows = [["x", "x", "x"], ["a" * 20, "東" * 20, "word " * 50]]
    sheet = openpyxl.load_workbook(io.BytesIO(workbook(["a", "b", "c"], rows))).active
    assert [round(sheet.column_dimensions[column].width) for column in "ABC"] == [25, 47, 61]
    assert sheet["C3"].alignment.wrap_text
    assert [sheet.row_dimensions[row].height for row in (2, 3)] == [None, 75]


def test_no_temporary_file_holds_the_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    assert openpyxl.load_workbook(io.BytesIO(every_kind())).active.max_row == len(CELLS) + 1


def test_what_excel_cannot_hold_is_refused(monkeypatch):
    with pytest.raises(ToolError, match="Row 2 has a cell of over 32,767"):
        workbook(["a"], [["x" * 32_768]])
    monkeypatch.setattr(module, "MAX_ROWS", 3)
    workbook(["a"], [[1], [2]])
    with pytest.raises(ToolError, match="at most 2 rows"):
        workbook(["a"], [[1], [2], [3]])


@pytest.mark.parametrize(
    ("wanted", "name"),
    [("Q1/Q2: [a]", "Q1 Q2 a"), ("'", "Sheet1"), ("history", "Sheet1"), ("x" * 40, "x" * 31)],
)
def test_a_sheet_gets_a_name_that_excel_allows(wanted, name):
    assert sheet_name(wanted) == name
