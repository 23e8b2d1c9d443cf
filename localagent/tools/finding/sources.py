"""The text of any file, as the places that a result cites."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from localagent.contracts.text import encodable
from localagent.tools.documents.content import MAX_CHARACTERS
from localagent.tools.documents.reader import Format, Reader
from localagent.tools.text import BLOCK

SHEET = "sheet "
_OVERLAP = 500


@dataclass(frozen=True)
class Block:
    place: str
    """Such as `page 3` or `sheet Costs`. Empty in a text file."""
    line: int
    text: str


def blocks(file: TextIO) -> Iterator[Block]:
    """Whole lines, except that a line longer than a block is split, with an overlap."""
    line, overlap = 1, ""
    while text := file.read(BLOCK):
        text = overlap + normal(text + file.readline(BLOCK))
        yield Block("", line, text)
        line += text.count("\n")
        overlap = text[-_OVERLAP:].rpartition("\n")[2]


def extract(reader: Reader, path: Path, name: str, form: Format) -> tuple[list[Block], bool]:
    """A document's pages or a workbook's sheets, and whether they hold all of its text."""
    if form == "workbook":
        return _sheets(path, name)
    document = reader.read(path, name, form)
    pages = [
        Block(f"{document.unit} {number}", 1, normal(encodable(page)))
        for number, page in enumerate(document.pages, 1)
    ]
    return pages, not document.gaps


def normal(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def _sheets(path: Path, name: str) -> tuple[list[Block], bool]:
    from localagent.tools.tables.preview import sheet_lines

    sheets: dict[str, list[str]] = {}
    size = 0
    for sheet, row, text in sheet_lines(path, name):
        rows = sheets.setdefault(sheet, [])
        # Empty rows keep their places, so that a line's number is its row's.
        empty = max(0, row - 1 - len(rows))
        if (size := size + len(text) + empty) > MAX_CHARACTERS:
            break
        rows += [*[""] * empty, text.replace("\n", " ")]
    found = [Block(SHEET + sheet, 1, normal("\n".join(rows))) for sheet, rows in sheets.items()]
    return found, size <= MAX_CHARACTERS
