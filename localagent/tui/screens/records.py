"""The tabs of the endpoints page that only look back: spending and audit records."""

from __future__ import annotations

from typing import ClassVar

from textual import on, work
from textual.binding import Binding, BindingType
from textual.content import Content

from localagent.config.sizes import format_size
from localagent.runtime import remotes
from localagent.runtime.remotes import Spent
from localagent.store.audit import Record
from localagent.tui.base import Page
from localagent.tui.dialogs import Viewer
from localagent.tui.look import path_colour
from localagent.tui.safe import plain
from localagent.tui.screens.listing import Cell, Column, Listing, fact, facts
from localagent.tui.transfers import bar

_MOST = 500
_SPENT = (
    Column("Day"),
    Column("Endpoint", 0),
    Column("Cost", right=True),
    Column("Unpriced tokens", right=True),
)
_SENT = (
    *(Column("Time"), Column("Endpoint", 16), Column("Model", 0, extra=True)),
    *(Column("Sent", right=True), Column("Masked", 0)),
)


class Spending(Listing[Spent]):
    def __init__(self, page: Page[None]) -> None:
        super().__init__(_SPENT, _spent, lambda spent: (spent.day, spent.endpoint), id="spending")
        self._page = page

    async def load(self) -> None:
        runtime = self._page.runtime
        found = await self._page.attempt(
            lambda: (remotes.spending(runtime, _MOST), remotes.spent_today(runtime))
        )
        if not found:
            return
        (days, today), usd, tokens = found, runtime.settings.daily_usd, runtime.settings.daily_tokens
        caps = f"Remote work stops for the day at ${usd:.2f}, or at {tokens:,} tokens with no price."
        self.show(days, Content.assemble(("Nothing has been spent", "bold $foreground"), "\n\n", caps))
        self.describe(
            "Today, against the daily caps",
            Content.assemble(bar(today.usd, usd), f" ${today.usd:.2f} of ${usd:.2f}"),
            Content.assemble(
                bar(today.unpriced_tokens, tokens),
                f" {today.unpriced_tokens:,} of {tokens:,} unpriced tokens",
            ),
            plain("The settings daily_usd and daily_tokens change the caps.", "dim"),
        )


class Audit(Listing[Record]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "view", "Show what was sent")]

    def __init__(self, page: Page[None]) -> None:
        super().__init__(_SENT, _sent, lambda record: record.id, id="audit")
        self._page = page

    async def load(self) -> None:
        records = await self._page.attempt(lambda: remotes.audit(self._page.runtime).records(limit=_MOST))
        if records is None:
            return
        self.show(
            records,
            "[b $foreground]Nothing has left this machine[/]\n\nEach request to an endpoint is kept here.",
        )
        self.rows.border_subtitle = f"the newest {_MOST}; `localagent remote audit` has all" * (
            len(records) == _MOST
        )

    @on(Listing.Chosen)
    @work
    async def action_view(self) -> None:
        if not (record := self.current) or not record.has_text:
            return
        found = await self._page.attempt(lambda: remotes.audit(self._page.runtime).get(record.id))
        if found and found[1] is not None:
            self.app.push_screen(
                Viewer(f"Request {record.id}, as it was sent to {record.endpoint}", found[1])
            )

    @on(Listing.Moved)
    def _describe(self) -> None:
        if record := self.current:
            summary = record.summary
            self.describe(
                f"Request {record.id}",
                plain("Its text went with its session." * (not record.has_text), "$text-warning"),
                fact("To", f"{summary.model} at {summary.url}"),
                fact("Why", summary.reason),
                facts(
                    fact("Session", record.session or "deleted or none"),
                    fact("New workspace text", format_size(summary.workspace_bytes)),
                ),
            )


def _spent(spent: Spent) -> list[Cell | str]:
    return [spent.day, spent.endpoint, f"${spent.amount.usd:.4f}", f"{spent.amount.unpriced_tokens:,}"]


def _sent(record: Record) -> list[Cell | str]:
    summary = record.summary
    masked = ", ".join(f"{count} {kind}" for kind, count in summary.masked.items())
    return [
        f"{record.time.astimezone():%Y-%m-%d %H:%M:%S}",
        Cell(record.endpoint, path_colour(summary.kind)),
        *(summary.model, format_size(summary.sent_bytes), masked or Cell("nothing", "dim")),
    ]
