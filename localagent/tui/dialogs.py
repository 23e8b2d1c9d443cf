"""Modal boxes. Every string that they are given is shown as plain text."""

from __future__ import annotations

from collections.abc import Iterable
from typing import ClassVar, TypeVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import HorizontalGroup, Vertical
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets import Button, Static

from localagent.tui.controls import Field, button
from localagent.tui.pane import TextPane
from localagent.tui.safe import plain

T = TypeVar("T")


class Dialog(ModalScreen[T]):
    """A titled box. Subclasses give its `content`."""

    DEFAULT_CSS = """
    Dialog { align: center middle; background: $background 60%; }
    Dialog > #box {
        width: 76; max-width: 100%; height: auto; max-height: 100%; padding: 0 1;
        background: $surface; border: round $primary;
        border-title-style: bold; border-title-color: $text; border-subtitle-color: $text-muted;
    }
    Dialog.-wide > #box { width: 110; }
    Dialog TextPane { background: $background; }
    Dialog .question { margin: 1 0; }
    Dialog #buttons { align-horizontal: right; }
    Dialog #buttons Button { margin-left: 1; min-width: 8; background: $panel; }
    Dialog #buttons Button:hover { background: $primary-muted; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(key, f"scroll('{how}')", show=False)
        for key, how in (
            *((key, key) for key in ("up", "down", "home", "end")),
            ("pageup", "page_up"),
            ("pagedown", "page_down"),
        )
    ]
    hint = "Esc closes"

    def __init__(self, title: str) -> None:
        super().__init__()
        self._heading = title
        self.unasked = self._typing = False

    def guard(self, *, typing: bool) -> None:
        """It appears unasked, so the next keys may be meant for something else."""
        self.unasked, self._typing = True, typing

    def _set_typing(self, typing: bool) -> None:
        self._typing = typing
        self.set_focus(None)
        waiting = plain("You were typing: press Tab, then answer", "bold $text-warning")
        self.query_one("#box").border_subtitle = waiting if typing else plain(self.hint)

    def compose(self) -> ComposeResult:
        box = Vertical(*self.content(), id="box")
        box.border_title, box.border_subtitle = plain(self._heading), plain(self.hint)
        yield box

    def content(self) -> Iterable[Widget]:
        return ()

    def answer(self, value: T) -> None:
        """A second key or click can arrive before the dialog has gone."""
        if self.is_active:
            self.dismiss(value)

    def on_resize(self) -> None:
        self.call_after_refresh(self._fit)

    def _fit(self) -> None:
        """The long text scrolls, so that the question and its buttons always show."""
        box = self.query_one("#box")
        for pane in box.query(TextPane):
            others = sum(w.outer_size.height + w.styles.margin.height for w in box.children if w is not pane)
            pane.styles.max_height = max(self.size.height - others - 2 - pane.styles.margin.height, 2)

    def action_scroll(self, how: str) -> None:
        for pane in self.query(TextPane):
            getattr(pane, f"scroll_{how}")(animate=False)


class Prompt(Dialog[str | None]):
    """Dismissed with a line of text, or with None."""

    DEFAULT_CSS = "Prompt Field { margin-bottom: 1; }"
    AUTO_FOCUS = "Field"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "cancel", show=False)]
    hint = "Enter accepts · Esc cancels"

    def __init__(
        self, question: str, value: str = "", *, title: str = "", detail: str = "", secret: bool = False
    ) -> None:
        super().__init__(title or "Question")
        self._question, self._detail = question, detail
        self.field = Field(value, password=secret)

    def content(self) -> Iterable[Widget]:
        ok, cancel = button("OK", "ok"), button("Cancel")
        return *posed(self._question, self._detail), self.field, HorizontalGroup(ok, cancel, id="buttons")

    def guard(self, *, typing: bool) -> None:
        super().guard(typing=typing)
        self.AUTO_FOCUS = "" if typing else "Field"  # type: ignore[misc]

    def on_mount(self) -> None:
        if self._typing:
            self._set_typing(True)

    def on_descendant_focus(self) -> None:
        self.query_one("#box").border_subtitle = plain(self.hint)

    def on_input_submitted(self) -> None:
        self.answer(self.field.value)

    def on_button_pressed(self, event: Button.Pressed) -> None:
        self.answer(self.field.value if event.button.name else None)

    def action_cancel(self) -> None:
        self.answer(None)


class Viewer(Dialog[None]):
    """Text of any length, to scroll and copy."""

    DEFAULT_CLASSES = "-wide"
    AUTO_FOCUS = ""
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,enter,q", "close", show=False),
        Binding("c", "copy", show=False),
    ]
    hint = "↑↓ scroll · c copies · Esc closes"

    def __init__(self, title: str, text: str) -> None:
        super().__init__(title)
        self._text = text

    def content(self) -> Iterable[Widget]:
        copy, close = button("Copy", "copy"), button("Close")
        return TextPane(self._text), HorizontalGroup(copy, close, id="buttons")

    def on_button_pressed(self, event: Button.Pressed) -> None:
        (self.action_copy if event.button.name else self.action_close)()

    def action_copy(self) -> None:
        self.app.copy_to_clipboard(self._text)
        self.notify("Copied.")

    def action_close(self) -> None:
        self.answer(None)


def posed(question: str, detail: str) -> Iterable[Widget]:
    if detail:
        yield TextPane(detail)
    yield Static(plain(question), classes="question")
