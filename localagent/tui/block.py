"""The widget for one entry of the conversation."""

from __future__ import annotations

from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.content import Content
from textual.geometry import Region, Size
from textual.selection import Selection
from textual.strip import Strip
from textual.style import Style
from textual.visual import Visual
from textual.widget import Widget

from localagent.tui.entries import Entry
from localagent.tui.markdown import BLANK, Rows

_KEPT_ROWS = 500


class Block(Widget):
    DEFAULT_CSS = """
    Block { height: auto; margin: 1 0 0 1; padding: 0 1; }
    Block.task { background: $primary 12%; }
    Block.card { background: $surface; }
    Block.-folds { pointer: pointer; }
    Block:focus { background: $primary 25%; outline-left: outer $primary; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter,space", "fold", show=False)]
    FOCUS_ON_CLICK = False

    def __init__(self, entry: Entry) -> None:
        super().__init__(classes=entry.kind + " -folds" * entry.folds)
        self.entry, self.can_focus, self.auto_links = entry, entry.folds, False
        self._rows: Rows = []
        self._width = 0
        self._drawn: dict[int, tuple[Content, Strip]] = {}
        self._look: object = None

    def redraw(self) -> None:
        height = len(self._rows)
        self._rows = self.entry.rows(self._width) if self._width else []
        self.refresh(layout=len(self._rows) != height)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        if width != self._width:
            self._width, self._rows = width, self.entry.rows(width)
        return len(self._rows)

    def render_lines(self, crop: Region) -> list[Strip]:
        """A growing answer scrolls in every frame, and nearly all of its rows are the ones drawn before."""
        if not self.is_attached:  # A screen beneath a dialog can be drawn before it is laid out again.
            return [Strip.blank(crop.width)] * crop.height
        look = (crop.column_span, self._width, self.visual_style, self.has_focus, self.text_selection)
        if look != self._look or len(self._drawn) > _KEPT_ROWS:
            self._look, self._drawn = look, {}
        drawn = self._drawn
        new = [y for y in crop.line_range if y not in drawn or not drawn[y][0].is_same(self._row(y))]
        if new:
            strips = super().render_lines(Region(crop.x, new[0], crop.width, new[-1] - new[0] + 1))
            drawn |= {y: (self._row(y), strip) for y, strip in enumerate(strips, new[0])}
        return [drawn[y][1] for y in crop.line_range]

    def render_line(self, y: int) -> Strip:
        row, style = self._row(y), self.visual_style
        if self.text_selection and (span := self.text_selection.get_span(y)):
            selected = Style.from_styles(self.screen.get_component_styles("screen--selection"))
            row = row.stylize(selected, span[0], len(row) if span[1] < 0 else span[1])
        strips = Visual.to_strips(self, row, self._width, 1, style, apply_selection=False, pad=True)
        return strips[0].apply_offsets(0, y) if strips else Strip.blank(self._width, style.rich_style)

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._look = None

    def _row(self, y: int) -> Content:
        return self._rows[y] if y < len(self._rows) else BLANK

    def get_selection(self, selection: Selection) -> tuple[str, str]:
        return selection.extract("\n".join(row.plain.rstrip() for row in self._rows)), "\n"

    def on_click(self) -> None:
        if not self.text_selection:
            self.action_fold()

    def action_fold(self) -> None:
        if self.entry.folds:
            self.entry.unfolded = not self.entry.unfolded
            self.redraw()
