"""Answers the calls of one run of code, within its limits. The interpreter itself has no files."""

import json
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePath
from typing import Any, NoReturn, Protocol, TypeVar

from localagent.contracts.errors import ToolError, WithheldError
from localagent.contracts.messages import Call, Json
from localagent.contracts.protocols import Passage, Result
from localagent.contracts.text import encodable, one_line
from localagent.system.threads import start_daemon
from localagent.tools.base import BaseTool
from localagent.tools.change_sets import ChangeSet
from localagent.tools.charting import Chart
from localagent.tools.code.functions import CHANGING, NO_RESULT, READING
from localagent.tools.code.queueing import MAX_CHANGED, Queue
from localagent.tools.code.values import READERS, Matches, Value
from localagent.tools.context import ToolContext
from localagent.tools.copying import CopyFile
from localagent.tools.editing import AppendFile, EditFile
from localagent.tools.moving import DeleteFile, MoveFile
from localagent.tools.planning import Plan, failure
from localagent.tools.sheets import EditSheet
from localagent.tools.targets import CONTENT, Target, target_of
from localagent.tools.writing import WriteFile
from localagent.workspace.draft import Draft

MAX_CALLS, MAX_READ, TOOL_SECONDS = 10_000, 64_000_000, 120
_CHANGERS: tuple[type[BaseTool[Any]], ...] = (
    WriteFile,
    EditFile,
    AppendFile,
    EditSheet,
    MoveFile,
    CopyFile,
    DeleteFile,
    Chart,
)
_MOST_NOTES, _LONGEST_PATH = 8, 4096
_TOO_MUCH = "The code {}, so it was stopped. Split the work between several calls."
_T = TypeVar("_T")


class Interpreter(Protocol):
    def result(self, functions: Mapping[str, Callable[..., object]], most_calls: int) -> str:
        """What the code gives, or `ToolError`."""

    def stop(self, reason: str) -> None:
        """End the code in a way that it cannot catch."""


class _StoppedError(Exception):
    """Ends the code. Were it caught, a loop could pass over the rest of its files and give a wrong total."""


class Program:
    def __init__(self, context: ToolContext, tool: str, functions: Set[str]) -> None:
        """`tool` runs the code, which gets the `functions` alone."""
        self._context, self._name, self._functions = context, tool, functions
        self._tools = {kind.name: kind(context) for kind in (*READERS, *_CHANGERS) if kind.name in functions}
        self._queue = Queue()
        self._disk = Draft(context.workspace.root)
        """It keeps the listings of folders, which each new name would otherwise need again."""
        self._screen = context.guard.code_screen() if context.guard else lambda _text, _excerpt: None
        self._known: dict[Path, tuple[int, ...]] = {}
        self._plan = Plan(context.workspace, self._known)
        self._sources: dict[Passage, None] = {}
        self._notes: defaultdict[str, dict[str, None]] = defaultdict(dict)
        """Each with the paths of which it was said."""
        self._failures: list[str] = []
        self._calls = self._read = self._queued = 0
        self._seconds: float = TOOL_SECONDS
        self._ended = threading.Event()
        self._cause: Exception | None = None
        self._interpreter: Interpreter | None = None
        self._cancel_read: Callable[[], None] | None = None

    def cancel(self) -> None:
        self._end(_StoppedError("The calculation was cancelled."))

    def _end(self, cause: Exception) -> None:
        self._cause = self._cause or cause
        self._ended.set()
        self._plan.cancel()
        if self._interpreter:
            self._interpreter.stop(str(cause))
        if self._cancel_read:
            self._cancel_read()

    def run(self, start: Callable[[], Interpreter]) -> Result:
        """Changes nothing. A `ChangeSet` has the changes that are ready to be approved."""
        changing = [name for name in CHANGING if name in self._functions]
        try:
            output = self._output(start)
            if not changing:
                return Result(output, sources=tuple(self._sources))
            remarks = self._in_time(lambda: self._queue.plan(self._plan))
        except (ToolError, _StoppedError, WithheldError) as error:
            if not changing:
                return Result(str(error), "failed", sources=tuple(self._sources))
            return self._set("", changing[0]).unmade(self._queue.targets, str(error))
        output = "\n".join(filter(None, (output, *(remark.content for remark in remarks))))
        return replace(self._set(output, changing[0]), plan=self._plan)

    def _set(self, output: str, tool: str) -> ChangeSet:
        intent = Target(self._name, tool if self._tools[tool].traits.changes == "names" else CONTENT)
        return ChangeSet(output, sources=tuple(self._sources), intent=intent)

    def _output(self, start: Callable[[], Interpreter]) -> str:
        self._interpreter, output = start(), ""
        functions = {name: partial(self._answer, name) for name in self._tools}
        try:
            if not self._cause:
                output = self._interpreter.result(functions, MAX_CALLS)
        except ToolError:
            if not self._cause:
                raise
        if self._cause:
            raise self._cause
        nothing = "" if self._queue else NO_RESULT
        idle = "[No change was queued.]" * (not self._queue and not self._functions.isdisjoint(CHANGING))
        return "\n".join(filter(None, (output or nothing, idle, *self._remarks())))

    def _remarks(self) -> Iterator[str]:
        if failures := self._failures:
            first = one_line(failures[0], 400, "...")
            yield f"[Reads that failed, and that the code passed over: {len(failures):,}. The first: {first}]"
        notes = sorted(self._notes, key=lambda note: "Warning: " not in note)
        for note in notes[:_MOST_NOTES]:
            first, *others = self._notes[note]
            yield f"[{first}{f' and {len(others):,} more' * bool(others)}: {note}]"
        if len(notes) > _MOST_NOTES:
            yield f"[{len(notes) - _MOST_NOTES:,} more notes on the files that were read are left out.]"

    def _answer(self, name: str, /, *values: object, **named: object) -> object:
        """What the code calls. Only plain values and the text of an `OSError` go back to it."""
        try:
            self._calls += 1
            if self._cause or self._calls > MAX_CALLS:
                _too_much(f"made over {MAX_CALLS:,} calls")
            tool = self._tools[name]
            if name not in READING:
                # Its error cannot be caught, or the other changes would be made without this one.
                self._queueing(tool, Call("", name, _arguments(tool, values, named)))
                return None
            try:
                return self._reading(tool, Call("", name, _arguments(tool, values, named)))
            except (ToolError, OSError) as error:
                problem = encodable(failure(name, error).content)
                # An error can quote a file.
                self._in_time(lambda: self._screen(problem, True))
        except Exception as error:
            self._end(error)
            raise RuntimeError from None
        self._failures.append(problem)
        raise OSError(problem)

    def _reading(self, tool: BaseTool[Any], call: Call) -> object:
        def read() -> Value:
            action = tool.plan(arguments)
            self._cancel_read = action.cancel
            if self._ended.is_set() or not isinstance(found := action.run(), Value):
                raise _StoppedError
            self._screen(found.content, found.excerpt)
            return found

        arguments = tool.parse(call.arguments)
        found = self._in_time(read)
        if call.name != Matches.name and (stale := [s.path for s in found.sources if s.path in self._queue]):
            raise ToolError(
                f"{stale[0]} has a queued change, which is made only once the code ends. Read it before that."
            )
        self._read += len(found.content)
        if self._read > MAX_READ:
            _too_much(f"read over {MAX_READ:,} characters")
        self._known.update([found.known] if found.known else [])
        self._sources |= dict.fromkeys(found.sources)
        for note in filter(None, found.notes):
            self._notes[note][encodable(arguments.path)] = None
        return found.value

    def _queueing(self, tool: BaseTool[Any], call: Call) -> None:
        arguments = tool.parse(call.arguments)
        self._queued += sum(len(str(value)) for value in call.arguments.values())
        if self._queued > MAX_CHANGED:
            _too_much(f"queued over {MAX_CHANGED:,} characters")
        with self._context.workspace.drafting(self._disk):
            target = target_of(call, self._tools, self._context.workspace)
        if target:
            one_file = target.exists and (self._context.workspace.root / target.path).is_file()
            self._queue.add(
                replace(target, path=target.path[:_LONGEST_PATH]), tool, arguments, one_file=one_file
            )

    def _in_time(self, work: Callable[[], _T]) -> _T:
        """Work that outlasts the time of the code's tools is given up. None of it changes a file."""
        start, future = time.monotonic(), start_daemon(work)
        try:
            future.exception(max(self._seconds, 0))
        except TimeoutError:
            self._seconds = 0
        self._seconds -= time.monotonic() - start
        if self._seconds < 0:
            self._end(error := _StoppedError(_TOO_MUCH.format(f"spent over {TOOL_SECONDS} s in tools")))
            raise error
        return future.result()


def _too_much(what: str) -> NoReturn:
    raise _StoppedError(_TOO_MUCH.format(what))


def _arguments(tool: BaseTool[Any], values: tuple[object, ...], named: Mapping[str, object]) -> Json:
    """A call's arguments by name, as JSON has them."""
    fields = tool.arguments.model_fields
    names = sorted(fields, key=lambda name: not fields[name].is_required())
    given = dict(zip(names, values, strict=False))
    if len(values) > len(names) or given.keys() & named.keys():
        raise ToolError(f"Wrong arguments for {tool.name}({', '.join(names)}). Give each once.")
    given = {
        name: str(value) if isinstance(value, PurePath) else value
        for name, value in (given | dict(named)).items()
    }
    for name, value in given.items():
        if isinstance(value, dict | list | tuple) and _takes_json(tool, name):
            try:
                given[name] = json.loads(json.dumps(value, default=str))
            except (TypeError, ValueError, RecursionError):
                raise ToolError(f"{name} must hold only texts and numbers, in {tool.name}.") from None
        elif not isinstance(value, str | int | float | None):
            raise ToolError(
                f"{name[:60]} must be text, not {type(value).__name__}, in {tool.name}. Use str()."
            )
    return given


def _takes_json(tool: BaseTool[Any], name: str) -> bool:
    field = tool.arguments.model_fields.get(name)
    return field is not None and field.annotation not in (str, int, bool)
