"""A lock for coroutines that, unlike asyncio's, is bound to no event loop."""

import asyncio
import threading
from collections import deque
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import asynccontextmanager

from localagent.system.waiting import run_until_stopped


def signal() -> Future[None]:
    """A future that coroutines on any loop can await through `wrap_future`, and none can cancel."""
    future = Future[None]()
    future.set_running_or_notify_cancel()
    return future


class Turns:
    """Coroutines get their turns in the order of asking. A tool's may run on a loop and thread of its own."""

    def __init__(self) -> None:
        self._changing = threading.Lock()
        self._line = deque[Future[None]]()

    @asynccontextmanager
    async def take(self, stop: asyncio.Event | None = None) -> AsyncIterator[bool]:
        """Wait for a turn, and hold it in the block. It gives False, and no turn, once `stop` is set."""
        mine = signal()
        with self._changing:
            self._line.append(mine)
            waits = len(self._line) > 1
        try:
            if waits:
                await run_until_stopped(stop or asyncio.Event(), asyncio.wrap_future(mine))
            yield not (stop and stop.is_set())
        finally:
            with self._changing:
                had_turn = self._line[0] is mine
                self._line.remove(mine)
                if had_turn and self._line:
                    self._line[0].set_result(None)
