"""What crosses between edit_sheet and its worker. It imports nothing heavy."""

from collections.abc import Mapping
from typing import NamedTuple


class Request(NamedTuple):
    cells: Mapping[str, object]
    sheet: str = ""
    insert: bool = False
    room: int = 12
    """The most lines, or values in a line, that the model is shown of each kind."""


class Outcome(NamedTuple):
    data: bytes
    """Empty if the cells hold those values already."""
    summary: str = ""
    result: str = ""
    preview: str = ""
    caution: str = ""
    notice: str = ""
