"""write_file and edit_file."""

from dataclasses import dataclass
from difflib import get_close_matches

from localagent.contracts.errors import ToolError
from localagent.contracts.messages import Json
from localagent.contracts.protocols import Action, Confined
from localagent.tools import specs
from localagent.tools.change import Original, unify
from localagent.tools.workspace import Workspace

_HINT_LINES, _HINT_WIDTH = 5000, 200


@dataclass(frozen=True)
class WriteFile(Confined):
    workspace: Workspace
    spec = specs.WRITE_FILE

    def plan(self, arguments: Json) -> Action:
        if arguments["path"].endswith(("/", "\\")):
            raise ToolError("The path needs a file name. Its folders are created with it.")
        file, content = Original(self.workspace, arguments["path"]), arguments["content"]
        if file.exists:
            what = f"all of {file.name} ({_lines(file.text)}) with {_lines(content)}"
            return file.replace(0, len(file.text), content, f"Replace {what}", f"Replaced {what}.")
        what = f"{file.name} ({_lines(content)})"
        return file.replace(0, 0, content, f"Create {what}", f"Created {what}.")


@dataclass(frozen=True)
class EditFile(Confined):
    workspace: Workspace
    spec = specs.EDIT_FILE

    def plan(self, arguments: Json) -> Action:
        old, new = unify(arguments["old"]), arguments["new"]
        if not old:
            raise ToolError(
                "old is empty. To add text, give a line of the file as old, and repeat it in new."
            )
        if old == unify(new):
            raise ToolError("old and new are the same, so nothing would change.")
        self.workspace.existing(arguments["path"])
        file = Original(self.workspace, arguments["path"])
        start = file.text.find(old)
        if start < 0:
            raise ToolError(f"old is not in {file.name}. {_hint(file.text, old)}")
        line = _line_at(file.text, start)
        if (again := file.text.find(old, start + 1)) >= 0:
            raise ToolError(
                f"old occurs more than once (lines {line} and {_line_at(file.text, again)}). "
                "Add text around it to pick one."
            )
        where = f"{file.name} at line {line}"
        return file.replace(start, start + len(old), new, f"Edit {where}", f"Edited {where}.")


def _line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def _lines(text: str) -> str:
    text = unify(text)
    count = _line_at(text, len(text) - 1) if text else 0
    return "1 line" if count == 1 else f"{count} lines"


def _hint(text: str, old: str) -> str:
    """The line of the file that is most like the first line of `old` that it lacks."""
    missing = next((line for line in old.split("\n") if line not in text), old.strip().partition("\n")[0])
    lines = [line[:_HINT_WIDTH] for line in text.split("\n", _HINT_LINES)[:_HINT_LINES]]
    if missing and (close := get_close_matches(missing[:_HINT_WIDTH], lines, 1)):
        return f"Copy it exactly. The closest is line {lines.index(close[0]) + 1}:\n{close[0]}"
    return "Read the file and copy the text exactly."
