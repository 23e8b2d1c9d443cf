"""Opens the tools of a conversation, with undo and approvals."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from localagent.contracts.protocols import Approver
from localagent.home import Home
from localagent.tools.approvals import Approvals
from localagent.tools.base import BaseTool
from localagent.tools.catalog import CLASSES, load
from localagent.tools.context import PrivacyGuard, ToolContext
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
    from localagent.tools.registry import TOOLS

    return _toolbox(context, (tool for tool in TOOLS if optional or not tool.optional), approver)


def open_for_call(context: ToolContext, name: str) -> Toolbox:
    """For one call of this tool. The others are needed too where its result may offer them."""
    # One that is optional may be missing, and the error then lists the others.
    if name in CLASSES and not (tool := load(name)).optional and context.profile().detailed:
        return _toolbox(context, [tool], None)
    return open_toolbox(context)


def calls_model(name: str) -> bool:
    return name in CLASSES and load(name).calls_model


def _toolbox(
    context: ToolContext, tools: Iterable[type[BaseTool[Any]]], approver: Approver | None
) -> Toolbox:
    available = [made for tool in tools if (made := tool(context)).available]
    context.unlisted = {tool.offer: tool.suits for tool in available if not tool.listed}
    return Toolbox(available, Approvals(context, approver), context.guard, context.workspace)
