"""Changing files, and running commands."""

from localagent.contracts.protocols import Tool
from localagent.runtime.desk import Desk
from localagent.tools.editing import EditFile, WriteFile


def tools(desk: Desk) -> list[Tool]:
    return [EditFile(desk.workspace), WriteFile(desk.workspace)]
