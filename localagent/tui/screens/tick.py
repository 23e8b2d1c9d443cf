"""A checkbox whose state shows without colour."""

from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.widgets import Checkbox


class Tick(Checkbox):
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
