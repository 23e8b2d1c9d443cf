"""What a workspace holds before a command, and the changes that lead from there to what it holds after."""

import os
import stat
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from localagent.contracts.changes import ABSENT, Change, State
from localagent.tools import disk
from localagent.tools.survey import PACKAGES, VERSION_CONTROL, Survey

NO_COPY = "it was past the undo limit, so it has no copy"
_KEPT = "it may be all that is left of a removed file that has no copy"
_NO_FILE = "it is version-control data, a pipe or a socket"
_REBUILT = frozenset((*PACKAGES, ".venv", "venv", "__pycache__", ".tox"))
_CLOCK_TICK_NS = 2 * 10**9


def past_limit(found: Survey, limit: int) -> list[str]:
    """The files that get no copy. The user's own files come before packages, and small before large."""
    files = sorted(
        (not _REBUILT.isdisjoint(name.split("/")), status.st_size, name)
        for name, status in found.entries.items()
        if stat.S_ISREG(status.st_mode)
    )
    left_out = []
    for _, size, name in files:
        if size > min(limit, disk.MAX_COPIED):
            left_out.append(name)
        else:
            limit -= size
    return left_out


class Snapshots:
    """Reads a file again only once it has changed."""

    def __init__(self, root: Path, limit: int) -> None:
        self._root, self._limit = root, limit
        self._known: dict[str, tuple[tuple[int, ...], State]] = {}

    def before(self, found: Survey) -> dict[str, State]:
        left_out = set(past_limit(found, self._limit))
        return {
            name: self._state(name, status, name not in left_out) for name, status in found.entries.items()
        }

    def changes(
        self, before: Mapping[str, State], found: Survey, earlier: Survey | None = None
    ) -> list[Change]:
        """In an order in which they could have been made. `earlier` is the survey behind `before`."""
        after, room = {}, self._limit
        for name, status in found.entries.items():
            old = before.get(name, ABSENT)
            fresh = old.kind != "file" or (old.size, old.modified) != (status.st_size, status.st_mtime_ns)
            hashed = status.st_size <= room if fresh else bool(old.digest)
            room -= status.st_size * (hashed and fresh)
            after[name] = self._state(name, status, hashed)
        unknown = tuple(f"{folder}/" for folder in found.closed)
        pairs = {
            name: (old, new)
            for name in sorted(before.keys() | after.keys())
            if not disk.same(old := before.get(name, ABSENT), new := after.get(name, ABSENT))
            and not name.startswith(unknown)
        }
        moves = _moves(pairs, earlier, found) if earlier else []
        for move in moves:
            del pairs[move.name], pairs[move.source]
        return _ordered(pairs, moves)

    def _state(self, name: str, status: os.stat_result, hashed: bool) -> State:
        if name.rpartition("/")[2] in VERSION_CONTROL and stat.S_ISDIR(status.st_mode):
            return State("other")
        mark = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if hashed and (known := self._known.get(name)) and known[0] == mark:
            return known[1]
        state = ABSENT
        with suppress(FileNotFoundError):
            path = self._root / name
            state = disk.state_of(path, status.st_size) if hashed else disk.described(path, status)
        # A second change within one tick of the file system's clock would leave the mark as it is.
        if hashed and max(mark[2:]) < time.time_ns() - _CLOCK_TICK_NS:
            self._known[name] = mark, state
        return state


def _moves(pairs: Mapping[str, tuple[State, State]], earlier: Survey, found: Survey) -> list[Change]:
    """A file that has no copy can still be moved back."""
    gone = {
        _identity(earlier.entries[name]): name
        for name, (old, new) in pairs.items()
        if _uncopied(old) and new == ABSENT
    }
    return [
        Change(name, ABSENT, new, source)
        for name, (old, new) in pairs.items()
        if old == ABSENT and (source := gone.pop(_identity(found.entries[name]), ""))
    ]


def _ordered(pairs: Mapping[str, tuple[State, State]], moves: list[Change]) -> list[Change]:
    lost = {(old.size, old.modified) for old, new in pairs.values() if _uncopied(old) and new.kind != "file"}
    removed, made = [], []
    for name, (old, new) in pairs.items():
        if old.kind not in ("absent", new.kind):
            removed.append(Change(name, old, ABSENT, lasting=_obstacle(old, ABSENT)))
            old = ABSENT
        if new != ABSENT:
            heir = lost and new.kind == "file" and (old == ABSENT or (new.size, new.modified) in lost)
            made.append(Change(name, old, new, lasting=_KEPT if heir else _obstacle(old, new)))
    return [
        *(change for change in removed if change.before.kind != "folder"),
        *(change for change in made if change.after.kind == "folder"),
        *moves,
        *(change for change in reversed(removed) if change.before.kind == "folder"),
        *(change for change in made if change.after.kind != "folder"),
    ]


def _obstacle(old: State, new: State) -> str:
    if "other" in (old.kind, new.kind):
        return _NO_FILE
    return NO_COPY if _uncopied(old) and not disk.same_content(old, new) else ""


def _uncopied(state: State) -> bool:
    return state.kind == "file" and not state.digest


def _identity(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns
