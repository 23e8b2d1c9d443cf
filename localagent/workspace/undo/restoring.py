"""Takes recorded changes back, the last first. A second run finishes what a crash cut short."""

import errno
import os
import stat
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from localagent.contracts.changes import ABSENT, Change, State
from localagent.contracts.errors import DamagedError
from localagent.workspace import disk
from localagent.workspace.disk import writable_folders
from localagent.workspace.workspace import stamp

CHANGED = "it has changed since"
_LINKED = "a folder above it has become a link"


class SkipError(Exception):
    """Why one change is left as it is."""


class Files:
    """The workspace as undo and redo change it.

    Nothing is replaced or removed that has changed since the last `look`.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        self._seen: tuple[int, ...] = ()

    def path(self, name: str) -> Path:
        path = self._root / name
        if Path(os.path.realpath(path.parent)) != path.parent:
            raise SkipError(_LINKED)
        return path

    def look(self, name: str, *compared: State) -> State:
        path = self.path(name)
        self._seen = stamp(path)
        return _state(path, compared)

    def exists(self, name: str) -> bool:
        return os.path.lexists(self._root / name)

    def taken(self, name: str, moved: str) -> bool:
        return disk.taken(self.path(name), self.path(moved))

    def has_entries(self, name: str) -> bool:
        with self.writable_folders(name):
            return any(self.path(name).iterdir())

    def move(self, name: str, to: str) -> None:
        target = self.path(to)
        with disk.creating(disk.missing_folders(target)):
            disk.move(self.path(name), target)

    def remove(self, name: str) -> None:
        if disk.state_of(path := self._root / name).kind != "folder":  # Only an empty one can go.
            self._check_unchanged(path)
        disk.remove(path)
        self._seen = ()

    def put(self, name: str, state: State, now: State, content: Iterator[bytes], *, anew: bool) -> None:
        path = self._root / name

        def checked() -> Iterator[bytes]:
            yield from content
            self._check_unchanged(path)

        with disk.creating(disk.missing_folders(path)):
            if state.kind == "folder":
                path.mkdir(0o700 if state.mode >= 0 else 0o777, exist_ok=True)
                if state.mode >= 0:
                    path.chmod(state.mode)
            elif state.kind == "link":
                self._check_unchanged(path)
                disk.save_link(path, state.target)
            elif disk.same_content(now, state):
                path.chmod(state.mode if state.mode >= 0 else now.mode)
            else:
                disk.save(path, checked(), mode=state.mode if state.mode >= 0 else None, anew=anew)
                # An edited file gets a new time, so that build tools notice. A deleted one gets its own.
                if now == ABSENT and state.modified:
                    os.utime(path, ns=(time.time_ns(), state.modified))

    def cut(self, name: str, span: tuple[int, int], result: State | None) -> None:
        """Take `span` out of a file. `result` is None where other writers have added to it."""
        path = self._root / name
        if (now := stamp(path))[:1] != self._seen[:1] or now[1] < self._seen[1]:
            raise SkipError(CHANGED)
        disk.cut(path, *span)

    def append(self, name: str, added: bytes, result: State | None) -> None:
        disk.append(self._root / name, added)

    def writable_folders(self, *folders: str) -> AbstractContextManager[object]:
        return writable_folders(self._root / folder for folder in folders)

    def _check_unchanged(self, path: Path) -> None:
        if stamp(path) != self._seen:
            raise SkipError(CHANGED)


@dataclass
class _Entry:
    real: Path
    """Where the entry is on the disk, before any move."""
    planned: State | None = None
    is_new: bool = False
    """A folder that holds nothing of what `real` holds."""
    entries: dict[str, "_Entry"] = field(default_factory=dict)

    def state(self, *compared: State) -> State:
        return self.planned or _state(self.real, compared)

    def entry(self, name: str) -> "_Entry":
        if name not in self.entries:
            self.entries[name] = _Entry(self.real / name, ABSENT if self.is_new else None, self.is_new)
        return self.entries[name]


class PlannedFiles(Files):
    """The workspace for a dry run.

    It changes nothing, and answers as the real one would after the changes.
    """

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self._top = _Entry(root)

    def path(self, name: str) -> Path:
        return self._entry(name).real

    def look(self, name: str, *compared: State) -> State:
        return self._entry(name).state(*compared)

    def exists(self, name: str) -> bool:
        try:
            return self.look(name) != ABSENT
        except SkipError:
            return False

    def taken(self, name: str, moved: str) -> bool:
        entry = self._entry(name)
        return entry.planned != ABSENT if entry.planned else disk.taken(entry.real, self.path(moved))

    def has_entries(self, name: str) -> bool:
        folder = self._entry(name)
        names = {*folder.entries, *(() if folder.is_new else (path.name for path in folder.real.iterdir()))}
        return any(folder.entry(inner).state() != ABSENT for inner in names)

    def move(self, name: str, to: str) -> None:
        self._place(to, self._entry(name))
        self.remove(name)

    def remove(self, name: str) -> None:
        self._place(name, _Entry(self.path(name), ABSENT, is_new=True))

    def put(self, name: str, state: State, now: State, content: Iterator[bytes], *, anew: bool) -> None:
        if now == ABSENT:
            self._place(name, _Entry(self.path(name), is_new=True))
        self._entry(name).planned = state

    def cut(self, name: str, span: tuple[int, int], result: State | None) -> None:
        entry = self._entry(name)
        entry.planned = result or replace(entry.state(), digest="unknown")

    def append(self, name: str, added: bytes, result: State | None) -> None:
        self.cut(name, (0, 0), result)

    def writable_folders(self, *folders: str) -> AbstractContextManager[object]:
        return nullcontext()

    def _entry(self, name: str) -> _Entry:
        entry = self._top
        for part in name.split("/"):
            if entry.state().kind == "link":
                raise SkipError(_LINKED)
            entry = entry.entry(part)
        return entry

    def _place(self, name: str, entry: _Entry) -> None:
        *above, last = name.split("/")
        folder = self._top
        for part in above:
            folder = folder.entry(part)
            if (kind := folder.state().kind) == "absent":
                folder.planned, folder.is_new = State("folder"), True
            elif kind != "folder":
                raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR))
        folder.entries[last] = entry


def _state(path: Path, compared: tuple[State, ...]) -> State:
    return disk.state_of(path, max((state.size for state in compared if state.digest), default=-1))


class _Ledger(Protocol):
    """The records of the changes that are being taken back."""

    def has(self, digest: str) -> bool: ...

    def read(self, digest: str) -> Iterator[bytes]: ...

    def cut_short(self, number: int) -> bool:
        """Whether a kill may have left this change half made."""

    def begin(self, number: int, path: Path, now: State) -> None:
        """`now` is about to go from `path`. Keep it, or raise SkipError."""

    def end(self, number: int, *, acted: bool) -> None:
        """The change needs no further try."""


def inverse(change: Change) -> Change:
    """The change that takes `change` back. Taking that back is a redo."""
    if change.source:
        return replace(change, name=change.source, source=change.name)
    return replace(change, before=change.after, after=change.before)


class Restorer:
    """Takes back a task's changes, and notes which names it changed and which it skipped."""

    def __init__(self, files: Files, ledger: _Ledger, *, redo: bool) -> None:
        """For a `redo`, the changes are the inverses of the recorded ones."""
        self._files, self._ledger, self._redo = files, ledger, redo
        self.skipped: dict[str, str] = {}
        self.touched: dict[str, bool] = {}
        """Each name that was changed, and whether it existed before that."""
        self.unsure: set[str] = set()
        self.pending = False
        self._waiting: set[str] = set()
        self._above_waiting: set[str] = set()
        self._origins: dict[int, str] = {}

    def run(self, changes: Mapping[int, Change]) -> None:
        self._origins = _origins(changes)
        earlier = defaultdict(list)
        for change in changes.values():
            earlier[change.name].append(change)
        for number, change in reversed(list(changes.items())):
            history = [past.before for past in earlier[change.name]]
            earlier[change.name].pop()
            if change.lasting:
                self.skipped[change.name] = change.lasting
            elif not self._attempt(number, change, history):
                self.pending = True
                for name in filter(None, (change.name, change.source)):
                    self._above_waiting.update(folders_above(name))
                    if change.source or change.before.kind != "folder" or change.after.kind != "folder":
                        self._waiting.add(name)

    def _attempt(self, number: int, change: Change, history: list[State]) -> bool:
        names = list(filter(None, (change.name, change.source)))
        if any(self._waiting.intersection((name, *folders_above(name))) for name in names) or (
            change.before == ABSENT and change.name in self._above_waiting
        ):
            return False
        above = {folder for name in names for folder in (".", *folders_above(name)) if folder != name}
        try:
            with self._files.writable_folders(*above):
                if change.source:
                    acted = self._move_back(number, change)
                else:
                    acted = self._put_back(number, change, history)
        except SkipError as error:
            self.skipped[change.name] = str(error)
        except DamagedError:
            self.skipped[change.name] = "its copy is damaged"
        except OSError as error:
            self.skipped[change.name] = f"it cannot be changed: {error.strerror}"
        else:
            if acted and change.unsure:
                self.unsure.update(names)
            self._ledger.end(number, acted=acted)
            return True
        return False

    def _move_back(self, number: int, change: Change) -> bool:
        files = self._files
        now = files.look(change.name, change.after)
        if now == ABSENT:
            origin = self._origins[number]
            is_back = not origin or files.exists(change.source) or files.exists(origin)
            if not (is_back or self._ledger.cut_short(number)):
                raise SkipError("it has been moved or deleted since")
            return False
        if files.taken(change.source, change.name):
            # Where case is ignored, a new spelling seems to be there although a kill came before it.
            if self._ledger.cut_short(number) and change.name.casefold() == change.source.casefold():
                return False
            raise SkipError(f"its {'new' if self._redo else 'old'} name, {change.source}, is in use")
        # A redo may just have written it, and so given it a new time.
        if now.kind != change.after.kind if self._redo else not _is_moved(now, change):
            raise SkipError(CHANGED)
        self._ledger.begin(number, files.path(change.name), now)
        files.move(change.name, change.source)
        self.touched.setdefault(change.name, True)
        self.touched.setdefault(change.source, False)
        return True

    def _put_back(self, number: int, change: Change, history: list[State]) -> bool:
        files, name, before = self._files, change.name, change.before
        now = files.look(name, change.after, *history)
        if before.kind == now.kind == "folder" and change.after == ABSENT:
            # A crash can leave a restored folder without its mode. Any other mode is the user's choice.
            if now.mode in (stat.S_IRWXU, before.mode | stat.S_IRWXU):
                files.put(name, before, now, iter(()), anew=False)
            return False
        if not disk.same(now, change.after) and any(disk.same(now, state) for state in history):
            return False
        if change.added and now.kind == "file":
            acted = self._add_again(number, change, now) if self._redo else self._cut(number, change, now)
        else:
            acted = self._replace(number, change, now)
        if acted:
            self.touched.setdefault(name, now != ABSENT)
        return acted

    def _replace(self, number: int, change: Change, now: State) -> bool:
        files, ledger, name, before = self._files, self._ledger, change.name, change.before
        if not disk.same(now, change.after) and not self._half_made(number, change, now):
            raise SkipError("it has been deleted since" if now == ABSENT else CHANGED)
        if now.kind == "folder" != before.kind and files.has_entries(name):
            raise SkipError("it holds other files now")
        if before.kind == "file" and not disk.same_content(now, before) and not ledger.has(before.digest):
            raise SkipError("it has no copy")
        ledger.begin(number, files.path(name), now)
        if now != ABSENT and (before == ABSENT or (now.kind == "folder") != (before.kind == "folder")):
            files.remove(name)
            now = ABSENT
        if before != ABSENT:
            files.put(name, before, now, ledger.read(before.digest), anew=change.replaced)
        return True

    def _half_made(self, number: int, change: Change, now: State) -> bool:
        """Whether `now` is something that a kill can have left."""
        if now.kind == change.after.kind == "folder":
            return now.mode == change.after.mode | stat.S_IRWXU or self._ledger.cut_short(number)
        if not self._ledger.cut_short(number):
            return False
        if change.before.kind != change.after.kind:
            return now == ABSENT
        return now.kind == change.before.kind == "file" and disk.is_shared(self._files.path(change.name))

    def _cut(self, number: int, change: Change, now: State) -> bool:
        """Take out what was appended, and leave what other writers have added."""
        path, before = self._files.path(change.name), change.before
        exact = disk.same_content(now, change.after)
        if not exact and now.size > disk.MAX_COPIED:
            raise SkipError("it has grown too large to search for the added lines")
        span = (before.size, now.size) if exact else disk.added_span(path, before, self._added(change))
        if not span:
            # Other lines in their place may be those very lines, edited, unless they were never written.
            others = now.size > before.size and not self._ledger.cut_short(number)
            if others or not _begins_with(path, before):
                raise SkipError(CHANGED)
            return False
        self._ledger.begin(number, path, now)
        self._files.cut(change.name, span, before if exact else None)
        return True

    def _add_again(self, number: int, change: Change, now: State) -> bool:
        path, start, added = self._files.path(change.name), change.after, self._added(change)
        if not (exact := disk.same_content(now, start)):
            if not _begins_with(path, start):
                raise SkipError(CHANGED)
            if self._ledger.cut_short(number) and (span := disk.added_span(path, start, added)):
                added = added[span[1] - span[0] :]
        self._ledger.begin(number, path, now)
        self._files.append(change.name, added, change.before if exact else None)
        return True

    def _added(self, change: Change) -> bytes:
        if not self._ledger.has(change.added):
            raise SkipError("it has no copy")
        return b"".join(self._ledger.read(change.added))


def _origins(changes: Mapping[int, Change]) -> dict[int, str]:
    """For each move, the name that its entry had before all of `changes`. Empty where they create it."""
    origins, by_name = {}, dict[str, str]()
    for number, change in changes.items():
        if change.source:
            origins[number] = by_name[change.name] = by_name.pop(change.source, change.source)
        elif change.before == ABSENT:
            by_name[change.name] = ""
    return origins


def _is_moved(now: State, change: Change) -> bool:
    """Without a digest, the size must do: the undo of a later edit has given the file a new time."""
    after = change.after
    if now.kind == after.kind == "file" and not (after.digest or change.unsure):
        return now.size == after.size
    return disk.same_content(now, after)


def _begins_with(path: Path, state: State) -> bool:
    return disk.digest(disk.content(path, state.size - 1)) == state.digest


def folders_above(name: str) -> list[str]:
    return [name[:index] for index, character in enumerate(name) if character == "/"]
