"""The tools for a workspace, under the user's approvals."""

from localagent.agent.toolbox import Toolbox
from localagent.contracts.protocols import Approver
from localagent.runtime.approvals import Approvals
from localagent.runtime.desk import Desk
from localagent.runtime.kits import changes, outside, reading, tables


def open_toolbox(desk: Desk, approver: Approver | None = None) -> Toolbox:
    """`approver` is asked in place of the runtime's user. The tools' order is part of the cached prefix."""
    tools = [tool for kit in (reading, tables, changes, outside) for tool in kit.tools(desk)]
    return Toolbox(tools, Approvals(desk, approver))
