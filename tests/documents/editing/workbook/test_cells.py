"""Values, ranges, styles and the forms that a sheet's XML can take."""

import re
from datetime import datetime, time

import pytest

from localagent.contracts.errors import ToolError
from localagent.documents.editing.workbook.editor import edited
from localagent.documents.editing.workbook.outcome import Request
from localagent.documents.tables.workbooks.calculating import open_book
from tests.support.workbooks import EUROS, Edit, built, parts, repacked, sales

SALES, SHEET = sales(), "xl/worksheets/sheet1.xml"


def test_only_the_cell_and_its_dependants_change():
    edit, old = Edit(SALES, {"C3": 10}), parts(SALES)
    assert [name for name in old if old[name] != edit.parts[name]] == [SHEET, "xl/workbook.xml"]
    expected = old[SHEET].replace('<v>4</v></c><c r="D3', '<v>10</v></c><c r="D3')
    assert edit.xml == expected.replace("<v>22.0</v>", "<v>55</v>").replace("<v>40.5</v>", "<v>73.5</v>")
    assert "Recalculated: E3 €22 → €55; E5 €40.5 → €73.5" in edit.result
    assert edit.done.preview.split("\n")[:6] == [
        *("@@ Sales: set, in place of what they held @@", "-C3: 4", "+C3: 10"),
        *("@@ Sales: changed as a result @@", "-E3: =C3*D3 → €22", "+E3: =C3*D3 → €55"),
    ]


def test_the_same_values_change_nothing():
    assert edited(SALES, "a.xlsx", Request({"A2": "Pen", "C2": "2", "H9": None})).data == b""


@pytest.mark.parametrize(
    ("place", "given", "stored", "form"),
    [
        ("H9", "12.5", 12.5, "General"),
        ("H9", "007", "007", "General"),
        ("H9", "12345678901234567", "12345678901234567", "General"),
        ("H9", 12345678901234567, "12345678901234567", "General"),
        ("H9", "4006381333931", "4006381333931", "General"),
        ("H9", 4006381333931, 4006381333931, "0"),
        ("H9", "+49 30 1234567", "+49 30 1234567", "General"),
        ("H9", "1,5", "1,5", "General"),
        ("H9", "1e5", "1e5", "General"),
        ("H9", "12.5%", 0.125, "0.00%"),
        ("H9", "-$1,200", -1200, '"$"#,##0.00'),
        ("H9", "2024-02-29", datetime(2024, 2, 29), "yyyy-mm-dd"),
        ("H9", "2023-02-29", "2023-02-29", "General"),
        ("H9", "1850-01-01", "1850-01-01", "General"),
        ("H9", "2024-02-29T08:30", datetime(2024, 2, 29, 8, 30), "yyyy-mm-dd hh:mm"),
        ("H9", "8:30", time(8, 30), "h:mm"),
        ("H9", True, True, "General"),
        ("H9", "'=A1", "=A1", "General"),
        ("H9", "'t Hooft", "'t Hooft", "General"),
        ("H9", " <b>&\n😀 ", " <b>&\n😀 ", "General"),
        ("D2", "1.234,50 €", 1234.5, EUROS),
        ("D2", "(5)", -5, EUROS),
        ("B2", "2025-03-04", datetime(2025, 3, 4), "dd.mm.yyyy"),
        ("A2", None, None, "General"),
    ],
)
def test_a_value_gets_its_real_type(place, given, stored, form):
    edit = Edit(SALES, {place: given})
    assert (edit[place], edit.cell(place).number_format) == (stored, form)
    assert edit.cell(place).data_type != "f"


def test_characters_that_xml_cannot_hold_are_kept():
    text = "a\x01b\r_x0041_"
    assert open_book(Edit(SALES, {"H1": text}).data, "a").value_at(0, 0, 7) == text


def test_a_column_of_codes_keeps_its_kind():
    def fill(book, sheet):
        sheet.write_row(0, 0, ["text", "padded", "formatted as text"])
        sheet.write_string(1, 0, "10115")
        sheet.write(1, 1, 742, book.add_format({"num_format": "00000"}))
        sheet.write(1, 2, "x", book.add_format({"num_format": "@"}))

    assert Edit(built(fill), {"A3": ["80331", "00815", 12]})["A3:C3"] == ["80331", 815, "12"]


def test_dates_count_from_1904_where_the_workbook_does():
    edit = Edit(sales(date_1904=True), {"B2": "2024-05-06", "G2": "=DATE(YEAR(B2),12,24)"})
    assert (edit["B2"], edit["G2"]) == (datetime(2024, 5, 6), datetime(2024, 12, 24))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({}, "cells is empty"),
        ({"Price": 1}, "'Price' is not a cell"),
        ({"D:D": 1}, "is not a cell"),
        ({"A1048577": 1}, "is not a cell"),
        ({"A1:Z100000": 1}, "at most 200,000"),
        ({"H20:H": 1}, "has no end"),
        ({"A1": {"value": 1}}, "needs text, a number"),
        ({"A1": [1, [2]]}, "needs text, a number"),
        ({"A1": []}, "is empty"),
        ({"F2:F4": [1, 2]}, "would fill F2:F3"),
        ({"A1": float("nan")}, "cannot hold nan"),
        ({"A1": "x" * 32768}, "over 32,767"),
        ({"B2": "03/04/2025"}, "year-month-day"),
        ({"D2": "1,234"}, "two ways"),
        ({"D2": "$5"}, "amounts in €"),
        ({"Sheet1!D2": 1}, "no sheet Sheet1. Use one of: Sales"),
        ({"Sale!D2": 1}, "no sheet Sale"),
        ({"a/b!A1": 1}, "allows no sheet"),
        ({"A5": ["Nib", None, 1, 2, "=C5*D5"]}, 'row 5 holds totals.*"insert": true'),
    ],
)
def test_a_doubtful_call_is_refused_with_the_next_step(cells, message):
    with pytest.raises(ToolError, match=message):
        Edit(SALES, cells)


def test_a_new_column_looks_like_its_neighbour_and_stops_above_the_totals():
    edit = Edit(SALES, {"F1": "Gross", "F2:F": "=e2*$H$1", "H1": 1.5, "G2:G": "=B2+30", "I2:I": "=E2/E$5"})
    assert edit["F1:F5"] == ["Gross", 9, 33, 18.75, None] and edit.cell("F4").value == "=E4*$H$1"
    assert edit.cell("F1").font.b and edit.cell("F1").fill.fgColor.rgb == "FFDDEEFF"
    assert edit.cell("F4").border.left.style == "thin"
    assert [edit.cell(f"{name}3").number_format for name in "FGI"] == [EUROS, "dd.mm.yyyy", "General"]
    assert edit.sheet.column_dimensions["F"].width == pytest.approx(
        edit.sheet.column_dimensions["A"].width, 0.01
    )
    assert '<dimension ref="A1:I5"/>' in edit.xml and "Row 5 holds totals" in edit.result


def test_a_plain_value_does_not_take_its_neighbours_currency():
    edit = Edit(SALES, {"F1:F": ["Stock", 7, 8]})
    assert edit.cell("F2").number_format == "General" and "Below F3, F4 is still empty" in edit.result


def test_the_model_is_told_when_it_fills_only_the_first_row():
    assert 'F3:F4 are still empty. To fill the formula down, set "F2:F4"' in Edit(SALES, {"F2": "=E2"}).result


def test_an_open_range_passes_over_subtotals_and_tells_of_rows_after_a_gap():
    def fill(_, sheet):
        rows = [["n", "x"], ["a", 1], ["b", 2], ["Sub", "=SUM(B2:B3)"], ["c", 3], [], ["d", 4]]
        for row, cells in enumerate(rows):
            sheet.write_row(row, 0, cells)

    edit = Edit(built(fill), {"C2:C": "yes", "C3": "no"})
    assert edit["C2:C7"] == ["yes", "no", None, "yes", None, None] and "Row 7 has data again" in edit.result


def test_a_new_row_gets_the_styles_formulas_and_rules_of_the_row_above():
    def more(book, sheet):
        sheet.data_validation("C2:C4", {"validate": "integer", "criteria": ">", "value": 0})
        sheet.autofilter("A1:E4")
        sheet.write_formula("H1", "=SUM(E2:E4)", None, 40.5)

    edit = Edit(sales(more, totals=False), {"A5": [["Nib", None, "3", 2], ["Cap", "2024-02-01", 1, 1]]})
    assert edit["E5:E6"] == [6, 1] and edit.cell("E6").value == "=C6*D6"
    assert all(
        edit.cell(f"{name}{row}")._style == edit.cell(f"{name}4")._style for name in "ABCDE" for row in "56"
    )
    assert 'sqref="C2:C6"' in edit.xml and edit.sheet.auto_filter.ref == "A1:E6"
    assert "The ranges in H1 end at row 4" in edit.result and edit["H1"] == 40.5


def test_a_filter_takes_in_a_new_column():
    edit = Edit(sales(lambda _, sheet: sheet.autofilter("A1:E4")), {"F1": "Note"})
    assert edit.sheet.auto_filter.ref == "A1:F4" and "Sales!$A$1:$F$4" in edit.parts["xl/workbook.xml"]


def test_a_new_sheet_has_the_workbooks_header_style():
    edit = Edit(SALES, {"A1": [["A rather long name", "Sum"], ["All", "=Sales!E5"]]}, sheet="Year's end")
    assert edit["Year's end!B2"] == 40.5 and edit.cell("Year's end!B2").number_format == EUROS
    assert edit.cell("Year's end!A1")._style == edit.cell("A1")._style and edit.xml == parts(SALES)[SHEET]
    assert edit.book["Year's end"].column_dimensions["A"].width > 18
    assert Edit(edit.data, {"H1": "=Year's end!B2*2", "'year''s END'!C1": 1})["H1"] == 81


def test_a_missing_workbook_is_created_unless_the_call_is_for_an_existing_one():
    edit = Edit(None, {"Plan!A1": [["Task", "Hours"], ["Paint", 3]], "Plan!B3": "=SUM(B2:B2)"})
    assert edit.book.sheetnames == ["Plan"] and edit["B3"] == 3 and edit.cell("A1").font.b
    with pytest.raises(ToolError, match="does not exist"):
        Edit(None, {"B2": 5})


def test_merged_cells_take_a_value_only_in_their_first():
    data = sales(lambda _, sheet: sheet.merge_range("G1:H2", "Title"))
    assert Edit(data, {"G1:H3": "x"})["G1:H3"] == ["x", None, None, None, "x", "x"]
    with pytest.raises(ToolError, match=r"H2 is in the merged cells G1:H2\. Set G1"):
        Edit(data, {"H2": 1})


def test_only_the_unlocked_cells_of_a_protected_sheet_are_set():
    def more(book, sheet):
        sheet.write("C2", 2, book.add_format({"locked": False}))
        sheet.set_column("G:G", 9, book.add_format({"locked": False}))
        sheet.protect()

    edit = Edit(sales(more), {"C2": 5, "G7": "x"})
    assert edit["E2"] == 15 and not edit.cell("G7").protection.locked
    for place in ("C3", "H9"):
        with pytest.raises(ToolError, match=f"{place} is locked"):
            Edit(sales(more), {place: 5})


def prefixed(xml):
    return re.sub(r"<(/?)(?=\w+[ />])", r"<\1x:", xml).replace("xmlns=", "xmlns:x=")


def strict(xml):
    for old, new in (("spreadsheetml/2006", "spreadsheetml"), ("officeDocument/2006", "officeDocument")):
        xml = xml.replace(f"schemas.openxmlformats.org/{old}", f"purl.oclc.org/ooxml/{new}")
    return xml.replace('"><v>45293</v>', '" t="d"><v>2024-01-02</v>')


FORMS = {
    "prefixed": repacked(repacked(SALES, prefixed, "sheet1.xml"), prefixed, "sharedStrings"),
    "strict": repacked(SALES, strict),
    "no addresses": repacked(SALES, lambda xml: re.sub(r' r="(?!E5)\w+"', "", xml), "sheet1.xml"),
    "other order": repacked(SALES, lambda xml: re.sub(r'<c (r="\w+") (s="\d+")', r"<c \2 \1", xml), "sheet1"),
    "single quotes": repacked(SALES, lambda xml: xml.replace('"', "'"), "sheet1.xml"),
    "indented": repacked(SALES, lambda xml: re.sub("><(?!/[vf])", ">\n <", xml), "sheet1.xml"),
    "comments": repacked(SALES, lambda xml: xml.replace("<row ", '<!-- <row r="2"> --><row '), "sheet1.xml"),
    "UTF-16": repacked(SALES, **{SHEET: parts(SALES)[SHEET].replace("UTF-8", "UTF-16").encode("utf-16")}),
    "rich text": repacked(
        SALES, lambda xml: xml.replace("<t>Pad</t>", "<r><t>P</t></r><r><t>ad</t></r><rPh><t>x</t></rPh>")
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_the_xml_is_edited(form):
    cells = {"C3": 10, "A4": "Oil", "F2:F": "=A2&DAY(B2)", "New!A1": "=SORT(Sales!C2:C4)"}
    done = edited(FORMS[form], "a.xlsx", Request(cells))
    book = open_book(done.data, "a.xlsx")
    assert [book.value_at(0, row, 5) for row in (1, 2, 3)] == ["Pen1", "Pad2", "Oil3"]
    assert (book.value_at(0, 4, 4), book.value_at(1, 2, 0)) == (73.5, 10)
    xml = parts(done.data)
    assert ("<c " in xml[SHEET]) != (form == "prefixed")
    assert all(
        ("purl.oclc" in xml[f"xl/{part}.xml"]) == (form == "strict")
        for part in ("worksheets/sheet2", "metadata")
    )


@pytest.mark.parametrize(
    ("change", "only", "message"),
    [
        (lambda xml: xml[:-300], "sheet1.xml", "damaged"),
        (lambda xml: xml.replace('<row r="3"', '<row r="2"'), "sheet1.xml", "damaged"),
        (
            lambda xml: xml.replace("<worksheet", '<!DOCTYPE x [<!ENTITY a "b">]><worksheet'),
            "sheet1",
            "damaged",
        ),
        (lambda xml: xml.replace("workbook.xml", "workbook.bin"), "_rels/.rels", "not an XLSX workbook"),
        (lambda xml: xml.replace("<workbookPr", '<fileSharing hashValue="x"/><workbookPr'), "", "password"),
    ],
)
def test_a_file_that_cannot_be_changed_safely_is_refused(change, only, message):
    with pytest.raises(ToolError, match=message):
        Edit(repacked(SALES, change, only), {"A1": 1})
