"""A workbook that makes a reader raise a plain exception is called damaged by each tool."""

import pytest

from tests.support import workbooks
from tests.support.tasks import Tools
from tests.support.word import packed, parts_of

FAULTS = {
    "a row's number": ("xl/worksheets/sheet1.xml", b'<row r="2"', b'<row r="two"'),
    "a format's number": ("xl/styles.xml", b'<xf numFmtId="', b'<xf numFmtId="x'),
    "an encoding": ("xl/worksheets/sheet1.xml", b"UTF-8", b"UUF-8"),
    "a sheet's link": ("xl/_rels/workbook.xml.rels", b"sheet1.xml", b"gone.xml"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_user_is_told_that_it_is_damaged(tmp_path, fault):
    part, old, new = FAULTS[fault]
    parts = parts_of(workbooks.sales())
    (tmp_path / "a.xlsx").write_bytes(data := packed(parts | {part: parts[part].replace(old, new)}))
    tools = Tools(tmp_path)
    for said in (
        tools.read_file(path="a.xlsx"),
        tools.query_table(path="a.xlsx", sql="select * from t"),
        tools.edit_sheet(path="a.xlsx", cells={"C2": 7}),
    ):
        assert "a.xlsx is damaged" in said
    assert (tmp_path / "a.xlsx").read_bytes() == data
