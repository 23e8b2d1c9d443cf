"""query_table's save_as on a workbook."""

from datetime import datetime, time, timedelta

import openpyxl
import pytest

from localagent.documents.writing import workbook
from tests.support.tables import Tables


@pytest.fixture
def saved(tmp_path):
    tables = Tables(tmp_path / "work")

    def save(content, sql="SELECT * FROM t", name="a.csv", **more):
        if isinstance(content, str):
            tables.write(name, content)
        else:
            tables.workbook(name, content, Data=[["a"], [0.155], [0.2]])
        result = tables.query(sql, name, save_as="out.xlsx", **more)
        if result.startswith("Error"):
            return result, []
        return result, list(openpyxl.load_workbook(tables.folder / "out.xlsx").active)[1:]

    return save


@pytest.mark.parametrize(
    ("cells", "values", "form"),
    [
        (["007", "12"], ["007", "12"], "General"),
        (["4111111111111111", "4111111111111112"], ["4111111111111111", "4111111111111112"], "General"),
        (["=1+1", "@x"], ["=1+1", "@x"], "General"),
        (["1.200,50 €", "-3,00 €", "pending"], [1200.5, -3, "pending"], '#,##0.00" €"'),
        (["$1,200.50", "($3.00)"], [1200.5, -3], '"$"#,##0.00'),
        (["15%", "7.5%"], [0.15, 0.075], "0.0%"),
        (["9 kg", "12 kg"], [9, 12], '#,##0" kg"'),
        (["56[1]", "57", "N/A"], ["56[1]", 57, "N/A"], "General"),
        (["15 Mär 2024", "16 Mär 2024"], [datetime(2024, 3, 15), datetime(2024, 3, 16)], "yyyy-mm-dd"),
        (["2024-03-15 08:30"], [datetime(2024, 3, 15, 8, 30)], "yyyy-mm-dd hh:mm"),
        (["2024-03-15T08:30+02:00"], ["2024-03-15T08:30+02:00"], "General"),
        (["41:45", "1:05"], [timedelta(hours=41, minutes=45), timedelta(minutes=65)], "[h]:mm"),
        (["yes", "no"], ["yes", "no"], "General"),
    ],
)
def test_a_cell_is_saved_as_what_it_means_and_nothing_is_lost(saved, cells, values, form):
    _, rows = saved("n;x\n" + "".join(f"r{n};{cell}\n" for n, cell in enumerate(cells)))
    assert [row[1].value for row in rows] == values
    assert (rows[0][1].number_format, rows[0][1].data_type == "f") == (form, False)


def test_a_workbook_s_percentage_is_not_divided_again(saved):
    def as_percentages(sheet):
        sheet["A2"].number_format = sheet["A3"].number_format = "0.0%"

    _, rows = saved(as_percentages, name="a.xlsx")
    assert [(row[0].value, row[0].number_format[-1]) for row in rows] == [(0.155, "%"), (0.2, "%")]


def test_calculated_columns_have_their_types(saved):
    sql = """SELECT k, sum(x), sum(x * x), avg(x), count(*) > 1, TIME '08:30', INTERVAL 2 DAY, [1],
        DATE '2024-01-31' + INTERVAL 1 MONTH FROM t GROUP BY k"""
    _, [row] = saved("k,x\n007,0.10\n007,0.20\n", sql)
    values = ["007", 0.3, 0.05, 0.15, True, time(8, 30), timedelta(2), "[1]", datetime(2024, 2, 29)]
    assert [cell.value for cell in row] == values


def test_a_total_added_by_a_union_leaves_the_numbers_numbers(saved):
    _, rows = saved("k,x\na,$1.50\nb,$2.00\n", "SELECT k, x FROM t UNION ALL SELECT 'All', sum(x) FROM t")
    assert [row[1].value for row in rows] == [1.5, 2, 3.5]


@pytest.mark.parametrize(
    ("more", "value"), [({}, "03/04/2024"), ({"date_order": "mdy"}, datetime(2024, 3, 4))]
)
def test_an_ambiguous_column_stays_text_until_it_is_settled(saved, more, value):
    result, rows = saved("day,n\n03/04/2024,1\n01/05/2024,2\n02/02/2024,4\n", **more)
    assert (rows[0][0].value, "date_order" in result) == (value, not more)


def test_more_rows_than_excel_holds_are_refused(saved, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_ROWS", 3)
    assert "at most 2 rows" in saved("a\n1\n2\n3\n")[0]
