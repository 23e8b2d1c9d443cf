"""The parts of a conversation as plain data, each of which lays itself out as rows."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby
from typing import ClassVar, Literal

from textual.content import Content

from localagent.contracts.events import Done
from localagent.tui.look import plain, shown
from localagent.tui.markdown import Document, Rows, indented, wrapped
from localagent.tui.receipts import plain_lines

Level = Literal["plain", "warning", "error"]
MUTED = "$text-muted"
_TYPED_LINES, _TYPED_CHARACTERS = 12, 1200
MOST_CHARACTERS = 60_000


@dataclass(eq=False)
class Entry:
    kind: ClassVar[str]
    """Its CSS class."""
    text: str = ""
    unfolded: bool = field(default=False, kw_only=True)

    @property
    def folds(self) -> bool:
        return False

    @property
    def acts(self) -> bool:
        """Whether Enter or a click does something."""
        return self.folds

    def rows(self, width: int) -> Rows:
        raise NotImplementedError


class Task(Entry):
    kind = "task"
    _MARK = "› "

    @property
    def folds(self) -> bool:
        return len(self.text) > _TYPED_CHARACTERS or self.text.count("\n") >= _TYPED_LINES

    def rows(self, width: int) -> Rows:
        if self.unfolded or not self.folds:
            return indented(lines_of(self.text, width - 2), plain(self._MARK, "bold $text-primary"), "  ")
        start = lines_of(self.text[:_TYPED_CHARACTERS], width - 2)[: _TYPED_LINES // 2]
        more = plain(f"▸ {len(self.text):,} characters in all", MUTED)
        return indented([*start, more], plain(self._MARK, "bold $text-primary"), "  ")


class Added(Task):
    """What the user said to a task that was running."""

    _MARK = "+ "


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
        title = plain(f"{mark} Reasoning · {words:,} word{'s' * (words != 1)}", MUTED)
        body = lines_of(self.text.strip(), width - 2, f"italic {MUTED}") if self.unfolded else []
        return [title, *indented(body, "  ")]


@dataclass(eq=False)
class Note(Entry):
    kind = "note"
    level: Level = "plain"

    def rows(self, width: int) -> Rows:
        mark, style = {
            "plain": ("· ", MUTED),
            "warning": ("! ", "$text-warning"),
            "error": ("✗ ", "$text-error"),
        }[self.level]
        return indented(lines_of(self.text, width - 2, style), plain(mark, f"bold {style}"), "  ")


class Withdrawal(Note):
    """Follows a task that was edited and tried again."""

    def __init__(self, outcome: str = "") -> None:
        super().__init__(f"Trying again. The model no longer sees the attempt above. {outcome}".rstrip())


@dataclass(eq=False)
class Receipt(Entry):
    """What a task read and changed."""

    kind = "receipt"
    done: Done = field(kw_only=True)

    @property
    def acts(self) -> bool:
        done = self.done
        return (
            any("://" not in source.path for source in done.sources)
            or any(file.kind != "deleted" for file in done.changed)
            or any(citation.origin == "calculation" for citation in done.citations)
        )

    def rows(self, width: int) -> Rows:
        rows: list[Content] = []
        for warns, lines in groupby(plain_lines(self.done), lambda line: line.warns):
            rows += Note("\n".join(line.text for line in lines), "warning" if warns else "plain").rows(width)
        return rows + [plain("  Open the sources and results: click, or Ctrl+G", "$text-accent")] * self.acts


@dataclass(eq=False)
class Welcome(Entry):
    kind = "welcome"
    tips: bool = True
    _TIPS = (
        ("@", "names a file"),
        ("Ctrl+F", "attaches one from elsewhere, as dragging it here does"),
        ("/", "lists the commands"),
        ("Ctrl+J", "starts a new line"),
        ("Esc", "stops a task"),
        ("F9", "takes back its changes"),
    )

    def rows(self, width: int) -> Rows:
        tips = [
            Content.assemble((f"{key:>8}  ", "bold $text-accent"), (tip, MUTED)) for key, tip in self._TIPS
        ]
        lead = [plain("What should be done?", "bold"), *lines_of(self.text, width, MUTED)]
        return lead + [Content(), *tips] * self.tips


def lines_of(text: str, width: int, style: str = "", most: int = MOST_CHARACTERS) -> Rows:
    lines = shown(text[:most]).split("\n")
    rows = [row for line in lines for row in _line(line, width, style)]
    if (left := len(text) - most) > 0:
        rows.append(plain(f"… and {left:,} more characters", MUTED))
    return rows


@lru_cache(1024)
def _line(line: str, width: int, style: str) -> Rows:
    return wrapped(plain(line, style), width)
