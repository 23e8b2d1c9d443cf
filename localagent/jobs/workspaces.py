"""Lets the tasks of a batch read a workspace together, and change it one after another.

A task takes its workspace at its first call that may change a file, and keeps it to its end. So a command is
never blamed for another task's change, and undo meets the changes of one task after those of the next.
"""

from __future__ import annotations

import asyncio
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from localagent.contracts.changes import ChangedFile
from localagent.contracts.events import ToolCall
from localagent.tools.code.functions import CHANGING, functions_in
from localagent.tools.registry import TRAITS


def may_change(call: ToolCall) -> bool:
    if not (traits := TRAITS.get(call.name)):
        return False
    if traits.changes == "save_as":
        return bool(call.arguments.get("save_as"))
    in_code = functions_in(str(call.arguments.get("code", ""))).intersection(CHANGING)
    return traits.changes != "nothing" or traits.reach == "anything" or bool(in_code)


class Workspaces:
    def __init__(self) -> None:
        self._visits: list[Visit] = []

    @contextmanager
    def visit(self, folder: Path) -> Iterator[Visit]:
        """For the length of a task in the real path `folder`."""
        self._visits.append(visit := Visit(folder, self._visits))
        try:
            yield visit
        finally:
            self._visits.remove(visit)
            visit.left.set()


class Visit:
    def __init__(self, folder: Path, visits: list[Visit]) -> None:
        self._folder, self._visits = folder, visits
        self.holds = False
        self.left = asyncio.Event()
        self._changed_by_others: set[Path] = set()

    async def take(self) -> None:
        """Wait until no other task holds this folder, one inside it or one above it."""
        while holder := next((other for other in self._neighbours() if other.holds), None):
            await holder.left.wait()
        self.holds = True

    def changed(self, files: Iterable[ChangedFile]) -> None:
        paths = {self._folder / file.path for file in files}
        for other in self._neighbours():
            other._changed_by_others |= paths

    def outdated(self, call: ToolCall, seen: Iterable[Path]) -> list[str]:
        """The files among `seen` that a command names, and that another task has changed meanwhile.

        The file tools notice that themselves. A command would write what the model remembers over it.
        """
        command = str(call.arguments.get("command", "")) * (TRAITS[call.name].changes == "anything")
        command = re.sub(
            r""">>\s*(?:"[^"]*"|'[^']*'|\S+)""", "", command
        ).casefold()  # An append loses nothing.
        return sorted(
            path.relative_to(self._folder).as_posix()
            for path in self._changed_by_others.intersection(seen)
            if path.name.casefold() in command and self._folder in path.parents
        )

    def _neighbours(self) -> list[Visit]:
        mine = self._folder
        return [
            other
            for other in self._visits
            if other is not self and (mine.is_relative_to(other._folder) or mine in other._folder.parents)
        ]
