"""Finds the changes of a command that writes straight to the workspace, by comparing before and after.

Anything may change, so every file is copied first. Nothing tells the command's changes from the user's.
"""

import os
import stat
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from localagent.contracts.changes import ABSENT, Change, Described, Journal, State
from localagent.contracts.errors import ToolError
from localagent.workspace import disk
from localagent.workspace.commands.survey import PACKAGES, Survey

_Differences = Mapping[str, tuple[State, State]]
"""By name: what was there, and what is there now."""

_NO_COPY = "it was past the undo limit, so it has no copy"
_KEPT = "it may be all that is left of a file that has no copy"

_COPIED_LAST = frozenset((*PACKAGES, ".venv", "venv", "__pycache__", ".tox", ".git", ".hg", ".svn"))
_CLOCK_TICK_NS = 2 * 10**9
_UNKNOWN = State("other")


def as_changes(differences: _Differences, identity: Callable[[str, State], Hashable]) -> list[Change]:
    """Turn what differs between two states of a workspace into changes, ordered as they can be made.

    A file that is gone and a new one of the same `identity` and content make a move, which needs no copy.
    """
    pairs = dict(sorted(differences.items()))
    gone = defaultdict(list)
    for name, (old, new) in pairs.items():
        if old.kind == "file" and new == ABSENT:
            gone[identity(name, old)].append(name)
    moves = [
        Change(name, ABSENT, new, sources.pop())
        for name, (old, new) in reversed(pairs.items())
        if gone and old == ABSENT and new.kind == "file" and (sources := gone.get(identity(name, new)))
        if disk.same_content(pairs[sources[-1]][0], new)
    ]
    for move in moves:
        del pairs[move.name], pairs[move.source]
    return _ordered(pairs, moves)


def _ordered(pairs: _Differences, moves: list[Change]) -> list[Change]:
    lost = [(old, new) for old, new in pairs.values() if _why_lasting(old, new)]
    sizes, stamps = {old.size for old, _ in lost}, {(old.size, old.modified) for old, _ in lost}
    any_removed = any(new.kind != "file" for _, new in lost)

    def is_heir(old: State, new: State) -> bool:
        """Any new file may be an archive of a removed one. An overwritten one's backup has its size."""
        fresh = old == ABSENT and (any_removed or new.size in sizes)
        return new.kind == "file" and (fresh or (new.size, new.modified) in stamps)

    removed, made = [], []
    for name, (old, new) in pairs.items():
        if old.kind not in ("absent", new.kind):
            removed.append(Change(name, old, ABSENT, lasting=_why_lasting(old, ABSENT)))
            old = ABSENT
        if new != ABSENT:
            made.append(
                Change(name, old, new, lasting=_KEPT if is_heir(old, new) else _why_lasting(old, new))
            )
    return [
        *(change for change in removed if change.before.kind != "folder"),
        *(change for change in made if change.after.kind == "folder"),
        *moves,
        *(change for change in reversed(removed) if change.before.kind == "folder"),
        *(change for change in made if change.after.kind != "folder"),
    ]


def _why_lasting(old: State, new: State) -> str:
    return _NO_COPY if _has_no_copy(old) and not disk.same_content(old, new) else ""


def _has_no_copy(state: State) -> bool:
    return state.kind == "file" and not state.digest


class Snapshot:
    """What a workspace held before a command, with undo copies of up to `limit` bytes."""

    def __init__(self, root: Path, found: Survey, limit: int, read_only: Collection[str]) -> None:
        """The command cannot change the places in `read_only`."""
        self._root, self._limit = root, limit
        self._unknown = {*read_only, *found.closed, *found.special}
        self._entries = _outside(found.entries, self._unknown)
        self.uncopied = _uncopied(root, self._entries, limit)
        """The files that the command could change for good."""

    def take(self, journal: Journal) -> None:
        self._began, uncopied = time.time_ns(), set(self.uncopied)
        self._marks = _marks(self._entries)
        marks = (
            self._marks | {name: ~self._marks[name] for name in uncopied} | dict.fromkeys(self._unknown, 1)
        )
        moving: list[str] = []

        def describe(name: str) -> Described:
            if name in self._unknown:
                return Described(_UNKNOWN, b"", settled=True)
            status, path = self._entries[name], self._root / name
            state = _state(path, status, name not in uncopied)
            if name in moving and state.digest:
                # A file that keeps growing is read once, so that its copy and its digest agree.
                data = disk.content(path, disk.MAX_EDITED)
                if len(data) <= disk.MAX_EDITED:
                    return Described(replace(state, digest=disk.digest(data), size=len(data)), data, False)
            whole = state.kind != "file" or bool(state.digest) or name in uncopied
            return Described(state, path, whole and not self._is_recent(status))

        if (moving := journal.begin_command(marks, describe)) and (
            failed := journal.begin_command(marks, describe)
        ):
            raise ToolError(
                f"The command was not run: {failed[0]} keeps changing, so no copy for undo could be kept. "
                "Tell the user to close the program that writes it."
            )

    def changes(self, journal: Journal, found: Survey) -> list[Change]:
        """What the command changed. `found` is the survey from after it."""
        entries, earlier = _outside(found.entries, self._unknown), self._entries
        names = {name for name, _ in _marks(entries).items() ^ self._marks.items()}
        names.update(name for name, status in earlier.items() if self._is_recent(status))
        after = {name: entries[name] for name in names if name in entries}
        return compare(self._root, journal.states_before(names), after, found.closed, self._limit, earlier)

    def _is_recent(self, status: os.stat_result) -> bool:
        """Whether it could change again within a tick of the file system's clock, and keep its mark."""
        latest = status.st_mtime_ns if sys.platform == "win32" else status.st_ctime_ns
        return abs(self._began - latest) < _CLOCK_TICK_NS


def compare(
    root: Path,
    before: Mapping[str, State],
    after: Mapping[str, os.stat_result],
    closed: Collection[str],
    room: int,
    earlier: Mapping[str, os.stat_result] | None = None,
) -> list[Change]:
    """The changes from `before` to `after`.

    At most `room` bytes of new content are hashed. `earlier` is behind `before`, and shows moves.
    """
    after = _outside(after, [name for name, state in before.items() if state.kind == "other"])
    differences, hidden = {}, tuple(f"{folder}/" for folder in closed)
    for name in sorted(before.keys() | after.keys()):
        old, new = before.get(name, ABSENT), ABSENT
        if old.kind == "other" or name.startswith(hidden):
            continue
        if status := after.get(name):
            fresh = old.kind != "file" or (old.size, old.modified) != (status.st_size, status.st_mtime_ns)
            hashed = status.st_size <= room if fresh else bool(old.digest)
            room -= status.st_size * (hashed and fresh)
            new = _state(root / name, status, hashed)
        if not disk.same(old, new := ABSENT if new.kind == "other" else new):
            differences[name] = old, new

    def identity(name: str, state: State) -> object:
        status = after.get(name) or (earlier or {}).get(name)
        return (status.st_ino, state.size, state.modified, state.mode) if status else name

    def is_replaced(change: Change) -> bool:
        old, new = (earlier or {}).get(change.name), after.get(change.name)
        return bool(old and new and change.before.kind == "file" and old.st_ino != new.st_ino)

    return [replace(c, unsure=True, replaced=is_replaced(c)) for c in as_changes(differences, identity)]


def _uncopied(root: Path, entries: Mapping[str, os.stat_result], limit: int) -> list[str]:
    """The files that get no copy, being unreadable or past `limit`.

    The user's own files are copied before packages and version-control data, and small before large.
    """
    files = {name: status for name, status in entries.items() if stat.S_ISREG(status.st_mode)}
    left_out = [n for n, s in files.items() if ~s.st_mode & 0o444 and not os.access(root / n, os.R_OK)]
    if sum(status.st_size for status in files.values()) <= limit:
        return left_out
    ranked = sorted(
        (not _COPIED_LAST.isdisjoint(n.split("/")), files[n].st_size, n) for n in files.keys() - left_out
    )
    for _, size, name in ranked:
        if size > limit:
            left_out.append(name)
        else:
            limit -= size
    return left_out


def _outside(entries: Mapping[str, os.stat_result], places: Iterable[str]) -> Mapping[str, os.stat_result]:
    if not (prefixes := tuple(f"{place}/" for place in places)):
        return entries
    return {name: status for name, status in entries.items() if not f"{name}/".startswith(prefixes)}


def _marks(entries: Mapping[str, os.stat_result]) -> dict[str, int]:
    """A number for each entry that changes with it. Python hashes numbers alike in every process."""
    return {
        name: hash((s.st_mode, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns))
        for name, s in entries.items()
    }


def _state(path: Path, status: os.stat_result, hashed: bool) -> State:
    with suppress(FileNotFoundError):
        return disk.state_of(path, sys.maxsize) if hashed else disk.described(path, status)
    return ABSENT
