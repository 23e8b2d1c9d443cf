"""Lends the task's model to a tool that calls it many times."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass
from typing import Any, TypeVar

from msgspec.structs import replace

from localagent.contracts.errors import ToolError
from localagent.contracts.events import Emit, Event, Notice, Progress, Route, Step
from localagent.contracts.generation import Reply, Request
from localagent.contracts.profile import ModelProfile
from localagent.contracts.protocols import Generate

_T = TypeVar("_T")


@dataclass(frozen=True)
class Model:
    """The model as things stand when a job starts."""

    generate: Generate
    profile: ModelProfile
    parallel: int
    """How many calls are worth making at once."""
    route: Route | None
    """Where the next call would go, if that is known."""
    identify: Callable[[Route], str]
    """The same for routes that lead to the same weights."""


class TaskModel:
    """Each call is routed, gated and logged as a step of the session, but is no part of its history."""

    def __init__(self, find: Callable[[], Awaitable[Model]], emit: Emit, session: str, date: str) -> None:
        """It is made on the task's event loop. `find` may fetch a model, so only a job calls it."""
        self.find, self.emit, self._session, self._date = find, emit, session, date
        self._loop = asyncio.get_running_loop()
        self._said: set[object] = set()
        self._answered = False
        self._spent, self._since = 0.0, 0.0

    def seconds(self) -> float:
        """How long its jobs have run."""
        since = self._since
        return self._spent + (since and time.monotonic() - since)

    def run(self, job: Coroutine[Any, Any, _T], wanted: Future[None]) -> _T:
        """Run `job` on the task's loop, and wait for it on this thread. Cancelling `wanted` ends it."""
        self._said, self._answered, self._since = set(), False, time.monotonic()
        running = asyncio.run_coroutine_threadsafe(job, self._loop)
        wanted.add_done_callback(lambda _: running.cancel())
        try:
            return running.result()
        except CancelledError:
            raise ToolError("Stopped before the end. The same call goes on from there.") from None
        finally:
            self._spent, self._since = self.seconds(), 0.0

    async def ask(self, model: Model, request: Request) -> tuple[Reply, Route | None]:
        """The reply, and where it came from. The user sees no text of it, and each route and notice once."""
        route = None

        async def report(event: Event) -> None:
            nonlocal route
            if isinstance(event, Route):
                route = event
            if self._is_news(event):
                await self.emit(event)

        request = replace(request, session=self._session, date=self._date, stored=False, background=True)
        reply = await model.generate(request, report, asyncio.Event())
        self._answered = True
        return reply, route

    def _is_news(self, event: Event) -> bool:
        match event:
            case Route(path, backend, name):
                key: object = path, backend, name
            case Notice(text):
                key = text
            case Progress("loading" | "warming"):
                return not self._answered
            case _:
                return isinstance(event, Step)
        new = key not in self._said
        self._said.add(key)
        return new
