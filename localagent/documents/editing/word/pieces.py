"""What a view is made of: stories, lines, cells, paragraphs and the pieces of their text."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from localagent.documents.markup.spans import PLAIN, Look
from localagent.documents.package import Element, tag

CELL = "\ufdd3"
BREAK = "\u2028"
"""A new line within a paragraph."""
SOFT = "\u2029"
"""The end of a paragraph that read_file shows as a space, as it does in a cell, a note or a header."""
JOINTS = f"\n{CELL}{BREAK}{SOFT}"
SIGN = "\U000f0000-\U0010ffff"
INVISIBLE = "\xad\u200b\ufeff"
BOXES = "☐☑☒"
NOTES, MARGINS = ("footnote", "endnote"), ("header", "footer")

_BLANK = re.compile(rf"[\s{INVISIBLE}{CELL}]*")


@dataclass(eq=False)
class Field:
    code: list[Element]
    """Its signs and its instruction, or the one element of a simple field."""
    instruction: str = ""
    begun: bool = False
    replaced: bool = False
    """Whether it shows something other than its stored result."""
    pieces: list[Piece] = field(default_factory=list)
    start: int = 0
    end: int = 0

    @property
    def kind(self) -> str:
        return "".join(self.instruction.upper().split()[:1])

    @property
    def holds_text(self) -> bool:
        """Whether its result is the author's own words, which Word never works out again."""
        return self.kind in ("HYPERLINK", "FORMTEXT")


@dataclass(eq=False, slots=True)
class Piece:
    text: str
    paragraph: Paragraph
    element: Element | None = None
    kind: Literal["text", "atom", "note", "link", "lead"] = "text"
    """Only text can be cut in two. A lead is a list number or another mark at a paragraph's start."""
    look: Look = PLAIN
    fields: tuple[Field, ...] = ()
    fixed: str = ""
    """What it is, if it cannot be changed."""
    symbolic: bool = False
    start: int = 0

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def is_ordinary(self) -> bool:
        """Whether text that is typed beside it should take its look."""
        special = self.fields or self.fixed or self.symbolic or self.text in BOXES
        return self.kind in ("text", "atom") and self.look == PLAIN and not special


@dataclass(eq=False)
class Story:
    kind: str
    """`body`, `text box`, or one of `NOTES` and `MARGINS`."""
    part: str
    root: Element
    name: str = ""
    start: int = 0
    end: int = 0


@dataclass(eq=False)
class Paragraph:
    element: Element
    story: Story
    pieces: list[Piece] = field(default_factory=list)
    style: str = ""
    heading: int = 0
    label: str = ""
    depth: int = 0
    prefix: str = ""
    """Such as `Header: `."""
    open_fields: tuple[tuple[Field, ...], tuple[Field, ...]] = ((), ())
    """Those that run on over its start, and over its end."""
    start: int = 0
    """Where its own text begins, after the lead."""
    end: int = 0
    line: Line = field(init=False, repr=False)

    @property
    def lead(self) -> str:
        marks = " ".join(filter(None, ("#" * self.heading, self.label)))
        return self.prefix + (marks and f"{marks} ")

    @property
    def text(self) -> str:
        return "".join(piece.text for piece in self.pieces)

    @property
    def is_blank(self) -> bool:
        return all(is_blank(piece.text) and not piece.fields for piece in self.pieces)


@dataclass(eq=False)
class Cell:
    element: Element | None
    """None where a column has no cell of its own in this row."""
    paragraphs: list[Paragraph] = field(default_factory=list)
    source: Cell | None = None
    """The merged cell whose text it repeats."""
    column: int = 0
    start: int = 0
    end: int = 0


@dataclass(eq=False)
class Line:
    """A paragraph, or a table's row."""

    element: Element
    story: Story
    cells: list[Cell]
    place: str = ""
    start: int = 0
    end: int = 0

    @property
    def is_row(self) -> bool:
        return tag(self.element) == "tr"

    @property
    def paragraphs(self) -> list[Paragraph]:
        return [paragraph for cell in self.cells for paragraph in cell.paragraphs]


class Link(NamedTuple):
    holder: Element | Field
    address: str
    words: list[Piece]


def is_blank(text: str) -> bool:
    return bool(_BLANK.fullmatch(text))
