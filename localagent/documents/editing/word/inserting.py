"""Puts new text into a paragraph, with the look that a person who typed it would expect."""

import re

from localagent.documents.editing.word import controls
from localagent.documents.editing.word.blocks import Blocks
from localagent.documents.editing.word.fields import generated
from localagent.documents.editing.word.file import WordFile
from localagent.documents.editing.word.markup import Markup, enclosing, is_in, parent, remove
from localagent.documents.editing.word.neighbours import usual_look
from localagent.documents.editing.word.pieces import BREAK, Field, Paragraph, Piece, is_blank
from localagent.documents.editing.word.touched import Touched
from localagent.documents.package import Element, tag


class Inserter:
    """Its methods give the paragraph in which the new text ends."""

    def __init__(self, file: WordFile, markup: Markup, blocks: Blocks, touched: Touched) -> None:
        self._file, self._markup, self._blocks, self._touched = file, markup, blocks, touched

    def put_for(self, pieces: list[Piece], gone: list[Field], new: str, *, unmarked: bool) -> Element:
        """Put text in the place of `pieces`, with the look of most of them.

        With `unmarked`, it is neither struck out nor hidden, even if they are.
        """
        model = max(
            pieces, key=lambda p: (p.is_ordinary and not _is_held(p) and not is_blank(p.text), len(p.text))
        )
        assert model.element is not None
        run = parent(model.element)
        look = self._markup.look(run.find("{*}rPr"), *["rFonts"] * model.symbolic)
        if model.look.placeholder:
            own = controls.part_of(enclosing(run, "sdt"), "rPr")
            look = usual_look(model.paragraph) if own is None else own
        elif unmarked and model.look.mark:
            look = self._markup.look(usual_look(model.paragraph), "strike", "dstrike", "vanish")
        alike = [p for p in pieces if p.element is not None and parent(parent(p.element)) is parent(run)]
        last = [piece for piece in alike if set(piece.fields) <= {*model.fields, *gone}][-1]
        ends = [field.code[-1] for field in last.fields if field in gone]
        assert last.element is not None
        inside = any(field not in gone for field in model.fields)
        spot, (raised, space, rest) = parent(ends[0] if ends else last.element), new.partition(" ")
        if not (model.look.rise and rest) or " " in model.text or "\n" in raised:
            return self._write(new, look, spot, after=True, in_field=inside)
        # Words that are added after an exponent are no part of it.
        tail = self._write(space + rest, usual_look(model.paragraph), spot, after=True, in_field=inside)
        self._write(raised, look, spot, after=True, in_field=inside)
        return tail

    def put_at(self, paragraph: Paragraph, offset: int, new: str, before_sign: bool) -> Element:
        """Put text between two characters. It joins a link, a field or a raised text only from within."""
        real = [piece for piece in paragraph.pieces if piece.element is not None]
        left = next((piece for piece in reversed(real) if piece.end <= offset), None)
        right = next((piece for piece in real if piece.start >= offset), None)
        adjacent = left is not None and left.end == offset
        if left and right and (shared := [f for f in left.fields if f in right.fields and not f.holds_text]):
            raise generated(shared[0])
        within_one = bool(left and right and _is_alike(left, right))
        goes_on = adjacent and left is not None and _goes_on(left, new, before_sign)
        if left and (within_one or goes_on or (left.is_ordinary and not _is_held(left))):
            return self._put_next_to(left, new, after=True)
        if right and right.is_ordinary and not _is_held(right):
            return self._put_next_to(right, new, after=False)
        if not (near := left or right):
            paragraph.element.append(marker := self._markup.make("r"))
            self._touched.touch(marker)
            tail = self._write(new, usual_look(paragraph), marker, after=True)
            remove(marker)
            return tail
        after, far = near is left, right if near is left else None
        outer = [field for field in near.fields if not (far and field in far.fields)]
        if open_ones := [field for field in outer if field in paragraph.open_fields[after]]:
            raise generated(open_ones[0])
        spot = outer[0].code[-after] if outer else near.element
        assert spot is not None
        spot = self._markup.run_of(spot) if tag(parent(spot)) == "r" else spot
        while tag(holder := parent(spot)) != "p" and not (
            far and far.element is not None and is_in(far.element, holder)
        ):
            spot = holder
        self._touched.touch(spot, filled=False)
        return self._write(new, usual_look(paragraph), spot, after=after)

    def put(self, elements: list[Element], spot: Element, *, after: bool) -> None:
        self._markup.put(elements, spot, after=after)
        self._touched.made += elements

    def _put_next_to(self, piece: Piece, new: str, *, after: bool) -> Element:
        assert piece.element is not None
        self._touched.touch(piece.element, piece)
        run = self._markup.run_of(piece.element)
        look = self._markup.look(run.find("{*}rPr"), *["rFonts"] * piece.symbolic)
        return self._write(new, look, run, after=after, in_field=bool(piece.fields))

    def _write(
        self, text: str, look: Element | None, spot: Element, *, after: bool, in_field: bool = False
    ) -> Element:
        markup, paragraph = self._markup, enclosing(spot, "p")
        held = any(is_in(c, paragraph) or controls.holds_one_value(c) for c in spot.iterancestors("{*}sdt"))
        elements, markers = [], []
        for index, line in enumerate([text] if held or in_field else text.split("\n")):
            if index:
                markers.append(marker := markup.make("r"))
                elements.append(marker)
            elements += markup.runs(line, look)
        self.put(elements, spot, after=after)
        self._touched.made = [run for run in self._touched.made if run not in markers]
        for marker in markers:
            self._file.check_free()
            self._touched.paragraphs[paragraph := self._blocks.split(marker)] = None
        return paragraph


def _holder(piece: Piece) -> Element | None:
    """The link or the control that holds it within its paragraph."""
    holders = () if piece.element is None else piece.element.iterancestors("{*}sdt", "{*}hyperlink", "{*}p")
    return next((holder if tag(holder) != "p" else None for holder in holders), None)


def _is_held(piece: Piece) -> bool:
    return _holder(piece) is not None


def _is_alike(left: Piece, right: Piece) -> bool:
    texts = left.kind == right.kind == "text" and not left.fixed and left.end == right.start
    return texts and (left.look, left.fields, _holder(left)) == (right.look, right.fields, _holder(right))


def _goes_on(left: Piece, new: str, before_sign: bool) -> bool:
    """Whether `new` lengthens the link, the control or the form field with which `left` ends."""
    if left.kind != "text" or left.look.placeholder or left.fixed or left.element is None:
        return False
    if not all(field.holds_text for field in left.fields):
        return False
    control = next(left.element.iterancestors("{*}sdt"), None)
    chosen = control is not None and any(
        controls.part_of(control, k) is not None for k in ("checkbox", "dropDownList")
    )
    typed = (control is not None and not chosen) or any(field.kind == "FORMTEXT" for field in left.fields)
    linked = bool(left.look.link or left.fields)
    return (before_sign and linked) or (typed and bool(re.match(rf"[ {BREAK}]?\w", new)))
