"""Holds the changes that code asks for, until it has ended and they are planned as one set."""

import os
from dataclasses import dataclass, replace
from typing import Any

from localagent.contracts.errors import ToolError
from localagent.contracts.protocols import Action, Result
from localagent.tools.base import Arguments, BaseTool
from localagent.tools.editing import AppendFileArguments
from localagent.tools.planning import Entry, Plan
from localagent.tools.sheets import EditSheetArguments
from localagent.tools.targets import CONTENT, Target
from localagent.tools.transfers import COPY
from localagent.tools.writing import WriteFileArguments

MAX_CHANGED = 32_000_000


@dataclass
class _Queued:
    target: Target
    tool: BaseTool[Any]
    arguments: Arguments
    more: list[str]
    """The lines of further appends. Planned one by one, they would take quadratic time."""

    def takes_in(self, later: Arguments) -> bool:
        """Makes the next change to its file a part of this one, where that comes to the same."""
        own = self.arguments
        if isinstance(later, AppendFileArguments) and _goes_on(own, later):
            self.more.append(later.content)
            return True
        # A loop over rows would have the workbook read, calculated and packed for each cell.
        if not (isinstance(own, EditSheetArguments) and isinstance(later, EditSheetArguments)):
            return False
        apart = own.insert or later.insert or any(key in own.cells or ":" in key for key in later.cells)
        if apart or own.sheet != later.sheet:
            return False
        own.cells.update(later.cells)
        return True

    def plan(self) -> Action:
        arguments = self.arguments
        if isinstance(arguments, AppendFileArguments) and self.more:
            texts = (
                text + "\n" * (not text.endswith(("\n", "\r"))) for text in (arguments.content, *self.more)
            )
            arguments = arguments.model_copy(update={"content": "".join(texts)})
        return replace(self.tool.plan(arguments), tool=self.tool.name, rule=self.tool.traits.rule)


class Queue:
    def __init__(self) -> None:
        self._queued: list[_Queued] = []
        self._paths: set[str] = set()
        self._last: dict[str, _Queued] = {}
        """The last change to the content at each path, unless a move or a copy may have come after it."""

    def __len__(self) -> int:
        return len(self._queued)

    def __contains__(self, path: str) -> bool:
        return os.path.normcase(path) in self._paths

    @property
    def targets(self) -> list[Target]:
        return [queued.target for queued in self._queued]

    def add(self, target: Target, tool: BaseTool[Any], arguments: Arguments, *, one_file: bool) -> None:
        """`one_file` says that the path is that of a file on the disk."""
        path, queued = os.path.normcase(target.path), _Queued(target, tool, arguments, [])
        last = self._last.pop(path, None)
        if target.kind != CONTENT:
            self._last = self._last if one_file else {}
        elif last and isinstance(arguments, WriteFileArguments) and arguments.template != arguments.path:
            raise ToolError(f"A change to {target.path} is queued already, and this would overwrite it.")
        elif last and last.takes_in(arguments):
            self._last[path] = last
            return
        else:
            self._last[path] = queued
        self._queued.append(queued)
        if tool.name != COPY.tool:
            self._paths.add(path)

    def plan(self, plan: Plan) -> list[Result]:
        """Adds all to `plan`. Returns the remarks of the calls for many files."""
        remarks = []
        for queued in self._queued:
            if not (part := plan.add(Entry(queued.target, queued.plan))):
                problem = "It reads a file that an earlier change of this code makes. Use a later call."
                plan.reject(queued.target, ToolError(problem))
            elif part.batch:
                remarks.append(part.batch.run())
        return remarks


def _goes_on(last: Arguments, append: AppendFileArguments) -> bool:
    return (
        isinstance(last, AppendFileArguments)
        and bool(last.content and append.content)
        and last.model_dump(exclude={"content"}) == append.model_dump(exclude={"content"})
    )
