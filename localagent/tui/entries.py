"""The parts of a conversation as plain data, each of which lays itself out as rows."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from functools import lru_cache
from typing import ClassVar, Literal

from textual.content import Content

from localagent.contracts.events import ToolCall, ToolResult
from localagent.contracts.text import one_line
from localagent.tui.look import duration, plain, shown
from localagent.tui.markdown import Document, Rows, indented, wrapped

Level = Literal["plain", "warning", "error"]
_MUTED = "$text-muted"
_TYPED_LINES, _TYPED_CHARACTERS = 12, 1200
_MOST_CHARACTERS = 60_000


@dataclass(eq=False)
class Entry:
    kind: ClassVar[str]
    """Its CSS class."""
    text: str = ""
    unfolded: bool = field(default=False, kw_only=True)

    @property
    def folds(self) -> bool:
        return False

    def rows(self, width: int) -> Rows:
        raise NotImplementedError


class Task(Entry):
    kind = "task"

    @property
    def folds(self) -> bool:
        return len(self.text) > _TYPED_CHARACTERS or self.text.count("\n") >= _TYPED_LINES

    def rows(self, width: int) -> Rows:
        if self.unfolded or not self.folds:
            return indented(_lines(self.text, width - 2), plain("› ", "bold $text-primary"), "  ")
        start = _lines(self.text[:_TYPED_CHARACTERS], width - 2)[: _TYPED_LINES // 2]
        more = plain(f"▸ {len(self.text):,} characters in all", _MUTED)
        return indented([*start, more], plain("› ", "bold $text-primary"), "  ")


class Answer(Entry):
    kind = "answer"
    _document: Document | None = None

    def rows(self, width: int) -> Rows:
        if not self._document or self._document.width != width:
            self._document = Document(width)
        return self._document.rows(self.text)


class Thought(Entry):
    kind = "thought"

    @property
    def folds(self) -> bool:
        return True

    def rows(self, width: int) -> Rows:
        mark, words = "▾" if self.unfolded else "▸", len(self.text.split())
        title = plain(f"{mark} Reasoning · {words:,} word{'s' * (words != 1)}", _MUTED)
        body = _lines(self.text.strip(), width - 2, f"italic {_MUTED}") if self.unfolded else []
        return [title, *indented(body, "  ")]


@dataclass(eq=False)
class Card(Entry):
    kind = "card"
    call: ToolCall = field(kw_only=True)
    result: ToolResult | None = None

    @property
    def folds(self) -> bool:
        return True

    def rows(self, width: int) -> Rows:
        rows, result = [self._title(width)], self.result
        if self.unfolded:
            for name, value in self.call.arguments.items():
                rows += indented(_lines(f"{name}: {_written(value)}", width - 2, _MUTED), "  ")
            rows += indented(_lines(result.shown.rstrip(), width - 2), "  ") if result else []
        elif result and result.display and self.call.name == "chart":
            rows += indented(_lines(result.display, width - 2), "  ")
        elif result:
            lines = result.shown.strip().count("\n")
            more = plain(f"  +{lines:,} line{'s' * (lines > 1)}" if lines else "", "$text-disabled")
            first = plain(
                one_line(result.shown.strip().partition("\n")[0]), _MUTED if result.ok else "$text-error"
            )
            rows.append(
                Content.assemble("  ", first.truncate(width - 2 - more.cell_length, ellipsis=True), more)
            )
        return rows

    def _title(self, width: int) -> Content:
        result = self.result
        mark, colour = ("…", "warning") if not result else ("✓", "success") if result.ok else ("✗", "error")
        took = duration(max(result.run_ms, 1)) if result and result.run_ms else ""
        end = plain(f" {took} {'▾' if self.unfolded else '▸'}", _MUTED)
        arguments = " · ".join(one_line(_written(value), 120) for value in self.call.arguments.values())
        title = Content.assemble(
            (mark, f"bold $text-{colour}"),
            " ",
            plain(one_line(self.call.name), "bold"),
            " ",
            plain(arguments),
        )
        return title.truncate(width - end.cell_length, ellipsis=True, pad=True) + end


@dataclass(eq=False)
class Note(Entry):
    kind = "note"
    level: Level = "plain"

    def rows(self, width: int) -> Rows:
        mark, style = {
            "plain": ("· ", _MUTED),
            "warning": ("! ", "$text-warning"),
            "error": ("✗ ", "$text-error"),
        }[self.level]
        return indented(_lines(self.text, width - 2, style), plain(mark, f"bold {style}"), "  ")


class Welcome(Entry):
    kind = "welcome"
    _TIPS = (
        ("@", "names a file"),
        ("/", "lists the commands"),
        ("Ctrl+J", "starts a new line"),
        ("Esc", "stops a task"),
        ("F9", "takes back its changes"),
    )

    def rows(self, width: int) -> Rows:
        tips = [
            Content.assemble((f"{key:>8}  ", "bold $text-accent"), (tip, _MUTED)) for key, tip in self._TIPS
        ]
        return [plain("What should be done?", "bold"), *_lines(self.text, width, _MUTED), Content(), *tips]


def _lines(text: str, width: int, style: str = "") -> Rows:
    lines = shown(text[:_MOST_CHARACTERS]).split("\n")
    rows = [row for line in lines for row in _line(line, width, style)]
    if (left := len(text) - _MOST_CHARACTERS) > 0:
        rows.append(plain(f"… and {left:,} more characters", _MUTED))
    return rows


def _written(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


@lru_cache(1024)
def _line(line: str, width: int, style: str) -> Rows:
    return wrapped(plain(line, style), width)
