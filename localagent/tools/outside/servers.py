"""Reads the `mcpServers` files. Nothing here starts or contacts a server."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from localagent.contracts.errors import ToolError
from localagent.contracts.messages import Json
from localagent.tools.text import open_text
from localagent.tools.workspace import Workspace

WORKSPACE_FILE = ".mcp.json"
_MAX_CHARACTERS = 256 << 10
_MAX_SERVERS = 40
_STRING = r'("(?:[^"\\]++|\\.)*+"?)'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_LAST_COMMA = re.compile(rf"{_STRING}|,(?=\s*[}}\]])", re.DOTALL)
_HTTP_TYPES = ("http", "streamable-http", "streamablehttp", "streamable_http")
_OTHER_CLIENTS_KEYS = ("timeout", "disabledTools")
"""These merely resemble ours."""


class Definition(Struct, frozen=True, rename="camel", omit_defaults=True):
    type: str = ""
    command: str = ""
    args: tuple[str | int | float, ...] = ()
    env: dict[str, str | int | float | bool] = {}
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = {}
    disabled: bool = False
    enabled: bool = True
    sends_data: bool = True
    timeout_seconds: Annotated[float, Meta(gt=0, le=86400)] = 120


@dataclass(frozen=True)
class Server:
    name: str
    definition: Definition
    own: bool
    """The user's, and not the workspace's."""
    folder: Path
    """Holds the file that defines it. Relative paths start here."""
    workspace: Path


def find_servers(workspace: Workspace, own_file: Path, report: Callable[[str], None]) -> list[Server]:
    """The user's come first, and keep their names."""
    servers, taken = [], set[str]()
    for path, own in ((own_file, True), (workspace.root / WORKSPACE_FILE, False)):
        if not os.path.lexists(path):
            continue
        try:
            entries = _entries(path.resolve() if own else workspace.resolve(WORKSPACE_FILE))
        except (ToolError, OSError, RuntimeError) as error:
            report(f"The MCP servers in {path} are left out. {error}")
            continue
        for name, entry in entries.items():
            try:
                _claim(name, taken)
                definition = _definition(entry)
            except ToolError as error:
                report(f"The MCP server {name[:60]!r} in {path} is left out. {error}")
                continue
            if definition.enabled and not definition.disabled:
                servers.append(Server(name, definition, own, path.parent, workspace.root))
    return servers


def _claim(name: str, taken: set[str]) -> None:
    if not re.fullmatch(r"\w[\w .-]{0,39}", name, re.ASCII):
        raise ToolError("Give it a name of at most 40 ASCII letters, digits, spaces, dots and hyphens.")
    if name.lower() in taken:
        raise ToolError("An earlier server has that name, and your own come first. Rename one of them.")
    taken.add(name.lower())


def _entries(path: Path) -> Json:
    with open_text(path, path.name) as file:
        text = file.read(_MAX_CHARACTERS + 1)
    if len(text) > _MAX_CHARACTERS:
        raise ToolError(f"The file is larger than {_MAX_CHARACTERS >> 10} KiB. Shorten it.")
    for extra in (_COMMENT, _LAST_COMMA):
        text = extra.sub(lambda found: found[1] or "\n" * found[0].count("\n") or " ", text)
    try:
        document = json.loads(text if text.strip() else "{}", object_pairs_hook=_unrepeated)
    except (ValueError, RecursionError) as error:
        advice = "Write each backslash twice." if "escape" in str(error) else "Correct it."
        raise ToolError(f"The file is not valid JSON: {error}. {advice}") from None
    if isinstance(document, dict):
        _refuse_mistyped(document, ("mcpServers", "servers"))
        entries = document.get("mcpServers", document.get("servers", None if document else {}))
        if isinstance(entries, dict) and len(entries) <= _MAX_SERVERS:
            return entries
    raise ToolError(
        f'Write it as {{"mcpServers": {{"NAME": {{...}}}}}}, with at most {_MAX_SERVERS} servers.'
    )


def _unrepeated(pairs: list[tuple[str, Any]]) -> Json:
    found: Json = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key[:60]!r} is given twice")
        found[key] = value
    return found


def _definition(entry: object) -> Definition:
    if isinstance(entry, dict):
        _refuse_mistyped(entry, Definition.__struct_encode_fields__)
        entry = {key: value for key, value in entry.items() if value is not None}
    try:
        definition = msgspec.convert(entry, Definition, strict=False)
        msgspec.json.encode(definition)  # A lone surrogate can reach no program.
    except (msgspec.ValidationError, UnicodeError) as error:
        raise ToolError(f"{str(error).replace('$.', '')}. Correct it.") from None
    if definition.disabled or not definition.enabled:
        return definition
    if bool(definition.command) == bool(definition.url):
        raise ToolError('Give it either "command" or "url".')
    if definition.type.lower() not in ("", *(_HTTP_TYPES if definition.url else ("stdio",))):
        raise ToolError('Its "type" must be "stdio" with a command, or "http" (streamable HTTP) with a URL.')
    return definition


def _refuse_mistyped(entry: Json, known: tuple[str, ...]) -> None:
    """Other programs keep keys of their own in these files, so only a near miss is refused."""
    for key in entry:
        if key not in known and key not in _OTHER_CLIENTS_KEYS:
            from difflib import get_close_matches

            names = {name.lower(): name for name in known}
            if close := get_close_matches(key.lower()[:60], names, 1, 0.75):
                raise ToolError(f'"{key[:60]}" is not a known key. Write "{names[close[0]]}".')
