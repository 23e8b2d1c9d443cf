import pytest

from localagent.contracts.errors import ToolError
from localagent.runtime import Runtime
from localagent.workspace.edits.saving import Editable
from localagent.workspace.undo.journal import UndoJournal
from localagent.workspace.undo.undo import undo
from localagent.workspace.workspace import Workspace


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "work").mkdir()
    return Workspace(tmp_path / "work", [])


def test_a_binary_file_over_the_limit_for_text_is_saved_and_undone(workspace):
    path, old = workspace.root / "big.docx", bytes(17 << 20)
    path.write_bytes(old)
    with Runtime() as home:
        workspace.journal = UndoJournal(home, workspace.root, lambda: ("task", ""))
        file = Editable(workspace, "big.docx")
        result = file.action(file.data + b"\xff", "Edit", "Edited.", "").run()
        assert (result.content, result.changed[0].kind) == ("Edited.", "modified")
        assert path.read_bytes() == old + b"\xff"
        assert not undo(home, workspace.root).skipped and path.read_bytes() == old


def test_the_limit_holds_before_and_after(workspace):
    (workspace.root / "a.bin").write_bytes(bytes((1 << 20) + 1))
    with pytest.raises(ToolError, match="is over 1 MiB"):
        Editable(workspace, "a.bin", 1 << 20)
    with pytest.raises(ToolError, match="would be over 1 MiB"):
        Editable(workspace, "b.bin", 1 << 20).action(bytes((1 << 20) + 1), "", "", "")


def test_the_check_runs_again_before_the_save(workspace):
    def check():
        if (workspace.root / "~$a.docx").exists():
            raise ToolError("It is open.")

    action = Editable(workspace, "new/a.docx").action(b"new", "", "", "", check=check)
    (workspace.root / "~$a.docx").touch()
    with pytest.raises(ToolError, match="It is open"):
        action.run()
    assert not (workspace.root / "new").exists()
