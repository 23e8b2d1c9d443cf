"""The workspace's instructions for agents."""

import os

from localagent.config.userfiles import misnamed
from localagent.contracts.errors import ToolError
from localagent.tools.outside.pages import beginning
from localagent.tools.text import open_text
from localagent.tools.workspace import Workspace

NAME = "AGENTS.md"
_MAX_CHARACTERS = 4000


def read_instructions(workspace: Workspace) -> str:
    """The text with its heading, or nothing. Raises `ToolError` or `OSError` for a file that is unusable."""
    if advice := misnamed(workspace.root / NAME):
        raise ToolError(advice)
    if not os.path.lexists(workspace.root / NAME):
        return ""
    with open_text(workspace.existing(NAME), NAME, typed_here=True) as file:
        text = file.read(_MAX_CHARACTERS + 1)
    shown = beginning(text, _MAX_CHARACTERS)
    if len(text) > _MAX_CHARACTERS:
        line = shown.count("\n") + 1
        shown += f"\n[For the rest, call read_file with path={NAME}, line={line}.]"
    return shown and f"Instructions for this workspace, from {NAME}:\n{shown}"
