"""Closes the ways by which Textual itself would pass text or secrets to the terminal."""

from collections.abc import Sequence

from textual.app import App, ScreenStackError
from textual.css.query import NoMatches
from textual.dom import NoScreen
from textual.filter import LineFilter
from textual.notifications import SeverityLevel
from textual.screen import Screen
from textual.widget import MountError
from textual.worker import WorkerFailed, get_current_worker

from localagent.contracts.text import visible
from localagent.system.crashes import fault_report
from localagent.tui.safe import NoControls, shown


class GuardedApp(App[None]):
    fault = ""
    """The traceback of what ended the app, if anything did."""
    _no_controls = NoControls()

    def action_help_quit(self) -> None:
        self.notify("Ctrl+Q leaves the app.")

    def get_line_filters(self) -> Sequence[LineFilter]:
        return [*super().get_line_filters(), self._no_controls]

    def copy_to_clipboard(self, text: str) -> None:
        super().copy_to_clipboard(visible(text.replace("\r\n", "\n")))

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

    def _handle_exception(self, error: Exception) -> None:
        if self._came_too_late(error):
            return
        # Textual's report prints every local variable, which can hold a passphrase or a key.
        self.fault = self.fault or fault_report(getattr(error, "error", error))
        super()._handle_exception(error)
        self._exit_renderables.clear()

    def _came_too_late(self, error: Exception) -> bool:
        """A screen that closes loses its widgets before its workers end and its last keys arrive."""
        if not isinstance(
            getattr(error, "error", error), NoMatches | NoScreen | MountError | ScreenStackError
        ):
            return False
        owner = get_current_worker().node if isinstance(error, WorkerFailed) else None
        closed = isinstance(owner, Screen) and owner not in self.screen_stack
        return closed or self._exit or not self.is_running
