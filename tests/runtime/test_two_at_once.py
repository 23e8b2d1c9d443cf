"""Changes and undo beside another instance, and undo that is cut short."""

import filelock
import pytest

from localagent.workspace.undo import journal, records
from localagent.workspace.undo.undo import undo
from tests.support.changes import Session, lay_out


@pytest.fixture
def session(tmp_path):
    lay_out(tmp_path, {"a.txt": "one\n"})
    session = Session(tmp_path.resolve())
    with session.runtime:
        yield session


@pytest.mark.parametrize(
    ("tool", "arguments", "written", "said", "kept"),
    [
        ("edit_file", {"old": "one", "new": "two"}, "a.txt", "changed in the meantime", "a.txt"),
        ("delete_file", {}, "a.txt", "changed in the meantime", "a.txt"),
        ("move_file", {"to": "b.txt"}, "a.txt", "Moved", "b.txt"),
        ("move_file", {"to": "b.txt"}, "b.txt", "already exists", "b.txt"),
    ],
)
def test_what_is_written_while_a_change_waits_its_turn_is_kept(
    session, monkeypatch, tool, arguments, written, said, kept
):
    real = journal.changing_files

    def after_the_other(runtime):
        lay_out(session.root, {written: "the other's work\n"})
        return real(runtime)

    monkeypatch.setattr(journal, "changing_files", after_the_other)
    assert said in getattr(session, tool)(path="a.txt", **arguments)
    assert (session.root / kept).read_text() == "the other's work\n"


def test_a_change_gives_up_on_an_instance_that_never_finishes(session, monkeypatch, home):
    monkeypatch.setattr(records, "_WAIT_SECONDS", 0)
    with filelock.FileLock(home / "changes.lock"):
        assert "another localagent is changing files" in session.delete_file(path="a.txt")
    assert (session.root / "a.txt").exists()


def test_an_undo_that_ended_unreported_is_not_followed_into_the_task_before(session):
    session.edit_file(path="a.txt", old="one", new="two")
    session.next_task()
    session.edit_file(path="a.txt", old="two", new="three")

    def killed(undone):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        undo(session.runtime, session.root, show=killed)
    assert session.undo().restored == ()
    assert (session.root / "a.txt").read_text() == "two\n"
    assert session.undo().restored == ("a.txt",)
