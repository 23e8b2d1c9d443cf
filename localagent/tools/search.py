"""search: text in files and in their names, bounded in time, memory and output."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from localagent.contracts.messages import Json
from localagent.contracts.protocols import Action, Confined
from localagent.tools import specs
from localagent.tools.workspace import Workspace

if TYPE_CHECKING:
    from localagent.tools.documents.reader import Recent
    from localagent.tools.finding.index import Index


@dataclass(frozen=True)
class Search(Confined):
    workspace: Workspace
    stored_index: Callable[[], Index]
    """It raises where the vault or the store cannot be opened."""
    scratch_index: Callable[[], AbstractContextManager[Index]]
    """An empty one in memory, for what the stored one does not cover."""
    screened: Callable[[], bool]
    """Whether the workspace may hide any file at present. Asking it about each one is slow."""
    recent: Recent = field(default_factory=dict)
    spec = specs.SEARCH

    def plan(self, arguments: Json) -> Action:
        from localagent.tools.documents.reader import Reader
        from localagent.tools.finding.report import Query, Report

        top, note = self._top(arguments.get("path", "."))
        flags = bool(arguments.get("regex")), bool(arguments.get("ranked"))
        query = Query(arguments["text"], *flags, specs.position(arguments, "start"))
        reader, stop = Reader(self.recent), threading.Event()
        report = Report(query, self.stored_index, self.scratch_index, reader, stop)

        def run() -> str:
            with reader:
                return note + report.write(self.workspace, top, screened=self.screened())

        return Action("read", f"Search {self.workspace.label(top)}", run, cancel=stop.set)

    def _top(self, name: str) -> tuple[Path, str]:
        """A model often guesses at a path, and would give up on being told that it is wrong."""
        if self.workspace.resolve(name).exists():
            return self.workspace.existing(name), ""
        return self.workspace.existing("."), f"[There is no {name[:100]}, so every file was searched.]\n"
