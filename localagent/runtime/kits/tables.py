"""Tables and calculation."""

from localagent.contracts.protocols import Tool
from localagent.runtime.desk import Desk


def tools(desk: Desk) -> list[Tool]:
    return []
