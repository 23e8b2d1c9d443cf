import asyncio
import io
import re
from datetime import datetime

import pytest

from localagent.contracts.errors import ContextOverflowError, EngineError, LimitError
from localagent.contracts.events import Route, Step, Text, ToolProgress
from localagent.documents.ocr import cache
from localagent.tools.bulk import files, parts
from tests.support.bulk import text_of
from tests.support.documents import locked_pdf, pdf
from tests.support.mail import eml
from tests.support.pictures import saved, writing
from tests.support.playing import command
from tests.support.scripted import reply
from tests.support.tasks import Tools

FILLER = "Nothing of note is said in this line.\n"


def labelled(text):
    """A model that copies what follows each label."""
    return {"total": None} | {name.lower(): value for name, value in re.findall(r"(\w+): *(.+)", text)}


def bills(count):
    return {f"bill{n}.txt": f"Total: {n}.50 EUR\n" for n in range(1, count + 1)}


def column(rows, name):
    return [row[name] for row in rows]


def test_every_kind_of_file_gets_a_row_and_an_unreadable_one_its_cause(bench, tmp_path):
    folder = {
        "a.txt": "Invoice\nTotal: 1.234,50 €\nDate: 3. März 2024",
        "b.PDF": pdf(["Cover", "Total: 7.00 EUR"]),
        "c.eml": eml("See the attachment.", [("bill.txt", b"Total: 2.25 EUR")]),
        "d.png": saved(writing("Total: 48.10")),
        "e.pdf": locked_pdf(),
        "f.bin": bytes(range(256)),
        "g.txt": "",
        "sub/h.txt": "No figure here.",
        ".cache/i.txt": "Total: 9.00",
        "Thumbs.db": "x",
    }
    desk = bench(labelled, folder)
    rows = desk.table(["file", "total", "date"])
    assert list(rows[0]) == ["file", "total", "date", "found_at", "flags"]
    assert column(rows, "file") == [f"in/{name}" for name in list(folder)[:8]]
    assert column(rows, "total") == ["1234.50", "7.00", "2.25", "48.10", "", "", "", ""]
    assert (rows[0]["date"], rows[0]["found_at"], rows[0]["flags"]) == (
        "2024-03-03",
        "total: line 2; date: line 3",
        "",
    )
    assert rows[1]["found_at"] == "total: page 2, line 1" and "attachment bill.txt" in rows[2]["found_at"]
    causes = "password", "not a text file", "no text", "total: absent"
    assert all(cause in row["flags"] for cause, row in zip(causes, rows[4:], strict=True))
    assert "left out: 1." in desk.result.content and desk.result.changed[0].path == "table1.csv"
    whole = {passage.path for passage in desk.result.sources if passage.whole}
    assert whole == {"in/a.txt", "in/b.PDF", "in/c.eml", "in/d.png", "in/sub/h.txt"}
    assert "1291.85" in Tools(tmp_path).query_table(path="table1.csv", sql="SELECT sum(total) FROM t")


def test_a_workbook_has_real_dates_and_numbers_and_text_is_never_a_formula(bench, tmp_path):
    from python_calamine import CalamineWorkbook

    desk = bench(labelled, {"a.txt": "Total: -5.10\nDate: 2024-03-14\nName: =1+cmd|x"})
    (tmp_path / "=a  b.txt").write_text("Total: 1.00")
    assert desk.call("extract", path="in", fields=["total", "date", "name"], save_as="out/t.xlsx").ok
    book = CalamineWorkbook.from_path(tmp_path / "out/t.xlsx")
    row = book.get_sheet_by_index(0, load_merged_cells=False).to_python()[1]
    assert row[:4] == ["in/a.txt", -5.1, datetime(2024, 3, 14).date(), "=1+cmd|x"]
    [row] = desk.table(["total", "name"])
    assert (row["total"], row["name"]) == ("-5.10", "'=1+cmd|x")
    assert column(desk.table(["total"], path="*.txt"), "file") == ["./=a  b.txt"]


def test_mixed_currencies_get_a_column_so_that_no_query_adds_them(bench, tmp_path):
    desk = bench(labelled, {"a.txt": "Total: 5.00 €", "b.txt": "Total: EUR 6.00", "c.txt": "Total: £7.00"})
    assert column(desk.table(["total"]), "total_currency") == ["EUR", "EUR", "£"]
    assert "18" not in Tools(tmp_path).query_table(path="table1.csv", sql="SELECT sum(total) FROM t")


def test_fields_may_be_described_typed_or_given_choices(bench):
    desk = bench(lambda text: {"kind": "bill", "paid": True, "total": 3}, {"a.txt": "Total 3.00, paid"})
    listed = [
        {"name": "kind", "choices": ["bill", "memo"]},
        {"name": "paid", "type": "boolean"},
        "total: gross",
    ]
    for fields in (listed, [*listed[:2], {"name": "total", "description": "gross"}]):
        assert list(desk.table(fields)[0].values())[1:4] == ["bill", "yes", "3.00"]
    [request] = desk.requests
    assert request.schema["properties"]["kind"] == {"enum": ["bill", "memo", None]}
    assert request.messages[0].text.endswith("- total: gross") and text_of(request) == "Total 3.00, paid\n"
    assert request.background and not (request.stored or request.tools)


@pytest.mark.parametrize(
    ("path", "names"),
    [
        ("in/*.txt", ["a.TXT"]),
        ("in/**/*.{md,txt}", ["a.TXT", "b.md", "[x]/c.txt"]),
        ("in/[x]/*", ["[x]/c.txt"]),
        ("in/[x]", ["[x]/c.txt"]),
        ("in\\b.md", ["b.md"]),
    ],
)
def test_a_path_may_be_a_pattern(bench, path, names):
    desk = bench(labelled, dict.fromkeys(["a.TXT", "b.md", "[x]/c.txt"], "Total: 1"))
    assert column(desk.table(["total"], path=path), "file") == [f"in/{name}" for name in names]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"save_as": "in/old.csv"}, "exists already"),
        ({"save_as": "t.docx"}, ".csv or .xlsx"),
        ({"save_as": "../t.csv"}, "outside the workspace"),
        ({"save_as": ".git/t.csv"}, "needs the user's approval"),
        ({"approve": "ask"}, "--approve edits"),
        ({"path": "in/*.pdf"}, "There is no file"),
        ({"path": "../*"}, "outside the workspace"),
        ({"path": "in"}, "over 2 files"),
        ({"fields": ["file"]}, "name what to copy"),
        ({"fields": ["Total", "total"]}, "two columns"),
        ({"fields": [str(n) for n in range(51)]}, "at most 50"),
        ({"fields": [{"name": "a", "type": "colour"}]}, "type"),
    ],
)
def test_a_refusal_costs_no_model_call(bench, monkeypatch, arguments, said):
    monkeypatch.setattr(files, "MAX_FILES", 2)
    call = {"path": "in/*.txt", "fields": ["total"], "save_as": "t.csv", "approve": "edits"} | arguments
    desk = bench(labelled, bills(2) | {"old.csv": "a"}, approve=call.pop("approve"))
    result = desk.call("extract", **call)
    assert not result.ok and said in result.content and not desk.requests


def test_a_long_file_is_read_to_its_end_and_its_disagreements_are_flagged(bench, monkeypatch):
    lines = [f"{n} {FILLER}" for n in range(800)]
    text = "".join(["Sum: 1.00\n", *lines[:400], "Total: 2.00\n", *lines[400:], "Date: 2024-05-06\n"])
    desk = bench(
        lambda part: (said := labelled(part)) | {"total": said.get("sum", said["total"])}, {"a.txt": text}
    )
    [row] = desk.table(["total", "date"])
    assert "".join(map(text_of, desk.requests)) == text and len(desk.requests) > 4
    assert (row["total"], row["date"], row["found_at"]) == (
        "2.00",
        "2024-05-06",
        "total: line 402; date: line 803",
    )
    assert row["flags"] == "total: other parts of the file give 1.00 (line 1)"
    monkeypatch.setattr(parts, "MAX_CHARACTERS", 1000)
    assert "over 1,000 characters" in desk.table(["total"])[0]["flags"]


def test_a_part_that_overflows_the_context_is_read_in_halves(bench):
    def narrow(text):
        if len(text) > 1500:
            raise ContextOverflowError("Too long.")
        return labelled(text)

    [row] = bench(narrow, {"a.txt": f"{FILLER * 120}Total: 2.00"}).table(["total"])
    assert (row["total"], row["found_at"], row["flags"]) == ("2.00", "total: line 121", "")


def test_one_failure_spares_the_rest_and_is_not_kept(bench):
    def flaky(text):
        if "2.50" in text:
            raise EngineError("The engine fell over.")
        odd = {"3": "Sorry.", "4": reply(content='{"total": "4', finish="length")}
        return odd.get(text[7], '```json\n{"Total": %s}\n```' % text[7:11])  # noqa: UP031

    desk = bench(flaky, bills(5))
    rows = desk.table(["total"])
    assert column(rows, "total") == ["1.50", "", "", "", "5.50"]
    assert (
        "fell over" in rows[1]["flags"] and "unusable" in rows[2]["flags"] and "unusable" in rows[3]["flags"]
    )
    desk.answer = labelled
    assert not any(column(desk.table(["total"]), "flags")) and len(desk.requests) == 8


@pytest.mark.parametrize(("error", "calls"), [(EngineError("No engine."), 5), (LimitError("The cap."), 3)])
def test_a_model_that_keeps_failing_ends_the_job_and_the_next_goes_on(bench, tmp_path, error, calls):
    def failing(text):
        if text[7] > "2":
            raise error
        return labelled(text)

    desk = bench(failing, bills(9))
    result = desk.call("extract", path="in", fields=["total"], save_as="t.csv")
    assert not result.ok and str(error) in result.content and len(desk.requests) == calls
    assert not (tmp_path / "t.csv").exists()
    again = bench(labelled)
    assert len(again.table(["total"])) == 9 and len(again.requests) == 7


def test_as_many_calls_as_the_router_allows_run_at_once_and_the_screen_stays_quiet(bench):
    running, together = [], asyncio.Barrier(3)

    async def waiting(text):
        running.append(text)
        assert len(running) <= 3
        await together.wait()
        running.remove(text)
        return labelled(text)

    desk = bench(waiting, bills(9), parallel=3)
    assert column(desk.table(["total"]), "total") == [f"{n}.50" for n in range(1, 10)]
    kinds = [type(event) for event in desk.events]
    assert (kinds.count(Route), kinds.count(Step), kinds.count(Text)) == (1, 9, 0)
    assert (desk.events[0], desk.events[-1]) == (
        ToolProgress("extract", 0, 9, "file"),
        ToolProgress("extract", 9, 9, "file", 0),
    )


def test_a_cancelled_job_saves_nothing_and_only_new_work_is_done_next_time(bench, tmp_path):
    async def stopping(text):
        if "3.50" in text:
            desk.stop.set()
            await asyncio.Event().wait()
        return labelled(text)

    desk = bench(stopping, bills(4))
    assert "Stopped" in desk.call("extract", path="in", fields=["total"], save_as="t.csv").content
    assert not (tmp_path / "t.csv").exists()

    def calls(fields=("total",), **options):
        fresh = bench(labelled, **options)
        fresh.table(list(fields))
        return len(fresh.requests)

    assert [calls(), calls()] == [2, 0]
    (tmp_path / "in/bill1.txt").rename(tmp_path / "in/moved.txt")
    assert calls(files={"bill2.txt": "Total: 8.00", "new.txt": "Total: 9.00"}) == 2
    assert [calls(), calls(name="other"), calls(("total", "date"))] == [0, 5, 5]


def test_answers_are_sealed_and_go_with_their_file_or_the_index(bench, tmp_path, home):
    desk = bench(labelled, {"a.txt": "Total: 4711.42", "b.txt": "Total: 2.00"})
    desk.table(["total"])
    assert not any(b"4711.42" in file.read_bytes() for file in home.rglob("*") if file.is_file())
    assert "summarize have kept: 2" in command("index", "status").stdout
    (tmp_path / "in/b.txt").unlink()
    desk.table(["total"])
    assert (cache.count(desk.runtime.database, answers=True), cache.count(desk.runtime.database)) == (1, 0)
    command("index", "clear")
    assert cache.count(desk.runtime.database, answers=True) == 0


def test_a_vault_that_keeps_no_text_keeps_no_answer(bench, unchosen):
    desk = bench(labelled, bills(1))
    assert column(desk.table(["total"]), "total") == ["1.50"]
    assert desk.runtime.database.query("SELECT count(*) FROM main.ocr_texts") == [(0,)]


def test_a_small_model_is_offered_it_beside_several_documents(bench):
    def offered(names):
        return (
            "extract(path, fields, save_as)"
            in bench(files=dict.fromkeys(names, "x")).call("list_dir", path="in").content
        )

    assert not offered(["a.pdf", "b.jpg", "todo.txt", "notes.txt", "x.md", "y.md", "z.txt"])
    assert offered(["c.eml"])


def test_a_picture_amid_the_text_is_owned_up_to(bench):
    import docx
    from PIL import Image

    word = docx.Document()
    word.add_paragraph("Total: 5.00")
    word.add_picture(io.BytesIO(saved(Image.new("RGB", (32, 32)))))
    word.save(data := io.BytesIO())
    desk = bench(lambda text: labelled(text) | {"quotations": []}, {"a.docx": data.getvalue()})
    assert column(desk.table(["total"]), "flags") == [""]
    assert column(desk.table(["total", "date"]), "flags") == ["date: absent, unless it is in a picture"]
    assert "which cannot be read: 1." in desk.call("summarize", path="in/a.docx").content
