"""Has a small model draft its work apart from the conversation, and turns the draft into ordinary calls.

It rewrites a short file, lists some moves or writes a sum far better than it picks a tool's arguments. A
draft that does not pass its checks is dropped, and the model makes its own calls.
"""

import ast
import json
import posixpath
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import TypeVar

from localagent.agent import draft_prompts as prompts
from localagent.agent.questions import (
    QUESTIONS,
    Ask,
    Goal,
    chart_kind,
    is_asked_for,
    only_converts,
    sorted_by,
    targets_of,
    wants_sum,
)
from localagent.agent.rewrites import Line, aligned, difference, unexplained
from localagent.agent.scouting import Keywords, Scout, own_call, spaced
from localagent.agent.work import Work
from localagent.contracts.files import PROSE
from localagent.contracts.messages import Call

_FENCED = re.compile(r"^```[^\n]*\n(.*)\n```\s*$", re.DOTALL | re.MULTILINE)
_SHAPED = re.compile(r"(?i)\b(?:group|order|distinct|limit|union|with|as|join)\b|\(.*\bfrom\b")
_SELECTED = re.compile(r"(?is)\bselect\b.*?\bfrom\b")
_FIGURE = re.compile(r"[^\w]*\d[\d.,' ]*[^\w]*")
_LONGEST_SUM, _LONGEST_CELLS, _MOST_CHECKED = 200, 400, 3
_SEVERAL, _MANY, _MOST_FIELDS = 3, 6, 12
_T = TypeVar("_T")


class Drafter:
    def __init__(
        self, task: str, keywords: Keywords, goal: Goal | None, scout: Scout, ask: Ask, notes: str = ""
    ) -> None:
        """Every draft sees the user's `notes`, as it does a file that was read."""
        self._notes = {"the user's saved notes": notes} if notes else {}
        self._task, self._goal, self._scout, self._ask = task, goal, scout, ask
        self._keywords = keywords
        self._tried: set[bool] = set()
        self._corrected = False

    def correct(self, reason: str) -> None:
        """The user has refused a change for this reason, so one more draft is made with it."""
        if not self._task.endswith(line := f"\nCorrection: {reason}"):
            self._task, self._tried, self._corrected = self._task + line, set(), True

    async def calls(self, work: Work) -> list[Call]:
        """A draft is made once before any query has a result, and once after."""
        if work.changed or (work.refused and not self._corrected) or work.queried in self._tried:
            return []
        if work.unqueried and not (self._goal == "modify" and work.texts.keys() == work.workbooks):
            return []
        if self._goal == "move":
            calls = await self._sorting() or await self._moves(work)
        elif self._goal == "modify" and (work.rewritable or work.workbooks):
            calls = await self._edits(work)
        elif self._goal == "create" and self._scout.unmade:
            calls = await self._new_file(self._scout.unmade[0], work)
        elif self._goal in QUESTIONS and (column := self._column_to_add(work)):
            calls = await self._total(column, work)
        elif self._goal == "calculate" and self._has_figures(work):
            calls = await self._sum(work)
        else:
            return []
        self._tried.add(work.queried)
        return calls

    def _to_do(self, texts: dict[str, str]) -> str:
        return prompts.to_do(self._task, self._notes | texts)

    def _has_figures(self, work: Work) -> bool:
        """A table's own arithmetic is for SQL."""
        prose = "".join(text for name, text in work.texts.items() if name not in work.tables)
        figures = _numbers(prose if work.texts else self._task)
        return len(figures) + work.queried > 1 and (work.queried or not work.tables) and not work.calculated

    def _column_to_add(self, work: Work) -> str:
        """The one column of numbers that the task names, where a query has only picked a table's rows."""
        sql = str(work.listing[0].arguments.get("sql")) if work.listing else ""
        if len(work.texts) != 1 or " where " not in spaced(sql) or _SHAPED.search(sql):
            return ""
        heading, *rows = (line.split(" | ") for line in "".join(work.texts.values()).splitlines() or [""])
        named = [
            name
            for name, *cells in zip(heading, *rows, strict=False)
            if cells and self._keywords.name(name) and all(map(_FIGURE.fullmatch, cells))
        ]
        return named[0] if len(named) == 1 else ""

    async def _total(self, column: str, work: Work) -> list[Call]:
        """It would give the first row's figure for that of all."""
        assert work.listing
        query, quoted = work.listing[0].arguments, column.replace('"', '""')
        sql = _SELECTED.sub(lambda _: f'SELECT sum("{quoted}") FROM', str(query["sql"]), 1)
        wanted = await wants_sum(self._task, column, self._ask)
        return [own_call("query_table", **query | {"sql": sql})] * wanted

    async def _sum(self, work: Work) -> list[Call]:
        reply = await prompts.SUM.put(self._ask, self._to_do(work.texts), _LONGEST_SUM)
        code = (fenced[1] if (fenced := _FENCED.search(reply)) else reply).strip("`\n ")
        try:
            nodes = list(ast.walk(ast.parse(code, mode="eval")))
        except (SyntaxError, ValueError):
            return []
        return [own_call("calculate", code=code)] * any(isinstance(node, ast.BinOp) for node in nodes)

    async def _edits(self, work: Work) -> list[Call]:
        named = [name for name in self._scout.named if name in work.texts]
        candidates = named if set(named) & {*work.rewritable, *work.workbooks} else list(work.texts)
        # The label can be wrong, so a file that was merely read beside the others is never rewritten.
        mentioned = self._scout.mentioned(self._keywords)
        chosen = await targets_of(self._task, candidates, self._ask) if mentioned else []
        chosen = [name for name in chosen if name in mentioned]
        sources = self._notes | {name: text for name, text in work.texts.items() if name not in chosen}
        known, calls = _numbers(" ".join((self._task, *self._notes.values(), *work.texts.values()))), []
        for name in (name for name in chosen if name in work.workbooks):
            calls += await self._cells(name, sources)
        for name in (name for name in chosen if name in work.rewritable):
            old = work.texts[name].rstrip("\n").split("\n")
            new = await self._rewritten(name, old, sources)
            if (tables := sources.keys() & work.tables) and not _numbers("\n".join(new)) <= known:
                work.unqueried = "" if work.queried else min(tables)  # It has added up a column in its head.
                return []
            if new[: len(old)] != old:
                before, after = difference(old, new)
                calls.append(own_call("edit_file", path=name, old=before, new=after))
            elif new != old:
                calls.append(own_call("append_file", path=name, content="\n".join(new[len(old) :])))
        return calls

    async def _new_file(self, name: str, work: Work) -> list[Call]:
        """Left to itself, it saves a chart's rows in place of the chart, and writes a mail as MIME."""
        if name.lower().endswith(".eml"):
            text = await prompts.MAIL.put(self._ask, self._to_do(work.texts), _LONGEST_CELLS)
            head, gap, body = text.partition("\n\n")
            promised = [file for file in self._scout.named if posixpath.basename(file) in body]
            head += "".join(f"\nAttach: {file}" for file in promised if "Attach:" not in head)
            return [own_call("write_file", path=name, content=head + gap + body)] * text.startswith("To:")
        if template := await self._scout.template(self._keywords):
            return await self._filled(name, template, work)
        if name.lower().endswith((".csv", ".xlsx")):
            return await self._extraction(name)
        texts = [file for file in self._scout.mentioned(self._keywords) if file.lower().endswith(PROSE)]
        if name.lower().endswith((".docx", ".pdf")) and len(texts) == 1:
            same = await only_converts(self._task, self._ask)
            return [own_call("write_file", path=name, content="", source=texts[0])] * same
        if name.lower().endswith((".png", ".svg")) and work.listing:
            query, kind = (
                work.listing[0].arguments,
                await chart_kind(self._to_do({}) if self._notes else self._task, self._ask),
            )
            return [own_call("chart", **query | {"kind": kind, "save_as": name})] * bool(kind)
        return []

    async def _filled(self, name: str, template: str, work: Work) -> list[Call]:
        """A value with a figure from nowhere is left out, and the tool then reports its placeholder."""
        names = await self._scout.placeholders(template)
        properties = {each: {"type": "string"} for each in names}
        schema = {
            "type": "object",
            "properties": properties,
            "required": [*names],
            "additionalProperties": False,
        }
        meant = self._scout.mentioned(self._keywords)
        asked = self._to_do({file: text for file, text in work.texts.items() if file in meant})
        reply = await prompts.VALUES.put(self._ask, asked, _LONGEST_CELLS + 40 * len(names), schema)
        values = {
            key: text
            for key, text in _parsed(reply, dict).items()
            if key in names and text and text.strip("[]{}«»") != key and _numbers(text) <= _numbers(asked)
        }
        return [own_call("write_file", path=name, content="", template=template, values=values)] * bool(
            values
        )

    async def _extraction(self, name: str) -> list[Call]:
        """It would type the table from the few documents that it has read, and check nothing."""
        folder, files = self._scout.whole_folder(self._keywords)
        if len(files) < _SEVERAL or any(self._scout.files[file] == "table" for file in files):
            return []
        schema = {"type": "array", "items": {"type": "string"}, "maxItems": _MOST_FIELDS}
        fields = _parsed(await prompts.FIELDS.put(self._ask, self._to_do({}), _LONGEST_SUM, schema), list)
        return [own_call("extract", path=folder, fields=fields, save_as=name)] * bool(fields)

    async def _sorting(self) -> list[Call]:
        folder, files = self._scout.whole_folder(self._keywords)
        key = await sorted_by(self._task, self._ask) if len(files) >= _MANY else ""
        return [own_call("organize", path=folder, to=f"{key}/")] * bool(key)

    async def _cells(self, name: str, sources: Mapping[str, str]) -> list[Call]:
        clue = await self._scout.clues(name)
        asked, where = (
            prompts.to_fill(self._task, clue.cells, sources),
            {"sheet": clue.sheet} if clue.sheet else {},
        )
        reply = await prompts.CELLS.put(self._ask, asked, _LONGEST_CELLS, {"type": "object"})
        cells = _without_strays(_parsed(reply, dict), clue.cells, self._task)
        return [own_call("edit_sheet", path=name, cells=cells, **where)] * bool(cells)

    async def _rewritten(self, name: str, old: list[str], sources: Mapping[str, str]) -> list[str]:
        task, text = self._task, "\n".join(old)
        if "```" in text:
            return old
        reply = await prompts.REWRITE.put(
            self._ask, prompts.to_edit(task, name, text, sources), len(text + task) + 100
        )
        if not (fenced := _FENCED.search(reply)):
            return old
        lines = aligned(old, fenced[1].rstrip().split("\n"), task)
        doubtful = unexplained(lines, task, " ".join(sources.values()))
        # More than a few are a change of every line, which the task need not spell out.
        for at in doubtful if len(doubtful) <= _MOST_CHECKED else ():
            before, after = lines[at]
            if not await is_asked_for(task, before or "", after or "", self._ask):
                lines[at] = Line(before, before)
        return [line.new for line in lines if line.new is not None]

    async def _moves(self, work: Work) -> list[Call]:
        movable, names = self._scout.to_move(self._keywords)
        if not movable:
            return []
        asked = prompts.to_move(self._task, names, self._notes | work.texts)
        reply = await prompts.MOVES.put(self._ask, asked, 40 + 3 * sum(map(len, names)))
        calls: dict[str, Call] = {}
        for verb, source, to in re.findall(r"^(move |copy |rename )?(.+?) -> (.+?)\s*$", reply, re.MULTILINE):
            meant = (
                [source] if source in names else [name for name in names if spaced(name) == spaced(source)]
            )
            if len(meant) != 1 or meant[0] not in movable:
                return []
            folder, name = posixpath.split(to)
            # A name that was miscopied on both sides stays as it is.
            if name == posixpath.basename(source):
                to = posixpath.join(folder, posixpath.basename(meant[0]))
            if to != meant[0]:
                calls.setdefault(
                    meant[0], own_call("copy_file" if verb == "copy " else "move_file", path=meant[0], to=to)
                )
        return list(calls.values())


def _parsed(reply: str, kind: type[_T]) -> _T:
    """Empty where the reply is no JSON of that kind."""
    with suppress(ValueError):
        if isinstance(value := json.loads(reply), kind):
            return value
    return kind()


def _without_strays(cells: dict[str, object], shown: str, task: str) -> dict[str, object]:
    """Beside other changes, a lone formula in an unused column has no heading, and is a flourish."""
    used = set(re.findall(r"\b([A-Z]{1,3})\d+: ", shown))
    columns = {at: re.sub(r"\d.*", "", at.upper()) for at in cells}

    def is_stray(at: str) -> bool:
        lone = re.fullmatch(r"[A-Za-z]{1,3}\d+", at) and [*columns.values()].count(columns[at]) == 1
        unasked = columns[at] not in used and spaced(at) not in spaced(task)
        return bool(lone and unasked) and str(cells[at]).startswith("=")

    meant = {at: value for at, value in cells.items() if not is_stray(at)}
    return meant if any(columns[at] in used for at in meant) else cells


def _numbers(text: str) -> set[str]:
    return set(re.findall(r"\d+", text))
