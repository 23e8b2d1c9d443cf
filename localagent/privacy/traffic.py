"""The requests of one home that are passing the gate or are out at an endpoint."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from weakref import WeakKeyDictionary

from localagent.contracts.errors import LimitError
from localagent.home import Home
from localagent.privacy.spending import Bill
from localagent.system.turns import Turns, signal

_BY_HOME: WeakKeyDictionary[Home, Traffic] = WeakKeyDictionary()


class Traffic:
    """All of a home's gates share it, since they share its user, its consents and its daily cap."""

    def __init__(self) -> None:
        self.turns = Turns()
        """Requests pass one at a time. So each finds the answers and the counts that the last one left."""
        self._out: list[Future[None]] = []

    @staticmethod
    def of(home: Home) -> Traffic:
        return _BY_HOME.setdefault(home, Traffic())

    @contextmanager
    def reserving(self) -> Iterator[None]:
        """Marks a request that holds a reservation until the block ends."""
        self._out.append(settled := signal())
        try:
            yield
        finally:
            self._out.remove(settled)
            settled.set_result(None)

    async def wait_for_room(self, bill: Bill) -> None:
        """Raise where the daily cap is reached, but not while requests that are out hold their worst cost."""
        while True:
            out = self._out.copy()
            try:
                return bill.check()
            except LimitError:
                if not out:
                    raise
            await asyncio.wait(map(asyncio.wrap_future, out), return_when=asyncio.FIRST_COMPLETED)
