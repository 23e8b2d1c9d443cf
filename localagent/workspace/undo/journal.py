"""Records the changes of a conversation's tasks in the database, which is opened for the first of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from localagent.contracts.changes import Change, Described, Recorder, State
from localagent.contracts.errors import LocalAgentError, StoreError, ToolError
from localagent.home import Home
from localagent.vault.leftovers import staging_in
from localagent.workspace import disk
from localagent.workspace.undo import kept
from localagent.workspace.undo.commands import CommandTable
from localagent.workspace.undo.records import Task, UndoTable, changing_files, undo_table

_WAIVER = "`localagent tool --no-undo` makes a change with no copy."


def places_of(root: Path, changes: Iterable[Change]) -> set[Path]:
    """The folders in which making `changes`, or taking them back, may stage a file."""
    return {root / folder for folder in {change.name.rpartition("/")[0] for change in changes}}


class UndoJournal:
    """The `Journal` of a workspace whose changes can be undone."""

    def __init__(self, home: Home, root: Path, ids: Callable[[], tuple[str, str]]) -> None:
        """`ids` gives those of the task in hand and of its session, which is empty where it has none."""
        self._home, self._root, self._ids = home, root, ids
        self._opened_for = ""
        self._command = 0

    @property
    def _task(self) -> Task:
        return Task(*self._ids(), str(self._root))

    @property
    def _table(self) -> UndoTable:
        with self._required():
            return undo_table(self._home)

    def open(self) -> None:
        home, task = self._home, self._task
        if self._opened_for != task.id:
            with self._required():
                kept.expire_old_tasks(home, task)
                first = not self._opened_for and not self._table.has_session(task.session)
            if first and home.undo_home is not home:
                home.cleanup.callback(kept.end_private_session, home, task.session)
            self._opened_for = task.id

    @contextmanager
    def recording(self, changes: Sequence[Change], copies: Iterable[bytes | Path]) -> Iterator[None]:
        self.open()
        home, root, table = self._home, self._root, self._table
        with changing_files(home), staging_in(places_of(root, changes), home.folders, home.vault):
            with self._required():
                numbers = self._add(table, changes, copies)
            try:
                yield
            except Exception as error:
                # Where this fails too, undo finds what was not made.
                with suppress(StoreError, OSError):
                    partly = isinstance(error, disk.PartlyWrittenError)
                    _record_failure(table, root, dict(zip(numbers, changes, strict=True)), partly=partly)
                raise
            with suppress(StoreError):
                table.advance(numbers, "made")

    @contextmanager
    def recorder(self) -> Iterator[Recorder]:
        self.open()
        home, table = self._home, self._table

        def add(changes: Sequence[Change], copies: Iterable[bytes | Path]) -> list[int]:
            held.enter_context(staging_in(places_of(self._root, changes), home.folders, home.vault))
            with self._required():
                return self._add(table, changes, copies)

        with changing_files(home), ExitStack() as held:
            with self._required():
                if other := table.cut_short_before(self._task):
                    home.user.warn(
                        "the last task's changes here were cut short, and only some may be made. "
                        f"`localagent undo --task {other}` takes them back."
                    )
            yield (recorder := _SetRecorder(table, add))
            with suppress(StoreError):
                table.advance(recorder.numbers, "made")

    def staging(self, folder: Path) -> AbstractContextManager[None]:
        home = self._home
        with self._required():
            return staging_in([folder], home.folders, home.vault)

    def begin_command(self, marks: Mapping[str, int], describe: Callable[[str], Described]) -> list[str]:
        with self._required(), changing_files(self._home):
            self._command, failed = self._commands.begin(self._task, marks, describe)
        return failed

    def states_before(self, names: Iterable[str]) -> dict[str, State]:
        return self._commands.states(self._command, names)

    def beat(self) -> None:
        with suppress(StoreError):  # A missed beat only makes undo more careful after a crash.
            self._commands.beat(self._command)

    def end_command(self, changes: Sequence[Change]) -> None:
        try:
            self._commands.end(self._task, self._command, changes)
            if not self._home.vault.keeps_text:
                # Copies of unchanged files only save time, so they do not stay beside a plain key.
                with changing_files(self._home):
                    self._commands.drop(self._command)
        except StoreError as error:
            self._home.user.warn(f"undo may miss this command's changes. {error}")

    @property
    def _commands(self) -> CommandTable:
        return CommandTable(self._table)

    @contextmanager
    def _required(self) -> Iterator[None]:
        """Turn a failure in the block into a refusal of the change, which may not be made without a copy."""
        try:
            yield
        except ToolError:
            raise
        except LocalAgentError as error:
            advice = f"Tell the user: {error}" if self._task.session else f"{error} {_WAIVER}"
            raise ToolError(f"Nothing was changed, since no copy for undo could be kept. {advice}") from None

    def _add(self, table: UndoTable, changes: Sequence[Change], copies: Iterable[bytes | Path]) -> list[int]:
        sizes = {change.added: 0 for change in changes if change.added}
        sizes |= {change.before.digest: change.before.size for change in changes if change.before.digest}
        with table.writing(self._task):
            numbers = table.add(self._task, changes, "making")
        try:
            if missing := table.copies.add(sizes, copies):
                name = next(
                    change.name for change in changes if missing & {change.before.digest, change.added}
                )
                raise ToolError(
                    f"Nothing was changed, since no copy for undo could be kept of {name}. "
                    "It is unreadable, or changed in the meantime."
                )
        except Exception:
            with suppress(StoreError):
                table.forget(numbers)
                table.copies.sweep()
            raise
        return numbers


class _SetRecorder:
    def __init__(
        self, table: UndoTable, add: Callable[[Sequence[Change], Iterable[bytes | Path]], list[int]]
    ) -> None:
        self._table, self._add = table, add
        self.read = table.copies.read
        self.numbers: list[int] = []

    def add(self, changes: Sequence[Change], copies: Iterable[bytes | Path]) -> list[int]:
        self.numbers += (numbers := self._add(changes, copies))
        return numbers

    def forget(self, numbers: Sequence[int]) -> None:
        with suppress(StoreError):  # Then undo finds that they are not made.
            self._table.forget(numbers)
            self._table.copies.sweep()

    def has(self, digest: str) -> bool:
        return not self._table.copies.missing([digest])


def _record_failure(table: UndoTable, root: Path, changes: Mapping[int, Change], *, partly: bool) -> None:
    """After a failure, leave to undo the changes that were made, and forget those that were not."""
    by_name, unmade, overtaken = defaultdict(list), [], []
    for number, change in changes.items():
        by_name[change.name].append(number)
    for name, numbers in by_name.items():
        first, results = changes[numbers[0]], [changes[number].after for number in numbers]
        now = disk.state_of(root / name, max(state.size for state in (first.before, *results)))
        if disk.same(now, first.before):
            unmade += numbers
        elif not partly and not any(disk.same_content(now, state) for state in results):
            overtaken += numbers
    table.forget(unmade)
    table.advance(overtaken, "kept")
    table.copies.sweep()
