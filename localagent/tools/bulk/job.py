"""Puts one question to every part of every file: reads ahead, asks many at once, and keeps each answer."""

import asyncio
import hashlib
import json
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, Protocol, TypeVar

from localagent.contracts.errors import ContextOverflowError, LimitError, LocalAgentError, ToolError
from localagent.contracts.events import Route, ToolProgress
from localagent.contracts.generation import Request, Sampling
from localagent.contracts.messages import Json, Message
from localagent.contracts.protocols import Passage
from localagent.contracts.text import encodable, one_line
from localagent.documents.ocr.cache import Answers, Place, answer_place
from localagent.system.waiting import in_background
from localagent.tools.bulk.files import Selection
from localagent.tools.bulk.parts import Part, Source
from localagent.tools.context import ToolContext
from localagent.tools.task_model import TaskModel

VERSION = 1
"""Of how a stored answer is asked for and written. Raising it makes every part be asked again."""
_MOST_FAILURES = 3
"""In a row. After so many, the fault is not the files'."""
_HALVINGS = 2
_REPORT_SECONDS = 1.0

_T = TypeVar("_T")
_T_co = TypeVar("_T_co", covariant=True)


class Question(Protocol[_T_co]):
    @property
    def instructions(self) -> str:
        """The same for every part, so that the engine reads them once."""

    @property
    def reminder(self) -> str:
        """A line after the part. By then, a small model has lost sight of what was asked."""

    @property
    def size(self) -> int:
        """The characters in a small model's part. A large one gets twice as many."""

    def schema(self, part: Part) -> Json: ...

    def tokens(self, part: Part) -> int:
        """The most that an answer can need."""

    def check(self, part: Part, answer: Json) -> _T_co | None:
        """What the part bears out of the answer. None where that is no answer to the question."""


@dataclass(slots=True)
class Outcome(Generic[_T]):
    """What came of one file."""

    name: str
    answers: dict[tuple[int, ...], _T] = field(default_factory=dict)
    gaps: list[str] = field(default_factory=list)
    """A sentence for each stretch that the model has not read."""
    read: list[str] = field(default_factory=list)
    """The pages that it has, or their lines."""
    size: str = ""
    """Such as `90 pages`."""
    pictures: int = 0
    """Those amid its text that OCR does not read. Most are logos, so they are no gap."""

    @property
    def in_order(self) -> list[_T]:
        return [self.answers[number] for number in sorted(self.answers)]

    @property
    def coverage(self) -> list[Passage]:
        """How much was read, for the receipt."""
        if not self.gaps:
            return [Passage(self.name, "", whole=True)]
        return [Passage(self.name, "", place) for place in dict.fromkeys(self.read or ["none of it"])]


@dataclass(frozen=True)
class _Work(Generic[_T]):
    outcome: Outcome[_T]
    place: Place
    number: tuple[int, ...]
    part: Part
    share: float


def lent_model(context: ToolContext) -> TaskModel:
    if not context.model:
        raise ToolError("This tool needs a model, and this run has none. Use read_file.")
    return context.model


class Job(Generic[_T]):
    def __init__(self, context: ToolContext, tool: str, files: Selection, question: Question[_T]) -> None:
        self._context, self._tool, self._files, self._question = context, tool, files, question
        self._lent, self._wanted = lent_model(context), Future[None]()
        self._stored = Answers(lambda: context.home.database)
        self._count, self._unit = len(files.names), "file"
        self._done = self._asked = self._began = self._reported = 0.0
        """The first two are in files: all that is finished, and what the model was asked for."""
        self._failures: list[LocalAgentError] = []
        self._answered = self._ended = False
        self._ocr = ExitStack()

    def cancel(self) -> None:
        self._wanted.cancel()

    def run(self) -> list[Outcome[_T]]:
        """It blocks. `ToolError` means that the model failed, or that the job was cancelled."""
        self._report_private()
        try:
            with self._ocr:
                outcomes = self._lent.run(self._run(), self._wanted)
        except ToolError:
            raise
        except LocalAgentError as error:
            kept = " What was read is kept, so the same call goes on from there." * self._answered
            raise ToolError(f"The model could not read {self._what}. ", *error.advice, kept) from None
        finally:
            self._ended = True
        self._stored.drop_stale(self._files.folder)
        return outcomes

    @property
    def _what(self) -> str:
        return "the files" if len(self._files.names) > 1 else self._files.names[0]

    def _report_private(self) -> None:
        """The gate hears of a private file first, so that none of the job leaves this machine."""
        guard, workspace = self._context.guard, self._context.workspace
        for name in self._files.names:
            if guard and not self._wanted.cancelled() and not guard.may_open(workspace.root / name):
                workspace.touch(workspace.root / name, folder=False)

    async def _run(self) -> list[Outcome[_T]]:
        self._model = model = await self._lent.find()
        self._route = model.route
        outcomes = [Outcome[_T](name) for name in self._files.names]
        queue = asyncio.Queue[_Work[_T] | None](model.parallel)
        self._began = time.monotonic()

        async def feed() -> None:
            works = (work for outcome in outcomes if not self._ended for work in self._works(outcome))
            while work := await in_background(partial(next, works, None)):
                if not self._reported:
                    await self._report()
                await queue.put(work)
            for _ in range(model.parallel):
                await queue.put(None)

        async def serve() -> None:
            while work := await queue.get():
                await self._answer(work, _HALVINGS)
                self._done += work.share
                if time.monotonic() > self._reported + _REPORT_SECONDS:
                    await self._report()

        tasks = [asyncio.create_task(work()) for work in (feed, *[serve] * model.parallel)]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
        if self._failures and not self._answered:
            raise self._failures[-1]
        self._done = len(outcomes)
        await self._report()
        return outcomes

    def _works(self, outcome: Outcome[_T]) -> Iterator[_Work[_T]]:
        """A file's parts. It runs on a thread, a part at a time."""
        profile, left = self._model.profile, 1.0
        # The speed has no say, or a part would be cut differently next time and its answer not found.
        size = self._question.size * (1 + profile.detailed)
        try:
            real, inside = self._context.workspace.holder(outcome.name)
            place, file = answer_place(real / inside), self._context.file(real, inside)
            source = Source(self._context.reader, file, outcome.name, min(size, profile.at_least(size)))
            outcome.size = f"{source.count:,} {source.unit}{'s' * (source.count != 1)}"
            outcome.pictures = source.pictures
            if len(self._files.names) == 1:
                self._count, self._unit = source.count, source.unit
            for number, (part, share) in enumerate(source.parts(lambda: not self._ended)):
                left -= share
                yield _Work(outcome, place, (number,), part, share)
            outcome.gaps += source.gaps or ["It has no text."] * (left == 1)
        except (ToolError, OSError) as error:
            cause = f"{error.strerror or error}." if isinstance(error, OSError) else str(error)
            outcome.gaps.append(one_line(cause, 300))
        self._done += left

    async def _answer(self, work: _Work[_T], halvings: int) -> None:
        """A part that is too long for the context, or whose answer is, is read in halves."""
        part, outcome, halves = work.part, work.outcome, list[Part]()
        try:
            found = await self._recall(work)
            if found is None:
                found, cut = await self._ask(work)
                halves, halvings = part.halves() if cut and halvings else [], halvings - cut
            problem = "The model's reply was unusable."
        except LimitError:
            raise
        except LocalAgentError as error:
            found, problem = None, one_line(str(error), 300)
            halves = part.halves() if isinstance(error, ContextOverflowError) else []
            self._failures += [error] * (not halves)
            if len(self._failures) >= _MOST_FAILURES:
                raise
        if found is not None:
            self._answered, outcome.answers[work.number] = True, found
            outcome.read += [piece.place or part.extent for piece in part.pieces]
        elif not halves:
            outcome.gaps.append(f"Not read: {part.extent}. {problem}")
        for number, half in enumerate(halves):
            share = work.share / len(halves)
            await self._answer(_Work(outcome, work.place, (*work.number, number), half, share), halvings)

    async def _recall(self, work: _Work[_T]) -> _T | None:
        if not self._route:
            return None
        text = await in_background(partial(self._stored.get, work.place, self._key(work.part, self._route)))
        return self._checked(work.part, text) if text else None

    async def _ask(self, work: _Work[_T]) -> tuple[_T | None, bool]:
        """Also whether the reply was cut off."""
        reply, route = await self._lent.ask(self._model, self._request(work))
        if not self._asked:
            # A card has room to spare for OCR only once the model is on it.
            self._ocr.enter_context(self._context.reader.ocr.many())
        self._route, self._failures, self._asked = route, [], self._asked + work.share
        if reply.finish != "stop":
            return None, True
        text = encodable(reply.message.text)
        if (found := self._checked(work.part, text)) is not None and route:
            await in_background(partial(self._stored.put, work.place, self._key(work.part, route), text))
        return found, False

    def _request(self, work: _Work[_T]) -> Request:
        part, settings, path = work.part, self._context.home.settings, self._route and self._route.path
        heading = "Document:" if part.first else "A later part of the document:"
        asked = f"{heading}\n{part.text}\n{self._question.reminder}"
        messages = Message("system", self._question.instructions), Message("user", asked)
        # A provider's model may refuse a temperature, and spend tokens on thinking unasked.
        own = bool(path) and path != "cloud"
        return Request(
            messages,
            schema=self._question.schema(part),
            source=work.place.path,
            sampling=Sampling(
                temperature=0 if own and settings.temperature is None else settings.temperature
            ),
            max_tokens=min(settings.max_tokens, self._question.tokens(part))
            if path and path.startswith("local")
            else settings.max_tokens,
        )

    def _checked(self, part: Part, text: str) -> _T | None:
        """An endpoint that ignores the schema may put words or a fence around the object."""
        with suppress(ValueError, RecursionError):
            answer, _ = json.JSONDecoder(parse_float=str, parse_int=str).raw_decode(text, text.index("{"))
            return self._question.check(part, answer)
        return None

    def _key(self, part: Part, route: Route) -> bytes:
        question, model = self._question, self._model.identify(route)
        asked = [question.instructions, question.reminder, question.schema(part), part.first, part.text]
        return hashlib.sha256(json.dumps([VERSION, model, *asked]).encode()).digest()

    async def _report(self) -> None:
        self._reported, files = time.monotonic(), len(self._files.names)
        pace = (self._reported - self._began) / self._asked if self._asked else None
        left = None if pace is None else max(0, round(pace * (files - self._done)))
        done = min(self._count, int(self._done * self._count / files + 1e-6))
        await self._lent.emit(ToolProgress(self._tool, done, self._count, self._unit, left))
