"""Joins the queued changes to one file's text into one, each checked as the tool checks a model's call."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from localagent.contracts.errors import ToolError
from localagent.contracts.protocols import Action, Result
from localagent.tools.context import ToolContext
from localagent.tools.editing import AppendFile, AppendFileArguments, EditFile, EditFileArguments
from localagent.tools.writing import WriteFile, WriteFileArguments
from localagent.workspace.edits.change import Original, unify
from localagent.workspace.edits.matching import Splice
from localagent.workspace.workspace import stamp

TextChange = WriteFileArguments | EditFileArguments | AppendFileArguments
Known = Mapping[Path, tuple[int, ...]]
"""The files whose text the code has read, with their stamps at the time."""
_Write = Callable[[bytes, Callable[[], None]], None]


class _Replacing(WriteFile):
    """Lets code replace what it has read. The model has not, so the workspace is not told."""

    def __init__(self, context: ToolContext, known: Known) -> None:
        super().__init__(context)
        self._known = known

    def _in_history(self, file: Original) -> bool:
        if file.path in self._known:
            return self._known[file.path] == stamp(file.path)
        return super()._in_history(file)


class Draft(Original):
    """A file in memory. The actions that tools plan on it change only `text`, until `action` is asked for."""

    def __init__(self, context: ToolContext, first: TextChange, known: Known) -> None:
        whole = isinstance(first, WriteFileArguments)
        super().__init__(
            context.workspace, first.path, codec=first.encoding, formulas=first.formulas, whole=whole
        )
        self._context, self._first, self._known = context, first, known
        self._before = self.text, self.exists
        self._steps: list[tuple[Sequence[Splice], str, _Write]] = []
        self._actions: list[Action] = []
        self._results: list[str] = []

    def apply(self, change: TextChange) -> None:
        context = self._context
        if (change.encoding, change.formulas) != (self._first.encoding, self._first.formulas):
            raise ToolError(f"Give the same encoding and formulas in each change to {self.name}.")
        tool: WriteFile | EditFile | AppendFile
        if isinstance(change, EditFileArguments):
            action = (tool := EditFile(context)).plan(change, self)
        elif isinstance(change, AppendFileArguments):
            action = (tool := AppendFile(context)).plan(change, self)
        else:
            action = (tool := _Replacing(context, self._known)).plan(change, self)
        self._actions.append(replace(action, tool=tool.name, rule=tool.traits.rule))
        # The rest shows the new lines, which nobody needs of hundreds of files.
        self._results.append(re.sub(r"( Now| The first is now)?:$", "", action.run().content.split("\n")[0]))

    def _planned(self, splices: Sequence[Splice], summary: str, result: str, write: _Write) -> Action:
        def run() -> Result:
            self._steps.append((splices, summary, write))
            self.text, self.exists = unify(self.text_with(splices)), True
            return Result(result)

        return Action("edit", summary, run)

    def action(self) -> Action:
        """Makes all that was applied as one change. The draft is of no use after this."""
        text, count = self.text, len(self._results)
        self.text, self.exists = self._before
        if not self._steps:
            return self._actions[0]
        (splices, summary, write), result, end = self._steps[0], self._results[0], len(self.text)
        # A saved rule for the tool that can do most covers what the others do.
        widest = min(self._actions, key=lambda action: action.tool == AppendFile.name)
        if count > 1:
            if widest.tool == AppendFile.name:
                splices = [Splice(end, end, text[end:])]
            else:
                splices, write = [Splice(0, end, text)], self._save
            what = f"{self.name} in {count:,} steps"
            summary = f"{'Change' if self.exists else 'Create'} {what}"
            remarks = (line.rpartition(self.name)[2].partition(". ")[2] for line in self._results)
            done = f"{'Changed' if self.exists else 'Created'} {what}."
            result = " ".join([done, *filter(None, dict.fromkeys(remarks))])
        # A file that one splice replaces whole counts as known to the model, which has seen none of this.
        start = splices[0].start
        unseen = [Splice(start, start, ""), *splices] if splices[0][:2] == (0, end) else splices
        action = super()._planned(unseen, summary, result, write)
        cautions = (action.caution, *(step.caution for step in self._actions))
        return replace(action, caution=" ".join(filter(None, cautions)), tool=widest.tool, rule=widest.rule)
