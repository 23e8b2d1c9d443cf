"""The app's own forms of Textual's controls."""

from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.content import Content
from textual.widgets import Button, Checkbox, Input

from localagent.contracts.text import visible

_MAX_FIELD = 16_384


def button(label: Content | str, name: str | None = None, *, id: str | None = None) -> Button:
    made = Button(label, name=name, id=id, compact=True)
    made.active_effect_duration = 0  # Textual drops a press that comes while the last one is shown.
    return made


class Field(Input):
    """A line of input that a pasted control character cannot pass through."""

    def replace(self, text: str, start: int, end: int) -> None:
        if len(self.value) - abs(end - start) + len(text) > _MAX_FIELD:
            self.notify(f"A field holds at most {_MAX_FIELD:,} characters.", severity="warning")
        else:
            super().replace(text, start, end)

    def validate_value(self, value: str) -> str:
        return value if self.password else visible(value).replace("\n", " ")


class Tick(Checkbox):
    """A checkbox whose state shows without colour."""

    DEFAULT_CSS = """
    Tick, Tick:focus { background: transparent; background-tint: transparent; }
    Tick > .toggle--button, Tick.-on > .toggle--button { background: transparent; color: $text-accent; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [Binding("space", "toggle_button", "Tick")]
    BUTTON_LEFT = BUTTON_RIGHT = ""

    def __init__(self, label: str, value: bool = False, *, id: str | None = None) -> None:
        super().__init__(label, value, id=id, compact=True)

    @property
    def BUTTON_INNER(self) -> str:  # type: ignore[override]
        return "[✓]" if self.value else "[ ]"
