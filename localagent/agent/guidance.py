"""Steering for small models: every step is one call or an explicit finish, and either can be sent back.

It goes by the state of the work, the data and the model's own label for the task, never by wording. Each
objection is made once in a task, so a wrong one costs a step and never traps the model.
"""

import dataclasses
import re
from collections.abc import Awaitable, Callable, Mapping

from msgspec.structs import replace

from localagent.agent import instructions
from localagent.agent.drafting import edit_calls, move_calls
from localagent.agent.questions import CHANGES, Ask, Goal, goal_of, targets_of
from localagent.agent.scouting import (
    LONGEST_TASK,
    Keywords,
    Scout,
    own_call,
    path_of,
    read_call,
    search_call,
    spaced,
)
from localagent.agent.steering import Steering, normalised
from localagent.contracts.generation import Request
from localagent.contracts.messages import Call
from localagent.contracts.protocols import Result, Traits
from localagent.contracts.text import without_remarks

_VALUE = re.compile(r"(?<![\w./-])\d+(?:\.\d+)*(?![\w%/:-]|[.,]\w)")
_FINISH = instructions.FINISH.name
_MOST_REPEATS = 2
_REPEATED_TASK = 600
_REWRITTEN = 3000


async def _unanswered(request: Request) -> str:
    return ""


class Guidance(Steering):
    def __init__(
        self, tools: Mapping[str, Traits], task: str = "", scout: Scout | None = None, *, drafts: bool = False
    ) -> None:
        """With `drafts`, the task and the files are all that a change depends on."""
        self._drafts = drafts
        self._ask: Ask = _unanswered
        self._texts: dict[str, str] = {}
        """What the model has been shown of each file."""
        self._rewritable: list[str] = []
        self._own_left = 0
        """Of the calls made on the model's behalf, those that have no result yet."""
        self._last_query: tuple[Call, str] | None = None
        """With the heading of its result, if that has several rows."""
        self._failed_queries = 0
        self._in_place = {name for name, traits in tools.items() if traits.changes == "text"}
        self._changing = self._in_place | {
            name for name, traits in tools.items() if traits.changes == "names"
        }
        self._commands = {name for name, traits in tools.items() if traits.changes == "anything"}
        self._task, self._scout = task, scout or Scout()
        self._keywords = Keywords(task)
        self._due: list[Call] = []
        self._made: dict[tuple[str, str], bool] = {}
        """Whether each call so far succeeded."""
        self._read: set[str] = set()
        self._unqueried = ""
        """A table of which only the first rows were shown."""
        self._occasions: set[str] = set()
        self._barred: set[str] = set()
        """For the next step alone."""
        self._goal: Goal | None = None
        self._answering = self._found = self._queried = False
        self._tried_change = self._changed = self._refused = False
        self._repeats = 0

    async def begin(self, ask: Ask) -> None:
        self._ask, self._goal = ask, await goal_of(self._task, ask)

    def shape(self, request: Request) -> Request:
        request = replace(request, tools=(*request.tools, instructions.FINISH), parallel_calls=False)
        if request.sampling.temperature is None and (self._made or not self._answering):
            # Choosing a call or copying a figure gains nothing from chance. Conversation does.
            request = replace(request, sampling=replace(request.sampling, temperature=0))
        if self._answering:
            return replace(request, tool_choice="none")
        request = replace(request, tool_choice="required")
        if self._stuck:
            return replace(request, only_tool=_FINISH)
        barred = self._barred | (set() if self._scout.may_hold_tables else {"query_table"})
        return replace(request, barred_tools=tuple(sorted(barred)))

    async def own_calls(self) -> list[Call]:
        if self._first_time("scouting"):
            self._due = await self._scout.first_calls(self._keywords, self._goal)
            self._found = bool(self._due)
        if not self._due and self._drafts and self._may_draft and self._first_time("drafting"):
            self._due = await self._drafted()
        due, self._due = [call for call in self._due if (call.name, normalised(call)) not in self._made], []
        self._own_left = len(due)
        return due

    @property
    def _may_draft(self) -> bool:
        """What a table gives has to be queried first, so that draft waits until the model is at a loss."""
        at_a_loss = any(occasion.startswith("change ") for occasion in self._occasions)
        return not (self._changed or self._refused) and (not self._unqueried or at_a_loss)

    async def _drafted(self) -> list[Call]:
        task, texts, ask = self._task, self._texts, self._ask
        if self._goal == "move" and (names := self._scout.to_move(self._keywords)):
            return await move_calls(task, names, texts, ask)
        if self._goal != "modify" or not self._rewritable:
            return []
        named = [name for name in self._scout.named if name in texts]
        chosen = await targets_of(task, named if set(named) & set(self._rewritable) else list(texts), ask)
        sources = {name: text for name, text in texts.items() if name not in chosen}
        calls = []
        for name in (name for name in chosen if name in self._rewritable):
            calls += await edit_calls(task, name, texts[name], sources, ask)
        return calls

    def meant(self, call: Call) -> Call:
        return self._scout.located(call)

    async def handle(self, call: Call, run: Callable[[Call], Awaitable[Result]]) -> Result:
        self._barred, own, self._own_left = set(), self._own_left > 0, max(0, self._own_left - 1)
        if call.name == _FINISH:
            return self._finish()
        if not own and (objection := await self._objection(call)):
            return Result(objection, "failed")
        result = await run(call)
        self._record(call, result)
        hint = await self._follow_up(call, result)
        if own and result.changed and not self._own_left:
            # It would go on to make the change once more, in its own way.
            self._barred, hint = (
                set(self._in_place if call.name in self._in_place else {call.name}),
                instructions.MAY_BE_DONE,
            )
        return (
            dataclasses.replace(result, content=result.content.rstrip()).with_hint(hint) if hint else result
        )

    def review(self, answer: str) -> str:
        self._answering = True
        return "" if answer.strip() else instructions.EMPTY_TURN

    @property
    def _stuck(self) -> bool:
        return self._repeats >= _MOST_REPEATS

    def _finish(self) -> Result:
        if not (self._refused or self._stuck) and (objection := self._work_left()):
            return Result(objection, "failed")
        self._answering = True
        if not self._made:
            return Result(instructions.JUST_ANSWER)
        # Otherwise it reports the change that it meant to make.
        unmade = (self._tried_change or self._goal in CHANGES) and not self._changed
        # After several results it answers the last of them, unless it sees the task again.
        again = self._goal == "read" and len(self._made) > 1 and len(self._task) <= _REPEATED_TASK
        return Result(
            instructions.ANSWER_NOW
            + f" {instructions.ADMIT}" * unmade
            + instructions.THE_TASK.format(task=self._task) * again
            + instructions.WEIGH_EACH * (again and len(self._texts) > 1 and not self._queried)
        )

    def _work_left(self) -> str:
        """Why the task is not finished yet."""
        if self._changed:
            objection = self._value_left()
        elif self._goal in CHANGES and self._first_time(f"change {self._tried_change}"):
            objection = instructions.NOTHING_CHANGED
        elif self._unqueried and not self._tried_change and self._first_time("querying"):
            objection = instructions.QUERY_FIRST.format(path=self._unqueried)
        else:
            objection = ""
        self._barred = {_FINISH} if objection else set()
        return objection

    def _value_left(self) -> str:
        """A number of the task that no edit holds, where another is in one."""
        edits = " ".join(text for (name, text), ok in self._made.items() if ok and name in self._in_place)
        made, values = spaced(edits.replace("\\n", " ")), _VALUE.findall(self._task[:LONGEST_TASK])
        unused = [value for value in values if spaced(value) not in made]
        if len(values) > len(unused) > 0 and self._first_time("value"):
            return instructions.VALUE_UNUSED.format(value=unused[0])
        return ""

    async def _objection(self, call: Call) -> str:
        """Why the call is not to be made."""
        path, arguments = path_of(call), call.arguments
        if (succeeded := self._made.get((call.name, normalised(call)))) is not None:
            self._repeats += 1
            self._barred = {call.name}
            return instructions.ALREADY_DONE if succeeded else instructions.ALREADY_FAILED
        if (
            call.name in self._changing
            and self._goal == "read"
            and self._made
            and self._first_time("unasked")
        ):
            # After an error, it mends the file in place of its call. A second try goes through.
            self._barred = set(self._changing)
            return instructions.UNASKED
        unread = path not in self._read and self._scout.is_text(path)
        if call.name in self._in_place and unread and self._first_time(f"reading {path}"):
            self._due = [read_call(path)]
            return instructions.READ_FIRST
        if call.name in self._commands and self._goal in ("read", *CHANGES) and self._first_time("command"):
            # Small models reach for the shell first, and do far worse with it than with the other tools.
            program = next(iter(str(arguments.get("command", "")).split()), "")
            self._barred = set() if spaced(program) in spaced(self._task) else {call.name, _FINISH}
            return instructions.OTHER_TOOLS_FIRST if self._barred else ""
        if (saving := self._saving(call)) and self._first_time("saving"):
            self._due = [saving]
            return instructions.SAVED_INSTEAD
        objection = ""
        if arguments.get("all") and self._first_time("everywhere"):
            objection = instructions.ONLY_ONE
        elif (
            call.name in self._in_place and self._unqueried not in ("", path) and self._first_time("querying")
        ):
            objection = instructions.QUERY_FIRST.format(path=self._unqueried)
        elif call.name == "query_table" and "query" not in self._occasions:
            sql, clue = spaced(str(arguments.get("sql"))), await self._scout.clues(path)
            if any(spaced(column) not in sql for column in clue.columns) and self._first_time("query"):
                objection = instructions.QUERY_LACKS.format(advice=clue.advice)
        self._barred = {_FINISH} if objection else set()
        return objection

    def _saving(self, call: Call) -> Call | None:
        """The last query with `save_as`, where `call` types its rows into a new table."""
        path, (query, heading) = path_of(call), self._last_query or (call, "")
        typed = str(call.arguments.get("content", "")).partition("\n")[0]
        if (
            call.name == "write_file"
            and path.endswith((".csv", ".xlsx"))
            and path not in self._scout.files
            and heading
            and spaced(typed) == spaced(heading)
        ):
            return own_call(query.name, **query.arguments | {"save_as": path})
        return None

    def _record(self, call: Call, result: Result) -> None:
        if result.changed or call.name in self._changing | self._commands or "save_as" in call.arguments:
            self._tried_change = True
            self._changed |= result.ok
            # Pressed to delete a file that is not there, it would take the one with the nearest name.
            self._refused |= result.status == "refused" or (not result.ok and call.name not in self._in_place)
            if result.ok:  # What was read before may read differently now.
                self._made = {made: ok for made, ok in self._made.items() if ok and made[0] in self._changing}
        self._made[call.name, normalised(call)] = result.ok
        path = path_of(call)
        if result.ok and call.name in {"query_table", "calculate", *self._commands} and not _is_empty(result):
            self._queried, self._unqueried = True, "" if call.name != "calculate" else self._unqueried
        if call.name == "read_file":
            self._read.add(path)
            if result.ok and self._scout.files.get(path) == "table" and "\n...\n" in result.content:
                self._unqueried = self._unqueried or path * (not self._queried)
        if call.name == "query_table" and result.ok and len(lines := without_remarks(result.content)) > 2:
            self._last_query = call, lines[0]
        self._note_texts(call, result)

    def _note_texts(self, call: Call, result: Result) -> None:
        for name in dict.fromkeys(passage.path for passage in result.sources):
            own = [passage for passage in result.sources if passage.path == name]
            if name in self._rewritable:
                continue
            self._texts[name] = text = "\n".join(passage.text for passage in own)
            as_it_is = own[0].line == 1 and not own[0].place
            if (
                call.name == "read_file"
                and own[0].whole
                and len(text) <= _REWRITTEN
                and (as_it_is or name.lower().endswith(".docx"))
            ):
                self._rewritable.append(name)

    async def _follow_up(self, call: Call, result: Result) -> str:
        """Arranges the next step, and gives any hint to add to the result."""
        path = path_of(call)
        if result.status == "failed" and not self._refused and self._first_time("failure"):
            self._barred = {_FINISH}
        if call.name == "query_table":
            return await self._after_query(path, result)
        if not result.ok or call.name not in ("read_file", "search"):
            return ""
        if (
            call.name == "read_file"
            and self._scout.files.get(path) == "table"
            and "line" not in call.arguments
        ):
            clue = await self._scout.clues(path)
            advice = clue.advice and (" JOIN " not in clue.advice or self._first_time("join"))
            return "\n".join(filter(None, (clue.rows, f"[{clue.advice}]" * bool(advice))))
        if self._keywords.found_in(f"{path} {result.content}") or path in self._scout.named or self._found:
            self._found = True
            # Without this, it reads on through every other file. With a change to make, it would stop short.
            if self._goal != "read" or self._own_left:
                return ""
            return instructions.MAY_CALCULATE if len(self._texts) > 1 else instructions.MAY_FINISH
        if self._scout.named or self._goal in CHANGES:
            return ""
        if call.name == "read_file" and self._keywords.words and self._first_time("search"):
            self._due.append(search_call(self._keywords))
        elif all(self._scout.files.get(name) == "note" for name in self._read) and self._first_time("notes"):
            self._due += map(read_call, self._scout.unread_notes(self._read))
        return ""

    async def _after_query(self, path: str, result: Result) -> str:
        """A model that gets no rows makes its answer up. It tries again, and is then shown the table."""
        if result.ok and not _is_empty(result):
            if self._goal != "read":
                return ""
            beside = any(self._scout.files.get(name) != "table" for name in self._texts)
            return instructions.MAY_CALCULATE if beside else instructions.MAY_FINISH * bool(self._last_query)
        self._failed_queries += 1
        if (
            self._failed_queries == _MOST_REPEATS
            and self._unqueried
            and await self._scout.fits(raw := own_call("read_file", path=self._unqueried, line=1))
        ):
            self._due, self._unqueried = [raw], ""
        if not (result.ok and self._first_time("no rows")):
            return ""
        self._barred, clue = {_FINISH}, await self._scout.clues(path)
        return (
            instructions.UNMATCHED.format(path=path, sql=clue.unmatched)
            if clue.unmatched
            else instructions.NO_ROWS
        )

    def _first_time(self, occasion: str) -> bool:
        first = occasion not in self._occasions
        self._occasions.add(occasion)
        return first


def _is_empty(result: Result) -> bool:
    return result.content.startswith("No rows match")
