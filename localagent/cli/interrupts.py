"""Turns Ctrl-C into an orderly stop."""

import asyncio
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

if sys.platform == "win32":
    _TERMINATE = signal.SIGBREAK  # Ctrl-Break: one process cannot send another SIGTERM there.
else:
    _TERMINATE = signal.SIGTERM


@contextmanager
def interruptible() -> Iterator[asyncio.Event]:
    """An event that Ctrl-C or a request to terminate sets."""
    loop, interrupt = asyncio.get_running_loop(), asyncio.Event()

    def on_interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A second one does not wait.
        loop.call_soon_threadsafe(interrupt.set)

    before = {number: signal.signal(number, on_interrupt) for number in (signal.SIGINT, _TERMINATE)}
    try:
        yield interrupt
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(_TERMINATE, before[_TERMINATE])
