from fnmatch import fnmatchcase

import pytest

from tests.support.changes import Approving, lay_out, posix, tree
from tests.support.tasks import Tools


@pytest.fixture
def root(tmp_path):
    lay_out(tmp_path, {"work/a.txt": "a", "work/notes/b.txt": "b", "out.txt": "out"})
    return tmp_path / "work"


@pytest.mark.parametrize(
    ("path", "to", "lands"),
    [
        ("a.txt", "x/y/c.txt", "x/y/c.txt"),
        ("a.txt", "notes", "notes/a.txt"),
        ("a.txt", "new/", "new/a.txt"),
        ("a.txt", "A.txt", "A.txt"),
        ("notes/b.txt", ".", "b.txt"),
        ("notes/", "old/2020", "old/2020"),
    ],
)
def test_a_move_renames_or_puts_into_a_folder(root, path, to, lands):
    held = tree(root)[path.rstrip("/")]
    assert Tools(root).move_file(path=path, to=to) == f"Moved {path.rstrip('/')} to {lands}."
    assert tree(root)[lands] == held and path.rstrip("/") not in tree(root)


@pytest.mark.parametrize(
    ("path", "to", "why"),
    [
        ("a.txt", "notes/b.txt", "never overwrites"),
        ("a.txt", ".", "there already"),
        ("a.txt", "notes/b.txt/c", "is a file"),
        ("a.txt", "../a.txt", "outside the workspace"),
        ("../out.txt", "c.txt", "outside the workspace"),
        ("a.txt", ".ssh/config", "protected"),
        ("notes", "notes/x", "into itself"),
        (".", "x", "workspace itself"),
        ("a.text", "x", "Did you mean a.txt"),
        ("*.pdf", "notes", "No file matches *.pdf."),
        ("a.txt", "", "to is empty"),
    ],
)
def test_a_doubtful_move_changes_nothing(root, path, to, why):
    before = tree(root.parent)
    assert why in Tools(root).move_file(path=path, to=to) and tree(root.parent) == before


def test_a_repeated_move_says_that_it_is_made(root):
    tools = Tools(root)
    tools.move_file(path="a.txt", to="notes")
    assert tools.move_file(path="a.txt", to="notes") == "a.txt is already moved to notes/a.txt."


def test_a_move_does_not_uncover_a_protected_place(root):
    lay_out(root, {".config/gh/hosts.yml": "token"})
    assert "protected place" in Tools(root).move_file(path=".config", to="open")


def test_a_rule_for_a_folder_covers_only_moves_within_it(root):
    person = Approving()
    tools = Tools(root, "ask", person)
    tools.move_file(path="notes/b.txt", to="notes/old/b.txt")
    assert fnmatchcase(person.action.subject, "notes/*")
    for path, to in (("notes/old/b.txt", "b.txt"), ("b.txt", "notes/b.txt")):
        tools.move_file(path=path, to=to)
        assert not any(fnmatchcase(person.action.subject, rule) for rule in ("notes/*", "*.txt", path))


def test_what_the_user_saves_during_approval_stays(root):
    tools = Tools(root, "ask", Approving(lambda: (root / "c.txt").write_text("own")))
    assert "never overwrites" in tools.move_file(path="a.txt", to="c.txt")
    (root / "c.txt").write_text("earlier")
    assert "in the meantime" in tools.delete_file(path="c.txt") and (root / "c.txt").read_text() == "own"


@posix
def test_a_link_is_moved_and_deleted_without_its_target(root):
    (root / "link").symlink_to(root.parent / "out.txt")
    tools = Tools(root)
    assert tools.move_file(path="link", to="notes") == "Moved link to notes/link."
    assert tools.delete_file(path="notes/link") == "Deleted notes/link."
    assert (root.parent / "out.txt").read_text() == "out" and "notes/link" not in tree(root)


def test_a_folder_is_deleted_only_when_empty(root):
    tools = Tools(root)
    assert "one file in each call. *.txt matches a.txt." in tools.delete_file(path="*.txt")
    assert "not empty" in tools.delete_file(path="notes")
    assert [tools.delete_file(path=path) for path in ("notes/b.txt", "notes")] == [
        "Deleted notes/b.txt.",
        "Deleted notes.",
    ]
    assert "outside" in tools.delete_file(path="../out.txt") and list(tree(root)) == ["a.txt"]
