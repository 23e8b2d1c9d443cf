"""Takes recorded changes back, the last first. A second run finishes what a crash cut short."""

import os
import stat
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from localagent.contracts.changes import ABSENT, Change, State
from localagent.tools import disk

_CHANGED = "it has changed since"


class _SkipError(Exception):
    pass


class Restoring:
    def __init__(self, root: Path, copy: Callable[[str], bytes | None]) -> None:
        self._root, self._copy = root, copy
        self.skipped: dict[str, str] = {}
        self.touched: dict[str, bool] = {}
        """Each name that was changed, and whether it existed before that."""
        self._waiting: set[str] = set()
        self._above_waiting: set[str] = set()
        self._modes: dict[str, int] = {}

    def run(self, changes: Mapping[int, Change]) -> Iterator[int]:
        """Yields each change that needs no further try. Forget it at once: the next may move its file."""
        earlier = defaultdict(list)
        for change in changes.values():
            earlier[change.name].append(change)
        for number, change in reversed(list(changes.items())):
            history = [past.before for past in earlier[change.name]]
            earlier[change.name].pop()
            if self._attempt(change, history):
                yield number
            else:
                for name in filter(None, (change.name, change.source)):
                    self._above_waiting.update(_folders(name))
                    if change.source or change.before.kind != "folder" or change.after.kind != "folder":
                        self._waiting.add(name)
        # A folder gets its mode last, since that may forbid what is put back in it.
        for name, mode in sorted(self._modes.items(), reverse=True):
            with suppress(_SkipError, OSError):
                if disk.state_of(path := self._path(name)).kind == "folder":
                    path.chmod(mode)

    def _attempt(self, change: Change, history: list[State]) -> bool:
        if change.lasting:
            self.skipped[change.name] = change.lasting
            return True
        names = list(filter(None, (change.name, change.source)))
        if any(self._waiting.intersection((name, *_folders(name))) for name in names) or (
            change.before == ABSENT and change.name in self._above_waiting
        ):
            return False
        try:
            self._move_back(change) if change.source else self._put_back(change, history)
        except _SkipError as error:
            self.skipped[change.name] = str(error)
        except OSError as error:
            self.skipped[change.name] = f"it cannot be changed: {error.strerror}"
        else:
            return True
        return False

    def _move_back(self, change: Change) -> None:
        path, source = self._path(change.name), self._path(change.source)
        now = _state(path, change.after)
        if now == ABSENT:
            return
        if disk.taken(source, path):
            raise _SkipError(f"its old name, {change.source}, is in use")
        if not disk.same_content(now, change.after):
            raise _SkipError(_CHANGED)
        with disk.creating(disk.missing_folders(source)):
            disk.move(path, source)
        self.touched.setdefault(change.name, True)
        self.touched.setdefault(change.source, False)

    def _put_back(self, change: Change, history: list[State]) -> None:
        path, before = self._path(change.name), change.before
        now = _state(path, change.after, *history)
        if before.kind == now.kind == "folder" and change.after == ABSENT:
            # A crash can leave a restored folder without its mode. Any other mode is the user's choice.
            if now.mode in (stat.S_IRWXU, before.mode | stat.S_IRWXU):
                self._modes[change.name] = before.mode
            return
        if not disk.same(now, change.after):
            if any(disk.same(now, state) for state in history):
                return
            raise _SkipError("it has been deleted since" if now == ABSENT else _CHANGED)
        if before == ABSENT:
            if now.kind == "folder" and any(path.iterdir()):
                raise _SkipError("it holds other files now")
            disk.remove(path)
        else:
            with disk.creating(disk.missing_folders(path)):
                self._restore(path, change, now)
        self.touched.setdefault(change.name, now != ABSENT)

    def _restore(self, path: Path, change: Change, now: State) -> None:
        before = change.before
        if before.kind == "folder":
            path.mkdir(0o700, exist_ok=True)
            path.chmod(before.mode | stat.S_IRWXU)
            self._modes[change.name] = before.mode
        elif before.kind == "link":
            disk.save_link(path, before.target)
        elif disk.same_content(now, before):
            path.chmod(before.mode)
        elif (data := self._copy(before.digest)) is None:
            raise _SkipError("it was being written when its copy was made")
        else:
            disk.save(path, data, mode=before.mode)
            # An edited file gets a new time, so that build tools notice. A deleted one gets its own.
            if now == ABSENT:
                os.utime(path, ns=(time.time_ns(), before.modified))

    def _path(self, name: str) -> Path:
        path = self._root / name
        if Path(os.path.realpath(path.parent)) != path.parent:
            raise _SkipError("a folder above it has become a link")
        return path


def _state(path: Path, *compared: State) -> State:
    return disk.state_of(path, max((state.size for state in compared if state.digest), default=-1))


def _folders(name: str) -> list[str]:
    return [str(folder) for folder in PurePosixPath(name).parents[:-1]]
