"""A short listing of the workspace, for the start of a task."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from localagent.contracts.errors import ToolError
from localagent.tools.workspace import Workspace

_LISTED, _LISTED_CHARACTERS = 40, 1500
_VISITED = 300
_GENERATED = frozenset({"node_modules", "__pycache__", "venv"})
_TABLES = (".csv", ".tsv", ".xlsx", ".jsonl", ".json")
_DOCUMENTS = (".pdf", ".docx", ".pptx")
_DESCRIBED = 8
_LARGE = 6000
_MOST_NAMED = 3


@dataclass(frozen=True)
class Overview:
    workspace: Workspace
    entries: tuple[Path, ...]
    """The shallowest first."""

    @property
    def complete(self) -> bool:
        return len(self.entries) < _VISITED

    def listing(self, *, columns: bool) -> str:
        """With `columns`, tables are opened for their headings."""
        parents = {entry.parent for entry in self.entries[:_LISTED]}
        shown = [entry for entry in self.entries[:_LISTED] if entry not in parents]
        tables = [entry for entry in shown if columns and entry.suffix.lower() in _TABLES][:_DESCRIBED]
        lines: list[str] = []
        for entry in shown:
            if sum(map(len, lines)) > _LISTED_CHARACTERS:
                break
            self.workspace.touch(entry.parent, folder=True)
            lines.append(self.workspace.label(entry) + self._note(entry, entry in tables))
        more = ["[There are more.]"] * (len(lines) < len(shown) or len(self.entries) > _LISTED)
        return "\n".join(["Its files:", *sorted(lines), *more]) if lines else ""

    def named_in(self, task: str) -> list[str]:
        """The files that `task` names, as far as one result can give a fair view of each."""
        task = task[:2000].replace("\\", "/")
        found: dict[int, Path] = {}
        for entry in self.entries:
            label = self.workspace.label(entry)
            if "." not in entry.name or entry.name.casefold() not in task.casefold():
                continue
            # A bare name means the shallowest file of that name.
            for name in (label, entry.name):
                if at := re.search(rf"(?<![\w/.-])(?:\./)?{re.escape(name)}(?![\w/-]|\.\w)", task, re.I):
                    found.setdefault(at.start(), entry)
        chosen = dict.fromkeys(entry for _, entry in sorted(found.items()))
        return [self.workspace.label(entry) for entry in chosen if _viewable(entry)][:_MOST_NAMED]

    def _note(self, entry: Path, table: bool) -> str:
        if entry.is_dir():
            return "/"
        with suppress(OSError, ToolError):
            if table:
                from localagent.tools.tables.preview import columns

                name = self.workspace.label(entry)
                if headings := columns(self.workspace.existing(name), name):
                    return f" (columns: {headings[:200]})"
        return "" if _viewable(entry) else " (large)"


def overview(workspace: Workspace, private: Callable[[Path], bool]) -> Overview:
    """Leaves out what is `private`, so that a mere listing never binds a session to this machine."""
    return Overview(workspace, tuple(islice(_entries(workspace, private), _VISITED)))


def _entries(workspace: Workspace, private: Callable[[Path], bool]) -> Iterator[Path]:
    folders = [workspace.root]
    for folder in folders:
        with suppress(OSError):
            for entry in workspace.children(folder):
                hidden = entry.name.startswith(".") and entry.is_dir()
                if hidden or entry.name in _GENERATED or not entry.name.isprintable() or private(entry):
                    continue
                yield entry
                if entry.is_dir() and not entry.is_symlink():
                    folders.append(entry)


def _viewable(path: Path) -> bool:
    try:
        return path.is_file() and (
            path.suffix.lower() in _TABLES + _DOCUMENTS or path.stat().st_size <= _LARGE
        )
    except OSError:
        return False
