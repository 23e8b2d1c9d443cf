"""Has a small model draft its work apart from the conversation, and turns the draft into ordinary calls.

It rewrites a short file, lists some moves or writes a sum far better than it picks a tool's arguments. A
draft that does not pass its checks is dropped, and the model makes its own calls.
"""

import ast
import json
import posixpath
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from localagent.agent.questions import Ask, Goal, Question, is_asked_for, targets_of
from localagent.agent.rewrites import Line, aligned, difference, unexplained
from localagent.agent.scouting import Keywords, Scout, own_call, spaced
from localagent.agent.work import Work
from localagent.contracts.messages import Call

_FENCED = re.compile(r"^```[^\n]*\n(.*)\n```\s*$", re.DOTALL | re.MULTILINE)
_LONGEST_SUM, _LONGEST_CELLS, _MOST_CHECKED = 200, 400, 3
_SHEET = "[Addresses: A Item, B Count, C Cost; data in rows 2 to 3.]"
_ROWS = "Row 1: Item | Count | Cost\nRow 2: Rope | 4 | 9.5\nRow 3: Tarp | 2 | 30"


def _background(texts: Mapping[str, str]) -> str:
    return "".join(f"Background, from {name}:\n{text.strip()}\n\n" for name, text in texts.items())


def _to_edit(task: str, name: str, text: str, others: Mapping[str, str]) -> str:
    return f"{_background(others)}Request: {task}\n\nThe file to edit is {name}:\n```\n{text.rstrip()}\n```"


def _to_calculate(task: str, texts: Mapping[str, str]) -> str:
    return f"{_background(texts)}Request: {task}"


def _to_fill(task: str, rows: str, remarks: str, others: Mapping[str, str]) -> str:
    return f"{_background(others)}{rows}\n{remarks}\n\nRequest: {task}"


def _to_move(task: str, names: Sequence[str], texts: Mapping[str, str]) -> str:
    return "\n".join([f"{_background(texts)}Files:", *names, "", f"Request: {task}"])


_REWRITE = Question(
    "You edit one file. Make every change to it that the request asks for, in the file's own style, and copy "
    "all else exactly. Reply with only the file's new text, in a code block.",
    [
        (
            _to_edit(
                "Noor has answered, so update the guest list. Also add Eli, who is bringing two.",
                "guests.txt",
                "Ann: yes, 1\nNoor: waiting\nTom: no",
                {"reply.txt": "Thanks! I will come, with three in all. Noor"},
            ),
            "```\nAnn: yes, 1\nNoor: yes, 3\nTom: no\nEli: yes, 2\n```",
        ),
        (
            _to_edit(
                "Das Dach ist fertig.",
                "bau.md",
                "# Bau\n\n* Keller (fertig)\n* Dach (offen)\n* Tür (offen)",
                {},
            ),
            "```\n# Bau\n\n* Keller (fertig)\n* Dach (fertig)\n* Tür (offen)\n```",
        ),
    ],
)

_MOVES = Question(
    "You plan how files are moved, renamed or copied. Reply with one line for each file that the request is "
    "about, as move OLD -> NEW or copy OLD -> NEW, with whole paths. Leave out files that stay.",
    [
        (
            _to_move(
                "Put the photos from pics into albums/pets.",
                ["pics/cat.jpg", "pics/tax 2020.pdf", "pics/Dog (2).jpg"],
                {},
            ),
            "move pics/cat.jpg -> albums/pets/cat.jpg\nmove pics/Dog (2).jpg -> albums/pets/Dog (2).jpg",
        ),
        (
            _to_move(
                "Rename doc/x1.txt after its author.",
                ["doc/Lind.txt", "doc/x1.txt"],
                {"doc/x1.txt": "Tides, by Okoro"},
            ),
            "move doc/x1.txt -> doc/Okoro.txt",
        ),
        (_to_move("Mach eine Kopie von a.ini als a.bak", ["a.ini", "b.ini"], {}), "copy a.ini -> a.bak"),
    ],
)


_SUM = Question(
    "Write one Python expression that works out what the request asks, with only the figures that it needs. "
    "Do not work it out yourself. To compare, write a dict. Reply with only the expression.",
    [
        (
            _to_calculate(
                "What did the party cost?",
                {"cake.txt": "2 cakes at 14.50\nTotal 29.00", "hall.txt": "Room 3\nPaid: 1,120.00"},
            ),
            "29.00 + 1120.00",
        ),
        (
            _to_calculate(
                "Welcher Tarif ist im Jahr günstiger?",
                {"a.txt": "Nord: 19,90 im Monat", "b.txt": "Süd: 17,00 im Monat, einmalig 49"},
            ),
            '{"Nord": 19.90 * 12, "Süd": 17.00 * 12 + 49}',
        ),
    ],
)

_CELLS = Question(
    "You change an Excel workbook. Reply with a JSON object from the address of each cell that must change to "
    "its new value or formula. Use a formula for whatever is calculated. A range such as D2:D is filled down "
    "to the last row, so write its formula for the first row.",
    [
        (
            _to_fill(
                task, "Row 1: Item | Count | Cost\nRow 2: Rope | 4 | 9.5\nRow 3: Tarp | 2 | 30", _SHEET, {}
            ),
            cells,
        )
        for task, cells in {
            "Füge eine Spalte Wert hinzu: Anzahl mal Preis.": '{"D1": "Wert", "D2:D": "=B2*C2"}',
            "Tarps now cost 34.": '{"C3": 34}',
            "We also got 6 pegs at 0.80.": '{"A4": "Pegs", "B4": 6, "C4": 0.8}',
            "Put the number of things that cost over 10 in F2.": '{"F2": "=COUNTIF(C2:C3,\\">10\\")"}',
        }.items()
    ],
)


class Drafter:
    def __init__(self, task: str, goal: Goal | None, scout: Scout, ask: Ask) -> None:
        self._task, self._goal, self._scout, self._ask = task, goal, scout, ask
        self._tried: set[bool] = set()

    async def calls(self, work: Work) -> list[Call]:
        """A draft is made once before any query has a result, and once after."""
        if work.changed or work.refused or work.queried in self._tried:
            return []
        if work.unqueried and not (self._goal == "modify" and list(work.texts) == [*work.workbooks]):
            return []
        if self._goal == "move":
            calls = await self._moves(work)
        elif self._goal == "modify" and (work.rewritable or work.workbooks):
            calls = await self._edits(work)
        elif self._goal == "calculate" and self._has_figures(work):
            calls = await self._sum(work)
        else:
            return []
        self._tried.add(work.queried)
        return calls

    def _has_figures(self, work: Work) -> bool:
        """A table's own arithmetic is for SQL."""
        prose = "".join(text for name, text in work.texts.items() if name not in work.tables)
        figures = _numbers(prose if work.texts else self._task)
        return len(figures) + work.queried > 1 and (work.queried or not work.tables) and not work.calculated

    async def _sum(self, work: Work) -> list[Call]:
        reply = await _SUM.put(self._ask, _to_calculate(self._task, work.texts), _LONGEST_SUM)
        code = (fenced[1] if (fenced := _FENCED.search(reply)) else reply).strip("`\n ")
        try:
            nodes = list(ast.walk(ast.parse(code, mode="eval")))
        except (SyntaxError, ValueError):
            return []
        return [own_call("calculate", code=code)] * any(isinstance(node, ast.BinOp) for node in nodes)

    async def _edits(self, work: Work) -> list[Call]:
        named = [name for name in self._scout.named if name in work.texts]
        candidates = named if set(named) & {*work.rewritable, *work.workbooks} else list(work.texts)
        chosen = await targets_of(self._task, candidates, self._ask)
        sources = {name: text for name, text in work.texts.items() if name not in chosen}
        known, calls = _numbers(" ".join((self._task, *work.texts.values()))), []
        for name in (name for name in chosen if name in work.workbooks):
            calls += await self._cells(name, work.workbooks[name], sources)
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

    async def _cells(self, name: str, preview: str, sources: Mapping[str, str]) -> list[Call]:
        rows = await self._scout.numbered_rows(name, Keywords(self._task))
        remarks = "\n".join(line for line in preview.split("\n") if line.startswith(("[Cells", "[Another")))
        asked = _to_fill(self._task, rows, remarks, sources)
        reply = await _CELLS.put(self._ask, asked, _LONGEST_CELLS, {"type": "object"})
        with suppress(ValueError):
            if cells := json.loads(reply):
                return [own_call("edit_sheet", path=name, cells=cells)]
        return []

    async def _rewritten(self, name: str, old: list[str], sources: Mapping[str, str]) -> list[str]:
        task, text = self._task, "\n".join(old)
        if "```" in text:
            return old
        reply = await _REWRITE.put(self._ask, _to_edit(task, name, text, sources), len(text + task) + 100)
        if not (fenced := _FENCED.search(reply)):
            return old
        lines = list(aligned(old, fenced[1].rstrip().split("\n"), task))
        doubtful = unexplained(lines, task, " ".join(sources.values()))
        # More than a few are a change of every line, which the task need not spell out.
        for at in doubtful if len(doubtful) <= _MOST_CHECKED else ():
            before, after = lines[at]
            if not await is_asked_for(task, before or "", after or "(removed)", self._ask):
                lines[at] = Line(before, before)
        return [line.new for line in lines if line.new is not None]

    async def _moves(self, work: Work) -> list[Call]:
        if not (names := self._scout.to_move(Keywords(self._task))):
            return []
        asked = _to_move(self._task, names, work.texts)
        reply = await _MOVES.put(self._ask, asked, 40 + 3 * sum(map(len, names)))
        calls: dict[str, Call] = {}
        for verb, source, to in re.findall(r"^(move |copy |rename )?(.+?) -> (.+?)\s*$", reply, re.MULTILINE):
            meant = (
                [source] if source in names else [name for name in names if spaced(name) == spaced(source)]
            )
            if len(meant) != 1:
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


def _numbers(text: str) -> set[str]:
    return set(re.findall(r"\d+", text))
