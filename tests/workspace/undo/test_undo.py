import json
import os
import shutil
import tracemalloc
from itertools import pairwise
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from localagent.contracts.changes import ABSENT, Change, State
from localagent.contracts.errors import LocalAgentError, ToolError
from localagent.contracts.remedies import worded
from localagent.runtime import Runtime
from localagent.store.live import LiveError, running
from localagent.workspace import disk
from localagent.workspace.undo.undo import Skipped, undo
from tests.support.changes import (
    Session,
    change_everything,
    lay_out,
    posix,
    root,
    session,
    tree,
)
from tests.support.tasks import Tools
from tests.support.terminal import Terminal
from tests.support.tool_contexts import Person

__all__ = ["root", "session"]


def test_every_kind_of_change_is_taken_back_and_the_model_is_told(root, session):
    before = tree(root)
    change_everything(session)
    undone = session.undo()
    assert tree(root) == before and not undone.skipped
    assert {"a.txt", "notes/b.txt"} <= set(undone.restored) and "Removed new/deep/d.txt" in undone.lines()
    [note] = session.runtime.store.messages(session.id)
    assert (note.role, note.content) == ("user", "") and "undid your changes to a.txt" in note.context
    with pytest.raises(LocalAgentError, match="nothing to undo"):
        session.undo()


def test_any_run_of_changes_is_taken_back(root, session):
    name, before = st.sampled_from(["a.txt", "notes", "notes/b.txt", "x", "x/y"]), tree(root)

    @settings(max_examples=25)
    @given(st.lists(st.tuples(st.sampled_from(["append", "move", "delete"]), name, name), max_size=8))
    def check(steps):
        session.next_task()
        session.write_file(path="begun", content="")
        for verb, path, other in steps:
            more = {"append": {"content": other}, "move": {"to": other}, "delete": {}}[verb]
            getattr(session, f"{verb}_file")(path=path, **more)
        assert not session.undo().skipped and tree(root) == before

    check()


def test_repeated_undo_goes_to_earlier_tasks(root, session):
    states = []
    for line in "123":
        states.append(tree(root))
        session.append_file(path="a.txt", content=line)
        session.next_task()
    for state in reversed(states):
        session.undo()
        assert tree(root) == state


def test_what_the_user_changed_since_stays_and_can_be_undone_later(root, session):
    before = tree(root)
    change_everything(session)
    left = (root / "a.txt").read_bytes()
    lay_out(root, {"a.txt": "own", "new/own.txt": "own"})
    for _ in range(2):
        assert session.undo().skipped == (
            Skipped("a.txt", "it has changed since"),
            Skipped("new", "it holds other files now"),
        )
    assert (root / "a.txt").read_text() == "own" and (root / "notes/b.txt").exists()
    (root / "a.txt").write_bytes(left)
    (root / "new/own.txt").unlink()
    assert not session.undo().skipped and tree(root) == before


@pytest.mark.parametrize("names", [("a.txt", "z.txt"), ("a.txt", "y.txt", "z.txt"), ("notes", "old")])
def test_what_was_moved_and_is_gone_now_is_named_and_can_be_undone_later(root, session, names):
    before, last = tree(root), root / names[-1]
    for old, new in pairwise(names):
        session.move_file(path=old, to=new)
    last.rename(root / "mine")
    gone = (Skipped(last.name, "it has been moved or deleted since"),)
    assert session.undo(dry_run=True).skipped == session.undo().skipped == gone
    (root / "mine").rename(last)
    assert not session.undo().skipped and tree(root) == before
    (root / names[0]).rename(root / "mine")
    assert [skip.name for skip in session.redo().skipped] == [names[0]]


def test_moves_that_the_user_took_back_are_not_named(root, session):
    before = tree(root)
    session.write_file(path="draft", content="d")
    for old, new in (("draft", "final"), ("a.txt", "y.txt"), ("y.txt", "z.txt")):
        session.move_file(path=old, to=new)
    (root / "final").unlink()
    (root / "z.txt").rename(root / "a.txt")
    assert not session.undo().skipped and tree(root) == before


def test_appended_lines_that_the_user_corrected_are_named_and_can_be_undone_later(root, session):
    session.append_file(path="notes/b.txt", content="rent 900\nwater 40\n")
    lay_out(root, {"notes/b.txt": "b\nrent 950\nwater 40\n"})
    assert session.undo().skipped == (Skipped("notes/b.txt", "it has changed since"),)
    lay_out(root, {"notes/b.txt": "b\nrent 900\nwater 40\n"})
    assert not session.undo().skipped and (root / "notes/b.txt").read_bytes() == b"b\n"


def test_a_retry_stays_with_its_task_until_the_user_names_another(root, session):
    for name in ("one", "two", "three"):
        session.next_task()
        session.write_file(path=name, content=name)
    lay_out(root, {"three": "own"})
    stuck = session.undo()
    assert stuck.pending and session.undo() == stuck and (root / "two").exists()
    assert f"localagent undo --task {stuck.next_task}" in worded(stuck.remarks()[-1])
    assert session.undo(task=stuck.next_task).removed == ("two",)
    with pytest.raises(LocalAgentError, match="nothing to undo in task"):
        session.undo(task=stuck.next_task)
    assert session.undo().removed == ("one",)
    lay_out(root, {"three": "three"})
    assert session.undo().removed == ("three",)


def test_a_retry_stays_with_a_change_that_can_never_be_taken_back(root, session):
    session.write_file(path="one", content="")
    session.next_task()
    with session.journal.recording([Change("pipe", State("other"), ABSENT, lasting="it is a pipe")], ()):
        pass
    for _ in range(2):
        assert session.undo().skipped == (Skipped("pipe", "it is a pipe"),) and (root / "one").exists()


@posix
def test_undo_follows_no_link(root, session, tmp_path):
    session.edit_file(path="notes/b.txt", old="b", new="x")
    session.delete_file(path="notes/c.txt")
    (root / "notes").rename(tmp_path / "outside")
    (root / "notes").symlink_to(tmp_path / "outside")
    outside = tree(tmp_path / "outside")
    assert len(session.undo().skipped) == 2 and tree(tmp_path / "outside") == outside


@pytest.mark.parametrize("saves", range(3))
def test_undo_can_be_repeated_after_a_crash(root, session, monkeypatch, saves):
    before, real, left = tree(root), disk.save, iter(range(saves))
    change_everything(session)

    def save(*arguments, **named):
        real(*arguments, **named)
        if next(left, None) is None:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(disk, "save", save)
        session.undo()
    assert not session.undo().skipped and tree(root) == before


@pytest.mark.parametrize("words", [100, 400_000])
def test_copies_are_sealed(root, session, home, words):
    lay_out(root, {"a.txt": "hunter2 " * words})
    before = tree(root)
    session.delete_file(path="a.txt")
    assert not any(b"hunter2" in path.read_bytes() for path in home.rglob("*") if path.is_file())
    assert not session.undo().skipped and tree(root) == before


def test_a_large_file_is_deleted_undone_and_redone_in_pieces(root, session):
    session.write_file(path="first", content="")
    session.next_task()
    os.truncate(root / "a.txt", 70 << 20)
    before = disk.state_of(root / "a.txt", 70 << 20)
    tracemalloc.start()
    try:
        assert session.delete_file(path="a.txt") == "Deleted a.txt."
        assert session.undo().restored == ("a.txt",)
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()
    assert disk.state_of(root / "a.txt", 70 << 20) == before and session.redo().removed == ("a.txt",)


def test_a_damaged_copy_replaces_nothing(root, session, home):
    lay_out(root, {"a.txt": "line\n" * 300_000 + "end"})
    session.edit_file(path="a.txt", old="end", new="last")
    [copy] = (home / "copies").iterdir()
    os.truncate(copy, 1 << 20)
    after = tree(root)
    assert session.undo().skipped == (Skipped("a.txt", "its copy is damaged"),) and tree(root) == after


def test_with_no_room_for_a_copy_nothing_is_changed_or_undone(root, session, monkeypatch):
    session.write_file(path="new.txt", content="new")
    before = tree(root)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1))
        assert "no copy for undo" in session.delete_file(path="a.txt")
        with pytest.raises(LocalAgentError, match=r"Nothing was changed.*Free some space"):
            session.undo()
    assert tree(root) == before and session.undo().removed == ("new.txt",)


def removal(root, name, **more):
    return Change(name, disk.state_of(root / name, 100), ABSENT, **more)


def test_a_file_that_changes_before_its_copy_is_made_is_left_alone(root, session):
    changes = [removal(root, "a.txt"), removal(root, "notes/b.txt")]
    lay_out(root, {"notes/b.txt": "x\n"})
    recording = session.journal.recording(changes, [root / "a.txt", root / "notes/b.txt"])
    with pytest.raises(ToolError, match=r"notes/b\.txt"), recording:
        pytest.fail("The block ran.")
    assert not session.copies()


def test_changes_that_fail_halfway_keep_the_records_of_those_that_were_made(root, session):
    before, paths = tree(root), [root / "a.txt", root / "notes/b.txt"]
    changes = [removal(root, "a.txt"), removal(root, "notes/b.txt")]
    with pytest.raises(PermissionError), session.journal.recording(changes, paths):
        paths[0].unlink()
        raise PermissionError
    assert session.copies() == [b"a\r\n"]
    assert session.undo().restored == ("a.txt",) and tree(root) == before


def remove_unsurely(root, session):
    names = ["a.txt", "notes/b.txt"]
    with session.journal.recording([removal(root, n, unsure=True) for n in names], [root / n for n in names]):
        for name in names:
            (root / name).unlink()


def test_with_no_terminal_unsure_changes_are_taken_back_and_named(root, session, cli):
    remove_unsurely(root, session)
    said = cli("undo", cwd=root).stderr
    assert "a.txt, notes/b.txt" in said and "may have been yours" in said and "localagent redo" in said
    assert (root / "a.txt").exists()


def test_at_a_terminal_undo_asks_about_unsure_changes(root, session):
    remove_unsurely(root, session)
    with Terminal("-m", "localagent", "undo", cwd=root) as terminal:
        terminal.wait_for("Would restore a.txt (changed while a command ran)")
        terminal.type("n\n")
        assert terminal.wait() == 130 and not (root / "a.txt").exists()
    with Terminal("-m", "localagent", "undo", cwd=root) as terminal:
        terminal.type("e\nn\ny\n")
        assert terminal.wait() == 0
    assert not (root / "a.txt").exists() and (root / "notes/b.txt").exists()


@pytest.mark.parametrize("redo", [False, True])
def test_undo_and_redo_refuse_while_a_task_runs(root, session, tmp_path, redo):
    session.delete_file(path="a.txt")
    session.next_task()
    session.delete_file(path="notes/b.txt")
    session.undo()
    before = tree(root)
    for name, folder in ((session.id, tmp_path / "elsewhere"), ("", root), ("", root / "notes")):
        folder.mkdir(exist_ok=True)
        with running(session.runtime.folders, name, folder), pytest.raises(LiveError):
            session.undo(redo=redo)
    assert tree(root) == before


def test_a_session_or_a_workspace_picks_the_task(root, session, tmp_path):
    session.delete_file(path="a.txt")
    Session(root).delete_file(path="notes/b.txt")
    with pytest.raises(LocalAgentError, match="nothing to undo"):
        undo(session.runtime, tmp_path)
    assert undo(session.runtime, None, session.id[:8]).restored == ("a.txt",)


def test_a_refused_change_opens_no_vault(root, home):
    assert Tools(root, "none").delete_file(path="a.txt").startswith("Error") and not home.exists()


def test_with_a_locked_vault_nothing_is_changed_unless_undo_is_waived(root, cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("LOCALAGENT_PASSPHRASE", "correct horse battery")
        assert Runtime().vault
    before, tools = tree(root), Tools(root, "all", Person(True), unsandboxed_shell=True)
    for result in (tools.write_file(path="b", content=""), tools.shell(command="rm a.txt")):
        assert result.startswith("Error: Nothing was changed")
    delete = ("tool", "delete_file", '{"path": "a.txt"}', "--approve", "all")
    assert "--no-undo" in cli(*delete, cwd=root, expect=1).stdout and tree(root) == before
    assert cli(*delete, "--no-undo", cwd=root).stdout == "Deleted a.txt.\n" and not (root / "a.txt").exists()


def test_a_vault_that_keeps_no_text_has_undo_across_processes(unchosen, root, cli):
    before, session = tree(root), Session(root)
    assert not session.runtime.vault.keeps_text
    session.delete_file(path="a.txt")
    session.runtime.cleanup.close()
    cli("undo", "--session", session.id)
    assert tree(root) == before


def test_the_command_reports_and_exits_with_1_for_what_it_left(root, cli, home):
    assert "nothing to undo" in cli("undo", cwd=root, expect=1).stderr and not home.exists()
    Tools(root).append_file(path="a.txt", content="x")
    Tools(root).delete_file(path="notes/b.txt")
    assert cli("undo", cwd=root).stdout == "Restored notes/b.txt\n"
    lay_out(root, {"a.txt": "own"})
    result = cli("undo", "--workspace", root, "--json", expect=1)
    assert json.loads(result.stdout)["skipped"] == [{"name": "a.txt", "reason": "it has changed since"}]


def test_an_append_to_a_file_that_has_grown_too_large_is_named_as_left(root, session, monkeypatch):
    session.append_file(path="notes/b.txt", content="ours")
    with (root / "notes/b.txt").open("a") as log:
        log.write("theirs\n" * 10)
    monkeypatch.setattr(disk, "MAX_COPIED", 20)
    [skipped] = session.undo().skipped
    assert "too large" in skipped.reason and "ours" in (root / "notes/b.txt").read_text()
