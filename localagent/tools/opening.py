"""Opens the tools of a conversation, with undo and approvals."""

from __future__ import annotations

from pathlib import Path

from localagent.contracts.protocols import Approver
from localagent.home import Home
from localagent.tools.approvals import Approvals
from localagent.tools.context import PrivacyGuard, ToolContext
from localagent.tools.registry import TOOLS
from localagent.tools.toolbox import Toolbox
from localagent.workspace.undo.journal import UndoJournal


def open_context(
    home: Home, folder: Path, guard: PrivacyGuard | None = None, *, undoable: bool = True
) -> ToolContext:
    context = ToolContext(home, folder, guard)
    if undoable:
        workspace = context.workspace
        workspace.journal = UndoJournal(home, workspace.root, lambda: (context.task, context.session))
    return context


def open_toolbox(context: ToolContext, approver: Approver | None = None, *, optional: bool = True) -> Toolbox:
    """`approver` is asked in place of the home's user. `optional` adds the web, skills and MCP servers."""
    tools = [tool(context) for tool in TOOLS if optional or not tool.optional]
    available = [tool for tool in tools if tool.available]
    context.unlisted = {tool.offer: tool.suits for tool in available if not tool.listed}
    return Toolbox(available, Approvals(context, approver), context.guard, context.workspace)
