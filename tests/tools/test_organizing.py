"""organize, and a pattern in move_file or copy_file."""

import os
from datetime import datetime

import pytest

from localagent.contracts.protocols import Struck
from localagent.tools.sorting.destinations import as_name
from tests.support.changes import Session, lay_out, tree
from tests.support.scripted import call, reply
from tests.support.tasks import Tools, run_task, toolbox
from tests.support.tool_contexts import Person

NAMES = ["in/a.pdf", "in/B.PDF", "in/IMG_2.jpg", "in/IMG_10.jpg", "in/x.tar.gz", "in/README"]
STAYING = ["in/.hidden", "in/big.zip.crdownload", "in/~$open.docx", "in/sub/c.pdf", "Bills/b.pdf"]


@pytest.fixture
def root(tmp_path):
    lay_out(tmp_path / "work", {name: name for name in (*NAMES, *STAYING)})
    for name in NAMES:
        os.utime(tmp_path / "work" / name, (0, datetime(2021, 3, 4, 12).timestamp()))
    return tmp_path / "work"


def moved(root):
    """Each file holds its first name."""
    files = ((name, held) for name, (_, held) in tree(root).items() if held and not name.startswith("t."))
    return sorted(name for name, held in files if held.decode() != name)


@pytest.mark.parametrize(
    ("arguments", "wanted"),
    [
        (
            {"path": "in", "to": "{type}"},
            "in/Archives/x.tar.gz|in/Documents/B.PDF|in/Documents/a.pdf|in/Other/README"
            "|in/Pictures/IMG_10.jpg|in/Pictures/IMG_2.jpg",
        ),
        ({"path": "in/*.pdf", "to": "bills"}, "Bills/B (2).PDF|Bills/a.pdf"),
        ({"path": "in/*.jpg", "to": "P/{year}-{month}"}, "P/2021-03/IMG_10.jpg|P/2021-03/IMG_2.jpg"),
        ({"path": "in/IMG_*.jpg", "to": "Photo *.jpeg"}, "in/Photo 10.jpeg|in/Photo 2.jpeg"),
        ({"path": "in/x*", "to": "{date} {stem}"}, "in/2021-03-04 x.tar.gz"),
        ({"path": "in/*.{gz,jpg}", "to": "./{n:03}"}, "001.jpg|002.jpg|003.tar.gz"),
        ({"path": "in/a*, *.gz", "to": "old_{name}"}, "in/old_a.pdf|in/old_x.tar.gz"),
        ({"path": "in/**/*.pdf", "to": "All/"}, "All/B.PDF|All/a.pdf|All/c.pdf"),
        (
            {"path": "in", "rules": {"a*": "A", "pdf, .gz": "Z/{ext}/"}},
            "A/a.pdf|Z/pdf/B.PDF|Z/tar.gz/x.tar.gz",
        ),
        ({"path": "in", "rules": {"in/*.gz": "Z"}}, "Z/x.tar.gz"),
    ],
)
def test_where_files_go(root, arguments, wanted):
    assert Tools(root).organize(**arguments).startswith("Changes made")
    assert moved(root) == sorted(wanted.split("|"))


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"path": "in"}, "Give to"),
        ({"path": "in", "to": "{colour}/"}, "{colour} is not known. Use: {name}"),
        ({"path": "in", "to": "{year"}, "brace"),
        ({"path": "in/*.pdf", "to": "all.pdf"}, "cannot all be named"),
        ({"path": "in/*.doc", "to": "D"}, "No file matches"),
        ({"path": "in/Smith, a*", "to": "D"}, "No file matches"),
        ({"path": "out/*", "to": "D"}, "does not exist"),
        ({"path": "in", "to": "../D"}, "outside the workspace"),
        ({"path": "../*", "to": "D"}, "outside the workspace"),
        ({"path": "in", "to": ".ssh/"}, "protected"),
        ({"path": "in", "to": ".git/hooks/"}, "could run code later"),
        ({"path": "in/a.pdf", "to": "D"}, "one file"),
    ],
)
def test_a_doubtful_call_moves_nothing(root, arguments, said):
    result = Tools(root).organize(**arguments)
    assert result.startswith("Error") and said in result and not moved(root)


def test_renumbering_passes_names_on_and_a_second_run_changes_nothing(tmp_path):
    lay_out(root := tmp_path / "work", {"0.jpg": "a", "1.jpg": "b", "2.jpg": "c"})
    before, session = tree(root), Session(root)
    session.organize(path=".", to="{n}")
    assert [held for _, (_, held) in sorted(tree(root).items())] == [b"a", b"b", b"c"]
    assert session.organize(path=".", to="{n}") == "[In place already: 3.]"
    assert not session.undo().skipped and tree(root) == before


def test_patterns_in_one_step_are_one_question_and_struck_rows_are_told(root):
    person = Person(Struck({1}))
    step = [call("move_file", path=path, to=to) for path, to in (("in/*.pdf", "Docs"), ("in/*", "Rest"))]
    task = run_task(toolbox(root, "ask", person), [reply(*step), "Done."])
    assert [len(question.rows) for question in person.asked] == [6] and (root / "in/a.pdf").exists()
    assert "The user declined 1, which were not made. Do not try them again: in/a.pdf" in task.stored[2].text
    assert [(miss.path, miss.status) for miss in task.done.failed] == [("in/a.pdf", "refused")]
    assert len(moved(root)) == 5 and "these stay: in/sub" in task.stored[3].text


def test_a_call_that_is_corrected_leaves_the_task_complete(root):
    turns = [call("move_file", path="*.pdf", to="D"), call("organize", path="in", to="{type}"), "Done."]
    assert run_task(toolbox(root), turns).done.status == "answered"


ROWS = [
    ["file", "Vendor Name", "date"],
    ["in/a.pdf", "../../Müller: GmbH", "2024-01-31"],
    ["in/B.PDF", "müller- gmbh", "2024-01-31"],
    ["in/IMG_2.jpg", "CON", "2023-05-06"],
    ["in/IMG_10.jpg", "", "2023-05-06"],
    ["in/README", "..", "2023-05-06"],
    ["in/x.tar.gz", "Acme", "soon"],
    ["../out.pdf", "Acme", "2023-05-06"],
]


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
def test_a_table_names_files_and_its_cells_stay_names(root, name):
    import xlsxwriter

    if name == "t.csv":
        (root / name).write_text("\n".join(map(";".join, ROWS)), encoding="utf-8-sig")
    else:
        with xlsxwriter.Workbook(root / name, {"default_date_format": "dd.mm.yyyy"}) as book:
            sheet = book.add_worksheet()
            for at, row in enumerate(ROWS):
                sheet.write_row(at, 0, [datetime.fromisoformat(c) if c[:2] == "20" else c for c in row])
    organize = call("organize", path=name, to="Invoices/{vendor_name}/{year}/{date}.pdf")
    task = run_task(toolbox(root), [organize, "Done."])
    assert moved(root) == [
        "Invoices/Müller- GmbH/2024/2024-01-31 (2).PDF",
        "Invoices/Müller- GmbH/2024/2024-01-31.pdf",
        "Invoices/_CON/2023/2023-05-06.jpg",
    ]
    assert [miss.reason.removeprefix("It was left, since ") for miss in task.done.failed] == [
        "its Vendor Name is empty.",
        "its Vendor Name gives no usable name.",
        "its date is not a date such as 2024-01-31.",
        "the workspace has no such file.",
    ]
    assert "Not made: 4." in task.stored[2].text


@pytest.mark.parametrize(
    ("cell", "name"),
    [(".git", "git"), ("~", ""), ("C:\\x", "C-x"), ("a\u202eb\nc. ", "ab c"), ("-12.50", "-12.50")],
)
def test_a_cell_is_one_plain_name(cell, name):
    assert as_name(cell) == name


def test_it_is_offered_to_a_small_model_beside_many_files(root):
    tools = Tools(root)
    assert "organize" not in tools.list_dir(path="in")
    lay_out(root, {f"in/{number}": "" for number in range(9)})
    assert "organize(path, to?)" in tools.list_dir(path="in")


def test_a_file_that_is_open_in_office_stays_and_the_rest_is_sorted(tmp_path):
    lay_out(tmp_path, {name: name for name in ("in/a.pdf", "in/plan.xlsx", "in/~$plan.xlsx")})
    assert "in/plan.xlsx is open in Microsoft Office" in Tools(tmp_path).organize(path="in", to="Old/")
    assert (tmp_path / "Old/a.pdf").exists() and (tmp_path / "in/plan.xlsx").exists()
