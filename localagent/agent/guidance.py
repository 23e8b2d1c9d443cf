"""Steering for small models: every step is one call or an explicit finish, and a finish can be refused.

Each refusal happens once in a task, so a wrong cue costs a step and never traps the model.
"""

import posixpath

from msgspec.structs import replace

from localagent.agent import instructions as say
from localagent.agent.cues import Cues, gives_up, invented_number
from localagent.agent.repetition import normalised
from localagent.agent.scouting import Scout, reading, searching
from localagent.agent.steering import Steering
from localagent.agent.toolbox import Outcome
from localagent.contracts.generation import Request
from localagent.contracts.messages import Call

_IN_PLACE = ("edit_file", "append_file", "write_file")
_CHANGING = (*_IN_PLACE, "move_file", "delete_file")
_MOST_REPEATS = 2


class Guidance(Steering):
    def __init__(self, task: str = "", scout: Scout | None = None, earlier: str = "") -> None:
        """`earlier` is the text of the session so far."""
        super().__init__()
        self._cues, self._scout = Cues.of(task), scout or Scout()
        self._due: list[Call] = []
        self._read: set[str] = set()
        self._sources = [earlier, task]
        self._made: dict[tuple[str, str], Outcome] = {}
        self._said: set[str] = set()
        self._barred: set[str] = set()
        self._worked = self._answering = self._tried_change = self._changed = self._failed = False
        self._repeats = 0

    def shape(self, request: Request) -> Request:
        request = replace(request, tools=(*request.tools, say.FINISH), parallel_calls=False)
        if request.sampling.temperature is None and (self._worked or not self._answering):
            # Choosing a call or copying a figure gains nothing from chance. Conversation does.
            request = replace(request, sampling=replace(request.sampling, temperature=0))
        if self._answering:
            return replace(request, tool_choice="none")
        if self._repeats >= _MOST_REPEATS:
            return replace(request, tool_choice="required", only_tool=say.FINISH.name)
        barred = self._barred | set(_CHANGING if self._cues.question else ())
        # Small models reach for the shell first, and do far worse with it than with the other tools.
        if not self._cues.command and not self._failed:
            barred.add("shell")
        return replace(request, tool_choice="required", barred_tools=tuple(sorted(barred)))

    async def own_calls(self) -> list[Call]:
        if self._first("scouting"):
            self._due = await self._scout.first_calls(self._cues)
            if self._scout.named and not self._due:
                self._barred = {say.FINISH.name}
        due, self._due = self._due, []
        return due

    def intercept(self, call: Call) -> Outcome | None:
        self._barred = set()
        if call.name == say.FINISH.name:
            undone = self._worked and self._cues.change and not self._changed
            if undone and self._repeats < _MOST_REPEATS and self._first("change"):
                self._barred = {call.name}
                return Outcome("failed", say.NOTHING_CHANGED)
            self._answering = True
            return Outcome("ok", say.ANSWER_NOW)
        if (call.name, normalised(call)) in self._made:
            self._repeats += 1
            self._barred = {call.name}
            return Outcome("failed", say.ALREADY_DONE)
        path = _path(call)
        unread = path not in self._read and self._scout.files.get(path) == "text"
        if call.name in _IN_PLACE and unread and self._first(f"reading {path}"):
            self._due = [reading(path)]
            return Outcome("failed", say.READ_FIRST)
        if call.name in _CHANGING and (text := call.arguments.get("content") or call.arguments.get("new")):
            return Outcome("failed", f"Error: {doubt}") if (doubt := self._doubt(str(text))) else None
        return None

    def saw(self, call: Call, outcome: Outcome) -> None:
        self._worked, self._failed = True, not outcome.ok
        self._sources.append(outcome.content)
        if call.name in (*_CHANGING, "shell") or "save_as" in call.arguments:
            self._tried_change = True
            self._changed |= outcome.ok or outcome.status == "refused"
            if outcome.ok:  # What was read before may read differently now.
                self._made = {key: old for key, old in self._made.items() if key[0] in _CHANGING}
        elif outcome.ok:
            self._sources.append(normalised(call))
        self._made[call.name, normalised(call)] = outcome
        if call.name == "read_file":
            self._read.add(path := _path(call))
            guessed = path not in self._scout.named and self._scout.files.get(path) == "text"
            if guessed and not self._cues.change and not self._cues.found_in(f"{path} {outcome.content}"):
                self._search_once()
        if outcome.status == "failed" and self._first("failure"):
            self._barred = {say.FINISH.name}

    def review(self, answer: str) -> str:
        reminder = super().review(answer)
        if not reminder and self._repeats < _MOST_REPEATS and self._worked and not self._tried_change:
            reminder = self._doubt(answer)
            if not reminder and gives_up(answer) and self._first("giving up"):
                reminder = say.LOOK_FURTHER
                self._search_once()
            self._barred = {say.FINISH.name} if reminder and not self._due else set()
        self._answering = reminder == say.EMPTY_TURN
        return reminder

    def _doubt(self, text: str) -> str:
        if not (self._cues.sums and self._worked):
            return ""
        number = invented_number(text, "\n".join(self._sources))
        return say.UNGROUNDED.format(number=number) if number and self._first("number") else ""

    def _search_once(self) -> None:
        call = searching(self._cues)
        if self._cues.keywords and (call.name, normalised(call)) not in self._made:
            self._due = [call]

    def _first(self, occasion: str) -> bool:
        first = occasion not in self._said
        self._said.add(occasion)
        return first


def _path(call: Call) -> str:
    return posixpath.normpath(str(call.arguments.get("path", "")))
