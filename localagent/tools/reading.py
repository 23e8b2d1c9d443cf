"""read_file: a page of a text file of any size, in constant memory."""

from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from localagent.contracts.errors import ToolError
from localagent.contracts.messages import Json
from localagent.contracts.protocols import Action, Confined
from localagent.tools import specs
from localagent.tools.text import BLOCK, is_unicode, open_text
from localagent.tools.workspace import Workspace

_PAGE = 6000
_COUNTED_BLOCKS = 64


@dataclass(frozen=True)
class ReadFile(Confined):
    workspace: Workspace
    spec = specs.READ_FILE

    def plan(self, arguments: Json) -> Action:
        path = self.workspace.existing(arguments["path"])
        name = self.workspace.label(path)
        line, column = specs.position(arguments, "line"), specs.position(arguments, "column")
        return Action("read", f"Read {name}", lambda: _read(path, name, line, column))


def _read(path: Path, name: str, line: int, column: int) -> str:
    """Lines carry no numbers: they cost tokens, and small models copy them into edits."""
    with open_text(path, name) as file:
        text = _from_column(file, _from_line(file, line), column)
        text += file.read(_PAGE + 1)
        if not text:
            return "[The file is empty.]"
        page = text if len(text) <= _PAGE else _first_page(file, text, line, column)
        return page if is_unicode(file.encoding) else f"[Not UTF-8; probably {file.encoding}.]\n{page}"


def _from_line(file: TextIO, line: int) -> str:
    """Move to `line`, and return the text from there on that has been read already."""
    skipped, open_line = 0, False
    while block := file.read(BLOCK):
        ends = block.count("\n")
        if skipped + ends >= line - 1 and (rest := block.split("\n", line - 1 - skipped)[-1]):
            return rest
        skipped, open_line = skipped + ends, not block.endswith("\n")
    if line > 1:
        raise ToolError(f"The file has only {skipped + open_line} lines.")
    return ""


def _from_column(file: TextIO, text: str, column: int) -> str:
    left = column - 1
    while text and len(text) <= left and "\n" not in text:
        left, text = left - len(text), file.read(BLOCK)
    if column > 1 and (not text or "\n" in text[:left]):
        raise ToolError("The line ends before that column. Leave column out to read it from its start.")
    return text[left:]


def _first_page(file: TextIO, text: str, line: int, column: int) -> str:
    page = text[: text.rfind("\n", 0, _PAGE) + 1]
    if not page:
        return f"{text[:_PAGE]}\n[The line goes on. For more, use line={line}, column={column + _PAGE}.]"
    last = line + page.count("\n") - 1
    return f"{page}[Lines {line}-{last} of {_total(file, text, line)}. For more, use line={last + 1}.]"


def _total(file: TextIO, text: str, line: int) -> str:
    for _ in range(_COUNTED_BLOCKS):
        line += text.count("\n")
        if not (block := file.read(BLOCK)):
            return str(line - text.endswith("\n"))
        text = block
    return f"over {line - 1}"
