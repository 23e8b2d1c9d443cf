"""Matching lines as the model sees them: cited, cut to size, and with the lines around them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from localagent.tools.documents.content import HEADING
from localagent.tools.finding.sources import SHEET

WIDTH = 200
_BEFORE_SHARE = 0.3
_REACH, _HEADING_REACH, _HEADING_WIDTH = 12, 80, 80
_LOG_ENTRY = re.compile(r".{0,20}\d\d:\d\d:\d\d")
_STEPS = (1, -1, 1, 1, -1, 1, 1, 1)
"""The order in which neighbours are taken. An answer follows its keyword more often than it precedes it."""


@dataclass(frozen=True)
class Hit:
    name: str
    place: str
    line: int
    """0 where the file's name matches."""
    text: str = ""
    around: dict[int, str] = field(default_factory=dict, compare=False)

    def __str__(self) -> str:
        if not self.line:
            return f"{self.name} (name)"
        if not self.place:
            return f"{self.name}:{self.line}: {self.text}"
        row = f" row {self.line}" * self.place.startswith(SHEET)
        return f"{self.name} {self.place}{row}: {self.text}"


def clip(line: str, column: int = 0, width: int = WIDTH) -> str:
    left = 0 if len(line) <= width else max(0, column - int(width * _BEFORE_SHARE))
    right = left + width
    return "..." * (left > 0) + line[left:right].strip() + "..." * (right < len(line))


def is_tabular(name: str, place: str) -> bool:
    return place.startswith(SHEET) or name.lower().endswith((".csv", ".tsv"))


def neighbours(lines: Sequence[str], at: int, first: int, room: int) -> dict[int, str]:
    """The lines of the same section that fit in `room` characters, and its heading, by line number."""
    sides = {step: _side(lines, at, step) for step in (1, -1)}
    found: dict[int, str] = {}
    for step in _STEPS:
        if sides[step]:
            index = sides[step].pop(0)
            text = clip(lines[index], len(lines[index]) * (step < 0 and len(lines[index]) > WIDTH * 2))
            if (room := room - len(text)) < 0 and found:
                break
            found[first + index] = text
    for index in range(at, max(-1, at - _HEADING_REACH), -1):
        if _is_heading(lines[index]):
            found[first + index] = clip(lines[index], width=_HEADING_WIDTH)
            break
    return found


def render(hits: Iterable[Hit], *, surrounded: bool) -> list[str]:
    """Neighbours are indented and carry no citation, which would cost more tokens than their text."""
    shown: list[str] = []
    gap = False
    for _, group in groupby(hits, lambda hit: (hit.name, hit.place)):
        together = list(group)
        lines = {line: f"  {text}" for hit in together if surrounded for line, text in hit.around.items()}
        lines |= {hit.line: str(hit) for hit in together}
        wide = len(lines) > len(together)
        shown += [""] * bool(shown and (gap or wide)) + [lines[line] for line in sorted(lines)]
        gap = wide
    return shown


def _side(lines: Sequence[str], at: int, step: int) -> list[int]:
    indexes: list[int] = []
    for index in range(at + step, at + step * _REACH, step):
        if not 0 <= index < len(lines) or (step < 0 and _is_heading(lines[index + 1])):
            break
        if step > 0 and _is_heading(lines[index]) and (indexes or not _is_heading(lines[at])):
            break
        if lines[index].strip(" \t=-"):
            indexes.append(index)
        # In a log, the next entry shows what came before or after. More of them say little.
        if _LOG_ENTRY.match(lines[index]):
            break
    return indexes


def _is_heading(line: str) -> bool:
    """As in Markdown, or the section of a settings file."""
    return bool(HEADING.match(line)) or (line[:1] == "[" and line.find("]") == len(line.rstrip()) - 1)
