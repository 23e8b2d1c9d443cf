"""shell: one command, in a sandbox where there is one. Its changes are recorded for undo."""

from __future__ import annotations

import os
import re
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from localagent.config.sizes import format_size
from localagent.contracts.changes import Change, Journal
from localagent.contracts.errors import ToolError
from localagent.contracts.messages import Json
from localagent.contracts.protocols import Action
from localagent.contracts.text import encodable
from localagent.tools import disk, specs
from localagent.tools.snapshot import Snapshots, past_limit
from localagent.tools.survey import survey
from localagent.tools.workspace import Workspace

if TYPE_CHECKING:
    from localagent.tools.output import Output
    from localagent.tools.sandbox import Sandbox

_MAX_COMMAND = 30_000
_SHOWN, _SHOWN_ON_FAILURE = 3000, 1140
_HINTS = {
    "Read-only file system|resource busy": "Commands change only the workspace, without .git or the like.",
    "Network is unreachable|name resolution|Could not resolve host": "Commands have no network.",
    "No space left on device": "The disk is full, or /tmp is: large files belong in the workspace.",
}

if sys.platform == "win32":
    _DIALECT = "PowerShell"
    _PROGRAM = os.path.expandvars(r"%SystemRoot%\System32\WindowsPowerShell\v1.0\powershell.exe")
else:
    _DIALECT = "bash" if Path("/bin/bash").exists() else "sh"
    _PROGRAM = f"/bin/{_DIALECT}"


class Shell:
    spec = specs.spec("shell", f"Run a {_DIALECT} command.", {"command": specs.TEXT})

    def __init__(
        self,
        workspace: Workspace,
        journal: Journal,
        tell: Callable[[str], None],
        *,
        seconds: float,
        limit: int,
    ) -> None:
        self._workspace, self._journal, self._tell = workspace, journal, tell
        self._seconds, self._limit = seconds, limit
        self._snapshots = Snapshots(workspace.root, limit)
        self._warned = ""

    def plan(self, arguments: Json) -> Action:
        command, cancelled = arguments["command"], threading.Event()
        if not command.strip():
            raise ToolError(f"command is empty. Give a {_DIALECT} command.")
        if len(command) > _MAX_COMMAND or "\0" in command or encodable(command) != command:
            raise ToolError(f"A command must be plain text of at most {_MAX_COMMAND:,} characters.")
        found = survey(self._workspace, self._workspace.run_later(), limited=True)
        warning = ""
        if left_out := past_limit(found, self._limit):
            warning = (
                f"Undo cannot take back a command's changes to {names(left_out)}: "
                f"past the undo limit of {format_size(self._limit)}."
            )
        absent = self._sandbox if isinstance(self._sandbox, str) else ""
        return Action(
            "unsandboxed" if absent else "command",
            f"Run a command unsandboxed, since {absent}" if absent else "Run a command in the sandbox",
            lambda: self._run(command, cancelled, warning),
            preview=f"{command}\n\n[{warning}]" if warning else command,
            subject=command,
            cancel=cancelled.set,
        )

    @cached_property
    def _sandbox(self) -> Sandbox | str:
        from localagent.tools.sandbox import find_sandbox

        return find_sandbox(self._workspace.root, _PROGRAM)

    def _run(self, command: str, cancelled: threading.Event, warning: str) -> str:
        from localagent.tools import process
        from localagent.tools.sandbox import take_back_creations

        workspace, journal, sandbox = self._workspace, self._journal, self._sandbox
        if warning and warning != self._warned:
            self._warned = warning
            self._tell(warning)
        journal.open()
        root, places = workspace.root, workspace.run_later()
        earlier = survey(workspace, places, limited=True)
        before = self._snapshots.before(earlier)
        if cancelled.is_set():
            raise ToolError("The command was cancelled before it began.")
        with (
            process.unsandboxed(command, _PROGRAM)
            if isinstance(sandbox, str)
            else sandbox.launch(command, workspace, earlier, places)
        ) as launch:
            journal.begin_command(before, lambda name: _content(root / name, before[name].size))
            status, output = process.run(launch, root, self._seconds, cancelled, journal.beat)
        advice = _remove_nul(root, command) if "nul" not in before else []
        found, refusals = (
            (survey(workspace, places), [])
            if isinstance(sandbox, str)
            else take_back_creations(workspace, earlier, places)
        )
        changes = self._snapshots.changes(before, found, earlier)
        journal.end_command(changes)
        notes = [*self._warn(refusals, changes), *advice, *_changed(changes)]
        if status == 0 and not refusals:
            return _result("", output, notes, _SHOWN) or "[Done, with no output.]"
        raise ToolError(_result(self._ending(status, cancelled), output, notes, _SHOWN_ON_FAILURE))

    def _warn(self, refusals: list[str], changes: Sequence[Change]) -> list[str]:
        """The user hears these directly, since the model may not pass them on."""
        lost = []
        if lasting := [change.name for change in changes if change.lasting]:
            limit = format_size(self._limit)
            lost = [f"Undo cannot take back the changes to {names(lasting)} (its limit is {limit})."]
        for warning in (*refusals, *lost):
            self._tell(warning)
        return refusals[:3] + lost

    def _ending(self, status: int | str | None, cancelled: threading.Event) -> str:
        if isinstance(status, str):
            return f"The command was stopped, since {status}. Do less at once, or tell the user."
        if status is not None:
            return f"Exit status {status}." if status else "Not all of the command was allowed."
        if cancelled.is_set():
            return "The command was cancelled."
        return f"The command was stopped after {self._seconds:g} seconds. Use one that ends sooner."


def names(paths: Sequence[str]) -> str:
    shown = ", ".join(path if len(path) <= 60 else f"...{path[-57:]}" for path in paths[:5])
    return shown + (f" and {len(paths) - 5:,} more" if len(paths) > 5 else "")


def _content(path: Path, size: int) -> bytes:
    """A file that has gone since it was hashed gets no copy, like one that has changed."""
    with suppress(OSError):
        return disk.content(path, size)
    return b""


def _remove_nul(root: Path, command: str) -> list[str]:
    """`> nul` discards output on Windows. Here it makes a file, which Windows programs cannot delete."""
    if sys.platform != "win32" and re.search(r">\s*nul\b", command):
        with suppress(OSError):
            (root / "nul").unlink()
            return [f"This is {_DIALECT}: write /dev/null, not nul."]
    return []


def _changed(changes: Sequence[Change]) -> list[str]:
    gone = {
        change.source or change.name for change in changes if change.source or change.after.kind == "absent"
    }
    written = {change.name for change in changes if change.after.kind != "absent"}
    groups = {"Changed": written, "Removed": gone - written}
    return [f"{verb}: {names(sorted(paths))}." for verb, paths in groups.items() if paths]


def _result(ending: str, output: Output, notes: list[str], room: int) -> str:
    if ending:
        notes = notes + [hint for sign, hint in _HINTS.items() if re.search(sign, output.text(room))]
    closing = f"[{' '.join(notes)}]" if notes else ""
    return "\n".join(filter(None, (ending, output.text(max(200, room - len(ending + closing))), closing)))
