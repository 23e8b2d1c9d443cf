"""A page of a text file of any size, in constant memory."""

import math
from dataclasses import dataclass
from typing import TextIO

from localagent.contracts.errors import ToolError
from localagent.tools.text import BLOCK

PAGE = 6000
END = (math.inf, 0)
_COUNTED_BLOCKS = 64

Position = tuple[float, int]
"""A line and a column."""


@dataclass(frozen=True)
class Page:
    text: str
    following: Position
    """Where the next page starts, or `END`."""


def read_page(file: TextIO, line: int, column: int, size: int, remark: str = "") -> Page:
    """All that is left, if that fits `PAGE`, or else `size` characters and a note that ends in `remark`.

    Lines carry no numbers: they cost tokens, and small models copy them into edits.
    """
    text = _from_column(file, _from_line(file, line), column)
    text += file.read(PAGE + 1)
    if len(text) <= PAGE:
        return Page(text or "[The file is empty.]", END)
    page = text[: text.rfind("\n", 0, size) + 1]
    if not page:
        note = f"[The line goes on. For more, use line={line}, column={column + size}.{remark}]"
        return Page(f"{text[:size]}\n{note}", (line, column + size))
    last = line + page.count("\n") - 1
    note = f"[Lines {line}-{last} of {_total(file, text, line)}. For more, use line={last + 1}.{remark}]"
    return Page(page + note, (last + 1, 1))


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


def _total(file: TextIO, text: str, line: int) -> str:
    for _ in range(_COUNTED_BLOCKS):
        line += text.count("\n")
        if not (block := file.read(BLOCK)):
            return str(line - text.endswith("\n"))
        text = block
    return f"over {line - 1}"
