"""Tells from a call what it sets out to change, even where it is never planned."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from localagent.contracts.errors import ToolError
from localagent.contracts.messages import Call
from localagent.contracts.protocols import Tool
from localagent.workspace.workspace import Workspace

COMMAND, SERVER, CONTENT = "command", "server", "content"
_MISSPELT = 0.85


@dataclass(frozen=True)
class Target:
    tool: str
    kind: str
    """`CONTENT` for what a file holds, `COMMAND`, `SERVER` for a program whose changes are not recorded, or
    the name of a tool that changes which files exist."""
    path: str = ""
    """As the workspace spells it."""
    exists: bool = False
    """Whether `path` had something for the call to change."""
    rest: str = ""
    """The call's other arguments, less those that only say how to go about it."""
    saves: bool = False
    """The file is a result that is saved under a new name."""
    command: str = ""
    many: bool = False
    """`path` stands for many files, as a pattern does."""

    @property
    def change(self) -> tuple[str, str, str]:
        """Equal for calls that make the same change."""
        return self.tool, self.path, self.rest


def target_of(call: Call, tools: Mapping[str, Tool], workspace: Workspace | None) -> Target | None:
    """None for a call that only reads."""
    if not (tool := tools.get(call.name) or _meant(call, tools)):
        return None
    name, changes, arguments = tool.spec.name, tool.traits.changes, call.arguments
    if changes == "anything" or (changes == "nothing" and tool.traits.reach == "anything"):
        command = " ".join(value for value in arguments.values() if isinstance(value, str))
        kind = COMMAND if changes == "anything" else SERVER
        return Target(name, kind, rest=_rest(call, ""), command=command)
    key = "save_as" if changes == "save_as" else "path"
    if changes == "nothing" or (changes == "save_as" and not arguments.get(key)):
        return None
    kind = name if changes == "names" else CONTENT
    path, exists = _located(arguments.get(key), kind, workspace)
    # A tool that has no rule of its own makes its changes as other tools'.
    many = changes == "names" and (not tool.traits.rule or (not exists and ("*" in path or "?" in path)))
    return Target(name, kind, path, exists, _rest(call, key), saves=changes == "save_as", many=many)


def _meant(call: Call, tools: Mapping[str, Tool]) -> Tool | None:
    """The tool for a name that none has: one that is spelt alike, or that alone takes such an argument."""
    from difflib import get_close_matches

    if close := get_close_matches(call.name[:60], tools, 1, _MISSPELT):
        return tools[close[0]]
    takes = {name: set(tool.spec.parameters.get("properties", ())) for name, tool in tools.items()}
    reading = [name for name, tool in tools.items() if tool.traits.changes in ("nothing", "save_as")]
    telling = set(call.arguments).difference(*(takes[name] for name in reading))
    return next((tool for name, tool in tools.items() if telling & takes[name]), None)


def _located(given: object, kind: str, workspace: Workspace | None) -> tuple[str, bool]:
    if not isinstance(given, str):
        return "", False
    with suppress(ToolError, OSError, ValueError):
        if workspace and kind == CONTENT:
            return workspace.label(path := workspace.resolve(given)), path.is_file()
        if workspace:
            return workspace.label(path := workspace.entry(given)), os.path.lexists(path)
    return given, False


def _rest(call: Call, key: str) -> str:
    kept = {
        name: value for name, value in call.arguments.items() if name != key and not isinstance(value, int)
    }
    return json.dumps(kept, sort_keys=True) if kept else ""
