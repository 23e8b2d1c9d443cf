"""Steering for small models: every step is one call or an explicit finish, and a finish can be refused.

Each refusal happens once in a task, so a wrong cue costs a step and never traps the model.
"""

import os
from collections.abc import Awaitable, Callable, Sequence

from msgspec.structs import replace

from localagent.agent import instructions as say
from localagent.agent.cues import Cues, gives_up, invented_number
from localagent.agent.repetition import normalised
from localagent.agent.steering import Steering
from localagent.agent.toolbox import Outcome
from localagent.contracts.generation import Request
from localagent.contracts.messages import Call

_CHANGING = ("edit_file", "append_file", "write_file", "move_file", "delete_file")
_MOST_REPEATS = 2

Peek = Callable[[Call], Awaitable[Outcome]]


class Guidance(Steering):
    def __init__(self, task: str, named: Sequence[str], earlier: str, peek: Peek | None) -> None:
        """`named` are the files that the task names, and `earlier` is the text of the session so far.

        `peek` runs a read that nobody is shown. It is None where that would take long.
        """
        super().__init__()
        self._task, self._cues, self._peek = task, Cues.of(task), peek
        self._due = [_call("read_file", path=name) for name in named]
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

    def own_calls(self) -> tuple[Call, ...]:
        due, self._due = self._due, []
        return tuple(due)

    async def intercept(self, call: Call) -> Outcome | None:
        self._barred = set()
        if call.name == say.FINISH.name:
            if objection := await self._objection():
                self._barred = {call.name}
                return Outcome("failed", objection)
            self._answering = True
            return Outcome("ok", say.ANSWER_NOW)
        if (call.name, normalised(call)) in self._made:
            self._repeats += 1
            self._barred = {call.name}
            return Outcome("failed", say.ALREADY_DONE)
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
        if outcome.status == "failed" and self._first("failure"):
            self._barred = {say.FINISH.name}

    def review(self, answer: str) -> str:
        reminder = super().review(answer)
        if not reminder and self._repeats < _MOST_REPEATS and self._worked and not self._tried_change:
            reminder = self._doubt(answer)
            if not reminder and gives_up(answer) and self._first("giving up"):
                reminder = say.LOOK_FURTHER
                self._due = [
                    call for call in [self._search()] if (call.name, normalised(call)) not in self._made
                ]
            self._barred = {say.FINISH.name} if reminder and not self._due else set()
        self._answering = reminder == say.EMPTY_TURN
        return reminder

    async def _objection(self) -> str:
        """Why the model may not finish yet."""
        if self._repeats >= _MOST_REPEATS:
            return ""
        if not self._worked and self._peek and self._cues.keywords and self._first("looking"):
            found = await self._peek(self._search())
            passages = (line for line in found.content.splitlines() if not line.startswith("["))
            if found.ok and self._cues.found_in("\n".join(passages)):
                self._due = [self._search()]
                return "The user's files may say. Search them first."
        if self._worked and self._cues.change and not self._changed and self._first("change"):
            return say.NOTHING_CHANGED
        return ""

    def _doubt(self, text: str) -> str:
        if not (self._cues.sums and self._worked):
            return ""
        number = invented_number(text, "\n".join(self._sources))
        return say.UNGROUNDED.format(number=number) if number and self._first("number") else ""

    def _search(self) -> Call:
        return _call("search", text=" ".join(self._cues.keywords[:8]) or self._task[:200])

    def _first(self, occasion: str) -> bool:
        first = occasion not in self._said
        self._said.add(occasion)
        return first


def _call(name: str, **arguments: str) -> Call:
    return Call(f"call_{os.urandom(6).hex()}", name, dict(arguments))
