"""Records the changes of a desk's tasks in the store, which is opened only for the first of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from localagent.config.staging import sweep
from localagent.contracts.changes import Change, State
from localagent.contracts.errors import LocalAgentError, StoreError, ToolError, VaultError
from localagent.contracts.user import User
from localagent.runtime.leftovers import staging_in

if TYPE_CHECKING:
    from localagent.runtime.core import Runtime
    from localagent.runtime.desk import Desk
    from localagent.store.undo import Task, UndoTable

_LIMITS_KEPT = 8
_LEAST_KEPT = 512 << 20
_WAIT_SECONDS = 120


@contextmanager
def changing_files(runtime: Runtime) -> Iterator[None]:
    """Edits and undo take turns between processes, since each looks at a file and then replaces it."""
    import filelock

    with ExitStack() as held:
        try:
            if runtime.remembers:
                held.enter_context(filelock.FileLock(runtime.folders.data / "changes.lock", _WAIT_SECONDS))
        except filelock.Timeout:
            raise ToolError(
                "Nothing was changed, since another localagent is changing files. Let it finish."
            ) from None
        yield


def places_of(root: Path, changes: Iterable[Change]) -> set[Path]:
    """The folders in which making `changes`, or taking them back, may stage a file."""
    return {(root / change.name).parent for change in changes}


class StoreJournal:
    def __init__(self, desk: Desk, limit: int) -> None:
        self._desk, self._room = desk, max(_LEAST_KEPT, _LIMITS_KEPT * limit)
        self._pruned_for = ""
        self._command = 0

    def open(self) -> None:
        if self._table and self._pruned_for != self._desk.task:
            self._pruned_for = self._desk.task
            with _needed():
                self._table.prune(self._task(), self._room)

    @contextmanager
    def recording(self, changes: Sequence[Change], copies: Iterable[bytes]) -> Iterator[None]:
        self.open()
        runtime, places = self._desk.runtime, places_of(self._desk.workspace.root, changes)
        if not self._table:
            # With no vault there is no note, so it is the next change here that clears up after a kill.
            for place in places:
                sweep(place)
            yield
            return
        with changing_files(runtime), staging_in(places, runtime.folders, runtime.vault):
            with _needed():
                numbers = self._table.add(self._task(), changes, copies)
            try:
                yield
            except (ToolError, OSError):
                with suppress(StoreError):  # Undo finds such a change already taken back.
                    self._table.forget(numbers)
                raise

    def begin_command(self, before: Mapping[str, State], read: Callable[[str], bytes]) -> None:
        if self._table:
            with _needed():
                self._command = self._table.begin_command(self._task(), before, read)

    def beat(self) -> None:
        if self._table:
            with suppress(StoreError):  # A missed beat only makes undo more careful after a crash.
                self._table.beat(self._command)

    def end_command(self, changes: Sequence[Change]) -> None:
        if self._table:
            try:
                self._table.end_command(self._task(), self._command, changes)
            except StoreError as error:
                self._desk.runtime.user.tell(f"Warning: undo may miss this command's changes. {error}")

    @cached_property
    def _table(self) -> UndoTable | None:
        from localagent.store.undo import UndoTable

        try:
            if not self._desk.session:
                _make_vault_unasked(self._desk.runtime)
            return UndoTable(self._desk.runtime.store.database)
        except LocalAgentError as error:
            # Only a call with no session gets here, since a session's store is open already.
            self._desk.runtime.user.tell(f"Warning: there is no undo for this change. {error}")
            return None

    def _task(self) -> Task:
        from localagent.store.undo import Task

        return Task(self._desk.task, self._desk.session, str(self._desk.workspace.root))


class _Unasked(User):
    """Hears all and declines every question. Being present, it is not given a key file."""

    def __init__(self, user: User) -> None:
        self._user = user

    @property
    def present(self) -> bool:
        return True

    def tell(self, text: str) -> None:
        self._user.tell(text)


def _make_vault_unasked(runtime: Runtime) -> None:
    """A single call is no occasion to choose a passphrase, so it makes a vault only where that needs none."""
    from localagent.vault.record import read_record
    from localagent.vault.vault import open_vault

    if runtime.user.present and not read_record(runtime.folders.data):
        try:
            runtime.vault = open_vault(runtime.folders, _Unasked(runtime.user))
        except VaultError as error:
            raise VaultError("There is no vault yet. The first `localagent run` makes one.") from error


@contextmanager
def _needed() -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        raise ToolError(
            f"Nothing was changed, since no copy for undo could be kept. Tell the user: {error}"
        ) from None
