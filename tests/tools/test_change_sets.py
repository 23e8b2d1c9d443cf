"""Changes that are planned together, approved once, and made whole or not at all."""

import asyncio
import errno
import io
import itertools
import random
import shutil
import sys
from dataclasses import replace

import pytest

from localagent.cli.terminal import TerminalUser
from localagent.config.settings import Settings
from localagent.contracts.events import ToolCall, ToolResult
from localagent.contracts.protocols import Struck
from localagent.runtime import Runtime
from localagent.tools import planning
from localagent.tools.opening import open_context, open_toolbox
from localagent.tools.writing import WriteFile
from localagent.workspace import disk
from localagent.workspace.edits.saving import Editable
from localagent.workspace.undo.undo import NothingToUndoError
from tests.support.changes import Approving, Session, lay_out, posix, tree
from tests.support.scripted import call, reply
from tests.support.tasks import run_task, toolbox
from tests.support.tool_contexts import Person

FILES = {"a": "1\n", "b": "2\n", "c": "3\n", "d/x": "4\n", "d/y": "5\n"}


@pytest.fixture
def root(tmp_path):
    lay_out(tmp_path / "work", FILES)
    return tmp_path / "work"


def texts(root):
    return {name: held.decode() for name, (_, held) in tree(root).items() if isinstance(held, bytes)}


def calls(line):
    """From such as `move a b; delete c`."""
    names = {"write": ["content"], "append": ["content"], "edit": ["old", "new"], "delete": []}
    steps = (part.split() for part in line.split(";"))
    return [
        call(f"{verb}_file", path=path, **dict(zip(names.get(verb, ["to"]), rest, strict=True)))
        for verb, path, *rest in steps
    ]


def run(box, line, stop=None):
    return asyncio.run(box.call_all(calls(line), stop or asyncio.Event()))


@pytest.mark.parametrize(
    ("line", "changed"),
    [
        ("move a b; move b a", {"a": "2\n", "b": "1\n"}),
        ("move a b; move b c; move c a", {"a": "3\n", "b": "1\n", "c": "2\n"}),
        ("move a b; move b e", {"a": None, "b": "1\n", "e": "2\n"}),
        ("move b e; move a b", {"a": None, "b": "1\n", "e": "2\n"}),
        ("move a e; move e f", {"a": None, "f": "1\n"}),
        ("delete b; move a b", {"a": None, "b": "1\n"}),
        ("copy a e; edit e 1 7; edit a 1 8; edit a 8 9", {"a": "9\n", "e": "7\n"}),
        ("edit a 1 7; copy a e; append a 8", {"a": "7\n8\n", "e": "7\n"}),
        ("write n/m 6; move a n; move n o; edit o/a 1 7", {"a": None, "o/a": "7\n", "o/m": "6"}),
        (
            "move d e; edit e/x 4 7; write d 8",
            {"d/x": None, "d/y": None, "d": "8", "e/x": "7\n", "e/y": "5\n"},
        ),
        ("move d/x .; delete d/y; delete d", {"d/x": None, "d/y": None, "x": "4\n"}),
    ],
)
def test_changes_build_on_each_other_and_are_undone_and_redone_as_one(root, line, changed):
    before, session = tree(root), Session(root)
    assert all(result.ok for result in run(session.toolbox, line))
    wanted = {name: text for name, text in (FILES | changed).items() if text is not None}
    assert texts(root) == wanted
    assert not session.undo().skipped and tree(root) == before
    assert not session.redo().skipped and texts(root) == wanted


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("move a e; move b e", "both reach e"),
        (
            "move a Report; copy b report",
            "never overwrites" if sys.platform == "win32" else "one name on Windows",
        ),
        ("move a caf\u00e9; write cafe\u0301 x", "one name on Windows"),
        ("move a e; move b c", "never overwrites"),
        ("move a b; delete b", "never overwrites"),
        ("move a b; edit b 2 7; move b e", "never overwrites"),
        ("move a e; copy b e", "never overwrites"),
        ("move d e; move e e/f", "into itself"),
        ("write e 1; move a e/f", "is a file"),
        ("move a e; edit a 1 7", "does not exist"),
        ("write d/z 1; delete d/x; delete d/y; delete d", "not empty"),
    ],
)
def test_a_collision_makes_and_asks_nothing(root, line, said):
    person, before = Person(True), tree(root)
    results = run(toolbox(root, "ask", person), line)
    assert not any(result.ok for result in results) and said in " ".join(r.content for r in results)
    assert tree(root) == before and not person.asked


def test_a_name_that_windows_refuses_stops_the_set_there(root, monkeypatch):
    monkeypatch.setattr("localagent.workspace.workspace._WINDOWS", True)
    assert "Windows" in run(toolbox(root), "move a e; move b con.txt")[1].content and texts(root) == FILES


@posix
def test_a_link_in_a_moved_folder_leads_nowhere(root, tmp_path):
    lay_out(tmp_path, {"out/secret": "hunter2"})
    (root / "d/link").symlink_to(tmp_path / "out")
    results = run(toolbox(root), "move d e; edit e/link/secret hunter3 x")
    assert not any(result.ok or "hunter2" in result.content for result in results)


def test_code_chains_a_new_word_file_through_a_copy_and_edits(root):
    code = """write_file('a.docx', 'Dear Ann')
copy_file('a.docx', 'b.docx')
edit_file('b.docx', 'Ann', 'Bo')
edit_file('b.docx', 'Dear', 'Hello')"""
    before, session = tree(root), Session(root)
    assert "Changes made: 3." in session.calculate(code=code)
    assert "Hello Bo" in session.read_file(path="b.docx") and "Dear Ann" in session.read_file(path="a.docx")
    assert not session.undo().skipped and tree(root) == before


def test_a_formula_that_gets_a_tables_name_in_the_same_set_needs_a_person(root):
    assert run(toolbox(root), "write n.txt =cmd|x!y; move n.txt n.csv")[1].status == "refused"


class Killed(BaseException):
    pass


def random_line(chance, root):
    """Mostly valid, since it follows the names as they come and go."""
    names, parts = sorted(texts(root)), []
    for number in range(chance.randint(2, 7)):
        old, other = chance.choice(names), chance.choice(names)
        new = chance.choice(["", "d/", "n/", "n/m/"]) + f"f{number}"
        verb = chance.choice(["move", "move", "copy", "swap", "write", "append", "delete", "folder"])
        if verb == "swap" and old != other:
            parts.append(f"move {old} {other}; move {other} {old}")
        elif verb == "folder" and any(name.startswith("d/") for name in names):
            parts.append(f"move d g{number}")
            names = [f"g{number}{name[1:]}" if name.startswith("d/") else name for name in names]
        elif verb == "delete" and len(names) > 1:
            parts.append(f"delete {old}")
            names.remove(old)
        elif verb in ("move", "copy", "write"):
            parts.append(f"write {new} w" if verb == "write" else f"{verb} {old} {new}")
            names = [name for name in names if (name, verb) != (old, "move")] + [new]
        else:
            parts.append(f"append {old} t{number}")
    return "; ".join(parts)


def test_a_failure_anywhere_leaves_all_or_nothing_and_undo_gives_the_first_bytes_back(root, monkeypatch):
    session, before, harms, acts = Session(root), tree(root), {}, itertools.count()

    def harmed(real):
        def act(*arguments, **named):
            if sys._getframe(1).f_globals is vars(disk):
                return real(*arguments, **named)
            error, late = harms.get(next(acts), (None, False))
            if late or not error:
                real(*arguments, **named)
            if error:
                raise error
            return None

        return act

    for name in ("move", "save", "append", "remove", "make_folder"):
        monkeypatch.setattr(disk, name, harmed(getattr(disk, name)))

    def attempt(line, planned):
        nonlocal acts
        session.next_task()
        acts = itertools.count()
        harms.update(planned)
        try:
            return [result.ok for result in run(session.toolbox, line)], next(acts)
        except Killed:
            return None, 0
        finally:
            harms.clear()

    def undone():
        try:
            return not session.undo(task=session.context.task).skipped and tree(root) == before
        except NothingToUndoError:
            return tree(root) == before

    for seed in range(10):
        line = random_line(chance := random.Random(seed), root)
        made, count = attempt(line, {})
        assert all(made) and undone(), line
        at, late, full = chance.randrange(count), chance.random() < 0.5, OSError(errno.ENOSPC, "No space")
        made, _ = attempt(line, {at: (full, late)})
        assert not any(made) and tree(root) == before, (line, at, late)
        with pytest.raises(NothingToUndoError):
            session.undo(task=session.context.task)
        # A kill, and then a kill or a second failure while the first failure is being taken back.
        second = chance.choice([Killed(), full]), chance.random() < 0.5
        for planned in ({at: (Killed(), late)}, {at: (full, late), at + chance.randint(1, 3): second}):
            attempt(line, planned)
            assert undone(), (line, planned)


def test_the_next_task_tells_of_a_set_that_a_kill_cut_short(root, monkeypatch):
    def die(path):
        raise Killed

    session = Session(root)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(disk, "remove", die)
        run(session.toolbox, "move a e; delete b")
    killed = session.context.task
    session.next_task()
    run(session.toolbox, "write f 1; write g 2")
    assert sum(f"undo --task {killed}" in text for text in session.runtime.user.heard) == 1


@pytest.mark.parametrize("undoable", [True, False])
def test_what_the_user_changes_meanwhile_stays_and_the_rest_is_taken_back(root, undoable):
    context = open_context(Runtime(Settings(approve="ask")), root, undoable=undoable)
    box, time = open_toolbox(context, Approving(lambda: (root / "e").write_text("own"))), (root / "a").stat()
    results = run(box, "edit a 1 7; delete b; move d n/d; move c e")
    assert "never overwrites" in results[3].content and not any(r.ok or r.changed for r in results)
    assert texts(root) == FILES | {"e": "own"} and not (root / "n").exists()
    assert (root / "a").stat().st_mtime_ns == time.st_mtime_ns


def test_a_cancel_halfway_takes_the_set_back(root, monkeypatch):
    plans, real = [], disk.move

    def move(source, target):
        real(source, target)
        plans[0].cancel()

    monkeypatch.setattr(planning.Plan, "check", lambda plan: not plans.append(plan))
    monkeypatch.setattr(disk, "move", move)
    assert all("stopped first" in result.content for result in run(toolbox(root), "move a e; move b f"))
    assert texts(root) == FILES


def test_the_calls_of_one_step_are_one_question_with_paired_events(root):
    person, step = Person(Struck({2})), calls("move a n/; copy b e; edit b 2 7; write f 6")
    step.insert(1, call("read_file", path="c"))
    task = run_task(toolbox(root, "ask", person), [reply(*step), "Done."])
    [question] = person.asked
    assert [(row.verb, row.path, row.to, row.needs) for row in question.rows] == [
        ("move", "a", "n/a", ()),
        ("copy", "b", "e", ()),
        ("edit", "b", "", (2,)),
        ("create", "f", "", ()),
    ]
    assert question.tool == "" and "+7" in question.preview and not question.lasting_choices
    assert [e.call_id for e in task.of(ToolCall)] == [e.call_id for e in task.of(ToolResult)]
    assert ["user declined" in event.content for event in task.of(ToolResult)] == [0, 0, 1, 1, 0]
    assert [(miss.tool, miss.status) for miss in task.done.failed] == [
        ("copy_file", "refused"),
        ("edit_file", "refused"),
    ]
    assert sorted(texts(root)) == ["b", "c", "d/x", "d/y", "f", "n/a"] and texts(root)["b"] == "2\n"


def test_a_call_that_reads_what_the_set_changes_comes_after_it(root):
    saving = call("query_table", path="t.csv", sql="SELECT n + 1 AS m FROM t", save_as="u.csv")
    step = [
        *calls("edit a 1 7"),
        call("read_file", path="a"),
        call("write_file", path="t.csv", content="n\n1\n"),
    ]
    task = run_task(toolbox(root), [reply(*step, saving), "Done."])
    assert task.of(ToolResult)[1].content.startswith("7") and texts(root)["u.csv"].split() == ["m", "2"]


def test_an_action_that_still_has_its_work_to_do_stays_out_of_the_set(root, monkeypatch):
    def plan(tool, arguments):
        file = Editable(tool.workspace, arguments.path)
        late = lambda: file.action(b"late", "", "", "").run()  # noqa: E731
        return replace(file.action(b"", "", "", ""), run=late, cancel=lambda: None)

    monkeypatch.setattr(WriteFile, "plan", plan)
    run(toolbox(root), "move a e; write f 1")
    assert (texts(root)["e"], texts(root)["f"]) == ("1\n", "late")


def test_the_receipt_of_a_swap_has_both_files(root):
    done = run_task(toolbox(root), [reply(*calls("move a b; move b a")), "Done."]).done
    assert sorted((file.path, file.kind) for file in done.changed) == [("a", "modified"), ("b", "modified")]


@pytest.mark.parametrize(("answer", "left"), [(Struck({1}), "c"), (Struck({0}), ""), (False, "")])
def test_half_a_swap_is_never_made_and_an_unknown_row_declines_all(root, answer, left):
    run(toolbox(root, "ask", Person(answer)), "move a b; move b a; delete c")
    assert texts(root) == {name: text for name, text in FILES.items() if name != left}


def test_rules_cover_a_set_only_if_they_cover_each_change(root):
    context = open_context(Runtime(Settings(approve="ask")), root)
    context.rules.add(str(context.workspace.root), "edit_file", "*")
    box = open_toolbox(context)
    assert run(box, "edit a 1 7; write a 8")[0].status == "refused"
    assert all(result.ok for result in run(box, "edit a 1 7; edit b 2 8"))


def test_a_terminal_takes_the_numbers_of_rows_to_leave_out(root, monkeypatch, capsys):
    assert Runtime().vault
    monkeypatch.setattr(TerminalUser, "present", True)
    monkeypatch.setattr("sys.stdin", io.StringIO("9\n5\n1, 3 - 4\ny\n"))
    line = "copy a e; delete a; delete b; delete c; move d/x d/z"
    run(toolbox(root, "ask", user=TerminalUser()), line)
    said = capsys.readouterr().err
    assert "5  move    d/x -> d/z" in said and "Give rows from 1 to 5" in said
    assert "Leaving out 1, 3-4, and 2, which" in said and "Make the other 1?" in said
    assert sorted(texts(root)) == ["a", "b", "c", "d/y", "d/z"]


def test_a_long_chain_takes_few_transactions_and_syncs(root, monkeypatch):
    shutil.rmtree(root)
    lay_out(root, {f"{number}": f"{number}" for number in range(1, 61)})
    session, syncs = Session(root), []
    monkeypatch.setattr(disk, "sync_folder", syncs.append)
    run(session.toolbox, ";".join(f"move {number} {number - 1}" for number in range(1, 61)))
    assert texts(root) == {f"{number - 1}": f"{number}" for number in range(1, 61)} and len(syncs) == 2


def test_nothing_more_is_changed_once_a_set_of_the_step_has_failed(root):
    step = [*calls("copy a e; edit b 9 7"), call("read_file", path="e"), *calls("delete a")]
    results = asyncio.run(toolbox(root).call_all(step, asyncio.Event()))
    assert texts(root) == FILES and [result.held for result in results] == [True, False, False, True]


def test_a_query_joins_a_table_that_the_same_step_writes(root):
    (root / "t.csv").write_text("n\n1\n")
    saving = call("query_table", path="t.csv", sql="SELECT n + m AS s FROM t, 'u.csv'", save_as="v.csv")
    step = [call("write_file", path="u.csv", content="m\n2\n"), saving]
    asyncio.run(toolbox(root).call_all(step, asyncio.Event()))
    assert texts(root)["v.csv"].split() == ["s", "3"]


def test_code_adds_to_a_word_file_that_it_has_queued(root):
    session = Session(root)
    session.calculate(code="write_file('a.docx', 'One')\nwrite_file('a.docx', 'Two', template='a.docx')")
    assert {"One", "Two"} <= set(session.read_file(path="a.docx").split())


def test_a_copy_that_moves_on_in_a_swap_counts_as_made(root):
    code = "copy_file('a', 'e')\nmove_file('e', 'b')\nmove_file('b', 'f')"
    assert Session(root).calculate(code=code).startswith("Changes made: 3.\n")
