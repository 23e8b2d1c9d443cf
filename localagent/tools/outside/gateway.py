"""mcp: one tool for every server, so that no server's schemas enter the fixed prompt."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from localagent.contracts.errors import ToolError
from localagent.contracts.messages import Json
from localagent.contracts.protocols import Action
from localagent.tools import specs
from localagent.tools.outside.launch import Launch, described, fingerprint
from localagent.tools.outside.servers import WORKSPACE_FILE, Server
from localagent.tools.outside.stop import Stop

if TYPE_CHECKING:
    from mcp.types import Tool

    from localagent.tools.outside.connection import Connection


class Gateway:
    def __init__(self, servers: list[Server], trusted: Callable[[str], bool]) -> None:
        """`trusted` says whether the user has saved an approval for a fingerprint."""
        self.servers, self._trusted = {server.name: server for server in servers}, trusted
        self._approved: set[str] = set()
        self._connections: dict[str, Connection] = {}
        self._closed = False
        self.spec = specs.spec(
            "mcp",
            "Call a server's tool. Give only server to list its tools.",
            {"server": {"type": "string", "enum": list(self.servers)}},
            {"tool": specs.TEXT, "arguments": {"type": "object"}},
        )

    def close(self) -> None:
        self._closed = True
        for connection in list(self._connections.values()):
            connection.close()

    def may_start(self, server: Server) -> bool:
        return server.own or (mark := fingerprint(server)) in self._approved or self._trusted(mark)

    def tools(self, server: Server, stop: Stop | None = None) -> list[Tool]:
        return self._connection(server).tools(stop or Stop())

    def plan(self, arguments: Json) -> Action:
        server, stop = self.servers[arguments["server"]], Stop()
        tool, given = arguments.get("tool", "").strip(), arguments.get("arguments", {})
        if not self.may_start(server):
            return self._first_use(server, tool, given, stop)
        if not tool:
            return self._listing(server, stop)
        self._check(server, tool, given, stop)
        return self._calling(server, tool, given, stop)

    def _listing(self, server: Server, stop: Stop) -> Action:
        def run() -> str:
            from localagent.tools.outside.wording import listing

            return listing(server.name, self.tools(server, stop))

        return Action(
            "read",
            f"List the tools of {server.name}",
            run,
            subject=server.name,
            cancel=stop.set,
            trusted=server.own,
        )

    def _calling(self, server: Server, tool: str, given: Json, stop: Stop) -> Action:
        def run() -> str:
            from localagent.tools.outside.wording import result_text

            result = self._connection(server).call(tool, given, stop)
            if result.is_error:
                raise ToolError(Launch(server).masked(result_text(result)))
            return result_text(result)

        subject = f"{server.name}/{tool}"
        return Action(
            "command" if server.own and not server.definition.sends_data else "send",
            f"Call {subject}",
            run,
            preview=f"{subject} {json.dumps(given, ensure_ascii=False)}",
            subject=subject,
            cancel=stop.set,
        )

    def _first_use(self, server: Server, tool: str, given: Json, stop: Stop) -> Action:
        """One approval covers the call, and the server as it is now for the rest of the conversation."""
        if not tool.isprintable():
            raise ToolError("That is not a tool's name. Give only server to list its tools.")
        action = self._calling(server, tool, given, stop) if tool else self._listing(server, stop)
        mark = fingerprint(server)

        def run() -> str:
            self._approved.add(mark)
            if tool:
                self._check(server, tool, given, stop)
            return action.run()

        reach = "gets whatever is sent to it" if server.definition.url else "runs outside the sandbox"
        return replace(
            action,
            effect="send",
            summary=f"Use the workspace's server {server.name}",
            run=run,
            preview=f"{described(server)}\n{action.preview}".strip(),
            caution=f"This server comes from the workspace's {WORKSPACE_FILE}, and {reach}. "
            "`localagent mcp trust` saves an approval for it.",
        )

    def _check(self, server: Server, tool: str, given: Json, stop: Stop) -> None:
        from localagent.tools.outside.wording import check_call

        check_call(server.name, self.tools(server, stop), tool, given)

    def _connection(self, server: Server) -> Connection:
        if not self.may_start(server):
            raise ToolError(f"The server {server.name} is not approved. `localagent mcp trust` approves it.")
        from localagent.tools.outside.connection import Connection

        connection = self._connections.setdefault(server.name, Connection(server))
        if self._closed:  # A plan that was given up can outlast the conversation.
            connection.close()
        return connection
