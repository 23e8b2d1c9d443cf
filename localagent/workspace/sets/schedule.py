"""Checks the operations of a set against each other, and finds which need which.

They count in order, each on the files as the earlier ones leave them. The exception is a move onto a name
that a later move frees, as in a swap or a renumbering. Its file waits under a passing name until then.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from localagent.contracts.changes import Operation
from localagent.contracts.errors import ToolError
from localagent.workspace.draft import Draft
from localagent.workspace.sets.operations import Move, name_in_use
from localagent.workspace.spelling import folded
from localagent.workspace.undo.restoring import folders_above
from localagent.workspace.workspace import Workspace

PASSING = re.compile(r"\.[0-9a-f]{6}\.moving$")
"""Ends a passing name."""


@dataclass(eq=False)
class Unit:
    """What is made or left out as one: a move, a copy, a deletion, or a run of edits to one file."""

    operation: Operation
    needs: set[Unit] = field(default_factory=set)
    """Those that touch its paths before it. So an original is not deleted where its copy is left out."""


@dataclass(eq=False)
class _Slot:
    unit: Unit
    operation: Operation
    wave: int


class _Waiting(NamedTuple):
    unit: Unit
    landing: Move
    error: ToolError
    """For the case that the name is never freed."""


class Schedule:
    def __init__(self, workspace: Workspace, draft: Draft) -> None:
        self._workspace, self._draft = workspace, draft
        self._slots: list[_Slot] = []
        self._writer: dict[str, _Slot] = {}
        self._readers: defaultdict[str, list[_Slot]] = defaultdict(list)
        self._below: defaultdict[str, list[tuple[_Slot, bool]]] = defaultdict(list)
        self._arrived: dict[str, Operation] = {}
        self._waiting: dict[str, _Waiting] = {}
        self.reordered = False
        """Whether a move has waited for a later one."""

    def add(self, operation: Operation) -> Unit:
        """Lay it over the draft, or raise `ToolError`. An edit may join the unit of the one before it."""
        self._check(operation)
        if operation.verb == "edit":
            last = max(self._earlier(operation), key=lambda slot: slot.wave, default=None)
            if last and (both := last.operation.joined(operation)):
                last.operation = last.unit.operation = both
                self._draft.lay(operation)
                return last.unit
        unit = Unit(operation)
        if isinstance(operation, Move):
            self._move(unit, operation)
        else:
            self._place(unit, operation)
        if operation.verb in ("create", "move", "copy"):
            self._arrived[self._key(operation.path)] = operation
        return unit

    def stranded(self) -> Iterator[tuple[Unit, ToolError]]:
        """The moves whose new name nothing has freed."""
        return ((waiting.unit, waiting.error) for waiting in self._waiting.values())

    def waves(self, units: Collection[Unit]) -> list[list[Operation]]:
        """The operations of `units`, which must include all that they need."""
        waves = defaultdict(list)
        for slot in self._slots:
            if slot.unit in units:
                waves[slot.wave].append(slot.operation)
        return [waves[number] for number in sorted(waves)]

    def unit_of(self, operation: Operation | None) -> Unit | None:
        return next((slot.unit for slot in self._slots if slot.operation is operation), None)

    def _check(self, operation: Operation) -> None:
        path, source, moves = operation.path, operation.source, operation.verb == "move"
        # Until the name is freed, it could mean either file.
        for used in () if moves else filter(None, (path, source)):
            if waiting := self._waiting.get(self._key(used)):
                raise waiting.error
        may_wait = (
            moves and source and self._draft.taken(path, source) and self._key(path) not in self._waiting
        )
        if not may_wait and (error := self._collision(operation)):
            raise error

    def _collision(self, operation: Operation) -> ToolError | None:
        """With an earlier operation that leads to the same name."""
        other, label = self._arrived.get(self._key(operation.path)), self._workspace.label
        if not other or operation.verb in ("edit", "delete"):
            return None
        respelled = operation.verb == "move" and other.path == operation.source
        if respelled or self._draft.look(other.path).kind == "absent":
            return None
        both = (other, operation)
        origins = (f"the {one.verb} of {label(one.source)}" if one.source else "a new file" for one in both)
        names = dict.fromkeys(label(one.path) for one in both)
        alike = ", which are one name on Windows or to the eye" * (len(names) > 1)
        return ToolError(
            f"In one set, {' and '.join(origins)} both reach {' and '.join(names)}{alike}. Use another name."
        )

    def _move(self, unit: Unit, move: Move) -> None:
        source, target, key = move.source, move.path, self._key(move.path)
        taken, last = self._draft.taken(target, source), self._writer.get(key)
        # In a long chain, each move would otherwise need a wave of its own.
        if taken or (last and last.operation.verb == "move" and key != self._key(source)):
            passing = target.with_name(f"{target.name[:50]}.{os.urandom(3).hex()}.moving")
            self._place(unit, Move(self._workspace, source, passing, move.check))
            landing = Move(self._workspace, passing, target, lambda: None)
            if taken:
                error = self._collision(move) or name_in_use(self._workspace.label(target), move.verb)
                self._waiting[key], self.reordered = _Waiting(unit, landing, error), True
            else:
                self._place(unit, landing)
        else:
            self._place(unit, move)
        waiting = self._waiting.get(freed := self._key(source))
        if waiting and self._draft.look(waiting.landing.path).kind == "absent":
            del self._waiting[freed]
            self._place(waiting.unit, waiting.landing)

    def _place(self, unit: Unit, operation: Operation) -> None:
        earlier = self._earlier(operation)
        self._draft.lay(operation)
        self._slots.append(slot := _Slot(unit, operation, max((one.wave + 1 for one in earlier), default=0)))
        unit.needs.update(one.unit for one in earlier if one.unit is not unit)
        for key, writes in self._touched(operation):
            if writes:
                self._writer[key], self._readers[key] = slot, []
            else:
                self._readers[key].append(slot)
            for folder in folders_above(key):
                self._below[folder].append((slot, writes))

    def _earlier(self, operation: Operation) -> set[_Slot]:
        """What touches the same entry, or one above or below it. Two copies of one file are independent."""
        found: set[_Slot] = set()
        for key, writes in self._touched(operation):
            for name in (key, *folders_above(key)):
                found.update([self._writer[name]] if name in self._writer else ())
                found.update(self._readers.get(name, ()) if writes else ())
            found.update(slot for slot, wrote in self._below.get(key, ()) if writes or wrote)
        return found

    def _touched(self, operation: Operation) -> list[tuple[str, bool]]:
        source = [(self._key(operation.source), operation.verb == "move")] if operation.source else []
        return [*source, (self._key(operation.path), True)]

    def _key(self, path: Path) -> str:
        return folded(self._workspace.label(path))
