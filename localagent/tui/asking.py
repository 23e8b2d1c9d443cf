"""Shows the questions of other threads, one at a time."""

from __future__ import annotations

import asyncio
from concurrent.futures import InvalidStateError
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from localagent.tui.user import Asked

if TYPE_CHECKING:
    from localagent.tui.app import LocalAgentApp


async def ask(app: LocalAgentApp, asked: Asked, turn: asyncio.Lock) -> None:
    def answer(value: Any) -> None:
        with suppress(InvalidStateError):  # It was withdrawn as the user answered.
            asked.answer.set_result(value)

    async with turn:
        if asked.answer.done():
            return
        dialog = asked.make()
        dialog.guard(typing=app.is_typing())
        await app.push_screen(dialog, answer)
        await asyncio.wait([asyncio.wrap_future(asked.answer)])
        # Only the top screen can be closed.
        while dialog in app.screen_stack:
            if dialog.is_active:
                await app.pop_screen()
            else:
                await asyncio.sleep(0.1)
