import os
import tracemalloc

import pytest

from localagent.config.settings import Settings
from localagent.runtime import Runtime
from localagent.tools.opening import open_context, open_toolbox
from localagent.workspace import disk
from tests.support.changes import lay_out, posix, root, session, tree
from tests.support.scripted import call
from tests.support.tasks import Tools, run_task

__all__ = ["root", "session"]


@pytest.mark.parametrize(
    ("path", "to", "lands"),
    [("a.txt", "x/b.txt", "x/b.txt"), ("a.txt", "notes", "notes/a.txt"), ("notes", "old", "old/c.txt")],
)
def test_a_copy_keeps_the_original_and_is_undone(root, session, path, to, lands):
    before = tree(root)
    assert session.copy_file(path=path, to=to).startswith("Copied")
    assert before.items() < tree(root).items() and tree(root)[lands] in before.values()
    assert not session.undo().skipped and tree(root) == before


@pytest.mark.parametrize(
    ("path", "to", "why"),
    [
        ("a.txt", "notes/b.txt", "never overwrites"),
        ("a.txt", ".", "another name"),
        ("notes", "notes/x", "into itself"),
        ("a.txt", "../a.txt", "outside the workspace"),
        (".config", "open", "protected place"),
        ("a.txt", ".git/hooks/pre-commit", "could run code later"),
    ],
)
def test_a_doubtful_copy_changes_nothing(root, path, to, why):
    lay_out(root, {".config/gh/hosts.yml": "token"})
    before = tree(root.parent)
    assert why in Tools(root).copy_file(path=path, to=to) and tree(root.parent) == before


@posix
def test_no_link_brings_in_what_is_outside(root, tmp_path):
    lay_out(tmp_path, {"out.txt": "out"})
    (root / "notes/link").symlink_to(tmp_path / "out.txt")
    assert "outside" in Tools(root).copy_file(path="notes/link", to="x")
    assert "(2 files, without its 1 links" in Tools(root).copy_file(path="notes", to="x")
    assert sorted(os.listdir(root / "x")) == ["b.txt", "c.txt"]  # noqa: PTH208


def test_a_large_read_only_file_is_copied_in_pieces_and_its_copy_can_be_edited(root, session):
    session.write_file(path="first", content="")
    os.truncate(root / "a.txt", 40 << 20)
    (root / "a.txt").chmod(0o444)
    tracemalloc.start()
    try:
        session.copy_file(path="a.txt", to="b.txt")
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()
    old, new = (disk.state_of(root / name, 40 << 20) for name in ("a.txt", "b.txt"))
    assert (new.digest, new.modified) == (old.digest, old.modified) and new.mode & 0o200


@pytest.mark.parametrize(("path", "to"), [("notes", "open"), ("notes/*", "open/"), ("notes/b.txt", "open/")])
def test_the_copy_of_a_private_file_is_private(root, path, to):
    runtime = Runtime(Settings(approve="edits", private_globs=["notes/b.txt"]))
    guard = runtime.open_gate().guard(root, lambda: "")
    run_task(open_toolbox(open_context(runtime, root, guard)), [call("copy_file", path=path, to=to), "Done."])
    (root / "notes/b.txt").unlink()
    later = runtime.open_gate().guard(root, lambda: "")
    assert not later.may_open(root / "open/b.txt") and later.may_open(root / "a.txt")
