"""extract."""

from localagent.contracts.protocols import Action, Traits
from localagent.tools.base import Arguments, BaseTool


class Extract(BaseTool[Arguments]):
    name = "extract"
    description = ""
    arguments = Arguments
    traits = Traits(reach="workspace")
    available = False

    def plan(self, arguments: Arguments) -> Action:
        raise NotImplementedError
