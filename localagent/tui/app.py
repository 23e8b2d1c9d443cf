"""The app: it holds the runtime, the screens and the queue of questions."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from textual.app import App
from textual.notifications import SeverityLevel
from textual.screen import Screen

from localagent.config.settings import Settings
from localagent.runtime.shared import SharedRuntime
from localagent.tui.base import Page
from localagent.tui.dialogs import Question
from localagent.tui.look import DARK, LIGHT
from localagent.tui.safe import shown
from localagent.tui.transfers import TransferBar
from localagent.tui.user import AppUser, Asked, Told
from localagent.tui.wording import explained


@dataclass(frozen=True)
class Start:
    workspace: Path | None = None
    session: str = ""
    latest: bool = False
    local: bool = False
    private: bool = False


class LocalAgentApp(App[None]):
    BINDINGS = [("ctrl+x", "stop_transfers")]  # noqa: RUF012

    def __init__(self, settings: Settings, start: Start) -> None:
        super().__init__()
        self.user = AppUser(self.post_message)
        self.runtime = SharedRuntime(settings, self.user)
        self.workspace = (start.workspace or Path()).resolve()
        self.session_id = ""
        self._asking = asyncio.Lock()
        self.register_theme(DARK)
        self.register_theme(LIGHT)
        self.theme = DARK.name

    def open_session(self, session_id: str) -> None:
        """Close every page, and go on with a stored session."""
        self.session_id = session_id
        self._to_chat()

    def new_session(self, private: bool = False) -> None:
        """Close every page, and start a session."""
        self.session_id = ""
        self._to_chat()

    def model_changed(self) -> None:
        """Use the library's default model from the next task on, whatever the settings name."""

    def submit(self, task: str) -> None:
        """Run a task, or queue it."""

    def show_error(self, error: BaseException | str) -> None:
        self.notify(explained(error), severity="error", timeout=20)

    def open_page(self, name: str) -> None:
        self.push_screen(getattr(import_module(f"localagent.tui.screens.{name}"), f"{name.title()}Screen")())

    def notify(
        self,
        message: str,
        *,
        title: str = "",
        severity: SeverityLevel = "information",
        timeout: float | None = None,
        markup: bool = False,
    ) -> None:
        """Never markup, whatever the caller says."""
        super().notify(shown(message), title=shown(title), severity=severity, timeout=timeout, markup=False)

    def first_run(self) -> Screen[str | None] | None:
        return None

    def action_stop_transfers(self) -> None:
        self.user.stop_transfers()

    def on_told(self, told: Told) -> None:
        if pages := [screen for screen in self.screen_stack if isinstance(screen, Page)]:
            pages[-1].told(told.text)

    def on_transferred(self) -> None:
        for screen in self.screen_stack:
            for bar in screen.query(TransferBar):
                bar.show(list(self.user.transfers))

    def on_asked(self, asked: Asked) -> None:
        self.run_worker(self._ask(asked))

    async def _ask(self, asked: Asked) -> None:
        async with self._asking:
            dialog = asked.make()
            if isinstance(dialog, Question):
                dialog.guard(typing=False)
            answer: Any = await self.push_screen_wait(dialog)
            with suppress(Exception):
                asked.answer.set_result(answer)

    def _to_chat(self) -> None:
        while len(self.screen_stack) > 1:
            self.pop_screen()

    def on_unmount(self) -> None:
        self.user.leave()
        self.runtime.cleanup.close()


def make_app(settings: Settings, start: Start | None = None) -> LocalAgentApp:
    return LocalAgentApp(settings, start or Start())
