"""Chooses the paragraph whose look a new one takes, by the marks that a model put before its text."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from lxml import etree

from localagent.documents.editing.word.pieces import BOXES, Paragraph
from localagent.documents.editing.word.view import View
from localagent.documents.markup.numbering import BULLET
from localagent.documents.package import Element
from localagent.documents.word import has

HEADING = re.compile(r"(#{1,6}) +(?=\S)")
BULLETED = re.compile(r"[-*•] +(?=\S)")
_HAN = "[一二三四五六七八九十百]+"
_NEAR, _COMPARED, _SHORT = 12, 5, 80


class Model(NamedTuple):
    like: Paragraph | None
    style: str = ""
    """A built-in style's name, where no paragraph is like it."""


def label_end(label: str, text: str, *, exactly: bool = False) -> int:
    """Where a list number of the form of `label` ends at the start of `text`. 0 if there is none."""
    if label == BULLET:
        pattern = "[-*•]"
    elif exactly:
        pattern = re.escape(label)
    else:
        pattern = re.sub(rf"\d+|{_HAN}|[^\W\d\u2e80-\U0003ffff]+|.", lambda part: _form(part[0]), label)
    return found.end() if label and (found := re.match(rf"{pattern}(?:\s+|$)", text)) else 0


def _form(part: str) -> str:
    if part.isdecimal():
        return r"\d{1,3}"
    if re.fullmatch(_HAN, part):
        return _HAN
    if re.fullmatch("[a-z]|[ivxlc]+", part):
        return "(?:[a-z]|[ivxlc]+)"
    if re.fullmatch("[A-Z]|[IVXLC]+", part):
        return "(?:[A-Z]|[IVXLC]+)"
    if part in BOXES:
        return f"[{BOXES}]"
    return r"[^\W\da-zA-Z]" if len(part) == 1 and part.isalpha() and part < "\u2e80" else re.escape(part)


def usual_look(paragraph: Paragraph) -> Element | None:
    """The run properties of most of its ordinary text, or else those of its end."""
    sizes = Counter[bytes]()
    looks: dict[bytes, Element | None] = {}
    for piece in paragraph.pieces:
        if piece.is_ordinary and piece.element is not None and piece.text.strip():
            look = next(piece.element.itersiblings("{*}rPr", preceding=True), None)
            looks[key := b"" if look is None else etree.tostring(look)] = look
            sizes[key] += len(piece.text)
    return looks[sizes.most_common(1)[0][0]] if sizes else paragraph.element.find("{*}pPr/{*}rPr")


class Neighbours:
    def __init__(self, view: View, anchor: Paragraph, *, outside: bool = False) -> None:
        """With `outside`, the new paragraphs go before or after the table that holds `anchor`."""
        self._view, self._anchor = view, anchor
        self._in_table = anchor.line.is_row and not outside

    def marked(self, line: str, *, numbers: bool = True) -> tuple[Model, str] | None:
        """The look that the marks of `line` ask for, and its text without them."""
        text, depth = line.lstrip(), (len(line) - len(line.lstrip())) // 2
        if self._anchor.story.kind == "body" and (marks := HEADING.match(text)):
            text, level = text[marks.end() :], len(marks[1])
            peers = [peer for peer in self._peers() if peer.heading == level]
            # The title has the first level too, but is no model for a heading.
            title = self._view.word.styles.named("title")
            peers = [peer for peer in peers if peer.style != title]
            like = next((peer for peer in peers if label_end(peer.label, text)), next(iter(peers), None))
            if not like:
                return Model(None, f"heading {level}"), text
            return Model(like), text[label_end(like.label, text) :]
        bullet = BULLETED.match(text)
        # A date or an amount can look like a list number, so that only counts near such a list.
        near = self._peers() if bullet else islice(self._peers(), _NEAR * numbers)
        items = [peer for peer in near if label_end(peer.label, text) and (not peer.heading or not bullet)]
        if like := min(items, key=lambda item: (bool(item.heading), item.depth != depth), default=None):
            return Model(like), text[label_end(like.label, text) :]
        typed = BULLETED.match(self._anchor.text)
        if bullet and not typed and self._view.word.styles.named("list bullet") is not None:
            return Model(None, "list bullet"), text[bullet.end() :]
        return None

    def look_for(self, line: str, *, in_list: bool) -> tuple[Model, str]:
        """As `marked`, for any line. With `in_list`, the model gave no marks for list items either."""
        return self.marked(line) or (self._unmarked(line.strip(), in_list=in_list), line.strip())

    def _unmarked(self, text: str, *, in_list: bool) -> Model:
        anchor = self._anchor
        beside = anchor.line.is_row == self._in_table and not (anchor.heading or any(anchor.open_fields))
        if beside and (in_list if anchor.label else self._suits(anchor, text)):
            return Model(anchor)
        running = (
            peer for peer in self._peers() if not (peer.heading or peer.label) and self._suits(peer, text)
        )
        return Model(max(islice(running, _COMPARED), key=lambda peer: peer.end - peer.start, default=None))

    def _suits(self, paragraph: Paragraph, text: str) -> bool:
        """False for a caption, and for a heading that is only made bold, unless `text` may be another."""
        look = usual_look(paragraph)
        heading = look is not None and has(look, "b") and _may_be_heading(paragraph.text)
        return self._view.word.styles.continues(paragraph.style) and (not heading or _may_be_heading(text))

    def _peers(self) -> Iterator[Paragraph]:
        """Those of the same story, the nearest first."""
        paragraphs, anchor = self._view.paragraphs, self._anchor
        at = bisect_left(paragraphs, anchor.start, key=attrgetter("start"))
        for distance in range(len(paragraphs)):
            for index in dict.fromkeys((at - distance, at + distance)):
                if 0 <= index < len(paragraphs) and (peer := paragraphs[index]).story is anchor.story:
                    generated = any(peer.open_fields)
                    if peer.line.is_row == self._in_table and not (generated or peer.is_blank):
                        yield peer


def _may_be_heading(text: str) -> bool:
    return len(text) < _SHORT and not text.rstrip().endswith((".", "。"))
