"""search: text in files and in their names, bounded in time, memory and output."""

import math
import re
import time
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

from localagent.contracts.errors import ToolError
from localagent.contracts.messages import Json
from localagent.contracts.protocols import Action, Confined
from localagent.tools import specs
from localagent.tools.text import BLOCK, open_text
from localagent.tools.workspace import Workspace

_PAGE = 20
_SECONDS = 15
_COUNTED = 10_000
_MAX_TEXT = 500
_MAX_REPEATS = 100_000
_BEFORE, _WIDTH = 60, 200
_GENERATED = frozenset({".git", ".hg", ".svn", "node_modules", "__pycache__", ".venv", "venv", ".tox"})


@dataclass(frozen=True)
class Search(Confined):
    workspace: Workspace
    spec = specs.SEARCH

    def plan(self, arguments: Json) -> Action:
        top = self.workspace.existing(arguments.get("path", "."))
        pattern = _Pattern(arguments["text"], literal=not arguments.get("regex"))
        scan = _Scan(self.workspace, pattern, specs.position(arguments, "start"))
        return Action("read", f"Search {self.workspace.label(top)}", lambda: scan.report(top))


class _EnoughError(Exception):
    """So many matches that counting on would only keep the model waiting."""


class _Pattern:
    """Unlike `re`, the regex package can give up on a pattern that takes too long, and lets threads run."""

    def __init__(self, text: str, *, literal: bool) -> None:
        import regex

        if not 0 < len(text) <= _MAX_TEXT:
            raise ToolError(f"text must have 1 to {_MAX_TEXT} characters. Give a word to look for.")
        text = unicodedata.normalize("NFC", text.replace("\r\n", "\n"))
        # Counted repeats are unrolled in memory, and no timeout covers that.
        counts = (int(count) or 1 for count in re.findall(r"\{(\d+)", "".join(text.split())))
        if not literal and math.prod(counts) > _MAX_REPEATS:
            raise ToolError("The regex repeats too much. Use * or + in place of large counts.")
        if literal:
            # A no-break space looks like any other.
            text = r"[^\S\n]".join(map(regex.escape, regex.split(r"[^\S\n]", text)))
        try:
            self._compiled = regex.compile(text, regex.I | regex.M)
        except Exception as error:  # Its parser raises many types.
            raise ToolError(f"The regex is not valid: {error}. Leave regex out to find plain text.") from None
        self._deadline = time.monotonic() + _SECONDS

    def find(self, text: str, start: int = 0) -> int | None:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        try:
            match = self._compiled.search(text, start, timeout=left, concurrent=True)
        except MemoryError:
            raise ToolError("The regex needs too much memory. Make it simpler.") from None
        return match.start() if match else None


@dataclass
class _Scan:
    workspace: Workspace
    pattern: _Pattern
    start: int
    count: int = 0
    unread: int = 0
    hidden: int = 0
    skipped: set[str] = field(default_factory=set)
    lines: list[str] = field(default_factory=list)

    def report(self, top: Path) -> str:
        notes, over = [], ""
        try:
            if top.is_dir():
                self._folder(top)
            else:
                self._file(top)
        except _EnoughError:
            over = "at least "
        except TimeoutError:
            notes.append(f"Stopped after {_SECONDS} seconds, so there may be more. Narrow the path or text.")
        end = self.start + len(self.lines) - 1
        if not self.count and not notes:
            notes.append("No match. Try one shorter or different word.")
        elif self.count and not self.lines:
            notes.append(f"There are only {self.count} matches.")
        elif end < self.count:
            notes.append(f"Matches {self.start}-{end} of {over}{self.count}. For more, use start={end + 1}.")
        if self.unread:
            notes.append(f"Files not searched (not text, or unreadable): {self.unread}.")
        if self.hidden:
            notes.append(f"Private files and folders, searched only when given as path: {self.hidden}.")
        if self.skipped and not self.count:
            notes.append(f"Searched only when given as path: {', '.join(sorted(self.skipped))}.")
        return "\n".join([*self.lines, *(f"[{note}]" for note in notes)])

    def _folder(self, top: Path) -> None:
        """Level by level, so that the user's own files come before those of deep caches."""
        folders = [top]
        for folder in folders:
            try:
                children = self.workspace.children(folder)
            except OSError:
                self.unread += 1
                continue
            for path in children:
                if self._visit(path):
                    folders.append(path)

    def _visit(self, path: Path) -> bool:
        """Search one entry, and say whether it is a folder to enter."""
        named = self.pattern.find(unicodedata.normalize("NFC", path.name)) is not None
        try:
            is_folder = path.is_dir()
            if named:
                self._add(f"{self.workspace.label(path)}{'/' * is_folder} (name)", path.parent, folder=True)
            if self.workspace.hides(path, folder=is_folder):
                self.hidden += 1
            elif not is_folder:
                self._file(path)
            elif path.name in _GENERATED:
                self.skipped.add(path.name)
            else:
                # A link to a folder can form a cycle, and what it leads to has its own name here.
                return path.resolve() == path
        except TimeoutError:
            raise
        except (OSError, ToolError):
            self.unread += 1
        return False

    def _file(self, path: Path) -> None:
        name = self.workspace.label(path)
        with open_text(self.workspace.resolve(name) if path.is_symlink() else path, name) as file:
            for line, text in _matches(file, self.pattern):
                self._add(f"{name}:{line}: {text}", path, folder=False)

    def _add(self, line: str, source: Path, *, folder: bool) -> None:
        self.count += 1
        if self.start <= self.count < self.start + _PAGE:
            self.workspace.touch(source, folder=folder)
            self.lines.append(line)
        elif self.count == self.start - 1 + _COUNTED:
            raise _EnoughError


def _matches(file: TextIO, pattern: _Pattern) -> Iterator[tuple[int, str]]:
    """Each matching line once, with its number."""
    line, reported, overlap = 1, 0, ""
    while block := file.read(BLOCK):
        block = overlap + unicodedata.normalize("NFC", block + file.readline(BLOCK))
        offset = 0
        while (found := pattern.find(block, offset)) is not None and found < len(block):
            line += block.count("\n", offset, found)
            end = block.find("\n", found)
            end = len(block) if end < 0 else end
            if line > reported:
                reported = line
                yield line, _around(block, block.rfind("\n", 0, found) + 1, found, end)
            line += end < len(block)
            if (offset := end + 1) >= len(block):
                break
        line += block.count("\n", offset)
        # Only a line longer than a block is split, and a match may lie across the split.
        overlap = block[-_MAX_TEXT:].rpartition("\n")[2]


def _around(block: str, start: int, found: int, end: int) -> str:
    left = start if end - start <= _WIDTH else max(start, found - _BEFORE)
    right = min(end, left + _WIDTH)
    return "..." * (left > start) + block[left:right].strip() + "..." * (right < end)
