"""Takes back the changes of the last task."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from localagent.config.sizes import parse_size
from localagent.contracts.changes import ABSENT, Change
from localagent.contracts.errors import LocalAgentError, StoreError
from localagent.contracts.messages import Message
from localagent.contracts.text import encodable
from localagent.runtime.journal import changing_files, places_of
from localagent.runtime.leftovers import clear_noted, staging_in
from localagent.store.undo import Task, UndoTable, Unsettled
from localagent.tools.restoring import Restoring
from localagent.tools.shell import names
from localagent.tools.snapshot import Snapshots
from localagent.tools.survey import survey
from localagent.tools.workspace import Workspace

if TYPE_CHECKING:
    from localagent.runtime.core import Runtime

_SILENT_SECONDS = 5
_BEAT_SECONDS = 1


class Skipped(Struct, frozen=True):
    name: str
    reason: str


class Undone(Struct, frozen=True):
    workspace: str
    session: str
    """Empty where the task was a `localagent tool` call."""
    restored: tuple[str, ...]
    removed: tuple[str, ...]
    skipped: tuple[Skipped, ...]
    pending: bool
    """Whether a later undo can still take back something that was skipped."""

    def lines(self) -> list[str]:
        lines = [
            *(f"Restored {name}" for name in self.restored),
            *(f"Removed {name}" for name in self.removed),
            *(f"Skipped {skip.name}: {skip.reason}." for skip in self.skipped),
        ]
        if self.pending:
            lines.append(
                "Undo takes back what was skipped once it is as the task left it. "
                "Until then, undo goes on to earlier tasks."
            )
        return lines or ["The task's files were already as they had been before it."]


def undo(
    runtime: Runtime,
    workspace: Path | None,
    session: str = "",
    show: Callable[[Undone], None] = lambda _: None,
) -> Undone:
    """Take back the last task that changed `workspace`, of `session` alone if that is given.

    With neither, the workspace is the current folder. `session` may be the start of an id. Until `show`
    has had the outcome, a kill leaves this task the last, so a repeat never takes back the one before.
    """
    folder = "" if session and not workspace else os.path.realpath(workspace or ".")
    nothing = LocalAgentError(
        f"There is nothing to undo in {f'session {session}' if session else folder}. "
        "To undo a task that ran elsewhere, give --workspace or --session."
    )
    if runtime.remembers and not runtime.folders.database.exists():
        raise nothing
    table, stuck = UndoTable(runtime.store.database), None
    with changing_files(runtime):
        clear_noted(runtime.folders, runtime.vault)  # A staging file would keep its new folder from going.
        for task in table.tasks(folder, runtime.store.session(session).id if session else ""):
            if not (undone := _take_back(runtime, table, task)):
                continue
            if undone.restored or undone.removed or not task.tried or not undone.pending:
                show(undone)
                table.mark_tried(task)
                return undone
            table.mark_tried(task)
            stuck = stuck or undone
    if not stuck:
        raise nothing
    show(stuck)
    return stuck


def _take_back(runtime: Runtime, table: UndoTable, task: Task) -> Undone | None:
    root = Path(task.workspace)
    if not root.is_dir() or root.resolve() != root:
        raise LocalAgentError(
            f"The task ran in {root}, which is gone. Put that folder back, then undo again."
        )
    for command in table.unsettled(task):
        table.end_command(task, command.id, _interrupted(runtime, root, command))
    if not (changes := table.changes(task)) and not task.cut_short:
        return None
    table.mark_begun(task)
    work = Restoring(root, table.copy)
    with staging_in(places_of(root, changes.values()), runtime.folders, runtime.vault):
        for number in work.run(changes):
            table.forget([number])
    present = {name: os.path.lexists(root / name) for name in sorted(work.touched)}
    undone = Undone(
        task.workspace,
        task.session,
        restored=tuple(name for name in present if present[name] and name not in work.skipped),
        removed=tuple(name for name in present if not present[name] and work.touched[name]),
        skipped=tuple(Skipped(*skip) for skip in sorted(work.skipped.items())),
        pending=bool(table.changes(task)),
    )
    changed = [*undone.restored, *undone.removed]
    if task.session and (changed or task.cut_short):
        which = "files" if task.cut_short else names(changed)
        note = f"The user undid your changes to {which}. Read a file again before you rely on it."
        with suppress(StoreError):  # The files are back, whatever has become of the session.
            runtime.store.append(task.session, Message("user", "", context=encodable(note)))
    return undone


def _interrupted(runtime: Runtime, root: Path, command: Unsettled) -> list[Change]:
    """The changes of a command during which localagent ended. Those made after that are the user's."""
    if abs(time.time() - command.alive) < _SILENT_SECONDS:
        raise LocalAgentError("A command of the last task is still running. Let it end, then undo again.")
    workspace = Workspace(root, runtime.folders.all)
    found = survey(workspace, workspace.run_later())
    changes = []
    for change in Snapshots(root, parse_size(runtime.settings.undo_limit)).changes(command.before, found):
        status = found.entries.get(change.name)
        if not status or max(status.st_ctime, status.st_mtime) <= command.alive + _BEAT_SECONDS:
            changes.append(change)
        elif change.before != ABSENT and change.after.kind != "folder":
            changes.append(replace(change, after=ABSENT))
    return changes
