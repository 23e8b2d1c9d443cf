"""What a small model is shown unasked, and which of its drafts become calls."""

import asyncio
import io
import random
import zipfile
from unittest.mock import AsyncMock, Mock

import openpyxl
import pytest

from localagent.agent import instructions as say
from localagent.agent.briefing import brief
from localagent.agent.questions import whole_name
from localagent.agent.rewrites import aligned, difference
from localagent.config.settings import Settings
from localagent.contracts.events import ToolCall, ToolResult
from localagent.contracts.messages import Message
from localagent.contracts.user import Declined
from localagent.documents.tables.clues import clues
from localagent.evals.contents import text_of
from localagent.evals.files import docx, xlsx
from localagent.runtime import Runtime
from localagent.tools.opening import open_context, open_toolbox
from localagent.workspace.workspace import Workspace
from tests.support.scripted import ScriptedEngine, call
from tests.support.tasks import SLOW, run_task

ROTA = "# Rota\n\n- [ ] Water the ferns\n- [ ] Feed the newts\n- [ ] Oil the gate\n"


@pytest.fixture
def guided(tmp_path, monkeypatch):
    def run(task, files, asides, turns=(), approve="edits", earlier=(), approver=None):
        """`asides` answer the questions beside the conversation, in order."""
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(text.encode())
        answers = iter(asides)
        monkeypatch.setattr(ScriptedEngine, "label", property(lambda _: next(answers)))
        context = open_context(Runtime(Settings(approve=approve)), tmp_path)
        context.profile = lambda: SLOW
        box = open_toolbox(context, approver)
        steering = brief(context, None, box, task, list(earlier), "2026-01-05", guided=True).steering
        done = run_task(box, turns or [call(say.FINISH.name), "Done."], task, steering=steering)
        assert done.done.status != "error", done.done.reason
        assert not list(answers)
        return done

    return run


def calls(run):
    return [(event.name, *event.arguments.values()) for event in run.of(ToolCall)]


def test_a_draft_that_is_refused_with_a_reason_is_made_once_more(guided, tmp_path):
    approver = Mock(approve=AsyncMock(side_effect=[Declined("Room 6, sorry"), True]))
    asides = ['"modify"', block("Room 5"), block("Room 6")]
    run = guided(
        "Set the room in a.txt to 5.", {"a.txt": "Room 4\n"}, asides, approve="ask", approver=approver
    )
    assert (run.done.status, (tmp_path / "a.txt").read_text()) == ("answered", "Room 6\n")


def block(text):
    return f"```\n{text.rstrip()}\n```"


@pytest.mark.parametrize(
    ("task", "read"),
    [
        ("Which of the bids is lowest?", ["bids/ash.txt", "bids/elm.txt"]),
        ("Was steht in den house rules zu Hunden?", ["house rules (2).txt"]),
        ("Where is the picnic?", ["post/picnic.txt", "post/RE picnic.txt"]),
        ("Who keeps the bees, and what is their postcode?", ["notes.txt", "people.csv"]),
        ("Who won the World Cup?", []),
    ],
)
def test_every_file_that_a_question_needs_is_read_first(guided, task, read):
    files = {
        "bids/ash.txt": "Ash: 400",
        "bids/elm.txt": "Elm: 380",
        "bids/bank login.txt": "hunter2",
        "house rules (2).txt": "No dogs.",
        "post/picnic.txt": "By the pond.",
        "post/RE picnic.txt": "No, in the barn.",
        "notes.txt": "Ulla keeps the bees.",
        "people.csv": "name,postcode\nUlla,4410\nVic,2200\n",
    }
    assert calls(guided(task, files, ['"read"'])) == [("read_file", name) for name in read]


def test_a_folder_that_does_not_fit_is_not_read_in_part(guided):
    files = {f"bids/{name}.txt": "word " * 500 for name in ("ash", "elm", "oak")}
    assert "read_file" not in {name for name, *_ in calls(guided("Compare the bids.", files, ['"run"']))}


def test_several_changes_to_two_files_are_one_edit_each(guided, tmp_path):
    files = {"a.ini": "port = 80\r\nhost = old\r\ntls = no\r\n", "b.html": "<p>Port <b>80</b></p>\n"}
    drafts = [block("port = 8443\nhost = old\ntls = yes"), block("<p>Port <b>8443</b></p>")]
    task = "Use port 8443 in a.ini and b.html, and turn tls on."
    run = guided(task, files, ['"modify"', '["a.ini", "b.html"]', *drafts])
    assert (tmp_path / "a.ini").read_bytes() == b"port = 8443\r\nhost = old\r\ntls = yes\r\n"
    assert (tmp_path / "b.html").read_text() == "<p>Port <b>8443</b></p>\n"
    assert [name for name, *_ in calls(run)].count("edit_file") == 2
    assert "edit_file" in run.requests[0].barred_tools


@pytest.mark.parametrize(("verdict", "ferns"), [('"no"', " "), ('"yes"', "x")])
def test_a_change_that_spreads_to_the_next_line_is_questioned(guided, tmp_path, verdict, ferns):
    draft = block(ROTA.replace("[ ]", "[x]", 2))
    guided("In rota.md, the newts are done.", {"rota.md": ROTA}, ['"modify"', draft, verdict])
    assert (tmp_path / "rota.md").read_text() == ROTA.replace("[ ] F", "[x] F").replace(
        "[ ] W", f"[{ferns}] W"
    )


@pytest.mark.parametrize(
    ("task", "draft", "after"),
    [
        ("Add 'Buy stamps' to rota.md", block("- [ ] Buy stamps"), f"{ROTA}- [ ] Buy stamps\n"),
        (
            "Gate is done in rota.md, now to feed myself",
            block("# Rota\n\n- [ ] Water the ferns\n- [x] Oil the gate"),
            ROTA.replace("[ ] O", "[x] O"),
        ),
        (
            "Take the newts off rota.md",
            block("# Rota\n\n- [ ] Water the ferns"),
            ROTA.replace("- [ ] Feed the newts\n", ""),
        ),
    ],
)
def test_a_draft_loses_only_the_lines_that_the_task_names(guided, tmp_path, task, draft, after):
    guided(task, {"rota.md": ROTA}, ['"modify"', draft])
    assert sorted((tmp_path / "rota.md").read_text().split("\n")) == sorted(after.split("\n"))


@pytest.mark.parametrize("draft", ["I have made the change.", "", "```\n# Rota\n\n- [x] Wat"])
def test_what_is_no_whole_draft_changes_nothing(guided, tmp_path, draft):
    turns = [call(say.FINISH.name), call(say.FINISH.name), "I could not."]
    guided("Tick the ferns in rota.md", {"rota.md": ROTA}, ['"modify"', draft], turns)
    assert (tmp_path / "rota.md").read_text() == ROTA


def test_a_draft_needs_approval_like_any_edit(guided, tmp_path):
    asides = ['"modify"', block(ROTA.replace("[ ] O", "[x] O"))]
    run = guided("Tick the gate in rota.md", {"rota.md": ROTA}, asides, approve="none")
    assert (run.done.status, (tmp_path / "rota.md").read_text()) == ("incomplete", ROTA)


def test_no_draft_is_made_without_what_was_said_before(guided):
    turns = [call(say.FINISH.name), call(say.FINISH.name), "No."]
    earlier = [Message("user", "Tick the gate in old.md")]
    run = guided("The same in rota.md", {"rota.md": ROTA}, ['"modify"'], turns, earlier=earlier)
    assert calls(run) == [("read_file", "rota.md")]


def test_a_total_is_queried_and_not_added_up_in_a_draft(guided, tmp_path):
    files = {"eggs.csv": "day,eggs\nMon,17\nTue,26\n", "week.md": "Eggs: ?\n"}
    asides = ['"modify"', '["week.md"]', block("Eggs: 33"), '["week.md"]', block("Eggs: 43")]
    turns = [call("query_table", path="eggs.csv", sql="SELECT sum(eggs) FROM t"), call(say.FINISH.name), "43"]
    guided("Put the total of eggs.csv in week.md", files, asides, turns)
    assert (tmp_path / "week.md").read_text() == "Eggs: 43\n"


def test_drafted_moves_keep_a_name_that_was_miscopied(guided, tmp_path):
    files = {"post/Bill 7 (1).txt": "a", "post/bill-8.txt": "b", "post/menu.txt": "c"}
    draft = "move post/bill-7 (1).txt -> paid/bill-7 (1).txt\npost/bill-8.txt -> paid/bill-8.txt"
    guided("The bills from post go to paid.", files, ['"move"', draft])
    assert sorted(path.name for path in (tmp_path / "paid").iterdir()) == ["Bill 7 (1).txt", "bill-8.txt"]


@pytest.mark.parametrize(("draft", "result"), [("`19.5 + 7 * 3`", "40.5"), ("40", None), ("It is 4 +", None)])
def test_arithmetic_over_several_files_is_calculated(guided, draft, result):
    files = {"fair/stall.txt": "Stall 19.50", "fair/tea.txt": "7 teas at 3"}
    run = guided("What did the fair cost?", files, ['"calculate"', draft])
    sums = [event.content.split("\n")[0] for event in run.of(ToolResult) if event.name == "calculate"]
    assert sums == [result] * bool(result)


def test_rows_are_saved_by_the_query_and_not_typed(guided, tmp_path):
    query = call("query_table", path="all.csv", sql="SELECT name FROM t WHERE n > 1")
    turns = [
        query,
        call("write_file", path="few.csv", content="name\nBo\nCi"),
        call(say.FINISH.name),
        "Saved.",
    ]
    run = guided(
        "Save some of all.csv as few.csv",
        {"all.csv": "name,n\nAl,1\nBo,2\nCy,3\n"},
        ['"create"', '"few.csv"'],
        turns,
    )
    assert (tmp_path / "few.csv").read_text("utf-8-sig").split() == ["name", "Bo", "Cy"]
    assert run.done.status == "answered"


def test_a_join_that_finds_nothing_is_followed_by_the_rows_that_it_drops(guided):
    files = {
        "lent.csv": "book,who\nEmma,Al\nKim,Bo\nIt,Cy\n",
        "back.csv": "book,day,state\nEmma,Mon,ok\nIt,Tue,ok\n",
    }
    sql = "SELECT who FROM t JOIN 'back.csv' o USING (book) WHERE o.book IS NULL"
    turns = [call("query_table", path="lent.csv", sql=sql), call(say.FINISH.name), "Bo."]
    run = guided("Who in lent.csv is missing from back.csv?", files, ['"read"'], turns)
    assert "Kim" in run.of(ToolResult)[-1].content and "Emma" not in run.of(ToolResult)[-1].content


def test_a_named_row_comes_with_its_neighbours_and_two_vain_queries_show_the_table(guided):
    rows = "".join(f"stop {n} of the long line,{n}\n" for n in range(90)).replace(
        "stop 50 of the long line", "Alder"
    )
    queries = [
        call("query_table", path="line.csv", sql=f"SELECT * FROM t WHERE name = '{x}'") for x in ("a", "b")
    ]
    turns = [*queries, call(say.FINISH.name), "51"]
    run = guided("In line.csv, what follows Alder?", {"line.csv": f"name,km\n{rows}"}, ['"read"'], turns)
    first, *_, last = run.of(ToolResult)
    assert "[The row after it: name = stop 51 of the long line; km = 51]" in first.content
    assert "stop 89" in last.content and say.FINISH.name in run.requests[1].barred_tools


@pytest.mark.parametrize(("extent", "whole"), [('"all"', True), ('"one"', False)])
def test_a_list_never_comes_from_a_part_of_a_document(guided, extent, whole):
    text = "".join(f"Clause {n} sets a deadline of {n} days for the works.\n\n" for n in range(400))
    run = guided("Welche deadline nennt tender.md?", {"tender.md": text}, ['"read"', extent])
    assert (("summarize", "tender.md", "Welche deadline nennt tender.md?") in calls(run)) == whole


def test_the_edit_that_a_draft_becomes_gives_that_draft():
    draw = random.Random(7)
    for _ in range(500):
        old, new = (
            [draw.choice(["", "a = 1", "a = 2", "b", "[s]"]) for _ in range(draw.randint(1, 6))] for _ in "12"
        )
        lines = list(aligned(old, new, ""))
        assert [line.old for line in lines if line.old is not None] == old
        if (kept := [line.new for line in lines if line.new is not None]) != old:
            before, after = difference(old, kept)
            assert "\n".join(old).replace(before, after, 1) == "\n".join(kept)


def test_a_workbook_is_drafted_from_cells_that_show_their_addresses(guided, tmp_path):
    (tmp_path / "hens.xlsx").write_bytes(xlsx("Hen,Eggs,Days\nAda,12,4\nBea,9,3\n"))
    task = "Add eggs a day to hens.xlsx"
    shown = clues(Workspace(tmp_path, ()), task, "hens.xlsx", ["hens.xlsx"]).cells
    assert shown.endswith("A3: Bea | B3: 9 | C3: 3\nA new column is D1 and D2:D. A new row begins at A4.")
    guided(task, {}, ['"modify"', '"cells"', '{"D1": "Rate", "D2:D": "=B2/C2"}'])
    assert text_of("a.xlsx", (tmp_path / "hens.xlsx").read_bytes()).endswith("Rate\nAda,12,4,3\nBea,9,3,3")


def test_a_word_file_is_drafted_like_text(guided, tmp_path):
    (tmp_path / "note.docx").write_bytes(docx("# Picnic\nWe meet on 3 May.\nBring a rug."))
    draft = block("# Picnic\nWe meet on 10 May.\nBring a rug.")
    guided("In note.docx it is 10 May now.", {}, ['"modify"', '"no"', draft])
    assert (
        text_of("a.docx", (tmp_path / "note.docx").read_bytes()) == "Picnic\nWe meet on 10 May.\nBring a rug."
    )


def test_the_rows_for_a_named_picture_are_drawn(guided, tmp_path):
    turns = [call("query_table", path="a.csv", sql="SELECT * FROM t"), call(say.FINISH.name), "Drawn."]
    run = guided(
        "Draw a.csv as eggs.svg",
        {"a.csv": "hen,n\nAda,3\nBea,5\n"},
        ['"create"', '"eggs.svg"', '"pie"'],
        turns,
    )
    assert calls(run)[-1] == ("chart", "a.csv", "SELECT * FROM t", "pie", "eggs.svg")
    assert "<svg" in (tmp_path / "eggs.svg").read_text("utf-8")


def test_a_drafted_mail_carries_the_file_that_it_speaks_of(guided, tmp_path):
    draft = "To: jo@mail.example\nSubject: Plan\n\nSee plan.txt."
    guided("Mail plan.txt to Jo, as jo.eml", {"plan.txt": "Dig."}, ['"create"', '"jo.eml"', draft])
    assert "Attach: plan.txt" in text_of("jo.eml", (tmp_path / "jo.eml").read_bytes())


def test_the_new_file_has_the_name_and_place_that_the_task_gives(guided, tmp_path):
    writes = [call("write_file", path=name, content="Shut.") for name in ("other.txt", "admin/door.txt")]
    turns = [writes[0], call(say.FINISH.name), writes[1], call(say.FINISH.name), "Done."]
    run = guided("Write door.txt: we are shut.", {"admin/a.txt": "x"}, ['"create"', '"door.txt"'], turns)
    assert run.requests[2].messages[-1].text == say.FILE_UNMADE.format(path="door.txt")
    assert (tmp_path / "door.txt").read_text() == "Shut."


def test_a_question_saves_nothing_unasked(guided, tmp_path):
    query = call("query_table", path="a.csv", sql="SELECT count(*) FROM t", save_as="out.csv")
    guided("How many are in a.csv?", {"a.csv": "n\n1\n2\n"}, ['"read"'], [query, call(say.FINISH.name), "2"])
    assert not (tmp_path / "out.csv").exists()


@pytest.mark.parametrize(
    ("task", "asides"),
    [
        ("Put the new hen in hens.txt", ['"move"', "copy other.txt -> other.bak"]),
        ("Clear out the coop folder", ['"modify"']),
    ],
)
def test_under_a_wrong_label_no_draft_touches_a_file_that_the_task_leaves_out(guided, task, asides):
    files = {"hens.txt": "Ada", "other.txt": "x", "coop/straw.txt": "y", "coop/grit.txt": "z"}
    assert (
        guided(task, files, asides, [call(say.FINISH.name), call(say.FINISH.name), "No."]).done.changed == ()
    )


def test_where_the_task_says_what_goes_a_line_that_lacks_it_is_questioned(guided, tmp_path):
    draft = block("Dear Mr Moss,\nRegards, Ida Moss")
    guided(
        "In a.txt, Ida Moss signs, not Al Stone",
        {"a.txt": "Dear Mr Stonely,\nRegards, Al Stone\n"},
        ['"modify"', draft, '"no"'],
    )
    assert (tmp_path / "a.txt").read_text() == "Dear Mr Stonely,\nRegards, Ida Moss\n"


@pytest.mark.parametrize("label", ["same", "new"])
def test_a_file_that_is_only_to_change_its_format_is_converted(guided, tmp_path, label):
    turns = [call(say.FINISH.name), call(say.FINISH.name), call(say.FINISH.name), "Done."]
    run = guided("rota.md als rota.docx, bitte", {"rota.md": ROTA}, ['"create"', "", f'"{label}"'], turns)
    assert (("write_file", "rota.docx", "", "rota.md") in calls(run)) == (label == "same")
    assert label == "new" or "Feed the newts" in text_of("a.docx", (tmp_path / "rota.docx").read_bytes())


@pytest.mark.parametrize(
    ("task", "reply", "name"),
    [
        ("Speichere es als „Brief an den Imker.docx“, bitte", None, "Brief an den Imker.docx"),
        ("Keep it short. Imker.docx is its name.", None, "Imker.docx"),
        ("Call it Brief Imker.docx", '"Brief Imker.docx"', "Brief Imker.docx"),
        ("Call it Brief Imker.docx", '"../Imker.docx"', "Imker.docx"),
        ("Call it Brief Imker.docx", "", "Imker.docx"),
    ],
)
def test_where_a_new_name_begins_is_asked_unless_punctuation_says(task, reply, name):
    async def ask(request):
        assert reply is not None and "Brief Imker.docx" in request.schema["enum"]
        return reply

    assert asyncio.run(whole_name(task, "Imker.docx", ask)) == name


def test_a_name_is_new_though_another_ends_like_it(guided):
    turns = [
        call(say.FINISH.name),
        call("write_file", path="x.md", content="x"),
        *[call(say.FINISH.name)] * 2,
        "No.",
    ]
    run = guided("Begin: list.md", {"checklist.md": "x"}, ['"create"'], turns)
    assert run.requests[3].messages[-1].text == say.FILE_UNMADE.format(path="list.md")


@pytest.mark.parametrize("label", ['"create"', '"modify"'])
def test_a_template_is_filled_in_a_copy_with_no_figure_from_nowhere(guided, tmp_path, label):
    (tmp_path / "voucher.docx").write_bytes(blank := docx("For [Club]: {{jars}} jars, until [Day]."))
    values = '{"Club": "the choir", "jars": "4", "Day": "1 May"}'
    task = "Fill in the voucher for the choir, 4 jars, as Choir gift.docx"
    _, written = guided(task, {}, [label, '"Choir gift.docx"', values]).of(ToolResult)
    made = text_of("a.docx", (tmp_path / "Choir gift.docx").read_bytes())
    assert made.strip() == "For the choir: 4 jars, until [Day]." and "Not filled in: Day" in written.content
    assert (tmp_path / "voucher.docx").read_bytes() == blank


def test_a_change_is_tracked_where_the_task_wants_that(guided, tmp_path):
    (tmp_path / "note.docx").write_bytes(docx("We meet on 3 May."))
    guided("Redline note.docx: 10 May.", {}, ['"modify"', '"yes"', block("We meet on 10 May.")])
    with zipfile.ZipFile(tmp_path / "note.docx") as archive:
        assert b">3</w:delText>" in archive.read("word/document.xml")


@pytest.fixture
def coops(tmp_path):
    book = openpyxl.Workbook()
    for sheet, hens in ((book.active, ("Ada", "Bea")), (book.create_sheet("Barn"), ("Cleo", "Dot"))):
        for row in (("Hen", "Eggs"), *zip(hens, (12, 9), strict=True)):
            sheet.append(row)
    book.save(tmp_path / "hens.xlsx")
    return tmp_path / "hens.xlsx"


def test_a_query_of_the_first_sheet_is_sent_back_where_the_task_names_another(guided, coops):
    queries = [call("query_table", path=coops.name, sql=f"SELECT sum(Eggs) FROM {t}") for t in ("t", "Barn")]
    run = guided(
        "Wie viele in Barn, laut hens.xlsx?", {}, ['"read"'], [*queries, call(say.FINISH.name), "21"]
    )
    _, first, second = run.of(ToolResult)
    assert (first.ok, second.ok) == (False, True) and "FROM Barn" in first.content


def test_cells_are_drafted_on_the_sheet_that_has_the_row(guided, coops):
    guided("Dot laid 11, in hens.xlsx", {}, ['"modify"', '"cells"', '{"B3": 11}'])
    assert text_of("a.xlsx", coops.read_bytes()).split() == [
        "Hen,Eggs",
        "Ada,12",
        "Bea,9",
        "Hen,Eggs",
        "Cleo,12",
        "Dot,11",
    ]


def test_a_chart_for_a_workbook_goes_into_it_and_no_cells_are_drafted(guided, coops):
    queries = ("SELECT a FROM t", "SELECT b FROM t", "SELECT c FROM t", "SELECT * FROM t")
    charts = [call("chart", path=coops.name, sql=sql, kind="bar", save_as="eggs.png") for sql in queries]
    run = guided(
        "Bars in hens.xlsx, please", {}, ['"modify"', '"chart"'], [*charts, call(say.FINISH.name), "Done."]
    )
    assert [request.only_tool for request in run.requests] == ["chart"] * 3 + [""] * 3
    assert run.of(ToolCall)[-1].arguments["save_as"] == coops.name
    with zipfile.ZipFile(io.BytesIO(coops.read_bytes())) as archive:
        assert any("charts/" in name for name in archive.namelist())


@pytest.mark.parametrize("fields", [["hive", "weight"], []])
def test_a_table_of_a_folder_is_extracted(guided, fields):
    files = {f"logs/{name}.txt": "Hive 1: 30 kg" for name in "abc"}
    asides, turns = ['"create"', str(fields).replace("'", '"')], [*[call(say.FINISH.name)] * 2, "No."]
    run = guided("Hive and weight from logs: all.csv", files, asides, turns, approve="none")
    assert (("extract", "logs", fields, "all.csv") in calls(run)) == bool(fields)


def test_a_whole_folder_is_sorted_by_one_call(guided, tmp_path):
    files = {f"heap/{n}.{kind}": "x" for n in range(15) for kind in ("jpg", "pdf")}
    guided("Ordena heap por tipo", files, ['"move"', '"type"'])
    assert sorted(path.name for path in (tmp_path / "heap").iterdir()) == ["Documents", "Pictures"]


@pytest.mark.parametrize(
    ("task", "read"),
    [
        ("What does hive plan final.txt say?", ["plans/hive plan final.txt"]),
        ("When is the final hive plan due?", ["plans/hive plan final.txt", "plans/hive plan.txt"]),
        ("When does order 5 come, by the post?", ["post/a.txt"]),
    ],
)
def test_one_word_of_a_task_does_not_bring_in_other_files_too(guided, task, read):
    files = {f"plans/{name}.txt": "Soon." for name in ("hive plan", "hive plan final", "roof")}
    files |= {"post/a.txt": "Order 5 comes in May.", "year.csv": "month,orders\nJune,3\nJuly,4\n"}
    assert sorted(path for _, path in calls(guided(task, files, ['"read"']))) == read


@pytest.mark.parametrize(
    ("task", "row"), [("Ada laid 11", "Ada,11"), ("Ada laid 11; double it in C2", "Ada,11,22")]
)
def test_a_lone_cell_beside_the_table_is_made_only_if_the_task_names_it(guided, coops, task, row):
    guided(f"hens.xlsx: {task}", {}, ['"modify"', '"cells"', '{"B2": 11, "C2": "=B2*2"}'])
    assert text_of("a.xlsx", coops.read_bytes()).split()[1] == row


@pytest.mark.parametrize(
    ("task", "sql", "told"),
    [
        ("And last year?", "SELECT year FROM t", True),
        ("And last year?", "SELECT sum(n) FROM t", False),
        ("All of a.csv?", "SELECT sum(year) FROM t", True),
        ("The first of a.csv?", "SELECT year FROM t", False),
    ],
)
def test_a_model_whose_queries_all_failed_is_told_to_give_no_figure(guided, task, sql, told):
    turns = [call("query_table", path="a.csv", sql=sql), call(say.FINISH.name), "No."]
    run = guided(task, {"a.csv": "n\n1\n2\n"}, ['"calculate"'], turns)
    assert (say.NO_FIGURE in run.requests[-1].messages[-1].text) == told


def test_a_small_model_is_told_how_to_fill_a_template_that_it_reads(tmp_path):
    context = open_context(Runtime(Settings()), tmp_path)
    context.profile, context.session = lambda: SLOW, "abc"
    hints = []
    for text in ("For [Club].", "For the choir [sic]."):
        (tmp_path / "a.docx").write_bytes(docx(text))
        read = asyncio.run(open_toolbox(context).call(call("read_file", path="a.docx"), asyncio.Event()))
        hints.append('"values": {"Club": "..."}' in read.content)
    assert hints == [True, False]


@pytest.mark.parametrize(("verdict", "last"), [('"yes"', "sum(eggs): 21"), ('"no"', "hen | eggs")])
def test_rows_that_stand_for_one_total_are_added_up_by_a_query(guided, verdict, last):
    files = {"coop.csv": "hen,eggs\nAda,12\nBea,5\nAda,9\n"}
    query = call("query_table", path="coop.csv", sql="SELECT * FROM t WHERE hen = 'Ada'")
    run = guided("Ada's eggs, in coop.csv?", files, ['"read"', verdict], [query, call(say.FINISH.name), "21"])
    assert run.of(ToolResult)[-1].content.startswith(last)


@pytest.mark.parametrize(("verdict", "newts"), [('"no"', "7"), ('"yes"', "9")])
def test_a_figure_that_another_line_shares_is_questioned_there(guided, tmp_path, verdict, newts):
    files, draft = {"a.txt": "Ferns at 7\nNewts at 7\n"}, block("Ferns at 9\nNewts at 9")
    guided("In a.txt the ferns are at 9, not 7", files, ['"modify"', draft, verdict])
    assert (tmp_path / "a.txt").read_text() == f"Ferns at 9\nNewts at {newts}\n"
