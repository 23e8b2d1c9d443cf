"""Modal questions. Every string that they are given is shown as plain text."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from typing import ClassVar, NamedTuple, TypeVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import HorizontalGroup, Vertical
from textual.content import Content
from textual.message import Message
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets import Button, Static

from localagent.tui.fields import Field
from localagent.tui.pane import TextPane
from localagent.tui.safe import plain

T = TypeVar("T")
GRACE_SECONDS = 0.5
"""A key or a click that arrives this soon after a question appears came before it was seen."""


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

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(key, f"scroll('{how}')", show=False)
        for key, how in (
            *((key, key) for key in ("up", "down", "home", "end")),
            ("pageup", "page_up"),
            ("pagedown", "page_down"),
        )
    ]


class Choice(NamedTuple):
    key: str
    label: str


class Strayed(Message):
    """Text that was typed into a question by someone who had not seen it."""

    def __init__(self, text: str) -> None:
        super().__init__()
        self.text = text


class Question(Dialog[T]):
    """Answered by a letter or a button. Escape gives `outcome("")`.

    A question that appears unasked is guarded: once a key shows that the user is typing something else,
    no key answers it until Tab.
    """

    AUTO_FOCUS = ""
    stops_task = False
    """Escape stops the task that asks, in place of answering."""
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "choose('')", show=False),
        Binding("left", "app.focus_previous", show=False),
        Binding("right", "app.focus_next", show=False),
    ]

    def __init__(self, title: str, choices: Sequence[Choice]) -> None:
        super().__init__(title)
        self._choices = choices
        self._seen_from = 0.0

    def outcome(self, key: str) -> T:
        raise NotImplementedError

    @property
    def seen(self) -> bool:
        return time.monotonic() >= self._seen_from

    @property
    def listening(self) -> bool:
        """Whether a letter answers it."""
        return self.seen and not self._typing

    def buttons(self) -> Widget:
        return HorizontalGroup(
            *(
                Button(
                    Content.assemble(plain(key, "bold underline"), " ", plain(label)), name=key, compact=True
                )
                for key, label in self._choices
            ),
            id="buttons",
        )

    def on_mount(self) -> None:
        if self.unasked:
            self._seen_from = time.monotonic() + GRACE_SECONDS
            self._set_typing(self._typing)

    def on_key(self, event: events.Key) -> None:
        if event.key in ("escape", "up", "down", "pageup", "pagedown") or event.key.startswith("ctrl+"):
            return
        if event.key in ("tab", "shift+tab") and not self.listening:
            # An early Tab was meant to complete a file's name, and the next word is on its way.
            self._set_typing(not self.seen)
        elif self.listening and event.key in (choice.key for choice in self._choices):
            self.action_choose(event.key)
        elif self.unasked and event.is_printable:
            self._set_typing(True)
            self.app.post_message(Strayed(event.character or ""))
        elif self.listening:
            return
        event.stop()
        event.prevent_default()

    def on_paste(self, event: events.Paste) -> None:
        event.stop()
        if self.unasked:
            self._set_typing(True)
            self.app.post_message(Strayed(event.text))

    def on_button_pressed(self, event: Button.Pressed) -> None:
        # The second half of a double click can land on the next question.
        if self.seen:
            self.action_choose(event.button.name or "")
        else:
            self.set_focus(None)

    def action_choose(self, key: str) -> None:
        if self.stops_task and not key:
            self.call_next(self.app.run_action, "stop")  # The task then withdraws its question.
        else:
            self.answer(self.outcome(key))


class Choose(Question[str]):
    """Dismissed with the key of a choice, or with ""."""

    hint = "Esc declines"

    def __init__(
        self, question: str, choices: Sequence[Choice], *, title: str = "", detail: str = ""
    ) -> None:
        super().__init__(title or "Question", choices)
        self._question, self._detail = question, detail

    def content(self) -> Iterable[Widget]:
        return *_asked(self._question, self._detail), self.buttons()

    def outcome(self, key: str) -> str:
        return key


class Confirm(Question[bool]):
    """Answered with y or n."""

    hint = "Esc declines"

    def __init__(
        self, question: str, *, title: str = "", detail: str = "", yes: str = "Yes", no: str = "No"
    ) -> None:
        super().__init__(title or "Question", (Choice("y", yes), Choice("n", no)))
        self._question, self._detail = question, detail

    def content(self) -> Iterable[Widget]:
        return *_asked(self._question, self._detail), self.buttons()

    def outcome(self, key: str) -> bool:
        return key == "y"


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
        ok, cancel = Button("OK", name="ok", compact=True), Button("Cancel", compact=True)
        return *_asked(self._question, self._detail), self.field, HorizontalGroup(ok, cancel, id="buttons")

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
        copy, close = Button("Copy", name="copy", compact=True), Button("Close", compact=True)
        return TextPane(self._text), HorizontalGroup(copy, close, id="buttons")

    def on_button_pressed(self, event: Button.Pressed) -> None:
        (self.action_copy if event.button.name else self.action_close)()

    def action_copy(self) -> None:
        self.app.copy_to_clipboard(self._text)
        self.notify("Copied.")

    def action_close(self) -> None:
        self.answer(None)


def _asked(question: str, detail: str) -> Iterable[Widget]:
    if detail:
        yield TextPane(detail)
    yield Static(plain(question), classes="question")
