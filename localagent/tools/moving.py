"""move_file and delete_file. Both act on a link itself, never on what it leads to."""

import stat
from dataclasses import replace
from functools import partial
from pathlib import Path

from pydantic import Field

from localagent.config.encodings import decode
from localagent.config.sizes import format_size
from localagent.contracts.changes import ChangedFile
from localagent.contracts.errors import ToolError
from localagent.contracts.protocols import Action, Result, RuleKind, Traits
from localagent.tools.base import Arguments, BaseTool
from localagent.tools.context import ToolContext
from localagent.tools.sorting.batches import by_pattern
from localagent.tools.sorting.globs import is_pattern
from localagent.tools.transfers import MOVE, plan_transfer
from localagent.workspace import disk
from localagent.workspace.sets.applying import perform
from localagent.workspace.sets.operations import Delete

_PREVIEW_BYTES = 2000


class MoveFileArguments(Arguments):
    path: str = Field(description="A file, a folder, or a pattern such as in/*.pdf.")
    to: str = Field(description="Its new path, or a folder that ends in /.")


class MoveFile(BaseTool[MoveFileArguments]):
    name = MOVE.tool
    description = "Move or rename."
    details = "It never overwrites."
    arguments = MoveFileArguments
    traits = Traits(reach="workspace", changes="names", rule=MOVE.rule)

    def __init__(self, context: ToolContext) -> None:
        super().__init__(context)
        self._made: dict[tuple[str, str], Path] = {}

    def plan(self, arguments: MoveFileArguments) -> Action:
        workspace, look, key = self.workspace, self.workspace.draft.look, (arguments.path, arguments.to)
        if is_pattern(workspace, arguments.path):
            return by_pattern(workspace, MOVE, *key)
        made = self._made.get(key)
        if made and look(made).kind != "absent" and look(workspace.entry(key[0])).kind == "absent":
            done = f"{key[0]} is already moved to {workspace.label(made)}."
            return Action("read", "Change nothing", lambda: Result(done))
        action = plan_transfer(workspace, MOVE, *key)

        def run() -> Result:
            result = action.run()
            self._made.update({key: action.operation.path} if action.operation else {})
            return result

        return replace(action, run=run)


class DeleteFileArguments(Arguments):
    path: str = Field(description="A file, link or empty folder.")


class DeleteFile(BaseTool[DeleteFileArguments]):
    name = "delete_file"
    description = "Delete a file."
    details = "It takes no wildcards."
    arguments = DeleteFileArguments
    traits = Traits(
        reach="workspace", changes="names", rule=RuleKind("path", "deleting what is at this path")
    )

    def plan(self, arguments: DeleteFileArguments) -> Action:
        workspace, given = self.workspace, arguments.path
        path = workspace.existing_entry(given)
        name, (kind, real, data) = workspace.label(path), workspace.draft.look(path)
        if kind == "other":
            raise ToolError(f"{name} is a pipe, socket or device, which tools cannot use.")
        if kind == "folder" and workspace.draft.entries(path):
            raise ToolError(f"{name} is a folder that is not empty. Delete each file in it first.")
        size, preview = len(data or b""), ""
        if kind == "file":
            if real and data is None:
                if not (state := disk.state_of(real)).mode & stat.S_IWUSR:
                    raise ToolError(f"{name} is read-only. Tell the user.")
                size, data = state.size, disk.content(real, _PREVIEW_BYTES)
            preview = _opening((data or b"")[: _PREVIEW_BYTES + 1], size)
        what = format_size(size) if kind == "file" else "a link" if kind == "link" else "an empty folder"
        caution, operation = workspace.caution(workspace.written(given), path), Delete(workspace, given, path)
        run = partial(
            perform, workspace, operation, Result(f"Deleted {name}.", changed=(ChangedFile(name, "deleted"),))
        )
        return Action("edit", f"Delete {name} ({what})", run, preview, name, caution, operation=operation)


def _opening(data: bytes, size: int) -> str:
    """The start of a text file, as a diff."""
    lines = [] if 0 in data else [f"-{line}" for line in decode(data, whole=size <= len(data)).splitlines()]
    return "\n".join(lines + ["..."] * bool(lines and size > len(data)))
