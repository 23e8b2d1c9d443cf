"""Holds the changes that code asks for, and checks them all against the files and against each other."""

import os
import threading
from dataclasses import dataclass, replace
from pathlib import Path

from localagent.contracts.errors import ToolError
from localagent.contracts.protocols import Action
from localagent.tools.change_sets import Outcome, Step
from localagent.tools.code.drafts import Draft, Known, TextChange
from localagent.tools.context import ToolContext
from localagent.tools.moving import DeleteFile, DeleteFileArguments, MoveFile, MoveFileArguments
from localagent.tools.targets import CONTENT, Target
from localagent.tools.toolbox import failure
from localagent.tools.writing import WriteFileArguments

MAX_CHANGES, MAX_CHANGED = 1000, 32_000_000


@dataclass
class _Entry:
    """A move, a deletion, or all the changes to one file's text."""

    target: Target
    changes: list[TextChange] | MoveFileArguments | DeleteFileArguments


class Queue:
    def __init__(self, context: ToolContext) -> None:
        self._context, self._workspace = context, context.workspace
        self._entries: dict[tuple[str, int], _Entry] = {}
        """In the order of their last calls."""
        self._paths: set[str] = set()
        self._size = 0

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, path: str) -> bool:
        return os.path.normcase(path) in self._paths

    @property
    def targets(self) -> list[Target]:
        return [entry.target for entry in self._entries.values()]

    def add(self, target: Target, change: TextChange | MoveFileArguments | DeleteFileArguments) -> None:
        path = os.path.normcase(target.path)
        if isinstance(change, MoveFileArguments | DeleteFileArguments):
            self._entries[path, len(self._entries) + 1] = _Entry(target, change)
        elif isinstance(change, WriteFileArguments) and (path, 0) in self._entries:
            raise ToolError(f"A change to {target.path} is queued already, and this would overwrite it.")
        else:
            earlier = self._entries.pop((path, 0), None)
            changes = earlier.changes if earlier and isinstance(earlier.changes, list) else []
            changes.append(change)
            self._entries[path, 0] = _Entry(target, changes)
        self._paths.add(path)

    def plan(self, known: Known, stop: threading.Event) -> tuple[list[Step], list[Outcome]]:
        """What can be made, and what cannot. Each is planned on the files as they are now."""
        steps, faults, claims = [], [], _Claims()
        for entry in self._entries.values():
            try:
                action, *paths = self._planned(entry, known, stop)
                claims.add(self._workspace.root, entry.target, paths)
                steps.append(Step(entry.target, action))
            except (ToolError, OSError) as error:
                faults.append(Outcome(entry.target, failure(entry.target.tool, error)))
        return steps, faults

    def _planned(
        self, entry: _Entry, known: Known, stop: threading.Event
    ) -> tuple[Action, Path] | tuple[Action, Path, Path]:
        """With the paths that it changes."""
        context, changes, path = self._context, entry.changes, self._workspace.root / entry.target.path
        self._check(stop)
        if isinstance(changes, MoveFileArguments):
            action = (mover := MoveFile(context)).plan(changes)
            return replace(action, tool=mover.name, rule=mover.traits.rule), path, mover.destination(changes)
        if isinstance(changes, DeleteFileArguments):
            action = DeleteFile(context).plan(changes)
            return replace(action, tool=DeleteFile.name, rule=DeleteFile.traits.rule), path
        draft = Draft(context, changes[0], known)
        size = len(draft.text)
        for change in changes:
            self._check(stop, max(size, len(draft.text)))
            draft.apply(change)
        self._size += max(size, len(draft.text))
        self._check(stop)
        return draft.action(), path

    def _check(self, stop: threading.Event, more: int = 0) -> None:
        if stop.is_set():
            raise ToolError("The check was cancelled.")
        if self._size + more > MAX_CHANGED:
            raise ToolError(f"The changed files have over {MAX_CHANGED:,} characters. Change fewer at once.")


class _Claims:
    """Refuses a change whose plan an earlier one would outdate."""

    def __init__(self) -> None:
        self._paths: dict[Path, Target] = {}
        self._folders: dict[Path, Target] = {}

    def add(self, root: Path, target: Target, paths: list[Path]) -> None:
        for path in paths:
            earlier = self._paths.get(path) or self._folders.get(path)
            # A move takes whatever text the file has by then.
            if earlier and (earlier.kind, earlier.path, target.kind) == (CONTENT, target.path, MoveFile.name):
                earlier = None
            if earlier := earlier or next(filter(None, map(self._paths.get, path.parents)), None):
                raise ToolError(
                    f"{target.tool} on {target.path} and {earlier.tool} on {earlier.path} both reach "
                    f"{path.relative_to(root).as_posix()}. Use another name, or make one in a later call."
                )
        for path in paths:
            self._paths[path] = target
            self._folders |= dict.fromkeys(path.parents, target)
