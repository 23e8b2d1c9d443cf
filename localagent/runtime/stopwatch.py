"""Adds up the timed steps of one piece of work, from the moment at which it was meant to start."""

import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing

from localagent.contracts.errors import LocalAgentError
from localagent.contracts.events import Route, Step
from localagent.contracts.generation import Chunk, Reply, Timeline


class AbandonedError(LocalAgentError):
    """The request was ready, but was never sent."""


class Stopwatch:
    """Moments are in the seconds of `time.perf_counter`."""

    def __init__(
        self, begin: Callable[[], Awaitable[float]], rest: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        """`begin` holds back the first call, and gives its intended start.

        With `rest`, a reply is kept back until that returns, so that what the caller does with it cannot
        delay a stream that is still being timed.
        """
        self._begin, self._rest = begin, rest
        self.start: float | None = None
        self.sent: float | None = None
        """When the first call was handed to its engine."""
        self.first_token: float | None = None
        self.end = 0.0
        """Of the latest call."""
        self.gate_seconds = 0.0
        """Spent in the privacy gate between one call and the next."""
        self.steps: list[Step] = []
        self.timelines: list[Timeline] = []
        self.failure: LocalAgentError | None = None
        """The engine's first, even where the caller went on."""
        self.refusal: LocalAgentError | None = None
        """Why a call never reached its engine. It says nothing of the path."""

    async def follow(
        self, chunks: AsyncGenerator[Chunk, None], check: Callable[[], None] = lambda: None
    ) -> AsyncGenerator[Chunk, None]:
        """`chunks` come from a timed engine. `check` has the last word before they are asked for."""
        if self.start is None:
            self.start = await self._begin()
        check()
        kept: list[Chunk] = []
        failure, clock = None, time.perf_counter()
        self.sent = self.sent or clock
        try:
            async with aclosing(chunks):
                async for chunk in chunks:
                    if isinstance(chunk, Route):
                        clock = time.perf_counter()  # The engine's clock starts after this chunk.
                    elif isinstance(chunk, Step):
                        self.steps.append(chunk)
                    elif isinstance(chunk, Reply):
                        self._see(chunk, clock)
                    if self._rest:
                        kept.append(chunk)
                    else:
                        yield chunk
        except LocalAgentError as error:
            failure, self.failure, self.end = error, self.failure or error, time.perf_counter()
        if self._rest:
            await self._rest()
        for chunk in kept:
            yield chunk
        if failure:
            raise failure

    def _see(self, reply: Reply, clock: float) -> None:
        if reply.timeline:
            step, loaded = self.steps[-1], clock + reply.usage.load_ms / 1000
            self.timelines.append(reply.timeline)
            self.end = loaded + step.total_ms / 1000
            if self.first_token is None and step.ttft_ms is not None:
                self.first_token = loaded + step.ttft_ms / 1000
        else:
            self.end = time.perf_counter()
