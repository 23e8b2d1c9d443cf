"""One path's turn: every request is made ready first, and then each is started on time.

The gate's work comes before the first start and after the last end, so it delays no stream.
"""

import asyncio
import gc
import random
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager

from localagent.agent.waiting import unless
from localagent.bench.results import Load
from localagent.runtime.stopwatch import AbandonedError

# Requests that start at one instant would wait for each other in this process, not in the server.
_SPACING_SECONDS = 0.004
_TICK_SECONDS = 0.05


class Ticket:
    """A request's place in a turn."""

    def __init__(self, over: asyncio.Event, on_end: Callable[[], None]) -> None:
        self._over, self._on_end = over, on_end
        self.ready, self.ended = asyncio.Event(), asyncio.Event()
        self._go = asyncio.Event()
        self._due: float | None = None
        self.started = False

    async def begin(self) -> float:
        """Wait to be started, and give the intended start."""
        self.ready.set()
        await self._go.wait()
        if not self.started:
            raise AbandonedError("The run was stopped.")
        now = time.perf_counter()
        return now if self._due is None else min(self._due, now)

    async def rest(self) -> None:
        """Give up the place, and wait for the end of the turn."""
        self.end()
        await self._over.wait()

    def start(self, due: float | None) -> None:
        self.started, self._due = True, due
        self._go.set()

    def abandon(self) -> None:
        self._go.set()

    def end(self) -> None:
        self.ready.set()
        if not self.ended.is_set():
            self.ended.set()
            if self.started:
                self._on_end()


Job = Callable[[Ticket], Awaitable[None]]


async def take_turn(
    jobs: Sequence[Job], load: Load, seed: int, interrupt: asyncio.Event, on_end: Callable[[], None]
) -> list[float]:
    """Run `jobs` up to the first that ends before it is ready. Gives how late this process was at times."""
    over, places = asyncio.Event(), asyncio.Semaphore(load.concurrency or 0)
    tickets: list[Ticket] = []
    tasks: list[asyncio.Future[None]] = []

    def leave() -> None:
        places.release()
        on_end()

    async def attend(job: Job, ticket: Ticket) -> None:
        try:
            await job(ticket)
        finally:
            ticket.end()

    try:
        for job in jobs:
            tasks.append(asyncio.ensure_future(attend(job, ticket := Ticket(over, leave))))
            await ticket.ready.wait()
            if ticket.ended.is_set():
                break
            tickets.append(ticket)
        with _no_collection(), _watching_the_clock() as delays_ms:
            starting = _in_lanes(tickets, places) if load.rate is None else _at_rate(tickets, load.rate, seed)
            await unless(interrupt, starting)
            for ticket in tickets:
                ticket.abandon()
            for ticket in tickets:
                await ticket.ended.wait()
        over.set()
        await asyncio.gather(*tasks)
        return delays_ms
    finally:
        for task in tasks:
            task.cancel()


async def _in_lanes(tickets: Sequence[Ticket], places: asyncio.Semaphore) -> None:
    earliest = 0.0
    for ticket in tickets:
        await places.acquire()
        await _until(earliest)
        # The timer wakes late, so each gap is counted from when the start before it was due.
        earliest = max(earliest, time.perf_counter() - _SPACING_SECONDS) + _SPACING_SECONDS
        ticket.start(None)


async def _at_rate(tickets: Sequence[Ticket], rate: float, seed: int) -> None:
    """Poisson arrivals. Nothing that happens to one request moves the start of another."""
    chance, due = random.Random(seed), time.perf_counter()
    for ticket in tickets:
        await _until(due)
        ticket.start(due)
        due += chance.expovariate(rate)


async def _until(moment: float) -> None:
    if (left := moment - time.perf_counter()) > 0:
        await asyncio.sleep(left)


@contextmanager
def _watching_the_clock() -> Iterator[list[float]]:
    """A chunk waits to be read about as long as a timer waits to be run, whatever keeps the core busy."""
    delays_ms: list[float] = []

    async def tick() -> None:
        while True:
            due = time.perf_counter() + _TICK_SECONDS
            await _until(due)
            delays_ms.append((time.perf_counter() - due) * 1000)

    ticking = asyncio.create_task(tick())
    try:
        yield delays_ms
    finally:
        ticking.cancel()


@contextmanager
def _no_collection() -> Iterator[None]:
    """A full collection stops every stream for tens of milliseconds."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
