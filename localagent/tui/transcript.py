"""The conversation on screen. Only its latest entries are widgets, and earlier ones are mounted on demand."""

from __future__ import annotations

from collections.abc import Iterable
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.content import Content
from textual.geometry import Region, Size
from textual.message import Message
from textual.selection import Selection
from textual.strip import Strip
from textual.style import Style
from textual.visual import Visual
from textual.widget import Widget
from textual.widgets import Static

from localagent.agent.replay import Shown, Typed, Withdrawn
from localagent.contracts.events import (
    Done,
    Event,
    Notice,
    Reasoning,
    Route,
    Step,
    Text,
    ToolCall,
    ToolResult,
)
from localagent.latency.costs import Costs
from localagent.tui.entries import (
    Added,
    Answer,
    Entry,
    Level,
    Note,
    Receipt,
    Task,
    Thought,
    Welcome,
    Withdrawal,
)
from localagent.tui.look import plain, route_words
from localagent.tui.markdown import BLANK, Rows
from localagent.tui.steps import Card, Steps
from localagent.tui.wording import in_the_app

_KEPT_ROWS = 500
_PAGE = 20
_MOST_WIDGETS = 3 * _PAGE
_STOPPED = "Stopped. What was said is kept."
_LEVELS: dict[str, Level] = {"error": "error", "incomplete": "warning", "limit": "warning"}


class Block(Widget):
    """The widget for one entry of the conversation."""

    DEFAULT_CSS = """
    Block { height: auto; margin: 1 0 0 1; padding: 0 1; }
    Block.task { background: $primary 12%; }
    Block.card { background: $surface; }
    Block.-acts { pointer: pointer; }
    Block:focus { background: $primary 25%; outline-left: outer $primary; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter,space", "fold", show=False)]
    FOCUS_ON_CLICK = False

    class Opened(Message):
        def __init__(self, receipt: Receipt) -> None:
            super().__init__()
            self.receipt = receipt

    def __init__(self, entry: Entry) -> None:
        super().__init__(classes=entry.kind + " -acts" * entry.acts)
        self.entry, self.can_focus, self.auto_links = entry, entry.acts, False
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
        """Draw only the rows that changed. A growing answer scrolls in every frame, with few new rows."""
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
        if isinstance(self.entry, Receipt) and self.entry.acts:
            self.post_message(self.Opened(self.entry))
        elif self.entry.folds:
            self.entry.unfolded = not self.entry.unfolded
            self.redraw()


class Transcript(VerticalScroll, can_focus=False):
    DEFAULT_CSS = """
    Transcript { height: 1fr; align-vertical: bottom; scrollbar-size-vertical: 1; scrollbar-gutter: stable; }
    Transcript > #earlier { display: none; text-align: center; color: $text-muted; pointer: pointer; }
    """

    def __init__(self) -> None:
        super().__init__()
        self.entries: list[Entry] = []
        self._blocks: dict[Entry, Block] = {}
        self._first = 0
        """The index of the first entry that has a widget."""
        self._earlier = Static(id="earlier")
        self._changed: set[Entry] = set()
        self._streaming: list[Entry] = []
        self._failed: list[Entry] = []
        self._unanswered: dict[str, tuple[Steps, Card]] = {}
        """The cards that have no result yet, by call id."""
        self._announced, self._costs = ("", "", ""), Costs()

    def compose(self) -> ComposeResult:
        yield self._earlier

    def render_lines(self, crop: Region) -> list[Strip]:
        """Draw the background once, since it is the same in every row."""
        return super().render_lines(Region(crop.x, crop.y, crop.width, 1)) * crop.height

    def reset(self, *entries: Entry, replayed: Iterable[Shown] = ()) -> None:
        self.remove_children(list(self._blocks.values()))
        self.entries, self._blocks, self._changed = list(entries), {}, set()
        self._streaming, self._failed, self._unanswered = [], [], {}
        self._announced, self._costs = ("", "", ""), Costs()
        for event in replayed:
            self.take(event)
            self._streaming = []
        self._note_cost()
        self._announced = ("", "", "")
        self._first = max(len(self.entries) - _PAGE, 0)
        self.flush()
        self.follow()

    def add(self, entry: Entry) -> None:
        if isinstance(entry, Task) and self.entries and isinstance(self.entries[0], Welcome):
            self.drop(self.entries[0])
        self.entries.append(entry)
        self.flush()

    def drop(self, entry: Entry) -> None:
        self._first -= self.entries.index(entry) < self._first
        self.entries.remove(entry)
        if block := self._blocks.pop(entry, None):
            block.remove()

    def take(self, event: Event | Typed | Withdrawn) -> None:
        """Add an event to the entries. `flush` shows it."""
        if self._failed and isinstance(event, Text | Reasoning | Step):
            self._drop_failed_step()
        match event:
            case Typed(text, added=True):
                self.entries.append(Added(text))
            case Withdrawn():
                self.entries.append(Withdrawal())
            case Typed(text):
                self._note_cost()
                self.entries.append(Task(text))
            # The reason is not compared: its readings always differ.
            case Route(path, backend, model) if (path, backend, model) != self._announced:
                self._announced = path, backend, model
                self.entries.append(Note(route_words(event)))
            case Text(text):
                self._stream(Answer, text)
            case Reasoning(text):
                self._stream(Thought, text)
            case Step():
                self._costs.take(event)
                self._failed, self._streaming = self._streaming if event.error else [], []
            case ToolCall(call_id=call_id):
                steps, card = self._unanswered[call_id] = self._run_of_calls(), Card(event)
                steps.parts.append(card)
                self._changed.add(steps)
            case ToolResult(call_id=call_id) if call_id in self._unanswered:
                steps, card = self._unanswered.pop(call_id)
                card.result = event
                self._changed.add(steps)
            case Notice(text, advice):
                self.entries.append(Note(in_the_app(advice) or text, "warning"))
            case Done(status, reason=reason, advice=advice):
                self._streaming, self._failed = [], []
                self._note_cost()
                self.entries += [Receipt(done=event)] * bool(event.session)
                if text := _STOPPED if status == "cancelled" else in_the_app(advice) or reason:
                    self.entries.append(Note(text, _LEVELS.get(status, "plain")))

    def flush(self) -> None:
        for entry in self._changed & self._blocks.keys():
            self._blocks[entry].redraw()
        self._changed.clear()
        if new := self.entries[self._first + len(self._blocks) :]:
            if self.is_vertical_scroll_end:  # Never while the user is reading further up.
                self._prune()
            self.mount_all(self._new_blocks(new))
            self._count_earlier()

    def follow(self) -> None:
        self._prune()
        self.anchor()

    def show_earlier(self) -> None:
        if not self._first or not self._blocks:
            return
        top, start = self._blocks[self.entries[self._first]], max(self._first - _PAGE, 0)
        self.mount_all(self._new_blocks(self.entries[start : self._first]), before=top)
        self._first = start
        self._count_earlier()
        self.call_after_refresh(lambda: self.scroll_to(y=top.virtual_region.y - 3, animate=False))

    def fold_all(self) -> None:
        blocks = [block for block in self._blocks.values() if block.entry.folds]
        unfold = not all(block.entry.unfolded for block in blocks)
        for block in blocks:
            if block.entry.unfolded != unfold:
                block.action_fold()

    def last_answer(self) -> str:
        return next((entry.text for entry in reversed(self.entries) if isinstance(entry, Answer)), "")

    def last_task(self) -> list[str]:
        """Its text, and then whatever was added to it."""
        typed = [entry for entry in self.entries if isinstance(entry, Task)]
        start = max((at for at, entry in enumerate(typed) if not isinstance(entry, Added)), default=0)
        return [entry.text for entry in typed[start:]]

    def last_receipt(self) -> Receipt | None:
        """The latest that has something to open."""
        return next((e for e in reversed(self.entries) if isinstance(e, Receipt) and e.acts), None)

    def page_up(self) -> None:
        if self.scroll_y <= 0:
            self.show_earlier()
        else:
            self.scroll_page_up(animate=False)

    def on_mouse_scroll_up(self) -> None:
        if self.scroll_y <= 0:
            self.show_earlier()

    def on_click(self, event: events.Click) -> None:
        if event.widget is self._earlier:
            self.show_earlier()

    def _note_cost(self) -> None:
        """At the end of a task."""
        if line := self._costs.line():
            self.entries.append(Note(line))
        self._costs = Costs()

    def _run_of_calls(self) -> Steps:
        """The run that the next call joins. It takes in the reasoning that led to that call."""
        match self.entries[-2:]:
            case [Steps() as steps, Thought() as thought] if thought not in self._streaming:
                self.drop(thought)
                steps.parts.append(thought)
            case [*_, Steps() as steps]:
                pass
            case _:
                self.entries.append(steps := Steps())
        return steps

    def _stream(self, kind: type[Entry], text: str) -> None:
        if self._streaming and isinstance(entry := self._streaming[-1], kind):
            entry.text += text
            self._changed.add(entry)
        elif text.strip():
            self._streaming.append(kind(text))
            self.entries.append(self._streaming[-1])

    def _drop_failed_step(self) -> None:
        """Remove what a failed step wrote, now that another step follows."""
        for entry in self._failed:
            self.drop(entry)
        self._failed = []

    def _prune(self) -> None:
        if len(self._blocks) >= _MOST_WIDGETS:
            old = self.entries[self._first : self._first + len(self._blocks) - _MOST_WIDGETS + _PAGE // 4]
            self.remove_children([self._blocks.pop(entry) for entry in old])
            self._first += len(old)
            self._count_earlier()

    def _new_blocks(self, entries: list[Entry]) -> list[Block]:
        self._blocks |= {entry: Block(entry) for entry in entries}
        return [self._blocks[entry] for entry in entries]

    def _count_earlier(self) -> None:
        self._earlier.display = bool(self._first)
        self._earlier.update(plain(f"↑ {self._first:,} earlier · PageUp or a click shows more"))
