"""edit_sheet as a model calls it: approval, guards, containment and undo."""

import asyncio
import io
import random

import openpyxl
import pytest

from localagent.documents.editing.sheet_charts import with_chart
from localagent.tools import sheets
from tests.libreoffice import CSV, convert
from tests.support.changes import Session, tree
from tests.support.scripted import call
from tests.support.workbooks import Edit, parts, repacked, sales

SALES = sales()


@pytest.fixture
def book(tmp_path):
    (path := tmp_path / "a.xlsx").write_bytes(SALES)
    return path


def stored(path, place):
    return openpyxl.load_workbook(io.BytesIO(path.read_bytes()), data_only=True).active[place].value


def test_a_small_model_reads_the_addresses_and_the_form_and_the_user_sees_the_cells(seat, book):
    taken = seat(True)
    read = taken("read_file", path="a.xlsx")
    assert "[Addresses: A Item, B Day, C Qty, D Price, E Sum; data in rows 2 to 4.]" in read
    assert "edit_sheet(path, cells)" in read and '"D2:D": "=B2*C2"' in read
    result = taken("edit_sheet", path="a.xlsx", cells={"F1": "Twice", "F2:F": "=E2*2"})
    assert "F2:F4: =E2*2 → €12 | €44 | €25" in result and stored(book, "F4") == 25
    assert "+F4: =E4*2 → €25" in taken.person.asked[0].preview
    assert "already" in taken("edit_sheet", path="a.xlsx", cells='{"F1": "Twice"}')


def test_a_chart_from_the_chart_tool_goes_into_an_existing_workbook(seat, book):
    sql = "SELECT Item, Qty FROM t"
    seat(approve="edits")("chart", path="a.xlsx", sql=sql, kind="bar", save_as="chart.xlsx")
    data, title = with_chart(SALES, "a.xlsx", book.with_name("chart.xlsx").read_bytes())
    sheet = openpyxl.load_workbook(io.BytesIO(data))[title]
    assert (sheet["A3"].value, sheet["B3"].value, len(sheet._charts)) == ("Pad", 4, 1)


def test_edits_from_code_build_on_each_other_under_one_question(seat, book):
    taken = seat(True)
    taken("calculate", code="edit_sheet('a.xlsx', {'H1': 5})\nedit_sheet('a.xlsx', {'H2': '=H1*E5'})")
    assert stored(book, "H2") == 202.5 and len(taken.person.asked) == 1


def test_a_link_is_asked_about_even_where_edits_are_not(seat, book):
    result = seat(approve="edits")(
        "edit_sheet", path="a.xlsx", cells={"H1": '=HYPERLINK("https://a.example")'}
    )
    assert result.startswith("Error") and book.read_bytes() == SALES


def test_macros_stay_as_they_are(seat, tmp_path):
    (path := tmp_path / "m.xlsm").write_bytes(repacked(SALES, **{"xl/vbaProject.bin": b"\xd0\xcf macro"}))
    before = parts(path.read_bytes())["xl/vbaProject.bin"]
    seat(approve="edits")("edit_sheet", path="m.xlsm", cells={"C2": 1})
    assert parts(path.read_bytes())["xl/vbaProject.bin"] == before and stored(path, "E2") == 3


def test_other_files_and_open_ones_are_refused_with_the_next_step(seat, book):
    taken = seat(approve="edits")
    book.with_name("~$a.xlsx").touch()
    book.with_name("page.xlsx").write_text("<html>")
    advice = {
        **dict.fromkeys(("b.xls", "b.xlsb", "b.ods"), "save it as .xlsx"),
        "b.csv": "use edit_file",
        "b.xlsm": "must end in .xlsx",
        "page.xlsx": "not the Office file",
        "a.xlsx": "open in Microsoft Office",
    }
    for name, words in advice.items():
        assert words in taken("edit_sheet", path=name, cells={"A1": 1})
    assert book.read_bytes() == SALES


def test_a_formula_that_ends_the_calculator_is_left_to_excel(seat, book, monkeypatch):
    monkeypatch.setattr(sheets, "MEMORY", 200 << 20)
    taken, endless = seat(approve="edits"), '=SUM(LEN(REPT("x",30000)&SEQUENCE(100000)))'
    result = taken("edit_sheet", path="a.xlsx", cells={"H1": endless})
    assert "Not calculated here: H1. In H1, the calculation took too long or failed" in result
    assert "Pen" in taken("read_file", path="a.xlsx")


def random_call(chance):
    place = f"{chance.choice('ABCDEFG')}{chance.randint(1, 7)}"
    value = chance.choice([None, 7, "007", "2024-05-06", "=C2*2", "=SUM(C2:C4)", "=SORT(C2:C4)", "é", "=1/0"])
    return chance.choice(
        [
            {"cells": {place: value}},
            {"cells": {f"{place}:{place[0]}": value}},
            {"cells": {place: [[value, 1], ["x", 2]]}},
            {"cells": {place: ["x", value]}, "insert": True},
            {"cells": {"A1": value}, "sheet": f"Part {chance.randint(1, 2)}"},
        ]
    )


def test_any_edits_and_then_undo_give_the_first_bytes(tmp_path):
    (root := tmp_path / "work").mkdir()
    session, path, changes = Session(root), root / "a.xlsx", 0
    for seed in range(6):
        chance, versions = random.Random(seed), [sales(table=seed % 2, totals=seed % 3 > 0)]
        path.write_bytes(versions[0])
        for _ in range(3):
            session.next_task()
            results = [session.edit_sheet(path="a.xlsx", **random_call(chance)) for _ in range(3)]
            assert not any("damaged" in result for result in results), results
            versions += [path.read_bytes()] * (path.read_bytes() != versions[-1])
        openpyxl.load_workbook(path)
        for version in versions[-2::-1]:
            assert not session.undo().skipped and path.read_bytes() == version
            changes += 1
    assert changes > 12


def test_libreoffice_shows_what_was_written():
    column = Edit(sales(table=True), {"F1": "Due", "F2:F": "=[@Day]+30", "H1": "=UPPER(A2:A4)"})
    row = Edit(SALES, {"A5": ["Nib", "2024-02-01", 3, 2]}, insert=True)
    files = {
        "column.xlsx": column.data,
        "row.xlsx": row.data,
        "new.xlsx": Edit(None, {"A1": ["007", "5%"]}).data,
    }
    shown = {name: data.decode().splitlines() for name, data in convert(files, CSV).items()}
    assert shown["column.xlsx"][1] == "Pen,01.01.2024,2,3.00 €,6.00 €,31.01.2024,,PAD"
    assert shown["row.xlsx"][4:] == ["Nib,01.02.2024,3,2.00 €,6.00 €", "Total,,,,46.50 €"]
    assert shown["new.xlsx"] == ["007,5%"]


def step(session, *calls):
    return asyncio.run(session.toolbox.call_all(calls, asyncio.Event()))


def test_documents_and_charts_build_on_each_other_in_one_step_and_are_undone_as_one(tmp_path):
    (root := tmp_path / "work").mkdir()
    (root / "a.xlsx").write_bytes(SALES)
    before, session = tree(root), Session(root)
    drawing = {"path": "a.xlsx", "sql": "SELECT Item, Qty FROM t", "kind": "bar"}
    results = step(
        session,
        call("edit_sheet", path="a.xlsx", cells={"C2": 70}),
        call("chart", **drawing, save_as="a.xlsx"),
        call("chart", **drawing, save_as="out/c.png"),
        call("write_file", path="out/r.docx", content="Dear Ann\n\n![](c.png)"),
        call("edit_file", path="out/r.docx", old="Ann", new="Bo"),
        call("write_file", path="out/r.pdf", content="Dear Cy"),
        call("edit_sheet", path="a.xlsx", cells={"H1": "=E2"}),
        call("move_file", path="a.xlsx", to="out/"),
    )
    assert all(result.ok for result in results), results
    assert openpyxl.load_workbook(root / "out/a.xlsx").worksheets[1]["B2"].value == 70
    assert stored(root / "out/a.xlsx", "H1") == 210 and "Dear Bo" in session.read_file(path="out/r.docx")
    after = tree(root)
    assert not session.undo().skipped and tree(root) == before
    assert not session.redo().skipped and tree(root) == after


def test_a_loop_over_cells_is_one_edit(seat, book):
    taken = seat(True)
    taken("calculate", code="for row in range(1, 301): edit_sheet('a.xlsx', {f'H{row}': row})")
    assert taken.person.asked[0].summary == "Set 300 cells of sheet Sales in a.xlsx"
    assert stored(book, "H300") == 300


def test_code_draws_charts_as_one_set_and_the_word_alone_is_no_call(seat, book):
    taken = seat(True)
    code = "for c in 'Qty', 'Price': chart('a.xlsx', f'SELECT Item, {c} FROM t', 'bar', f'{c}.svg')"
    assert "Changes made: 2." in taken("calculate", code=code) and len(taken.person.asked) == 1
    assert book.with_name("Price.svg").read_bytes() != book.with_name("Qty.svg").read_bytes()
    assert taken("calculate", code="chart = 4\nmax(chart, 2)") == "4"
