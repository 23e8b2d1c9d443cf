"""organize: sorts or renames many files in one change set."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import Field

from localagent.contracts.errors import ToolError
from localagent.contracts.files import DELIMITED, WORKBOOKS
from localagent.contracts.protocols import Action, Passage, Traits
from localagent.tools.base import Arguments, BaseTool, Unlisted
from localagent.tools.sorting.batches import Wish, batch, remarks_on, wishes_for
from localagent.tools.sorting.globs import Finder, is_pattern
from localagent.tools.transfers import COPY, MOVE
from localagent.workspace.cells import listed

_MANY, _MOST_RULES = 12, 100
_EXTENSION = re.compile(r"\.?(\w{1,8})")


class OrganizeArguments(Arguments):
    path: str = Field(description="A folder, a pattern such as in/*.jpg, or a table with a column file.")
    to: str = Field("", description="The destination of each file that no rule takes.")
    rules: Unlisted[dict[str, str | int]] = Field(
        {}, description="From patterns to destinations. The first counts."
    )
    keep: Unlisted[bool] = Field(False, description="Copy, and keep the originals.")


class Organize(BaseTool[OrganizeArguments]):
    name = "organize"
    description = (
        'Sort or rename all files of a folder or pattern. to is such as "{type}/", "{year}/" or "trip-{n}".'
    )
    details = (
        "A destination is a folder that ends in /, or a new name. It can hold {name}, {stem}, {ext}, {type} "
        "(Documents, Pictures and so on), {n} (a counter), and {date}, {year}, {month} and {day} of the "
        "file's last change; for a table, its columns, as in Invoices/{vendor}/{date.year}/{number}.pdf. "
        "It leads from the workspace, or from the file's own folder if its first part has a placeholder. "
        "A taken name gets a number. The user approves all in one table."
    )
    listed = False
    arguments = OrganizeArguments
    traits = Traits(reach="workspace", changes="names")
    """Each move or copy is approved by the rules of `move_file` or `copy_file`."""

    def suits(self, files: Sequence[Path]) -> bool:
        return len(files) >= _MANY

    def plan(self, arguments: OrganizeArguments) -> Action:
        workspace, path, how = self.workspace, arguments.path or ".", COPY if arguments.keep else MOVE
        if not (arguments.to.strip() or arguments.rules):
            raise ToolError('Give to, such as "{type}/" for a folder of each kind, or "{year}/".')
        if len(arguments.rules) > _MOST_RULES:
            raise ToolError(f"Give at most {_MOST_RULES} rules, or a table that lists the files.")
        if is_pattern(workspace, path):
            return batch(workspace, how, *self._by_rules(arguments, path, None))
        place = workspace.existing(path)
        if workspace.draft.look(place).kind == "folder":
            return batch(workspace, how, *self._by_rules(arguments, "*", place))
        if place.suffix.lower() not in (*DELIMITED, *WORKBOOKS):
            raise ToolError(f"{path} is one file. Give its folder or a pattern, or use move_file.")
        if arguments.rules:
            raise ToolError("A table takes no rules. Give to, such as Invoices/{vendor}/.")
        from localagent.tools.sorting.listed import wishes_in

        planned = batch(workspace, how, *wishes_in(workspace, place, arguments.to))
        result = replace(planned.run(), sources=(Passage(workspace.label(place), "", whole=True),))
        return replace(planned, run=lambda: result)

    def _by_rules(
        self, arguments: OrganizeArguments, patterns: str, folder: Path | None
    ) -> tuple[list[Wish], list[str]]:
        workspace, finder, wishes, idle = self.workspace, Finder(self.workspace), list[Wish](), []
        rest = {match.path: match for match in finder.find(patterns, folder)}
        places, taken = [folder] if folder else sorted({path.parent for path in rest}), set[Path]()
        for key, to in arguments.rules.items():
            # Models write "pdf" or ".jpg, .png" as often as a pattern.
            bare = [_EXTENSION.fullmatch(word) for word in re.split(r"[,;|\s]+", key.strip())]
            rule = ",".join(f"*.{word[1]}" for word in bare if word) if all(bare) else key
            found = (match for place in places for match in Finder(workspace).find(rule, place))
            matches = [m for m in found if m.path not in taken and (folder or m.path in rest)]
            taken.update(match.path for match in matches)
            wishes += wishes_for(workspace, matches, str(to))
            idle += [key] * (not matches)
        left = [match for path, match in rest.items() if path not in taken]
        wishes += wishes_for(workspace, left, arguments.to) if arguments.to.strip() else []
        remarks = remarks_on(workspace, finder, wishes, listed(list(arguments.rules), 8) or arguments.path)
        if wishes and idle:
            remarks.append(f"No file is left for: {listed(idle, 8)}.")
        if left and not arguments.to.strip():
            names = listed([workspace.label(match.path) for match in left], 5)
            remarks.append(f"No rule takes {len(left):,} files, which stay: {names}.")
        return wishes, remarks
