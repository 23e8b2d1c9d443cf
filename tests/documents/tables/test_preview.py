"""What the other tools show of a table."""

import subprocess
import sys

import pytest

from localagent.contracts.profile import ModelProfile
from localagent.documents.tables.preview import columns, is_table, preview, sheet_lines

RECORDS = [{"id": n, "at": {"city": "Oslo"}} for n in range(6)]


def test_a_long_csv_shows_its_first_lines_as_they_are(tables):
    path = tables.write("a.csv", "Stock\n\nitem;Unit Price\n" + '"nut";1,50\n' * 400)
    lines = preview(path, "a.csv", ModelProfile())[0].splitlines()
    assert lines[0] == '[Table: 400 rows. Columns: item, "Unit Price"]'
    assert lines[1:-1] == ["Stock", "", "item;Unit Price", *['"nut";1,50'] * 3, "..."]
    assert "query_table" in lines[-1]
    assert "line=1" in lines[-1]


def test_a_short_csv_is_shown_whole(tables):
    text = "item,n\n" + "".join(f"x{n},{n}\n" for n in range(7))
    assert text in preview(tables.write("a.csv", text), "a.csv", ModelProfile())[0]


def test_a_workbook_shows_its_other_sheets_and_numbers_its_rows(tables):
    path = tables.workbook(
        "a.xlsx", Stock=[[], ["item", "n"], [], ["nut", 2]], Costs=[["what", "sum"], ["rent", 5]]
    )
    shown = preview(path, "a.xlsx", ModelProfile())[0]
    assert "item | n\nnut | 2\n" in shown
    assert "FROM Costs: what, sum" in shown
    assert list(sheet_lines(path, "a.xlsx"))[:2] == [("Stock", 2, "item | n"), ("Stock", 4, "nut | 2")]


@pytest.mark.parametrize(
    ("content", "expected"),
    [(RECORDS, True), ({"items": RECORDS}, True), ({"port": 1, "users": RECORDS[:2]}, False), ("{", False)],
)
def test_json_is_a_table_only_if_it_is_mostly_records(tables, content, expected):
    assert is_table(tables.write("a.json", content)) is expected


def test_columns_are_empty_on_any_trouble(tables):
    assert columns(tables.write("a.json", RECORDS), "a.json") == "id, at_city"
    assert columns(tables.write("a.jsonl", '{"a b": 1}\n'), "a.jsonl") == '"a b"'
    for name, content in {"a.xlsx": "x", "b.csv": "", "c.csv": b"\0\0\0\1" * 9, "d.jsonl": "{"}.items():
        assert columns(tables.write(name, content), name) == ""
    assert columns(tables.folder / "gone.csv", "gone.csv") == ""


def test_only_a_query_loads_the_heavy_libraries():
    code = "import sys, localagent.tools.opening, localagent.documents.tables.preview; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    assert not {"duckdb", "numpy", "pydantic_monty", "python_calamine"} & set(loaded.split())
