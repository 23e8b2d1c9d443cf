"""Lets a tool's thread wait for work on an event loop, until a deadline or a cancel."""

from concurrent.futures import FIRST_COMPLETED, Future, InvalidStateError, wait
from contextlib import suppress
from typing import Any, TypeVar

from localagent.contracts.errors import ToolError

T = TypeVar("T")


class Stop:
    def __init__(self) -> None:
        self._set: Future[Any] = Future()

    def set(self) -> None:
        with suppress(InvalidStateError):
            self._set.set_result(None)

    def check(self) -> None:
        if self._set.done():
            raise ToolError("The call was cancelled. Whatever it had sent may have taken effect.")

    def wait(self, work: Future[T], seconds: float) -> T:
        """Raises `TimeoutError` after `seconds`. The work goes on either way."""
        wait([work, self._set], seconds, FIRST_COMPLETED)
        if not work.done():
            self.check()
        return work.result(0)

    def finish(self, work: Future[T], seconds: float) -> T:
        """Like `wait`, but work that is given up is cancelled."""
        try:
            return self.wait(work, seconds)
        finally:
            work.cancel()
