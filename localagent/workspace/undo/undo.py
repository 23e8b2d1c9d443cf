"""Takes back the changes of a task, puts back what an undo took back, or restores one kept version."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from localagent.contracts.changes import ABSENT, Change, Stage, State
from localagent.contracts.errors import LocalAgentError, StoreError, ToolError, short_list
from localagent.contracts.remedies import Advice, ChooseSession, ChooseTask, Redo
from localagent.contracts.text import encodable
from localagent.home import Home
from localagent.vault.leftovers import clear_noted, staging_in
from localagent.workspace import disk
from localagent.workspace.undo.commands import recover_commands
from localagent.workspace.undo.journal import UndoJournal, places_of
from localagent.workspace.undo.kept import Version
from localagent.workspace.undo.records import (
    REDO,
    UNDO,
    Direction,
    Record,
    Task,
    UndoTable,
    changing_files,
    has_records,
    undo_table,
)
from localagent.workspace.undo.restoring import CHANGED, Files, PlannedFiles, Restorer, SkipError, inverse
from localagent.workspace.workspace import Workspace


class _ReadingLedger:
    """Gives a dry run the records and copies, and writes nothing."""

    def __init__(
        self, table: UndoTable, task: Task, direction: Direction, records: Mapping[int, Record]
    ) -> None:
        self._table, self._task, self._direction, self._records = table, task, direction, records
        ordered = reversed(list(records)) if direction is REDO else records
        self.steps = {number: self._facing(records[number].change) for number in ordered}
        """The changes to take back, the last first."""

    def has(self, digest: str) -> bool:
        return not self._table.copies.missing([digest])

    def read(self, digest: str) -> Iterator[bytes]:
        return self._table.copies.read(digest)

    def cut_short(self, number: int) -> bool:
        return self._records[number].stage in ("making", "turning")

    def begin(self, number: int, path: Path, now: State) -> None:
        pass

    def end(self, number: int, *, acted: bool) -> None:
        pass

    def _facing(self, change: Change) -> Change:
        return inverse(change) if self._direction is REDO else change


class WritingLedger(_ReadingLedger):
    """Keeps what an undo or a redo replaces, and notes how far it has got."""

    def __init__(
        self, table: UndoTable, task: Task, direction: Direction, records: Mapping[int, Record]
    ) -> None:
        super().__init__(table, task, direction, records)
        self._ended: dict[Stage, list[int]] = defaultdict(list)
        self._turned = False

    def keep_ahead(self, files: Files) -> None:
        """Copy in one go what is about to be replaced. That is quicker, and finds a lack of room early."""
        wanted = {number: step for number, step in self.steps.items() if _needs_copy(step, step.after)}
        missing = self._table.copies.missing(step.after.digest for step in wanted.values())
        sizes, paths, described = {}, [], {}
        for number, step in wanted.items():
            with suppress(SkipError, OSError):
                path = files.path(step.name)
                if step.after.digest not in missing or disk.state_of(path).size != step.after.size:
                    continue
                now = disk.state_of(path, step.after.size)
                if now.digest and disk.same_content(now, step.after):
                    sizes[now.digest] = now.size
                    paths.append(path)
                    described[number] = replace(step, after=replace(step.after, digest=now.digest))
        with self._table.database.transaction():
            self._table.rewrite({number: self._facing(step) for number, step in described.items()})
        self.steps.update(described)
        self._table.copies.add(sizes, paths)

    def begin(self, number: int, path: Path, now: State) -> None:
        table, step = self._table, self.steps[number]
        expected = bool(step.source) or disk.same_content(now, step.after)
        if (copied := _needs_copy(step, now)) and not now.digest:
            seen, now = now, disk.state_of(path, now.size)
            if not now.digest or not disk.same_content(now, seen):
                raise SkipError(CHANGED if now.digest else "it cannot be read, so no copy of it can be kept")
        with table.database.transaction():
            self.save()
            if not self._turned:
                table.mark_turned(self._task, self._direction)
            table.advance([number], "turning")
            if expected:
                table.rewrite({number: self._facing(replace(step, after=now))})
            elif copied:
                table.add(self._task, [Change(step.name, now, ABSENT)], "kept")
        self._turned = True
        if copied and table.copies.add({now.digest: now.size}, [path]) and not step.added:
            raise SkipError(CHANGED)

    def end(self, number: int, *, acted: bool) -> None:
        stage = self._records[number].stage
        # What someone else took back is not for redo to put back. A power cut can lose the last notes.
        ours = (
            acted
            or self._direction is REDO
            or stage == "turning"
            or (stage == "made" and self._task.cut_short)
        )
        self._ended[self._direction.leaves if ours else "kept"].append(number)

    def save(self) -> None:
        """Note the changes that have ended. That precedes the next, which may move their files."""
        for stage, numbers in self._ended.items():
            self._table.advance(numbers, stage)
        self._ended.clear()


def _needs_copy(step: Change, now: State) -> bool:
    return now.kind == "file" and not (step.source or step.lasting or disk.same_content(now, step.before))


class NothingToUndoError(LocalAgentError):
    """No task is left to undo, or to redo, in the place that `where` names."""

    def __init__(self, action: str, where: str) -> None:
        super().__init__(f"There is nothing to {action} in {where}. ", ChooseSession(action), ".")


class Skipped(Struct, frozen=True):
    name: str
    reason: str


class Undone(Struct, frozen=True):
    """The outcome of an undo or a redo."""

    workspace: str
    session: str
    """Empty where the task was a `localagent tool` call."""
    restored: tuple[str, ...]
    removed: tuple[str, ...]
    skipped: tuple[Skipped, ...]
    pending: bool
    """Whether a retry can still succeed with something that was skipped."""
    unsure: tuple[str, ...]
    """Those of the restored and removed that changed during a command, perhaps by the user's hand."""
    action: str
    dry_run: bool
    task: str
    next_task: str = ""
    """The task that the same action would take after this one."""

    def lines(self) -> list[str]:
        restored, removed, skipped = (
            ("Would restore", "Would remove", "Would skip")
            if self.dry_run
            else ("Restored", "Removed", "Skipped")
        )
        unsure = set(self.unsure)
        lines = [
            f"{verb} {name}{' (changed while a command ran)' if self.dry_run and name in unsure else ''}"
            for verb, group in ((restored, self.restored), (removed, self.removed))
            for name in group
        ]
        lines += (f"{skipped} {skip.name}: {skip.reason}." for skip in self.skipped)
        when = "had been before it" if self.action == UNDO.name else "were before the undo"
        return lines or [f"The task's files were already as they {when}."]

    def remarks(self) -> list[Advice]:
        """What the user may want to do next."""
        remarks: list[Advice] = []
        if self.unsure and not self.dry_run:
            made = f"The changes to {short_list(self.unsure)} were made while a command ran"
            remarks.append((f"{made}, so they may have been yours. They are kept, and ", Redo(), "."))
        if self.pending:
            by = "task" if self.action == UNDO.name else "undo"
            stays = (
                f"{self.action.title()} stays with this task, and finishes it once the skipped files are as "
                f"the {by} left them. `localagent kept list` shows their other versions."
            )
            remarks.append((stays,))
        if self.skipped and self.next_task:
            which = "the one before" if self.action == UNDO.name else "the next"
            remedy = ChooseTask(self.action, self.next_task)
            remarks.append((f"To leave this task and {self.action} {which}, ", remedy, "."))
        return remarks


def undo(
    home: Home,
    workspace: Path | None,
    session: str = "",
    show: Callable[[Undone], None] = lambda _: None,
    *,
    redo: bool = False,
    task: str = "",
    dry_run: bool = False,
    leave: Collection[str] = (),
) -> Undone:
    """Take back the last task that changed `workspace`, of `session` alone if that is given.

    With neither, and no `task`, the workspace is the current folder. Unsure changes to the names in `leave`
    stay for good. Until `show` has had the outcome, a kill leaves this task the next, so a repeat never
    goes on to another.
    """
    direction = REDO if redo else UNDO
    folder = "" if (session or task) and not workspace else os.path.realpath(workspace or ".")
    where = f"task {task}" if task else f"session {session}" if session else folder
    nothing = NothingToUndoError(direction.name, where)
    if not has_records(home):
        raise nothing
    table = undo_table(home)
    session = session_id(home, table, session)
    tasks = table.tasks(direction, folder, session)
    chosen = next((other for other in tasks if other.id == task or not task), None)
    root = chosen.workspace if chosen else folder
    if not root and not session:
        raise nothing
    with (
        home.without_tasks(
            direction.name,
            session=chosen.session if chosen else session,
            workspace=Path(root) if root else None,
        ),
        changing_files(home),
    ):
        clear_noted(home.folders, home.vault)  # A staging file would keep its new folder from going.
        # Another process may have been first.
        tasks = table.tasks(direction, root, session)
        for index, current in enumerate(tasks):
            if task not in ("", current.id):
                continue
            _check_folder(current, direction)
            recover_commands(home, table, current)
            if not current.cut_short and not table.records(current, direction):
                continue
            if not dry_run:
                table.mark_begun(current, direction, [other for other in tasks[:index] if other.tried])
            following = next((other.id for other in tasks[index + 1 :]), "")
            undone = replace(_carry_out(home, table, current, direction, dry_run, leave), next_task=following)
            show(undone)
            if not dry_run:
                table.mark_tried(current, direction)
            return undone
    raise nothing


def session_id(home: Home, table: UndoTable, given: str) -> str:
    """A session's whole id. `given` is the start of a stored one's, or the id of any that made changes."""
    return given if not given or table.has_session(given) else home.session_id(given)


def _check_folder(task: Task, direction: Direction) -> None:
    root = Path(task.workspace)
    if not root.is_dir() or root.resolve() != root:
        raise LocalAgentError(
            f"The task ran in {root}, which is gone. Put that folder back, then {direction.name} again."
        )


def _carry_out(
    home: Home,
    table: UndoTable,
    task: Task,
    direction: Direction,
    dry_run: bool,
    leave: Collection[str],
) -> Undone:
    root, records = Path(task.workspace), table.records(task, direction)
    left = [
        number
        for number, (change, _) in records.items()
        if change.unsure and (change.name in leave or change.source in leave)
    ]
    for number in left:
        del records[number]
    files = PlannedFiles(root) if dry_run else Files(root)
    ledger = (_ReadingLedger if dry_run else WritingLedger)(table, task, direction, records)
    work = Restorer(files, ledger, redo=direction is REDO)
    if isinstance(ledger, WritingLedger):
        try:
            ledger.keep_ahead(files)
        except StoreError as error:
            raise StoreError(
                f"Nothing was changed, since {direction.name} could not keep what it would replace. {error}"
            ) from error
        table.advance(left, "kept")
        with (
            staging_in(places_of(root, ledger.steps.values()), home.folders, home.vault),
            disk.syncing_once(),
        ):
            work.run(ledger.steps)
        ledger.save()
    else:
        work.run(ledger.steps)
    present = {name: files.exists(name) for name in sorted(work.touched)}
    restored = tuple(name for name in present if present[name] and name not in work.skipped)
    removed = tuple(name for name in present if not present[name] and work.touched[name])
    if not dry_run:
        _tell_model(home, task, direction, [*restored, *removed])
    return Undone(
        task.workspace,
        task.session,
        restored,
        removed,
        skipped=tuple(Skipped(*skip) for skip in sorted(work.skipped.items())),
        pending=work.pending,
        unsure=tuple(sorted(work.unsure.intersection((*restored, *removed)))) if direction is UNDO else (),
        action=direction.name,
        dry_run=dry_run,
        task=task.id,
    )


def _tell_model(home: Home, task: Task, direction: Direction, changed: list[str]) -> None:
    if task.session and (changed or task.cut_short):
        verb, which = (
            "undid" if direction is UNDO else "put back",
            "files" if task.cut_short else short_list(changed),
        )
        note = f"The user {verb} your changes to {which}. Read a file again before you rely on it."
        with suppress(StoreError):  # The files are back, whatever has become of the session.
            home.add_note(task.session, encodable(note))


def restore_version(home: Home, version: Version, to: Path | None = None) -> Path:
    """Write `version` in its place, or at `to`. That is a task, which undo takes back."""
    root = Path(version.task.workspace)
    if not to and not root.is_dir():
        raise LocalAgentError(f"{root} is gone. Say where the file should go with --to.")
    if to and to.is_dir():
        to /= Path(version.name).name
    path = to.parent.resolve() / to.name if to else root / version.name
    if root not in path.parents:
        root = next(folder for folder in path.parents if folder.is_dir())
    workspace, files, task = Workspace(root, home.folders.all), Files(root), os.urandom(8).hex()
    workspace.journal = UndoJournal(home, workspace.root, lambda: (task, ""))
    name, state = path.relative_to(root).as_posix(), version.state
    try:
        now = files.look(name, State("file", digest="any", size=disk.state_of(path).size))
        if now.kind in ("folder", "other") or (now.kind == "file" and not now.digest):
            raise SkipError("something that cannot be copied is in its place")
        folders = [Change(workspace.label(up), ABSENT, State("folder")) for up in disk.missing_folders(path)]
        with workspace.journal.recording([*folders, Change(name, now, state)], [path]):
            files.put(name, state, now, undo_table(home).copies.read(state.digest), anew=False)
    except SkipError as error:
        raise ToolError(f"{path} was not written, since {error}. Choose another place with --to.") from None
    return path
