"""copy_file."""

from localagent.contracts.protocols import Action, Traits
from localagent.tools.base import Arguments, BaseTool


class CopyFile(BaseTool[Arguments]):
    name = "copy_file"
    description = ""
    arguments = Arguments
    traits = Traits(reach="workspace")
    available = False

    def plan(self, arguments: Arguments) -> Action:
        raise NotImplementedError
