"""Steering for small models: every step is one call or an explicit finish, and either can be sent back.

It goes by the state of the work, the data and the model's own label for the task, never by wording. Each
objection is made once in a task, so a wrong one costs a step and never traps the model.
"""

import dataclasses
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence

from msgspec.structs import replace

from localagent.agent import instructions
from localagent.agent.drafting import Drafter
from localagent.agent.questions import (
    CHANGES,
    QUESTIONS,
    Ask,
    Goal,
    goal_of,
    scope_of,
    wants_all,
    wants_chart,
    wants_tracking,
    whole_name,
)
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
from localagent.agent.steering import Steering
from localagent.agent.work import Work, is_empty
from localagent.contracts.generation import Request
from localagent.contracts.messages import UNLISTED, Call, ToolSpec
from localagent.contracts.protocols import Result, Traits
from localagent.contracts.text import without_remarks
from localagent.history.notes import MAX_CHARACTERS, Note
from localagent.tools.remembering import Remember
from localagent.tools.word_editing import WORD

_VALUE = re.compile(r"(?<![\w./-])\d+(?:\.\d+)*(?![\w%/:-]|[.,]\w)")
_FINISH = instructions.FINISH.name
_CONCLUSIVE = ("calculate", "summarize")
_TRACKABLE = ("edit_file", "append_file")
_MOST_REPEATS, _FEW_ROWS, _CHART_TRIES = 2, 3, 3
_REPEATED_TASK = 600


class Guidance(Steering):
    def __init__(
        self,
        tools: Mapping[str, Traits],
        task: str = "",
        scout: Scout | None = None,
        *,
        drafts: bool = False,
        first: bool = True,
        notes: Sequence[Note] = (),
    ) -> None:
        """With `drafts`, the task, the `notes` and the files are all that a change or a sum depends on.

        `first` is false where the task may refer to what was said before.
        """
        super().__init__(task)
        self._first, self._notes, self._remembers = first, instructions.listed(notes), Remember.name in tools
        self._scope = ""
        """Of the note that the task asks for, until it has been proposed."""
        self._scout, self._drafts = scout or Scout(), drafts
        self._keywords, self._work = Keywords(task), Work(tools, self._scout.files)
        self._drafter: Drafter | None = None
        self._chart_in, self._chart_tries = "", 0
        """The workbook that is to get a chart, and how many more steps must be a call for that."""
        self._tracked = False
        self._due: list[Call] = []
        self._own: set[str] = set()
        """The ids of the calls that are made on the model's behalf, until they have results."""
        self._occasions: set[str] = set()
        self._barred: set[str] = set()
        """For the next step alone."""
        self._goal: Goal | None = None
        self._join = ""
        self._added = ""
        """What the user has added, which it forgets by the answer unless it sees that again."""
        self._answering = self._found = False
        self._repeats = self._failed_queries = 0

    async def begin(self, ask: Ask) -> None:
        goal = await goal_of(self._task, ask)
        if goal == "remember":
            self._scope = await scope_of(self._task, ask) if self._remembers else ""
            goal = goal if self._scope else await goal_of(self._task, ask, but="remember")
        # Beside files that are there, one that is not is where the figure goes, or the filled-in template.
        if (goal == "calculate" and self._scout.unmade and self._scout.named) or (
            goal == "modify" and await self._scout.template(self._keywords)
        ):
            goal = "create"
        if goal == "create" and self._scout.unmade:
            first, *rest = self._scout.unmade
            unmade = [await whole_name(self._task, first, ask), *rest]
            self._scout = dataclasses.replace(self._scout, unmade=unmade)
        self._goal, self._ask = goal, ask
        if self._drafts:
            self._drafter = Drafter(self._task, self._keywords, goal, self._scout, ask, self._notes)

    def add(self, words: str) -> None:
        """The label, the drafts and the figures were those of the first wording, so none is held to now."""
        super().add(words)
        self._goal, self._drafter, self._scope, self._due = None, None, "", []
        self._answering, self._repeats, self._barred = False, 0, set()
        self._occasions.add("value")
        self._added += instructions.THE_ADDITION.format(words=words[:_REPEATED_TASK])
        self._chart_in, self._chart_tries = "", 0

    def shape(self, request: Request) -> Request:
        tools = (*map(_unlisted_if_remember, request.tools), instructions.FINISH)
        request = replace(request, tools=tools, parallel_calls=False)
        if request.sampling.temperature is None and (self._work.made or not self._answering):
            # Choosing a call or copying a figure gains nothing from chance. Conversation does.
            request = replace(request, sampling=replace(request.sampling, temperature=0))
        if self._answering:
            return replace(request, tool_choice="none")
        request = replace(request, tool_choice="required")
        if (
            only := _FINISH * self._stuck
            or Remember.name * bool(self._scope)
            or "chart" * bool(self._chart_tries)
        ):
            return replace(request, only_tool=only)
        barred = self._barred | (set() if self._scout.may_hold_tables else {"query_table"})
        return replace(request, barred_tools=tuple(sorted(barred)))

    async def own_calls(self) -> list[Call]:
        if self._scope and not self._scout.named and self._first_time("scouting"):
            # The user's own words are the one note that it cannot get wrong.
            verbatim = self._first and len(self._task) <= MAX_CHARACTERS
            self._due = [own_call(Remember.name, text=self._task)] * verbatim
        elif self._first_time("scouting"):
            self._due = await self._scout.first_calls(self._keywords, self._goal)
            self._found = bool(self._due)
        if not self._due and await self._needs_the_rest():
            self._due = [own_call("summarize", path=self._work.skimmed, question=self._task[:LONGEST_TASK])]
        if not (self._due or self._answering) and self._ask and self._goal in ("modify", "create"):
            await self._ask_about_office_files(self._ask)
        if not (self._due or self._answering) and self._drafter:
            self._due = await self._drafter.calls(self._work)
        due, self._due = [call for call in self._due if self._work.outcome(call) is None], []
        self._own = {call.id for call in due}
        return due

    async def _needs_the_rest(self) -> bool:
        """It would take the first page, or the top hits, for all that there is."""
        partly = self._work.skimmed and self._goal in ("read", "create") and not self._answering
        return bool(
            partly and self._ask and self._first_time("extent") and await wants_all(self._task, self._ask)
        )

    async def _ask_about_office_files(self, ask: Ask) -> None:
        """Unasked, it would edit Word untracked, and type a chart's numbers into cells."""
        work, unmade = self._work, self._scout.unmade
        if work.changed:
            return
        word = self._goal == "modify" and any(name.lower().endswith(WORD) for name in work.texts)
        if word and self._first_time("tracking"):
            self._tracked = await wants_tracking(self._task, ask)
        books = [name for name in self._scout.mentioned(self._keywords) if name in work.workbooks]
        in_one = books and all(name.lower().endswith(".xlsx") for name in unmade)
        if in_one and self._first_time("chart") and await wants_chart(self._task, ask):
            self._chart_in, self._chart_tries, self._drafter = [*unmade, *books][0], _CHART_TRIES, None

    def meant(self, call: Call) -> Call:
        """A question saves no result unless it gives the name, and a new file gets no folder unasked."""
        if call.name == Remember.name and self._scope == "workspace":
            return replace(call, arguments=call.arguments | {"scope": self._scope})
        if call.name == "chart" and self._chart_in:
            call = replace(call, arguments=call.arguments | {"save_as": self._chart_in})
        if self._tracked and call.name in _TRACKABLE and path_of(call).lower().endswith(WORD):
            call = replace(call, arguments=call.arguments | {"track": True})
        name = str(call.arguments.get("save_as", ""))
        if call.name == "query_table" and self._goal in QUESTIONS and name not in self._task:
            call = replace(call, arguments={k: v for k, v in call.arguments.items() if k != "save_as"})
        folder, _, bare = path_of(call).rpartition("/")
        if (
            call.name == "write_file"
            and bare in self._scout.unmade
            and spaced(folder) not in spaced(self._task)
        ):
            call = replace(call, arguments=call.arguments | {"path": bare})
        return self._scout.located(call)

    async def handle(self, call: Call, run: Callable[[Call], Awaitable[Result]]) -> Result:
        self._barred = set()
        if call.name == _FINISH:
            return self._finish()
        if not (own := call.id in self._own) and (objection := await self._objection(call)):
            return Result(objection, "failed")
        self._work.record(call, result := await run(call))
        self._own.discard(call.id)
        if result.user_says and self._drafter:
            self._drafter.correct(result.user_says)
        if call.name == Remember.name and self._scope:
            self._scope, self._answering = "", True
            return result.with_hint(instructions.NOTE_SAVED if result.ok else instructions.NOTE_UNSAVED)
        hint = await self._follow_up(call, result)
        if self._chart_tries and call.name == "chart":
            self._chart_tries, own = 0 if result.ok or self._work.refused else self._chart_tries - 1, True
        if (
            own
            and result.ok
            and not self._own
            and (result.changed or (call.name in _CONCLUSIVE and self._goal in QUESTIONS))
        ):
            # It would go on to do the same once more, in its own way.
            self._barred = self._work.in_place.copy() if call.name in self._work.in_place else {call.name}
            hint = instructions.MAY_BE_DONE
        return (
            dataclasses.replace(result, content=result.content.rstrip()).with_hint(hint) if hint else result
        )

    async def review(self, answer: str) -> str:
        self._answering = True
        return "" if answer.strip() else instructions.EMPTY_TURN

    @property
    def _stuck(self) -> bool:
        return self._repeats >= _MOST_REPEATS

    def _finish(self) -> Result:
        if not (self._work.refused or self._stuck) and (objection := self._work_left()):
            return Result(objection, "failed")
        self._answering = True
        if not self._work.made:
            return Result(instructions.JUST_ANSWER)
        # Otherwise it reports the change that it meant to make.
        unmade = (self._work.tried_change or self._goal in CHANGES) and not self._work.changed
        # Or it makes up the figure that it failed to get.
        if self._work.lacks_figures:
            return Result(
                f"{instructions.ANSWER_NOW} {instructions.NO_FIGURE}" + f" {instructions.ADMIT}" * unmade
            )
        # After several results it answers the last of them, unless it sees the task again.
        again = self._goal in QUESTIONS and len(self._work.made) > 1 and len(self._task) <= _REPEATED_TASK
        return Result(
            instructions.ANSWER_NOW
            + f" {instructions.ADMIT}" * unmade
            + instructions.THE_TASK.format(task=self._task) * again
            + instructions.WEIGH_EACH
            * (again and len(self._work.texts) > 1 and not (self._work.queried or self._work.calculated))
            + self._added
        )

    def _work_left(self) -> str:
        """Why the task is not finished yet."""
        if self._work.changed:
            objection = self._file_left() or self._value_left()
        elif self._goal in CHANGES and self._first_time(f"change {self._work.tried_change}"):
            objection = instructions.NOTHING_CHANGED
        elif self._work.unqueried and not self._work.tried_change and self._first_time("querying"):
            objection = instructions.QUERY_FIRST.format(path=self._work.unqueried)
        else:
            objection = ""
        self._barred = {_FINISH} if objection else set()
        return objection

    def _file_left(self) -> str:
        made = self._work.created
        left = [name for name in self._scout.unmade if not any(path.endswith(name) for path in made)]
        due = left and self._goal == "create" and self._first_time("file")
        return instructions.FILE_UNMADE.format(path=left[0]) if due else ""

    def _value_left(self) -> str:
        """A number of the task that no edit holds, where another is in one."""
        edits = " ".join(
            text for (name, text), ok in self._work.made.items() if ok and name in self._work.in_place
        )
        made, values = spaced(edits.replace("\\n", " ")), _VALUE.findall(self._task[:LONGEST_TASK])
        unused = [value for value in values if spaced(value) not in made]
        if len(values) > len(unused) > 0 and self._first_time("value"):
            return instructions.VALUE_UNUSED.format(value=unused[0])
        return ""

    async def _objection(self, call: Call) -> str:
        """Why the call is not to be made."""
        path, arguments = path_of(call), call.arguments
        if (succeeded := self._work.outcome(call)) is not None:
            # With what it needs before it, it would wander off through other files.
            self._repeats += (
                _MOST_REPEATS
                if succeeded and self._found and self._goal in QUESTIONS and not self._work.unqueried
                else 1
            )
            self._barred = {call.name}
            return instructions.ALREADY_DONE if succeeded else instructions.ALREADY_FAILED
        if (
            call.name in self._work.changing
            and self._goal in QUESTIONS
            and self._work.made
            and path not in self._scout.unmade
            and self._first_time("unasked")
        ):
            # After an error, it mends the file in place of its call. A second try goes through.
            self._barred = set(self._work.changing)
            return instructions.UNASKED
        if (
            call.name in self._work.in_place
            and self._goal in ("move", "delete")
            and not self._work.changed
            and self._first_time("content")
        ):
            return instructions.NOT_THE_CONTENT
        unread = path not in self._work.read and self._scout.is_text(path)
        if call.name in self._work.in_place and unread and self._first_time(f"reading {path}"):
            self._due = [read_call(path)]
            return instructions.READ_FIRST
        if (
            call.name in self._work.commands
            and self._goal in (*QUESTIONS, *CHANGES)
            and self._first_time("command")
        ):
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
            call.name in self._work.in_place
            and self._work.unqueried not in ("", path)
            and self._first_time("querying")
        ):
            objection = instructions.QUERY_FIRST.format(path=self._work.unqueried)
        elif call.name in ("query_table", "chart") and "query" not in self._occasions:
            sql, clue = f"{arguments.get('sql')} FROM {arguments.get('sheet')}", await self._scout.clues(path)
            needed = [*clue.columns, *[f"FROM {clue.sheet}"] * bool(clue.sheet)]
            if any(spaced(words) not in spaced(sql) for words in needed) and self._first_time("query"):
                objection = instructions.QUERY_LACKS.format(advice=clue.advice)
        self._barred = {_FINISH} if objection else set()
        return objection

    def _saving(self, call: Call) -> Call | None:
        """The last query with `save_as`, where `call` types its rows into a new table."""
        path, (query, heading) = path_of(call), self._work.listing or (call, "")
        typed = str(call.arguments.get("content", "")).partition("\n")[0]
        if (
            call.name == "write_file"
            and path.endswith((".csv", ".xlsx"))
            and path not in self._scout.files
            and self._goal not in QUESTIONS
            and heading
            and spaced(typed) == spaced(heading)
        ):
            return own_call(query.name, **query.arguments | {"save_as": path})
        return None

    async def _follow_up(self, call: Call, result: Result) -> str:
        """Arranges the next step, and gives any hint to add to the result."""
        path = path_of(call)
        if result.status == "failed" and not self._work.refused and self._first_time("failure"):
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
            return await self._after_preview(path)
        if (
            self._keywords.found_in(" ".join([path, *without_remarks(result.content)]))
            or path in self._scout.named
            or self._found
        ):
            self._found = True
            # Without this, it reads on through every other file. With a change to make, it would stop short.
            if self._goal not in QUESTIONS or self._own:
                return ""
            return instructions.MAY_FINISH
        if self._scout.named or self._goal in CHANGES:
            return ""
        if call.name == "read_file" and self._keywords.words and self._first_time("search"):
            self._due.append(search_call(self._keywords))
        elif all(self._scout.files.get(name) == "note" for name in self._work.read) and self._first_time(
            "notes"
        ):
            self._due += map(read_call, self._scout.unread_notes(self._work.read))
        return ""

    async def _after_preview(self, path: str) -> str:
        """Advice on a join waits for the last of the tables, since the model copies what it read last."""
        clue = await self._scout.clues(path)
        if clue.joins and self._first_time("join"):
            self._join = clue.advice
        advice = ["" if clue.joins else clue.advice]
        if not self._own:
            advice, self._join = [*advice, self._join], ""
        return "\n".join(filter(None, (clue.rows, *(f"[{each}]" for each in advice if each))))

    async def _after_query(self, path: str, result: Result) -> str:
        """A model that gets no rows makes its answer up. It tries again, and is then shown the table."""
        work = self._work
        if result.ok and not is_empty(result):
            rows = max((passage.rows or 0 for passage in result.sources), default=0)
            if self._goal == "calculate" and rows > _FEW_ROWS and self._first_time("adding"):
                return instructions.ADD_IN_SQL
            return instructions.MAY_FINISH * (self._goal in QUESTIONS and rows > 1 and not result.cut)
        self._failed_queries += 1
        raw = own_call("read_file", path=work.unqueried, line=1)
        if self._failed_queries == _MOST_REPEATS and work.unqueried and await self._scout.fits(raw):
            self._due, work.unqueried = [raw], ""
        if not (result.ok and self._first_time("no rows")):
            return ""
        if sql := (await self._scout.clues(path)).unmatched:
            self._due = [own_call("query_table", path=path, sql=sql)]
            return instructions.UNMATCHED
        self._barred = {_FINISH}
        return instructions.NO_ROWS

    def _first_time(self, occasion: str) -> bool:
        first = occasion not in self._occasions
        self._occasions.add(occasion)
        return first


def _unlisted_if_remember(tool: ToolSpec) -> ToolSpec:
    """The task's label leads to that tool, so the prompt has no need of it."""
    return (
        replace(tool, parameters=tool.parameters | {"description": UNLISTED})
        if tool.name == Remember.name
        else tool
    )
