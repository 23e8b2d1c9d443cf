"""The file tools as functions in calculate's code."""

import asyncio
import json
import threading

import pytest

from localagent.config.settings import Settings
from localagent.contracts.errors import StoreError
from localagent.contracts.messages import Call
from localagent.contracts.receipts import Source
from localagent.runtime import Runtime
from localagent.tools import planning
from localagent.tools.code import program, values
from localagent.tools.code.functions import CHANGING, READING
from localagent.tools.opening import open_context, open_toolbox
from localagent.workspace.undo.undo import undo
from localagent.workspace.workspace import Workspace
from tests.support.changes import Approving, Session
from tests.support.documents import pdf
from tests.support.playing import command
from tests.support.scripted import call
from tests.support.tasks import run_task, toolbox

EACH = "for path in list_dir('in'):\n    "


@pytest.fixture
def root(tmp_path):
    (folder := tmp_path / "work" / "in").mkdir(parents=True)
    for number in range(1, 9):
        (folder / f"n{number}.txt").write_bytes(b"Order %d\r\nport=80\r\n" % number)
    return folder.parent


def files(root):
    return {
        path.relative_to(root).as_posix(): path.read_bytes() for path in root.rglob("*") if path.is_file()
    }


def run(box, code, stop=None):
    return asyncio.run(box.call(Call("1", "calculate", {"code": code}), stop or asyncio.Event()))


class Asked:
    def __init__(self, *answers):
        self.answers, self.actions = list(answers), []

    async def approve(self, action):
        self.actions.append(action)
        return self.answers.pop(0)


def test_reads_give_whole_values(root):
    (root / "long.txt").write_text("".join(f"line {n}\n" for n in range(30_000)))
    (root / "lease.pdf").write_bytes(pdf(["Parties.", "The rent is 900."]))
    code = """
hits = search('PORT=', 'in')
print(list_dir(), len(read_file('long.txt').splitlines()), read_file('lease.pdf').split()[-1])
print(len(hits), hits[-1], len(search('9$', regex=True)), search('rent')[0]['place'])
"""
    assert run(toolbox(root, "none"), code).content == (
        "['in/', 'lease.pdf', 'long.txt'] 30000 900.\n"
        "8 {'path': 'in/n8.txt', 'place': '', 'line': 2, 'text': 'port=80'} 3000 page 2"
    )


def test_a_search_counts_past_the_files_at_which_the_tool_stops(root):
    for number in range(320):
        (root / f"m{number}.txt").write_text("heron\n")
    assert run(toolbox(root), "len(search('heron'))").content == "320"


def test_rows_have_real_numbers_however_they_are_written(root):
    rows = "Nr;Tag;Betrag;Stück\n007;31.01.2024;1.234,50 €;3\n012;01.02.2024;-20,25 €;\n"
    (root / "t.csv").write_text(rows, encoding="utf-8")
    found = run(toolbox(root), "json.dumps(query_table('t.csv', 'SELECT * FROM t'))").content
    assert json.loads(found.split("\n")[0]) == [
        {"Nr": "007", "Tag": "2024-01-31", "Betrag": 1234.5, "Stück": 3},
        {"Nr": "012", "Tag": "2024-02-01", "Betrag": -20.25, "Stück": None},
    ]


TABLES = {
    "dates.csv": "day,n\n03/04/2024,1\n05/06/2024,2\n",
    "flags.csv": "paid,sum\ntrue,$9.50\nfalse,$10.25\n",
    "odd.csv": "n\n10\n20\nabout 300\n40\n50\n",
    "money.csv": "amount,currency\n10.50,EUR\n20.25,USD\n5.75,EUR\n",
}


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("query_table('dates.csv', 'SELECT day FROM t')", "date_order"),
        ("query_table('dates.csv', 'SELECT day FROM t', date_order='mdy')", "'2024-03-04'"),
        ("query_table('flags.csv', 'SELECT paid FROM t')", "[{'paid': True}, {'paid': False}]"),
        ("query_table('flags.csv', 'SELECT sum FROM t UNION ALL SELECT sum FROM t;')[0]", "{'sum': 9.5}"),
        ("query_table('odd.csv', 'SELECT n FROM t')", "skip_unreadable"),
        ("query_table('money.csv', 'SELECT amount FROM t')", "Select currency too"),
        ("query_table('money.csv', 'SELECT * FROM t')", "[money.csv: Warning: amount mixes"),
        ("query_table('dates.csv', 'SELECT n, n FROM t')", "Two columns"),
        ("query_table('dates.csv', 'SELECT n FROM t', save_as='x.csv')", "leave out save_as"),
        ("read_file('in/n9.txt')", "does not exist"),
        ("read_file('../outside.txt')", "outside the workspace"),
        ("read_file('.ssh/id')", "protected place"),
        ("read_file('in/n1.txt', line=2)", "Wrong arguments"),
        ("search('port', 'nowhere')", "does not exist"),
        ("list_dir()\neval('read' + '_file')('in/n1.txt')", "not defined"),
        ("list(map(read_file, list_dir('in')))", "comprehension"),
        ("try:\n    read_file('x')\nexcept OSError:\n    pass", "that the code passed over: 1"),
        ("append_file('in/n1.txt', 'a')\nread_file('in/n1.txt')", "has a queued change"),
        ("write_file('a.txt', ['a'])", "must be text"),
    ],
    ids=lambda value: value[:50],
)
def test_a_doubt_or_a_failure_is_told(root, code, said):
    for name, text in TABLES.items():
        (root / name).write_text(text)
    (root.parent / "outside.txt").write_text("a")
    before = files(root)
    assert said in run(toolbox(root), code).content and files(root) == before


def test_a_file_past_the_limit_is_never_cut(root, monkeypatch):
    monkeypatch.setattr(values, "MAX_VALUE", 10)
    assert "has over 10 characters" in run(toolbox(root), "read_file('in/n1.txt')").content


@pytest.mark.parametrize(
    ("limit", "said"),
    [
        ("MAX_CALLS", "5 calls"),
        ("MAX_READ", "read over 5"),
        ("MAX_CHANGED", "queued"),
    ],
)
def test_code_cannot_catch_a_limit(root, monkeypatch, limit, said):
    monkeypatch.setattr(program, limit, 5)
    before = files(root)
    result = run(toolbox(root), f"{EACH}try: read_file(path); delete_file(path)\n    except: pass")
    assert not result.ok and said in result.content and files(root) == before


@pytest.mark.parametrize("cancel", [False, True])
def test_a_read_that_hangs_meets_the_deadline_or_is_cancelled(root, monkeypatch, cancel):
    stop, loops, ended = asyncio.Event(), [], threading.Event()

    def hang(self, path, arguments, cancelled):
        if cancel:
            loops[0].call_soon_threadsafe(stop.set)
        cancelled.wait(60)
        ended.set()

    async def start():
        loops.append(asyncio.get_running_loop())
        code = "delete_file('in/n2.txt')\nread_file('in/n1.txt')"
        return await toolbox(root).call(Call("1", "calculate", {"code": code}), stop)

    monkeypatch.setattr(values.WholeFile, "_read", hang)
    monkeypatch.setattr(program, "TOOL_SECONDS", 60 if cancel else 0.3)
    assert ("stopped first" if cancel else "over 0.3 s in tools") in asyncio.run(start()).content
    assert ended.wait(30) and (root / "in/n2.txt").exists()


def test_many_changes_are_one_question_and_one_undo(root):
    before, asked = files(root), Asked("always")
    runtime = Runtime(Settings(approve="ask"))
    code = f"""write_file('all.csv', 'name')
{EACH}append_file('all.csv', read_file(path).splitlines()[0])
    edit_file(path, '80', '81')
    edit_file(path, 'Order', 'Bill')
    move_file(path, 'out/')
"""
    result = run(open_toolbox(open_context(runtime, root), asked), code)
    [question] = asked.actions
    assert question.summary == "Make these 17 changes" and not question.lasting_choices
    assert all(
        f"+Bill {n}" in question.preview and f"-> out/n{n}.txt" in question.preview for n in range(1, 9)
    )
    assert result.ok and result.content.startswith("Changes made: 17.")
    assert files(root) == {
        "all.csv": b"name\n" + b"".join(b"Order %d\n" % n for n in range(1, 9)),
        **{f"out/n{n}.txt": b"Bill %d\r\nport=81\r\n" % n for n in range(1, 9)},
    }
    undo(runtime, root)
    assert files(root) == before


@pytest.mark.parametrize(
    ("last", "said"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("edit_file('in/n8.txt', 'absent', 'x')", "old is not in in/n8.txt"),
        ("write_file('../x.txt', 'x')", "outside the workspace"),
        ("write_file('.ssh/config', 'x')", "protected place"),
        ("write_file('x.txt', 'a')\ntry: write_file('x.txt', 'b')\nexcept: pass", "would overwrite"),
        ("move_file('in/n1.txt', 'x')\nmove_file('in/n2.txt', 'x')", "both reach x"),
        ("move_file('in', 'out')\ndelete_file('in/n1.txt')", "does not exist"),
        ("copy_file('in/n1.txt', 'in/n2.txt')", "never overwrites"),
    ],
)
def test_nothing_is_made_or_asked_unless_all_can_be(root, last, said):
    before, asked = files(root), Asked()
    result = run(toolbox(root, "ask", asked), f"{EACH}edit_file(path, '80', '81')\n{last}")
    assert result.content.startswith("Error: None of the") and said in result.content
    assert files(root) == before and not asked.actions


@pytest.mark.parametrize(("mode", "answers"), [("none", None), ("ask", None), ("ask", [False])])
def test_without_approval_nothing_is_made(root, mode, answers):
    before = files(root)
    result = run(toolbox(root, mode, answers and Asked(*answers)), f"{EACH}delete_file(path)\n'Deleted all.'")
    assert result.status == "refused" and result.content.startswith("Error: None of the 8 changes was made.")
    assert files(root) == before


@pytest.mark.parametrize("answer", [None, False, True])
def test_a_change_that_needs_a_person_has_its_set_asked_about_in_any_mode(root, answer):
    asked = None if answer is None else Asked(answer)
    result = run(toolbox(root, "all", asked), f"{EACH}delete_file(path)\nwrite_file('.envrc', 'x')")
    assert result.ok == bool(answer) and len(files(root)) == (1 if answer else 8)
    assert not asked or [a.caution[:21] for a in asked.actions] == ["Row 9: Other programs"]


def test_many_changes_that_need_a_person_are_one_question_with_every_warning(root):
    for path in (root / "in").iterdir():
        path.write_text("line\n" * 30)
    run(toolbox(root, "all", asked := Asked(True)), f"{EACH}write_file(path, read_file(path)[:5])")
    [question] = asked.actions
    assert question.caution and question.preview.count("! This removes most of") == 8


def test_a_failure_leaves_every_change_unmade_and_says_which(root):
    meanwhile = Approving(lambda: (root / "in/n3.txt").write_text("mine"))
    done = run_task(
        toolbox(root, "ask", meanwhile), [call("calculate", code=f"{EACH}delete_file(path)"), "Done."]
    )
    said = done.stored[2].text
    assert "None of the 8 changes was made." in said and "in/n3.txt changed in the meantime" in said
    assert not done.done.changed and len(files(root)) == 8
    assert [miss.path for miss in done.done.failed] == sorted(files(root))


def test_the_changes_made_before_the_store_failed_are_taken_back(root, monkeypatch):
    def wrote(workspace, paths):
        if paths[0].name == "n3.txt":
            raise StoreError("The history is locked.")

    before = files(root)
    monkeypatch.setattr(Workspace, "wrote", wrote)
    done = run_task(toolbox(root), [call("calculate", code=f"{EACH}append_file(path, 'x')"), "Done."]).done
    assert not done.changed and files(root) == before
    assert (done.status, done.failed[2].reason) == ("incomplete", "The history is locked.")


def test_a_set_has_a_limit(root, monkeypatch):
    monkeypatch.setattr(planning, "MAX_CHANGES", 5)
    assert "up to 5 changes" in run(toolbox(root), f"{EACH}delete_file(path)").content
    assert len(files(root)) == 8


def test_a_stop_at_the_question_leaves_every_change_unmade(root):
    before, stop = files(root), asyncio.Event()
    result = run(toolbox(root, "ask", Approving(stop.set)), f"{EACH}delete_file(path)", stop)
    assert "None of the 8" in result.content and "stopped first" in result.content and files(root) == before


def test_only_what_the_code_has_read_is_replaced_and_the_model_still_has_to_read_it(root):
    session = Session(root)
    assert "you have not read all" in run(session.toolbox, "write_file('in/n1.txt', 'x')").content
    assert run(session.toolbox, "write_file('in/n1.txt', read_file('in/n1.txt').upper())").ok
    assert "you have not read all" in session.write_file(path="in/n1.txt", content="x")
    assert (root / "in/n1.txt").read_bytes() == b"ORDER 1\r\nPORT=80\r\n"


def test_a_formula_stays_text_and_is_told_among_many_changes(root):
    code = "for n in range(12):\n    write_file(f'{n}.csv', 'a,b\\n1,' + ('=1+1' if n == 11 else '2'))"
    assert "Created 11.csv (2 lines). [Saved as text" in run(toolbox(root), code).content
    assert "'=1+1" in (root / "11.csv").read_text()


def finish(root, *codes, answer="Done.", mode="edits"):
    return run_task(toolbox(root, mode), [*(call("calculate", code=code) for code in codes), answer]).done


def test_the_receipt_has_what_code_read_and_cites_its_result(root):
    done = finish(root, "len(read_file('in/n1.txt')) * 100 + len(search('port', 'in/n2.txt'))", answer="1601")
    assert done.sources == (
        Source("in/n1.txt", "code", whole=True),
        Source("in/n2.txt", "line 2", whole=False),
    )
    assert done.citations[0].origin == "calculation"


def test_the_receipt_has_each_change_that_was_not_made_good(root):
    assert {miss.status for miss in finish(root, f"{EACH}delete_file(path)", mode="none").failed} == {
        "refused"
    }
    assert finish(root, "delete_file(").status == "incomplete"
    assert finish(root, "delete_file(", "for path in []: delete_file(path)").status == "answered"
    writing = "for n in range({}):\n    write_file(f'out/r{{n}}.' + ('md' if n < 29 else 'odt'), 'x')"
    done = finish(root, writing.format(30), writing.format(29))
    assert (len(done.changed), [miss.path for miss in done.failed]) == (29, ["out/r29.odt"])


def test_only_a_large_model_is_told_of_the_functions(root):
    [spec] = (spec for spec in toolbox(root).specs if spec.name == "calculate")
    for name in (*READING, *CHANGING):
        assert name in spec.detailed.description and name not in spec.description


def test_it_works_from_the_command_line(root):
    code = json.dumps({"code": f"{EACH}edit_file(path, '80', '81')"})
    assert (
        "Changes made: 8."
        in command("tool", "calculate", code, "--workspace", root, "--approve", "edits").stdout
    )
