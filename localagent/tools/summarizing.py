"""summarize: reads every part of a document or a folder, and gives the sentences that matter."""

from pydantic import Field

from localagent.contracts.errors import ToolError
from localagent.contracts.protocols import Action, Result, Traits
from localagent.contracts.text import encodable
from localagent.tools.base import Arguments, BaseTool, Integer, Unlisted, position

MAX_QUESTION = 2000


class SummarizeArguments(Arguments):
    path: str = Field(description="A file, a folder, or a pattern such as minutes/*.docx.")
    question: str = Field("", description="What to look for in each part. Without it, the main points.")
    start: Unlisted[Integer] = Field(1, description="The finding to start at.")


class Summarize(BaseTool[SummarizeArguments]):
    name = "summarize"
    description = "Read all of a long document or a folder, and quote what matters, with pages."
    details = (
        "Use it for a summary, or to list all of something, wherever read_file or search shows only a part. "
        "It takes a while."
    )
    arguments = SummarizeArguments
    traits = Traits(reach="workspace")
    listed = False
    calls_model = True

    def plan(self, arguments: SummarizeArguments) -> Action:
        from localagent.documents.paging import RANGE
        from localagent.tools.bulk.digest import digest
        from localagent.tools.bulk.files import Selection
        from localagent.tools.bulk.findings import Quotation
        from localagent.tools.bulk.job import Job

        question, start = " ".join(encodable(arguments.question).split()), position("start", arguments.start)
        if len(question) > MAX_QUESTION:
            raise ToolError(f"question has over {MAX_QUESTION:,} characters. Ask it in a sentence or two.")
        files, profile = Selection(self.workspace, arguments.path), self.context.profile()
        job = Job(self.context, self.name, files, Quotation(question))
        # A small model seldom turns a page, so a list gets the room of a long read.
        room = profile.at_least(RANGE) if question else profile.room

        def run() -> Result:
            return digest(job.run(), files.remarks, listing=bool(question), start=start, room=room)

        return Action("read", f"Read all of {arguments.path}", run, cancel=job.cancel)
