"""The web, MCP servers and skills. Each tool exists only where it has something to offer."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from localagent.contracts.errors import LocalAgentError
from localagent.contracts.protocols import Tool
from localagent.contracts.text import encodable
from localagent.runtime.desk import Desk
from localagent.tools.outside import agents_md
from localagent.tools.outside.pages import one_line
from localagent.tools.outside.servers import Server, find_servers
from localagent.tools.outside.skills import MAIN, Skill, UseSkill, find_skills

if TYPE_CHECKING:
    from localagent.tools.outside.gateway import Gateway

_DESCRIBED = 200


def tools(desk: Desk) -> list[Tool]:
    found: list[Tool] = []
    settings, tell = desk.runtime.settings, desk.runtime.user.tell
    if settings.web:
        from localagent.tools.outside.fetch import Fetch

        found.append(Fetch(settings.web_private_hosts))
    if skills := _skills(desk, tell):
        found.append(UseSkill(desk.workspace, skills))
    if gateway := open_gateway(desk):
        found.append(gateway)
    return found


def open_gateway(desk: Desk) -> Gateway | None:
    if not (servers := _servers(desk, desk.runtime.user.tell)):
        return None
    from localagent.tools.outside.gateway import Gateway

    gateway = Gateway(servers, lambda mark: _trusts(desk, mark))
    desk.cleanup.callback(gateway.close)
    return gateway


def standing_text(desk: Desk) -> str:
    """What a session's first message tells the model beside the listing: AGENTS.md, skills and servers."""
    parts = []
    for name, part in ((agents_md.NAME, _instructions), ("skills", _skill_lines), ("servers", _server_line)):
        try:
            parts.append(part(desk))
        except (LocalAgentError, OSError) as error:
            desk.runtime.user.tell(f"The model is not told of the workspace's {name}. {error}")
    return encodable("\n\n".join(filter(None, parts)))


def _instructions(desk: Desk) -> str:
    text = agents_md.read_instructions(desk.workspace)
    desk.untrusted |= bool(text)
    return text


def _skill_lines(desk: Desk) -> str:
    skills = _skills(desk, _reported_already)
    for skill in skills:
        desk.workspace.touch(skill.folder / MAIN, folder=False)
        desk.untrusted |= not skill.own
    lines = "".join(f"\n- {skill.name}: {one_line(skill.description, _DESCRIBED)}" for skill in skills)
    return lines and f"Skills. If one fits the task, first call skill with its name:{lines}"


def _server_line(desk: Desk) -> str:
    servers = _servers(desk, _reported_already)
    desk.untrusted |= not all(server.own or _vouched_for(desk, server) for server in servers)
    names = ", ".join(server.name for server in servers)
    return names and f"Servers with more tools: {names}. To see the tools of one, call mcp with only server."


def _vouched_for(desk: Desk, server: Server) -> bool:
    from localagent.tools.outside.launch import fingerprint

    try:
        return _trusts(desk, fingerprint(server))
    except (LocalAgentError, OSError):
        return False


def _trusts(desk: Desk, mark: str) -> bool:
    from localagent.store.rules import SERVER, RuleTable

    # With no history there is no rule, and no reason to open the vault.
    return desk.runtime.folders.database.exists() and RuleTable(desk.runtime.store.database).allows(
        str(desk.workspace.root), SERVER, mark
    )


def _skills(desk: Desk, report: Callable[[str], None]) -> list[Skill]:
    return find_skills(desk.workspace, desk.runtime.folders.config / "skills", report)


def _servers(desk: Desk, report: Callable[[str], None]) -> list[Server]:
    return find_servers(desk.workspace, desk.runtime.folders.config / "mcp.json", report)


def _reported_already(problem: str) -> None:
    """`tools` has told the user."""
