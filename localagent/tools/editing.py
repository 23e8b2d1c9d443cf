"""edit_file and append_file."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import Field

from localagent.contracts.errors import ToolError
from localagent.contracts.protocols import Action, Result, RuleKind, Traits
from localagent.tools.base import Arguments, BaseTool, Integer, Unlisted
from localagent.tools.context import ToolContext
from localagent.workspace.edits import change, matching
from localagent.workspace.edits.change import Original, unify
from localagent.workspace.edits.matching import Splice, excerpt, line_at, reindented
from localagent.workspace.workspace import Workspace, stamp

_OWN_INDENTATION = " The file's own indentation was kept."
Encoding = Annotated[Unlisted[str], Field(description="A code page, only if a result or the user asks.")]
Formulas = Annotated[Unlisted[bool], Field(description="In a CSV, keep cells that begin with = as formulas.")]


class AppendFileArguments(Arguments):
    path: str = Field(description="It is created if need be.")
    content: str = Field(description="Only the new lines.")
    occurrence: Unlisted[Integer] = Field(1, description="2 adds the same lines a second time, and so on.")
    encoding: Encoding = ""
    formulas: Formulas = False


class AppendFile(BaseTool[AppendFileArguments]):
    name = "append_file"
    description = "Add lines to a file."
    details = "They go at its end."
    arguments = AppendFileArguments
    traits = Traits(reach="workspace", changes="text", rule=RuleKind("path", "adding any lines to this file"))

    def __init__(self, context: ToolContext) -> None:
        super().__init__(context)
        self._added: dict[tuple[str, Path, str], tuple[int, tuple[int, ...]]] = {}
        """How often a task has added some lines to a file, and the file's stamp after the last time."""

    def plan(self, arguments: AppendFileArguments, draft: Original | None = None) -> Action:
        file, content = draft or _original(self.workspace, arguments), arguments.content
        if not content:
            raise ToolError("content is empty. Give the lines to add.")
        content += "" if content.endswith(("\n", "\r")) else "\n"
        key, end = (self.context.task, file.path, content), len(file.text)
        times, last = self._added.get(key, (0, None))
        # A number, unlike a flag, keeps a model that repeats its calls from adding the lines without end.
        if arguments.occurrence <= max(times, 1):
            insist = f'send the call again with "occurrence": {max(times, 1) + 1}.'
            if last == stamp(file.path):
                raise ToolError(
                    f"You have just added this to {file.name}, so it was not added again. "
                    f"Only if the user wants it there once more, {insist}"
                )
            if "\n" in file.text.strip() and unify(content).startswith(file.text.rstrip("\n")):
                raise ToolError(
                    f"content repeats all that {file.name} holds. Give only the new lines. "
                    f"If the user wants them all once more, {insist}"
                )
        what = f"{lines_of(content)} to {file.name}"
        result = f"Added {what}." if file.exists else f"Created {file.name} ({lines_of(content)})."
        lines = reindented(file.name, file.text, end, end, content)
        action = file.append(lines, f"Add {what}", result + _OWN_INDENTATION * (lines != content))
        return _then(action, lambda: self._added.update({key: (times + 1, stamp(file.path))}))


class EditFileArguments(Arguments):
    path: str = Field(description="A text file.")
    old: str = Field(description="Copied from the file, with enough around it to occur only once.")
    new: str = Field(description="Empty removes old.")
    all: Unlisted[bool] = Field(False, description="Replace every occurrence.")
    in_words: Unlisted[bool] = Field(False, description="Also match inside a longer word or number.")
    encoding: Encoding = ""
    formulas: Formulas = False


class EditFile(BaseTool[EditFileArguments]):
    name = "edit_file"
    description = "Replace the text old with new."
    details = "Read the file first. It keeps its encoding and line endings."
    arguments = EditFileArguments
    traits = Traits(reach="workspace", changes="text", rule=RuleKind("path", "any edit_file on this file"))

    def __init__(self, context: ToolContext) -> None:
        super().__init__(context)
        self._made: set[tuple[Path, str, str]] = set()

    def plan(self, arguments: EditFileArguments, draft: Original | None = None) -> Action:
        old, new = unify(arguments.old), unify(arguments.new)
        if not old:
            raise ToolError("old is empty. Give the text to replace, or use append_file to add lines.")
        if old == new:
            raise ToolError(
                "old and new are the same, so nothing would change. To add a line, use append_file."
            )
        if not (draft and draft.exists):
            self.workspace.existing(arguments.path)
        file = draft or _original(self.workspace, arguments)
        text, key = file.text, (file.path, old, new)
        change.check_placeholder(old, new)
        whole, parts = matching.occurrences(text, old, new)
        if arguments.in_words:
            whole, parts = sorted(whole + parts), []
        places = whole or matching.respaced(text, old, new)
        note = "" if whole else " The file's own spacing was kept."
        if not places and not parts:
            places, note = matching.under_heading(text, old, new), ""
        if made := _already_made(text, old, new, places, known=key in self._made):
            return needless(f"This edit is already made in {file.name}{made}")
        if not places:
            places, note = _inside_words(file, old, parts, arguments), " old was part of a longer word."
        elif parts and arguments.all:
            note += f" Left as they are: {len(parts)} inside longer words or numbers."
        if len(places) > 1 and not arguments.all:
            raise ToolError(
                f"old occurs {len(places)} times in {file.name}:\n{matching.listing(text, places)}\n"
                "To change one, give its whole line in old and new, and more if that is not unique. "
                'To change each, add "all": true.'
            )
        places = _apart(places)
        if whole:
            fitted = [
                Splice(start, end, reindented(file.name, text, start, end, new)) for start, end, _ in places
            ]
            places, note = fitted, note + _OWN_INDENTATION * (fitted != places)
        return _then(_edit(file, places, note), lambda: self._made.add(key))


def _original(workspace: Workspace, arguments: AppendFileArguments | EditFileArguments) -> Original:
    return Original(workspace, arguments.path, codec=arguments.encoding, formulas=arguments.formulas)


def _edit(file: Original, places: list[Splice], note: str) -> Action:
    start, _, new = places[0]
    where = f"at line {line_at(file.text, start)}" if len(places) == 1 else f"in {len(places)} places"
    result = f"Edited {file.name} {where}.{note}"
    if not new.strip():
        result += " The text is removed."
    else:
        after = file.text_with(places)
        result += f" {'Now' if len(places) == 1 else 'The first is now'}:\n"
        result += excerpt(after, start + len(new) - len(new.lstrip("\n")), start + len(new))
    return file.splice(places, f"Edit {file.name} {where}", result)


def _already_made(text: str, old: str, new: str, places: list[Splice], *, known: bool) -> str:
    """The end of a sentence that says where, or nothing."""
    if not new.strip():
        return "." if known and not places else ""
    if places and old not in new:
        made = places if all(text[start:end] == fitted for start, end, fitted in places) else []
    else:
        made = matching.occurrences(text, new, new)[0] or matching.respaced(text, new, new)
        # An edit that only adds text leaves old in place. Otherwise, new may stand there by chance.
        if len(places) > len(made) or not all(
            any(outer.start <= place.start and place.end <= outer.end for outer in made) for place in places
        ):
            return ""
        if not (places or known or (len(made) == 1 and _same_key(text, old, new))):
            return ""
    return f", at line {line_at(text, made[0].start)}:\n{excerpt(text, *made[0][:2])}" if made else ""


def _same_key(text: str, old: str, new: str) -> bool:
    """Whether both begin with a word that the file has only once, so that they mean the same place."""
    first, second = (re.findall(r"\w+", part)[:1] for part in (old, new))
    return bool(first) and first == second and len(re.findall(rf"\b{first[0]}\b", text)) == 1


def _inside_words(
    file: Original, old: str, parts: list[Splice], arguments: EditFileArguments
) -> list[Splice]:
    if not parts:
        advice = f"{matching.nearest(file.text, old)}\n{file.encoding_advice(old)}".strip("\n")
        raise ToolError(f"old is not in {file.name}. {advice}")
    if arguments.all or (len(parts) > 1 and all(matching.is_word_part(file.text, part) for part in parts)):
        raise ToolError(
            f"old is in {file.name} only as part of a longer word or number: "
            f"{matching.words_around(file.text, parts)}\nTo change one, give it whole in old and new. "
            'Only if the user wants all of them changed, add "all": true and "in_words": true.'
        )
    if len(parts) == 1 and matching.is_word_part(file.text, parts[0]):
        return parts
    start, end, _ = parts[0]
    raise ToolError(
        f"old is in {file.name} only as part of a longer word or number. If you mean line "
        f"{line_at(file.text, start)}, give all of this as old:\n{excerpt(file.text, start, end)}"
    )


def _apart(places: list[Splice]) -> list[Splice]:
    kept = places[:1]
    for place in places[1:]:
        if place.start >= kept[-1].end:
            kept.append(place)
    return kept


def needless(result: str) -> Action:
    return Action("read", "Change nothing", lambda: Result(result))


def _then(action: Action, remember: Callable[[], None]) -> Action:
    def run() -> Result:
        result = action.run()
        remember()
        return result

    return replace(action, run=run)


def lines_of(text: str) -> str:
    text = unify(text)
    return count_lines(line_at(text, len(text) - 1) if text else 0)


def count_lines(lines: int) -> str:
    return "1 line" if lines == 1 else f"{lines} lines"
