"""edit_sheet."""

from localagent.contracts.protocols import Action, Traits
from localagent.tools.base import Arguments, BaseTool


class EditSheet(BaseTool[Arguments]):
    name = "edit_sheet"
    description = ""
    arguments = Arguments
    traits = Traits(reach="workspace")
    available = False

    def plan(self, arguments: Arguments) -> Action:
        raise NotImplementedError
