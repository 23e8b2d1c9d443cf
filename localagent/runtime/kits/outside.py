"""The web, MCP servers and skills."""

from localagent.contracts.protocols import Tool
from localagent.runtime.desk import Desk


def tools(desk: Desk) -> list[Tool]:
    return []


def standing_text(desk: Desk) -> str:
    """What a session's first message tells the model beside the listing: AGENTS.md, skills and servers."""
    return ""
