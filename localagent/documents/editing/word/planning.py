"""Turns one place of `old`, and `new`, into the least changes to the document. It changes nothing."""

import re
from dataclasses import dataclass, field
from itertools import compress, groupby, pairwise
from typing import NamedTuple

from localagent.contracts.errors import ToolError
from localagent.documents.editing.word.finding import Finder, Found, Stretch, plain
from localagent.documents.editing.word.neighbours import BULLETED, HEADING, Model, Neighbours, label_end
from localagent.documents.editing.word.pairing import ROW, Entry, line_groups, word_changes
from localagent.documents.editing.word.pieces import (
    BREAK,
    CELL,
    JOINTS,
    NOTES,
    SIGN,
    Cell,
    Line,
    Paragraph,
    is_blank,
)
from localagent.documents.editing.word.view import View
from localagent.workspace.edits.matching import Splice

_SIGN = re.compile(f"[{SIGN}]")
_BAR = re.compile(r"(?<!\\)\|")
_PREFIX = re.compile(rf"(?:[{SIGN}] )?(?:Header|Footer|Footnote|Endnote): *")
_MARKS = re.compile(
    rf"\s*(?:{_PREFIX.pattern})?(#+ +)?([-*•] +|\(?(?:[\d.]+|[a-zA-Z]|[ivxIVX]+)[.)] +|\d\.[\d.]+ +)?"
)
_ADDRESS = re.compile(r" ?\(((?:https?://|mailto:|tel:)\S+?)\)(?![^\s.,;:])")
_NOTE_MARK = re.compile(r"\[\^\w+]")
_NO_NOTES = "A footnote cannot be added or moved here. Leave its mark where it is, or out of new."


class Added(NamedTuple):
    """New paragraphs or rows beside `anchor`, or paragraphs that move there."""

    anchor: Paragraph
    after: bool
    lines: list[str | Paragraph]
    outside: bool = False
    """Whether a paragraph goes before or after the anchor's table, and not into its cell."""
    in_list: bool = False
    """Whether a line with no marks goes on with the anchor's list."""


@dataclass
class Plan:
    place: Splice
    splices: list[Splice] = field(default_factory=list)
    """In the view's text. A line end in one splits the paragraph."""
    named: set[int] = field(default_factory=set)
    """The offsets of the signs that `old` gave."""
    added: list[Added] = field(default_factory=list)
    rows: list[Line] = field(default_factory=list)
    """Those to remove."""
    restyled: list[tuple[Paragraph, Model]] = field(default_factory=list)
    addresses: dict[int, str] = field(default_factory=dict)
    """The new one for the link whose sign is at each offset."""

    def __bool__(self) -> bool:
        return any((self.splices, self.added, self.rows, self.restyled, self.addresses))


def cells_of(line: str) -> list[str]:
    return [cell.strip().replace("\\|", "|") for cell in _BAR.split(line)]


def spelled(view: View, text: str) -> str:
    """Text that is to be written. An address in it is plain text."""
    if _NOTE_MARK.search(text) or any(sign in view.notes for sign in _SIGN.findall(text)):
        raise ToolError(_NO_NOTES)
    return _SIGN.sub(lambda sign: view.marks.get(sign[0], ""), text)


class Planner:
    def __init__(self, view: View, finder: Finder, found: Found, *, exact: bool, moves: bool) -> None:
        """With `moves`, a paragraph keeps its formatting in another place. `exact` is for `word_changes`."""
        self._view, self._text, self._finder, self._old = view, view.text, finder, found.lines
        self._exact, self._moves, self._plan = exact, moves, Plan(found.splice)
        start, end, _ = found.splice
        self._open = not finder.starts_line(start), not finder.ends_line(end)
        self._has_bars = any(CELL in stretch.text for stretch in self._old)
        self._values: dict[Cell, str] = {}

    def plan(self, new: str) -> Plan:
        old, lines = self._old, self._with_signs(new).split("\n")
        self._plan.named = {s.spans[sign.start()][0] for s in old for sign in _SIGN.finditer(s.text)}
        kept = {0: self._open[0], len(lines) - 1: self._open[1]} if len(lines) > 1 else {0: any(self._open)}
        lines = [line for index, line in enumerate(lines) if line.strip() or kept.get(index)]
        tied = set(compress(((0, 0), (len(old) - 1, len(lines) - 1)), self._open))
        if len(old) == len(lines) == 1:
            groups = [(range(1), range(1))]
        else:
            before = [self._entry(s.lead + s.text.replace("|", "\\|").replace(CELL, "|")) for s in old]
            groups = list(line_groups(before, [self._entry(line) for line in lines], tied))
        gone = [old[index] for olds, news in groups if not news for index in olds]
        for olds, news in groups:
            if olds and news:
                edges = self._open[0] and not news[0], self._open[1] and news.stop == len(lines)
                self._rewrite(old[olds.start : olds.stop], lines[news.start : news.stop], *edges)
            elif news:
                self._add(olds.start, lines[news.start : news.stop], gone)
        self._remove(gone)
        self._plan.splices.sort()
        return self._plan

    def _entry(self, line: str) -> Entry:
        marks = _MARKS.match(line)
        text = " ".join(plain(line[marks.end() if marks else 0 :]).split())
        if _BAR.search(line) and (self._has_bars or self._view.line_at(self._old[0].start).is_row):
            return Entry(text, ROW)
        return Entry(text, (marks[1] or "-" * bool(marks[2])) if marks else "")

    def _with_signs(self, new: str) -> str:
        """`new` with only the signs that `old` has. An address in the place of a link's is its new one."""
        view, (start, end, _) = self._view, self._plan.place
        given = {sign[0]: s.spans[sign.start()][0] for s in self._old for sign in _SIGN.finditer(s.text)}
        led = "".join(stretch.lead for stretch in self._old)

        def meant(sign: re.Match[str]) -> str:
            if sign[0] in given or sign[0] in led:
                return sign[0]
            return "" if sign[0] in self._text[start : end + 2] else spelled(view, sign[0])

        new, old = _SIGN.sub(meant, new), "".join(stretch.text for stretch in self._old)
        dropped = (sign for sign in given if sign not in new and sign not in view.notes)
        addresses = (address for address in _ADDRESS.finditer(new) if address[1] not in old)
        for sign, address in list(zip(dropped, addresses, strict=False)):
            new = new.replace(address[0], sign, 1)
            self._plan.addresses[given[sign]] = address[1]
        return new

    def _rewrite(self, old: list[Stretch], lines: list[str], open_start: bool, open_end: bool) -> None:
        stretch, paragraph = _joined(old), self._view.paragraph_at(old[0].start)
        first = lines[0] if open_start else self._unmarked(paragraph, old[0], lines[0])
        *inner, last = first, *(self._split_off(paragraph, line) for line in lines[1:])
        new = "\n".join([*map(str.rstrip, inner), last if open_end else last.rstrip()])
        row = paragraph.line
        if CELL not in stretch.text:
            if row.is_row and len(row.cells) > 1 and len(cells_of(new)) > len(cells_of(stretch.text)):
                raise ToolError(
                    f"old is within one cell. Give the whole row in old and new:\n{self._shown(row)}\n"
                    "No column can be added. For a bar inside a cell, write \\|."
                )
            broken = BREAK in self._text[stretch.start : stretch.end]
            new = new.replace("\\|", "|") if row.is_row else new
            self._words(stretch, new, BREAK if broken else "\n")
        elif len(old) == len(lines) == 1:
            self._cells(stretch, cells_of(new), row)
        else:
            raise ToolError(f"Give each row whole, on a line of its own, in old and new:\n{self._shown(row)}")

    def _unmarked(self, paragraph: Paragraph, old: Stretch, line: str) -> str:
        """The line without the marks of its paragraph. Other marks give the paragraph another look."""
        text = line.lstrip()
        if not is_blank(self._text[paragraph.start : old.start]):
            return text
        if paragraph.prefix and (prefix := _PREFIX.match(text)) and not _PREFIX.match(old.text):
            text = text[prefix.end() :]
        marks = None if HEADING.match(old.text) else HEADING.match(text)
        numbered = bool(paragraph.label) and plain(paragraph.label) in plain(old.lead)
        rest = text[marks.end() :] if marks and len(marks[1]) == paragraph.heading else text
        end = label_end(paragraph.label, rest, exactly=not numbered)
        if end and (numbered or not label_end(paragraph.label, old.text, exactly=True)):
            return rest[end:]
        other = (marks and rest is text) or (BULLETED.match(rest) and not BULLETED.match(old.text))
        # In a cell, a dash before an amount is its sign.
        if (other or numbered) and rest is text and not paragraph.line.is_row:
            neighbours = Neighbours(self._view, paragraph)
            if marked := neighbours.marked(line, numbers=numbered):
                self._plan.restyled.append((paragraph, marked[0]))
                return marked[1]
        return rest

    def _split_off(self, paragraph: Paragraph, line: str) -> str:
        text = line.lstrip()
        if end := label_end(paragraph.label, text):
            return text[end:]
        if HEADING.match(text) or (BULLETED.match(text) and not BULLETED.match(paragraph.text)):
            raise ToolError(
                "A heading or a list item can only be added between paragraphs. "
                f"Give this one up to its end in old and new:\n{self._shown(paragraph.line)[-300:]}"
            )
        return text

    def _cells(self, stretch: Stretch, values: list[str], row: Line) -> None:
        bars = [-1, *(bar.start() for bar in re.finditer(CELL, stretch.text)), len(stretch.text)]
        if len(values) == len(bars) + 1 and not (values[0] or values[-1]):
            values = values[1:-1]
        first = row.cells.index(self._view.cell_at(stretch.start))
        parts = [stretch.part(left + 1, right).stripped() for left, right in pairwise(bars)]
        # A model leaves out the empty cells at a row's end.
        parts += (Stretch("", [], cell.start) for cell in row.cells[first + len(parts) : first + len(values)])
        if len(parts) != len(values) or any(
            not is_blank(self._text[cell.start : cell.end])
            for cell in row.cells[first + len(bars) - 1 : first + len(values)]
        ):
            raise ToolError(
                f"The row has {len(row.cells)} cells, and no column can be added or removed. "
                f"Give all of them in old and new:\n{self._shown(row)}"
            )
        for cell, part, value in zip(row.cells[first:], parts, values, strict=False):
            self._values[cell] = value
            if cell.paragraphs and part.text:
                self._words(part, value, "\n")
            elif cell.paragraphs and value:
                self._fill(cell, part.start <= cell.start, value)
            elif value not in ("", part.text, self._values.get(cell.source or cell)):
                raise ToolError(
                    f'"{part.text}" is a merged cell. Change it where it stands first in the table.'
                )

    def _fill(self, cell: Cell, first: bool, value: str) -> None:
        """Put text into a cell of which `old` gave nothing."""
        start, end = cell.paragraphs[0].start, cell.end
        if is_blank(self._text[start:end]):
            self._splice(Stretch("", [], start), Splice(start, start, value))
        else:
            self._plan.splices.append(
                Splice(start, start, f"{value} ") if first else Splice(end, end, f" {value}")
            )

    def _words(self, old: Stretch, new: str, line_end: str) -> None:
        """The text between two signs is compared by itself, so that each sign stays in its place."""
        done = 0
        for sign in _SIGN.finditer(old.text):
            if sign[0] in new:
                head, _, new = new.partition(sign[0])
                self._words_between(
                    old.part(done, sign.start())._replace(start=old.offset(done)), head, line_end
                )
                done = sign.end()
        self._words_between(old.part(done, len(old.text))._replace(start=old.offset(done)), new, line_end)

    def _words_between(self, old: Stretch, new: str, line_end: str) -> None:
        for first, last, text in word_changes(old.text, new, exact=self._exact):
            changed = old.part(first, last)
            self._splice(old, Splice(changed.start, changed.end, text.replace("\n", line_end)))

    def _splice(self, old: Stretch, splice: Splice) -> None:
        start, end, new = self._into_form(old, splice._replace(new=spelled(self._view, splice.new)))
        splices = self._plan.splices
        if self._text[start:end] == new:
            return
        # Words that change together read as one tracked change.
        last = splices[-1] if splices and splices[-1].start < splices[-1].end <= start < end else None
        if last and self._text[last.end : start] == " " and len(self._view.between(last.start, end)) == 1:
            start, new = splices.pop().start, f"{last.new} {new}"
        splices.append(Splice(start, end, new))

    def _into_form(self, old: Stretch, splice: Splice) -> Splice:
        """An empty form field shows as spaces, so text that is put there belongs into it."""
        start, end, new = splice
        if not new.strip() or self._text[start:end].strip():
            return splice
        while start > old.start and self._text[start - 1].isspace() and self._text[start - 1] not in JOINTS:
            start -= 1
        while self._text[end : end + 1].isspace() and self._text[end] not in JOINTS:
            end += 1
        apart = new[0].isspace() or start < splice.start or not old.text
        for piece in self._view.between(start, end) if apart else ():
            for form in piece.fields:
                if form.kind == "FORMTEXT" and start <= form.start and form.end <= end:
                    before = " " * (form.start == start and bool(old.text))
                    after = " " * (form.end == end and not self._finder.ends_line(end))
                    return Splice(form.start, form.end, before + new.strip() + after)
        return splice

    def _add(self, index: int, lines: list[str], gone: list[Stretch]) -> None:
        """Add lines before the old one at `index`. One of those that are `gone` may be moving here."""
        view, rows = self._view, any(self._entry(line).kind == ROW for line in lines)
        earlier, following = self._old[:index], self._old[index:]
        own = [s for s in earlier if view.line_at(s.end).story.kind not in (*NOTES, "text box")] or earlier
        after = bool(own)
        if own and following:
            left, right = view.line_at(own[-1].end), view.line_at(following[0].start)
            leaves_header = left.story.kind == "header" and right.story is not left.story
            after = not (leaves_header or (left.is_row != right.is_row and right.is_row == rows))
        beside = own[-1] if after else following[0]
        at = beside.end if after else beside.start
        anchor, outside = view.paragraph_at(at), rows or CELL in beside.text
        if not outside and (splice := self._as_breaks(anchor, at, after, lines)):
            self._plan.splices.append(splice)
            return
        new = [self._moved(line, anchor, gone) or spelled(view, line.rstrip()) for line in lines]
        unled = not any(stretch.lead for stretch in self._old) and not any(self._entry(x).kind for x in lines)
        self._plan.added.append(Added(anchor, after, new, outside, unled))

    def _as_breaks(self, anchor: Paragraph, at: int, after: bool, lines: list[str]) -> Splice | None:
        """New lines among those of one paragraph, as in an address."""
        start, end, _ = self._plan.place
        text = spelled(self._view, BREAK.join(map(str.strip, lines))) if BREAK in anchor.text else ""
        if after and (stop := self._text.find(BREAK, at, anchor.end)) >= 0:
            return Splice(stop, stop, BREAK + text)
        if not after and BREAK in self._text[anchor.start : at]:
            return Splice(at, at, text + BREAK)
        if BREAK in self._text[max(start, anchor.start) : min(end, anchor.end)]:
            unmarked = not any(self._entry(line).kind for line in lines)
            return Splice(at, at, BREAK + text if after else text + BREAK) if unmarked else None
        return None

    def _moved(self, line: str, anchor: Paragraph, gone: list[Stretch]) -> Paragraph | None:
        for stretch in gone if self._moves else ():
            if self._entry(stretch.lead + stretch.text).text != self._entry(line).text:
                continue
            paragraph = self._view.paragraph_at(stretch.start)
            beside = paragraph.element.getparent() is anchor.element.getparent()
            free = not any(paragraph.open_fields) and paragraph.element.find("{*}pPr/{*}sectPr") is None
            if beside and free and self._covers(stretch.start, stretch.end, paragraph.start, paragraph.end):
                gone.remove(stretch)
                return paragraph
        return None

    def _remove(self, gone: list[Stretch]) -> None:
        view, text = self._view, self._text
        for (goes, paragraph), run in groupby(
            self._old, lambda old: (old in gone, view.paragraph_at(old.start))
        ):
            stretches = list(run)
            if not goes:
                continue
            start, end, row = stretches[0].start, stretches[-1].end, paragraph.line
            whole = row.is_row and self._covers(start, end, row.start, row.end)
            if CELL in text[start:end] or (
                whole and sum(cell.element is not None for cell in row.cells) == 1
            ):
                if not whole:
                    raise ToolError(f"To remove a row, give all of it as old:\n{self._shown(row)}")
                self._plan.rows.append(row)
                continue
            last = view.paragraph_at(end).end
            if not self._covers(start, end, start, last):
                end = text.index(BREAK, end) + 1
            elif (before := text.rfind(BREAK, paragraph.start, start)) >= 0:
                start, end = before, last
            else:
                start, end = paragraph.start, last
            self._plan.splices.append(Splice(start, end, ""))

    def _covers(self, start: int, end: int, first: int, last: int) -> bool:
        """Whether the range from `start` to `end` has all the words of that from `first` to `last`."""
        return not any(
            piece.kind in ("text", "atom")
            and not is_blank(self._text[max(a, piece.start) : min(b, piece.end)])
            for a, b in ((first, start), (end, last))
            for piece in self._view.between(a, b)
        )

    def _shown(self, line: Line) -> str:
        return self._view.show(self._text[line.start : line.end])


def _joined(stretches: list[Stretch]) -> Stretch:
    spans = list(stretches[0].spans)
    for before, stretch in pairwise(stretches):
        spans += [(before.end, stretch.start), *stretch.spans]
    return stretches[0]._replace(text="\n".join(stretch.text for stretch in stretches), spans=spans)
