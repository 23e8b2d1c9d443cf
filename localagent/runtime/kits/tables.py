"""Tables and calculation."""

from localagent.contracts.protocols import Tool
from localagent.runtime.desk import Desk
from localagent.tools.calculating import Calculate
from localagent.tools.tables.query import QueryTable


def tools(desk: Desk) -> list[Tool]:
    return [QueryTable(desk.workspace), Calculate()]
