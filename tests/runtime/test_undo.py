import json
import os
import shutil
import subprocess
import sys
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from localagent.contracts.errors import LocalAgentError
from localagent.runtime.undo import Skipped, undo
from localagent.store import undo as table
from localagent.tools import disk
from tests.support.changes import Approving, Listening, Session, lay_out, posix, sandboxed, tree
from tests.support.tasks import Tools


@pytest.fixture
def root(tmp_path):
    lay_out(tmp_path / "work", {"a.txt": "a\r\n", "notes/b.txt": "b\n", "notes/c.txt": "c\n"})
    return tmp_path / "work"


@pytest.fixture
def session(root):
    return Session(root)


def change_everything(session):
    results = [
        session.edit_file(path="a.txt", old="a", new="x"),
        session.append_file(path="a.txt", content="y"),
        session.write_file(path="new/deep/d.txt", content="d"),
        session.delete_file(path="notes/b.txt"),
        session.move_file(path="notes", to="old/"),
        session.edit_file(path="old/notes/c.txt", old="c", new="z"),
    ]
    assert not any(result.startswith("Error") for result in results), results


def test_every_kind_of_change_is_taken_back_and_the_model_is_told(root, session):
    before = tree(root)
    change_everything(session)
    undone = session.undo()
    assert tree(root) == before and not undone.skipped and not session.copies()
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


def test_a_task_that_is_stuck_does_not_bar_earlier_ones(root, session):
    session.delete_file(path="notes/b.txt")
    session.next_task()
    session.move_file(path="a.txt", to="z.txt")
    lay_out(root, {"a.txt": "own"})
    assert session.undo().pending and session.undo().restored == ("notes/b.txt",)
    assert (root / "a.txt").read_text() == "own" and (root / "z.txt").exists()


@posix
def test_undo_follows_no_link(root, session, tmp_path):
    session.edit_file(path="notes/b.txt", old="b", new="x")
    session.delete_file(path="notes/c.txt")
    (root / "notes").rename(tmp_path / "outside")
    (root / "notes").symlink_to(tmp_path / "outside")
    outside = tree(tmp_path / "outside")
    assert len(session.undo().skipped) == 2 and tree(tmp_path / "outside") == outside


@pytest.mark.parametrize("saves", range(4))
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


def test_copies_are_sealed_and_go_with_their_session(root, session, home):
    lay_out(root, {"a.txt": "hunter2 " * 100})
    session.delete_file(path="a.txt")
    assert session.copies() == [b"hunter2 " * 100]
    assert not any(b"hunter2" in path.read_bytes() for path in home.rglob("*") if path.is_file())
    session.runtime.delete_session(session.id)
    assert not session.copies()


def test_a_change_with_no_copy_is_not_made(root, session):
    session.runtime.delete_session(session.id)
    assert "no copy for undo" in session.delete_file(path="a.txt") and (root / "a.txt").exists()


def test_a_session_or_a_workspace_picks_the_task(root, session, tmp_path):
    session.delete_file(path="a.txt")
    Session(root).delete_file(path="notes/b.txt")
    with pytest.raises(LocalAgentError, match="nothing to undo"):
        undo(session.runtime, tmp_path)
    assert undo(session.runtime, None, session.id[:8]).restored == ("a.txt",)


def test_old_tasks_are_pruned(root, session, monkeypatch):
    monkeypatch.setattr(table, "KEPT_TASKS", 2)
    for line in "123":
        session.next_task()
        session.append_file(path="notes/b.txt", content=line)
    assert session.copies() == [b"b\n1\n", b"b\n1\n2\n"]
    session.runtime.store.database.query("UPDATE undo_tasks SET updated = updated - 31 * 86400")
    session.next_task()
    session.delete_file(path="a.txt")
    assert session.copies() == [b"a\r\n"]
    table.UndoTable(session.runtime.store.database).prune(table.Task("other", "", str(root)), 2)
    assert not session.copies()


def test_a_refused_change_opens_no_vault(root, home):
    assert Tools(root, "none").delete_file(path="a.txt").startswith("Error") and not home.exists()


def test_a_single_call_goes_on_without_a_vault_and_says_so(root, monkeypatch):
    Session(root).runtime.cleanup.close()
    monkeypatch.setenv("XDG_CONFIG_HOME", str(root.parent / "no-key"))
    monkeypatch.setenv("WIN_PD_OVERRIDE_LOCAL_APPDATA", str(root.parent / "no-key"))
    user = Listening()
    assert Tools(root, user=user).delete_file(path="a.txt") == "Deleted a.txt."
    assert any("there is no undo" in text for text in user.heard)


def test_a_single_call_at_a_terminal_asks_for_no_new_passphrase(root, home):
    class Present(Listening):
        present = True

        def secret(self, prompt):
            raise AssertionError(prompt)

    user = Present()
    assert Tools(root, user=user).delete_file(path="a.txt") == "Deleted a.txt."
    assert "no vault yet" in user.heard[-1] and not (home / "vault.json").exists()


def test_the_command_reports_and_exits_with_1_for_what_it_left(root, cli, home):
    assert "nothing to undo" in cli("undo", cwd=root, expect=1).stderr and not home.exists()
    Tools(root).append_file(path="a.txt", content="x")
    Tools(root).delete_file(path="notes/b.txt")
    assert cli("undo", cwd=root).stdout == "Restored notes/b.txt\n"
    lay_out(root, {"a.txt": "own"})
    result = cli("undo", "--workspace", root, "--json", expect=1)
    assert json.loads(result.stdout)["skipped"] == [{"name": "a.txt", "reason": "it has changed since"}]


@sandboxed
@pytest.mark.parametrize(
    "command",
    [
        "sed -i s/a/x/ a.txt; chmod 700 notes; chmod 0 notes/b.txt; mkdir -p x/y; touch x/y/$'\\xff'",
        "rm -r notes; mv a.txt notes; ln -s /etc link; ln -sfn a.txt old",
        "rm a.txt old; mkdir a.txt; mv notes a.txt; ln -s a.txt notes; touch old",
        "touch -r a.txt then; printf 'z\\r\\n' > a.txt; touch -r then a.txt; exit 1",
    ],
)
def test_the_changes_of_a_command_are_taken_back(root, session, command):
    (root / "old").symlink_to("notes")
    (root / "notes/c.txt").chmod(0o751)
    before = tree(root)
    assert "Changed" in session.shell(command=command)
    assert not session.undo().skipped and tree(root) == before


@sandboxed
def test_commands_share_their_copies_and_one_that_changes_nothing_is_no_task(root, session):
    shutil.copy(root / "a.txt", root / "twin.txt")
    session.shell(command="rm notes/b.txt")
    session.next_task()
    session.shell(command="ls")
    assert session.copies() == [b"a\r\n", b"b\n", b"c\n"] and session.undo().restored == ("notes/b.txt",)
    session.runtime.delete_session(session.id)
    assert not session.copies()


@sandboxed
def test_files_past_the_limit_are_named_before_and_after(root):
    lay_out(root, {"big.log": "x" * 5000})
    person = Approving()
    Tools(root, "ask", person, undo_limit="1KiB").shell(command="true")
    assert "cannot take back a command's changes to big.log" in person.action.preview
    session, before = Session(root, undo_limit="1KiB"), tree(root)
    assert "cannot" not in session.shell(command="mkdir logs; mv big.log logs/")
    assert not session.undo().skipped and tree(root) == before
    assert "cannot take back the changes to big.log" in session.shell(command="gzip big.log; rm a.txt")
    undone = session.undo()
    assert undone.restored == ("a.txt",) and [skip.name for skip in undone.skipped] == [
        "big.log",
        "big.log.gz",
    ]
    assert (root / "big.log.gz").exists() and not undone.pending


@sandboxed
def test_a_command_is_taken_back_after_localagent_was_killed(root, session):
    arguments = json.dumps(
        {"command": "echo x | tee a.txt notes/b.txt; rm notes/c.txt; touch begun; sleep 999"}
    )
    command = [sys.executable, "-m", "localagent", "tool", "shell", arguments, "--approve", "all"]
    with subprocess.Popen(command, cwd=root) as process:
        while not (root / "begun").exists() and process.poll() is None:
            time.sleep(0.02)
        process.kill()
    query = session.runtime.store.database.query
    query("UPDATE undo_commands SET alive = ?", time.time())
    with pytest.raises(LocalAgentError, match="still running"):
        session.undo()
    lay_out(root, {"notes/b.txt": "own"})
    os.utime(root / "notes/b.txt", (time.time() + 600,) * 2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("localagent.runtime.undo._SILENT_SECONDS", 0)
        undone = session.undo()
    assert (undone.restored, undone.removed) == (("a.txt", "notes/c.txt"), ("begun",))
    assert (root / "notes/b.txt").read_text() == "own" and undone.skipped[0].name == "notes/b.txt"
