"""The `Engine` protocol over the resident process."""

import asyncio
import threading
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress

from msgspec.structs import replace

from localagent.contracts.events import Progress, Reasoning, Text
from localagent.contracts.generation import INTERRUPTED, Chunk, Fit, Reply, Request
from localagent.engines.resident import wire
from localagent.engines.resident.client import EngineClient

# How long an interrupted request waits for the engine's own account of it.
_GRACE_SECONDS = 1.0
_PASSES_TO_JUDGE = 8
# A first reply may also wait for its grammar, and for the driver to compile kernels.
_WARM_UP_SECONDS = 2.0


class LocalEngine:
    def __init__(self, client: EngineClient, target: wire.Target) -> None:
        self._client, self._target = client, target

    async def generate(self, request: Request, interrupt: asyncio.Event) -> AsyncGenerator[Chunk, None]:
        writing_since = 0.0
        async with aclosing(self._answers(wire.Generate(self._target, request), interrupt)) as answers:
            async for answer in answers:
                if isinstance(answer, Reply):
                    spill = self._too_slow(
                        answer.usage.forward_passes or 0, time.perf_counter() - writing_since
                    )
                    yield replace(answer, usage=replace(answer.usage, suspected_spill=spill))
                    return
                if isinstance(answer, Progress) and answer.phase == "writing":
                    writing_since = time.perf_counter()
                if isinstance(answer, Progress | Text | Reasoning):
                    yield answer
        yield INTERRUPTED

    async def measure(self, request: Request) -> Fit:
        job = wire.Measure(self._target, request)
        (fit,) = [answer async for answer in self._answers(job, asyncio.Event()) if isinstance(answer, Fit)]
        return fit

    async def prepare(self, request: Request, hear: Callable[[Progress], None] = lambda _: None) -> None:
        async with aclosing(self._answers(wire.Prepare(self._target, request), asyncio.Event())) as answers:
            async for answer in answers:
                if isinstance(answer, Progress):
                    hear(answer)

    def _too_slow(self, passes: int, seconds: float) -> bool:
        slowest = self._target.placement.slowest_pass
        return (
            slowest is not None
            and passes >= _PASSES_TO_JUDGE
            and seconds > slowest * passes + _WARM_UP_SECONDS
        )

    async def _answers(self, job: wire.Work, interrupt: asyncio.Event) -> AsyncGenerator[wire.Answer, None]:
        loop, unwanted = asyncio.get_running_loop(), threading.Event()
        queue: asyncio.Queue[wire.Answer | Exception | None] = asyncio.Queue()

        def post(item: wire.Answer | Exception | None) -> None:
            with suppress(RuntimeError):  # The loop has closed, and nobody is listening.
                loop.call_soon_threadsafe(queue.put_nowait, item)

        def relay() -> None:
            try:
                for answer in self._client.send(job, unwanted.is_set):
                    post(answer)
            except Exception as error:
                post(error)
            post(None)

        async def watch() -> None:
            await interrupt.wait()
            unwanted.set()
            await asyncio.sleep(_GRACE_SECONDS)
            queue.put_nowait(None)

        # A daemon thread, unlike the loop's executor, cannot hold up the command's exit.
        threading.Thread(target=relay, daemon=True).start()
        watcher = asyncio.create_task(watch())
        try:
            while (item := await queue.get()) is not None:
                if isinstance(item, Exception):
                    raise item
                yield item
        finally:
            unwanted.set()
            watcher.cancel()
