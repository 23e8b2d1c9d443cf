"""Words the question about a change set, and asks any approval of a `User`, as at a terminal."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from localagent.contracts.protocols import Action, Answer, Result, Row, Struck, left_out
from localagent.contracts.text import number_ranges, one_line
from localagent.contracts.user import User
from localagent.system.waiting import in_background

_TOGETHER = "They are made together or not at all."
_MOST_WARNINGS, _WIDEST = 5, 48


def question_about(rows: Sequence[Row]) -> Action:
    """An approver that knows nothing of rows still gets every change, every diff and the warnings."""
    tools = {row.action.tool for row in rows}
    return Action(
        "edit",
        f"Make these {len(rows):,} changes",
        lambda: Result(""),
        "\n".join([*_table(rows), *_diffs(rows)]),
        caution=_warnings(rows, "caution"),
        notice=f"{_warnings(rows, 'notice')} In all: {tally(rows)}. {_TOGETHER}".lstrip(),
        # One that goes by the tool must not take a deletion for the edit beside it.
        tool=tools.pop() if len(tools) == 1 else "",
        rows=tuple(rows),
    )


def tally(rows: Iterable[Row]) -> str:
    """Such as `300 to move, 1 to delete`, so that no deletion hides among thousands of moves."""
    return ", ".join(
        f"{count:,} to {verb}" for verb, count in Counter(row.verb for row in rows).most_common()
    )


def _table(rows: Sequence[Row]) -> Iterator[str]:
    digits, width = (
        len(str(len(rows))),
        min(_WIDEST, max(len(row.path) for row in rows if row.to or row is rows[0])),
    )
    for row in rows:
        what = f"{row.path:{width}} -> {row.to}" if row.to else f"{row.path}  {row.detail}".rstrip()
        yield " ! ".join(filter(None, (f"{row.number:{digits}}  {row.verb:6}  {what}", *row.warnings)))


def _diffs(rows: Sequence[Row]) -> Iterator[str]:
    shown = (row for row in rows if row.action.preview and not row.to)
    return (f"\n@@@ {row.number}: {row.action.summary}\n{row.action.preview}" for row in shown)


def _warnings(rows: Sequence[Row], kind: str) -> str:
    warned = [(row.number, text) for row in rows if (text := getattr(row.action, kind))]
    first = [f"Row {number}: {text}" for number, text in warned[:_MOST_WARNINGS]]
    more = one_line(number_ranges({number for number, _ in warned[_MOST_WARNINGS:]}), 200, "...")
    return " ".join([*first, *[f"More rows have a warning, after a ! each: {more}."] * bool(more)])


def numbers_in(text: str, count: int) -> set[int] | None:
    """The numbers in a text such as `3,7-9`. None unless all of it names rows from 1 to `count`."""
    numbers: set[int] = set()
    for part in filter(None, re.split(r"[\s,]+", re.sub(r"\s*-\s*", "-", text))):
        if not (found := re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", part)):
            return None
        if not 1 <= (first := int(found[1])) <= (last := int(found[2] or first)) <= count:
            return None
        numbers.update(range(first, last + 1))
    return numbers or None


@dataclass(frozen=True)
class UserApprover:
    user: User

    async def approve(self, action: Action) -> Answer:
        return await in_background(lambda: self.ask(action))

    def ask(self, action: Action) -> Answer:
        """Asks, and offers a long preview in pages, since a terminal keeps only so many lines."""
        user, rows = self.user, action.rows
        options = {"y": "yes", **{answer[0]: meaning for answer, meaning in action.lasting_choices.items()}}
        # The table comes last, so that its numbers are in view at the prompt.
        preview = "\n".join([*_diffs(rows), "", *_table(rows)]).lstrip("\n") if rows else action.preview
        pages, question, struck = _pages(preview), f"{action.summary}?", set[int]()
        if len(pages) > 1:
            options["v"] = f"view the text above from its start, in {len(pages):,} pages"
        warnings = [text for text in (action.notice, action.caution) if text]
        user.tell("\n".join(filter(None, (preview, *warnings))))
        while True:
            key = (user.choose_or_strike if rows else user.choose)(question, options)
            if key == "v":
                self._page_through(pages, warnings)
            elif not key or key in options:
                break
            elif numbers := numbers_in(key, len(rows)):
                struck, question = numbers, self._leaving(rows, numbers)
            else:
                user.tell(f"Give rows from 1 to {len(rows):,}, such as 3,7-9.")
        if key and struck:
            return Struck(struck)
        return "session" if key == "s" else "always" if key == "a" else bool(key)

    def _leaving(self, rows: Sequence[Row], struck: Collection[int]) -> str:
        """Says what would be left out, and returns the question about the rest."""
        gone = left_out(rows, struck)
        needing = f", and {number_ranges(gone - {*struck})}, which cannot be made without" * (gone != struck)
        self.user.tell(f"Leaving out {number_ranges({*struck})}{needing}. Other numbers replace these.")
        return f"Make the other {len(rows) - len(gone):,}?"

    def _page_through(self, pages: Sequence[str], warnings: Sequence[str]) -> None:
        for number, page in enumerate(pages, 1):
            self.user.tell(page)
            more = f"Page {number:,} of {len(pages):,}. Show the next?"
            if number == len(pages) or not self.user.confirm(more, default=True):
                break
        for warning in warnings:
            self.user.tell(warning)


def _pages(text: str) -> list[str]:
    import shutil

    columns, height = shutil.get_terminal_size()
    height, rows = max(height - 2, 1), []
    for line in text.expandtabs().split("\n"):
        width = max(columns if line.isascii() else columns // 2, 1)  # Some letters take two columns.
        rows += [line[start : start + width] for start in range(0, len(line) or 1, width)]
    return ["\n".join(rows[start : start + height]) for start in range(0, len(rows), height)]
