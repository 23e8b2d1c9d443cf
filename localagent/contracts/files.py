"""What the tools tell the guidance of a small model about files."""

from typing import Literal, NamedTuple


class Clue(NamedTuple):
    """What a task's query of a table probably looks like."""

    sketch: str = ""
    words: tuple[str, ...] = ()
    """A query that lacks one of these leaves out part of the task."""


FileKind = Literal["table", "note", "text", "large"]
"""How a file is best looked at. A note is a very short text, and a large file takes several reads."""
