"""What the tools tell the guidance of a small model about files."""

from typing import Literal, NamedTuple

DELIMITED = (".csv", ".tsv", ".tab", ".psv")
WORKBOOKS = (".xlsx", ".xlsm", ".ods")
JSON_LINES = (".jsonl", ".ndjson")
TABLE_SUFFIXES = (*DELIMITED, *WORKBOOKS, *JSON_LINES, ".json")


class Clue(NamedTuple):
    """What a task's query of a table probably looks like."""

    sketch: str = ""
    filters: tuple[str, ...] = ()
    """The columns in the sketch's conditions."""
    columns: tuple[str, ...] = ()
    """Further ones that the task needs."""


FileKind = Literal["table", "note", "text", "large"]
"""How a file is best looked at. A note is a very short text, and a large file takes several reads."""
