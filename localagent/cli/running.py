"""Drives a task from a terminal: reads it, and turns Ctrl-C into an orderly stop."""

import asyncio
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import aclosing, contextmanager, suppress

from localagent.agent.waiting import in_background
from localagent.cli.terminal import warn
from localagent.contracts.errors import LocalAgentError, UsageError
from localagent.contracts.events import Event
from localagent.runtime.tasks import MAX_TASK_CHARACTERS, Conversation, checked_task
from localagent.system.streams import is_terminal, piped_text

if sys.platform == "win32":
    _TERMINATE = signal.SIGBREAK  # Ctrl-Break: one process cannot send another SIGTERM there.
else:
    _TERMINATE = signal.SIGTERM


def task_text(argument: str) -> str | None:
    """The task, or None where the user is yet to type it."""
    if argument != "-":
        return checked_task(argument)
    if is_terminal(sys.stdin):
        return None
    data = sys.stdin.buffer.read(4 * MAX_TASK_CHARACTERS + 4) if sys.stdin else b""
    try:
        return checked_task(piped_text(data))
    except UnicodeError:
        raise UsageError("The task on standard input is not UTF-8 text. Convert it and try again.") from None


def carry_out(conversation: Conversation, task: str | None, show: Callable[[Event], None]) -> None:
    asyncio.run(_carry_out(conversation, task, show))


async def _carry_out(conversation: Conversation, task: str | None, show: Callable[[Event], None]) -> None:
    preparing = asyncio.create_task(_prepare(conversation)) if task is None else None
    if task is None:
        warn(f"Type the task, then {'Ctrl-Z and Enter' if sys.platform == 'win32' else 'Ctrl-D'}.")
        task = await in_background(sys.stdin.read)
    try:
        with interruptible() as interrupt:
            async with aclosing(conversation.run(task, interrupt)) as events:
                async for event in events:
                    show(event)
    finally:
        if preparing:
            preparing.cancel()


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


async def _prepare(conversation: Conversation) -> None:
    with suppress(LocalAgentError):  # The task meets the same failure, and reports it.
        await conversation.prepare()
