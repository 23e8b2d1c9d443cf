"""Changing files, and running commands."""

from pathlib import Path

from localagent.config.sizes import parse_size
from localagent.contracts.protocols import Tool
from localagent.runtime.desk import Desk
from localagent.runtime.journal import StoreJournal
from localagent.runtime.shown import was_shown
from localagent.tools.editing import AppendFile, EditFile, WriteFile
from localagent.tools.moving import DeleteFile, MoveFile
from localagent.tools.shell import Shell


def tools(desk: Desk) -> list[Tool]:
    workspace, settings = desk.workspace, desk.runtime.settings
    limit = parse_size(settings.undo_limit)
    journal = workspace.journal = StoreJournal(desk, limit)

    def shown(path: Path, text: str) -> bool:
        # A call that belongs to no session has no earlier call in which to read the file.
        return not desk.session or was_shown(desk.runtime.store.messages(desk.session), workspace, path, text)

    return [
        EditFile(workspace),
        AppendFile(workspace, lambda: desk.task),
        WriteFile(workspace, shown),
        MoveFile(workspace),
        DeleteFile(workspace, limit),
        Shell(workspace, journal, desk.runtime.user.tell, seconds=settings.shell_seconds, limit=limit),
    ]
