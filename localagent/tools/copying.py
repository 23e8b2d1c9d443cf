"""copy_file."""

from pydantic import Field

from localagent.contracts.protocols import Action, Traits
from localagent.tools.base import Arguments, BaseTool
from localagent.tools.sorting.batches import by_pattern
from localagent.tools.sorting.globs import is_pattern
from localagent.tools.transfers import COPY, plan_transfer


class CopyFileArguments(Arguments):
    path: str = Field(description="A file, a folder, or a pattern such as in/*.pdf.")
    to: str = Field(description="The copy's path, or a folder that ends in /.")


class CopyFile(BaseTool[CopyFileArguments]):
    name = COPY.tool
    description = "Copy."
    details = "It never overwrites."
    arguments = CopyFileArguments
    traits = Traits(reach="workspace", changes="names", rule=COPY.rule)

    def plan(self, arguments: CopyFileArguments) -> Action:
        plan = by_pattern if is_pattern(self.workspace, arguments.path) else plan_transfer
        return plan(self.workspace, COPY, arguments.path, arguments.to)
