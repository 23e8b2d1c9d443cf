"""Reading, listing and searching."""

from localagent.contracts.protocols import Tool
from localagent.runtime.desk import Desk
from localagent.tools.listing import ListDir
from localagent.tools.reading import ReadFile
from localagent.tools.search import Search


def tools(desk: Desk) -> list[Tool]:
    return [ReadFile(desk.workspace), Search(desk.workspace), ListDir(desk.workspace)]
