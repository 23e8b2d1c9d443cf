"""Puts new paragraphs and rows in their place."""

import re

from localagent.contracts.errors import ToolError
from localagent.documents.editing.word import controls
from localagent.documents.editing.word.blocks import Blocks, beside, is_spaced, rows_from
from localagent.documents.editing.word.fields import generated
from localagent.documents.editing.word.markup import Markup, enclosing, live_runs, live_text, parent
from localagent.documents.editing.word.neighbours import Model, Neighbours
from localagent.documents.editing.word.pieces import Line, Paragraph
from localagent.documents.editing.word.planning import Added, cells_of
from localagent.documents.editing.word.touched import Touched
from localagent.documents.editing.word.view import View
from localagent.documents.markup.numbering import BULLET
from localagent.documents.package import Element, attribute, number, setting, tag, within

_FIRST = re.compile(r"\s*\(?[1aA][.)]? ")
_BEFORE_NUMBERS = ("pStyle", "keepNext", "keepLines", "pageBreakBefore", "framePr", "widowControl")


class Adder:
    def __init__(self, view: View, markup: Markup, blocks: Blocks, touched: Touched) -> None:
        self._view, self._markup, self._blocks, self._touched = view, markup, blocks, touched

    def add(self, added: Added, spot: Element | None = None) -> None:
        """Paragraphs go beside `spot`, or else beside the anchor."""
        anchor, after = added.anchor, added.after
        if spot is None and any(not field.holds_text for field in anchor.open_fields[after]):
            raise generated(anchor.open_fields[after][0])
        neighbours, row = Neighbours(self._view, anchor, outside=added.outside), anchor.line.element
        in_list, own_list = bool(anchor.label and not anchor.heading), ""
        for line in added.lines:
            if isinstance(line, Paragraph):
                self._touched.touch(new := line.element)
                model = Model(None)
            elif anchor.line.is_row and added.outside and len(values := cells_of(line)) > 1:
                row = self._add_row(anchor.line, row, values, after=after)
                continue
            else:
                model, text = neighbours.look_for(line, in_list=added.in_list)
                new, like = self._blocks.paragraph(model, text), model.like
                if like and like.label not in ("", BULLET) and not like.heading:
                    if _FIRST.match(line) and not (in_list or like.depth or self._opens_list(added)):
                        own_list = self._restarted(like)
                    self._number(new, like.depth, own_list)
                in_list = bool(like and like.label and not like.heading)
            spot = self._spot(added) if spot is None else spot
            blocks = [new]
            if model.like and is_spaced(model.like.element) and tag(spot) == "p":
                blocks.insert(not after, self._blocks.paragraph(Model(None), ""))
            for block in blocks:
                self._blocks.put(block, spot, after=after)
                spot = block if after else spot
            self._touched.touch(new, filled=False)
            self._touched.made += live_runs(new)

    def _opens_list(self, added: Added) -> bool:
        """Whether a list that is there follows the new lines at once."""
        following = self._view.paragraphs[self._view.paragraphs.index(added.anchor) + added.after :][:1]
        return any(paragraph.label and not paragraph.heading for paragraph in following)

    def _restarted(self, like: Paragraph) -> str:
        """The id of a new list that looks like that of `like`, and counts from 1."""
        word, make = self._view.word, self._markup.make
        key = word.styles.paragraph(like.style, like.element.find("{*}pPr")).listing
        lists = [found for part in word.parts("numbering") for found in within(part, "num")]
        shape = next(
            (setting(found, "abstractNumId") for found in lists if attribute(found, "numId") == key), ""
        )
        new = str(max(number(attribute(found, "numId")) for found in lists) + 1)
        start = make("lvlOverride", make("startOverride", val="1"), ilvl="0")
        lists[-1].addnext(make("num", make("abstractNumId", val=shape), start, numId=new))
        self._view.file.changing(lists[-1])
        return new

    def _number(self, paragraph: Element, depth: int, key: str) -> None:
        if key:
            markup = self._markup
            properties = markup.child(paragraph, "pPr")
            numbers = markup.child(properties, "numPr", sum(tag(c) in _BEFORE_NUMBERS for c in properties))
            numbers[:] = [markup.make("ilvl", val=str(depth)), markup.make("numId", val=key)]

    def _spot(self, added: Added) -> Element:
        """The block beside which paragraphs go: outside a table if that is meant, and outside a control."""
        anchor, after = added.anchor, added.after
        spot = anchor.element
        if added.outside and anchor.line.is_row:
            if any(live_text(row).strip() for row in rows_from(anchor.line.element, after=after)):
                raise ToolError(
                    "A new line between two rows must be a row too, with | between its cells:\n"
                    + self._view.show(self._view.text[anchor.line.start : anchor.line.end])
                )
            spot = enclosing(spot, "tbl")
        while tag(parent(spot)) == "sdtContent" and beside(spot, after=after) is None:
            spot = enclosing(spot, "sdt")
        return spot

    def _add_row(self, anchor: Line, spot: Element, values: list[str], *, after: bool) -> Element:
        """A row like its neighbour's, but not like the header's, nor like a total's before which it goes."""
        controls.check_not_repeated(anchor.element)
        table = enclosing(anchor.element, "tbl")
        rows = [line for line in self._view.lines if line.is_row and enclosing(line.element, "tbl") is table]
        at = rows.index(anchor) - (not after)
        ordinary = [row for row in rows[1:] if row.element.find("{*}trPr/{*}tblHeader") is None] or rows
        fitting = [row for row in ordinary if sum(c.element is not None for c in row.cells) > 1] or ordinary
        places = {row: index for index, row in enumerate(rows)}
        model = min(fitting, key=lambda row: (abs(places[row] - at), places[row] <= at))
        below = next((row.element for row in rows[at + 1 :]), None)
        row = self._blocks.row(model, values, below)
        (spot.addnext if after else spot.addprevious)(row)
        self._touched.touch(row, filled=False)
        self._touched.made += live_runs(row)
        return row if after else spot
