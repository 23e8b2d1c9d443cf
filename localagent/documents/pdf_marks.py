"""Puts among a PDF page's words what a viewer shows with them: struck text, comments, and a form's values."""

import ctypes
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import pypdfium2.raw as raw

from localagent.documents.layout import Rule
from localagent.documents.layout.lines import BOXES
from localagent.documents.pdf_drawing import Drawing, annotations, box_of
from localagent.documents.pdf_hidden import HIDDEN
from localagent.documents.pdf_words import PageWords, Typed, middle

STRUCK = "struck out"
_MARKS = {
    raw.FPDF_ANNOT_STRIKEOUT: STRUCK,
    raw.FPDF_ANNOT_HIGHLIGHT: "highlighted",
    raw.FPDF_ANNOT_UNDERLINE: "underlined",
    raw.FPDF_ANNOT_SQUIGGLY: "underlined",
    raw.FPDF_ANNOT_REDACT: "marked for redaction",
}
_TICKED = (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON)
_CHOSEN = (raw.FPDF_FORMFIELD_COMBOBOX, raw.FPDF_FORMFIELD_LISTBOX)
_PASSWORD = 1 << 13
_TICKS = frozenset("xX✓✔✕✖✗✘×")
_MAX_ADDRESS = 300


class Marks:
    """Changes `text.words`."""

    def __init__(self, text: PageWords) -> None:
        self._text = text
        self._sorted: list[Typed] = []
        self._cut: dict[int, list[Typed]] = {}
        self._added: list[Typed] = []
        self._notes: list[tuple[Rule, str]] = []
        self._linked = ""
        self.loose: list[str] = []
        """Comments that stand beside no text."""

    def add(self, page: Any, drawing: Drawing) -> list[Rule]:
        """Mark the words, and return the rules that strike none out."""
        rules = [self._text.level(*rule) for rule in drawing.rules]
        if not (rules or drawing.edges or drawing.squares or raw.FPDFPage_GetAnnotCount(page)):
            return rules
        self._sorted = sorted(self._text.words, key=middle)
        rules = [rule for rule in rules if not self._strike(rule)]
        for annotation in annotations(page):
            self._annotation(annotation, page.formenv, page.pdf)
        self._drawn_boxes(drawing)
        if self._cut:
            self._text.words = [piece for word in self._text.words for piece in self._pieces(word)]
        self._text.words += self._added
        for box, note in self._notes:
            self._attach(box, note)
        return rules + [self._text.level(*edge) for edge in drawing.edges]

    def _pieces(self, word: Typed) -> Iterator[Typed]:
        if id(word) not in self._cut:
            yield word
        for piece in self._cut.get(id(word), ()):
            yield from self._pieces(piece)

    def _between(self, top: float, bottom: float) -> list[Typed]:
        """The words whose middles lie between two heights."""
        start, end = (bisect_left(self._sorted, y, key=middle) for y in (top, bottom))
        return [piece for word in self._sorted[start:end] for piece in self._pieces(word)]

    def _mark(self, words: list[Typed], box: Rule, mark: str) -> list[Typed]:
        marked = []
        for word in words:
            if word.left < box.right and box.left < word.right:
                pieces = self._text.within(word, box.left, box.right)
                if pieces[0][1] is not word:
                    self._cut[id(word)] = [piece for _, piece in pieces]
                marked += [piece for inside, piece in pieces if inside]
        for word in marked:
            word.mark = word.mark if word.mark in (STRUCK, HIDDEN) or not mark else mark
        return marked

    def _strike(self, rule: Rule) -> bool:
        """Mark the words that a rule runs through, unless it is a chart's or a table's that happens to."""
        y, length = middle(rule), rule.right - rule.left
        if length < rule.bottom - rule.top:
            return False
        words = [
            word
            for word in self._between(y - 12, y + 12)
            if word.left < rule.right
            and rule.left < word.right
            and 0.35 < (y - word.top) / (word.bottom - word.top) < 0.7
        ]
        if not any(word.text.strip("_.") for word in words):
            return False
        left, right = min(word.left for word in words), max(word.right for word in words)
        reach = 2 * (words[0].bottom - words[0].top)
        fits = left - rule.left < reach and rule.right - right < reach
        return (fits or right - left > 0.7 * length) and bool(self._mark(words, rule, STRUCK))

    def _annotation(self, annotation: Any, form: Any, pdf: Any) -> None:
        kind, box = raw.FPDFAnnot_GetSubtype(annotation), self._text.level(*box_of(annotation))
        if kind == raw.FPDF_ANNOT_WIDGET:
            self._fill(box, _value(annotation, form))
            return
        if kind == raw.FPDF_ANNOT_LINK:
            self._link(box, _address(annotation, pdf))
            return
        if kind == raw.FPDF_ANNOT_POPUP:
            return
        said = _string(raw.FPDFAnnot_GetStringValue, annotation, b"Contents")
        if kind == raw.FPDF_ANNOT_STAMP and not said:
            # A standard stamp has a name, and often no text of its own.
            name = _string(raw.FPDFAnnot_GetStringValue, annotation, b"Name").removeprefix("SB")
            said = name * name.isalpha()
        elif kind == raw.FPDF_ANNOT_CARET and said:
            said = f"insert {said}"
        author = _string(raw.FPDFAnnot_GetStringValue, annotation, b"T")
        label = "stamp" if kind == raw.FPDF_ANNOT_STAMP else "comment"
        note = f"[{label}: {said}{f' ({author})' * bool(author)}]" * bool(said)
        marked = [
            word
            for part in (self._stretches(annotation) or [box] if kind in _MARKS else ())
            for word in self._mark(self._between(part.top, part.bottom), part, _MARKS[kind])
        ]
        if marked and note:
            # Some programs copy the marked text into the comment.
            if said.replace(" ", "") != "".join(word.text for word in marked).replace(" ", ""):
                marked[-1].note = f"{marked[-1].note} {note}".strip()
        elif note:
            self._notes.append((box, note))

    def _link(self, box: Rule, address: str) -> None:
        """Put the address after its words, unless they spell it. A link over two lines comes twice."""
        if not address or address == self._linked:
            return
        words = [
            word
            for word in self._between(box.top, box.bottom)
            if word.left < box.right - 1 and box.left + 1 < word.right
        ]
        self._linked, text = address, "".join(word.text for word in words).lower()
        is_spelled = re.search(r"[.@/]\w", text) and text.strip(".,;()<>")[:20] in address.lower()
        if not is_spelled and (words := self._mark(words, box, "")):
            last = max(words, key=lambda word: word.right)
            shown = address if len(address) <= _MAX_ADDRESS else f"{address[:_MAX_ADDRESS]}…"
            last.note = f"{last.note} ({shown})".strip()

    def _stretches(self, annotation: Any) -> list[Rule]:
        """The parts of lines that an annotation marks."""
        found, quad = [], raw.FS_QUADPOINTSF()
        for at in range(raw.FPDFAnnot_CountAttachmentPoints(annotation)):
            raw.FPDFAnnot_GetAttachmentPoints(annotation, at, quad)
            xs, ys = (quad.x1, quad.x2, quad.x3, quad.x4), (quad.y1, quad.y2, quad.y3, quad.y4)
            found.append(self._text.level(min(xs), min(ys), max(xs), max(ys)))
        return found

    def _fill(self, box: Rule, value: str) -> None:
        """Put a field's value on the line of its label, in place of the blank that it covers."""
        if not value:
            return
        beside = self._between(box.top - 3, box.bottom + 3)
        for word in beside:
            is_covered = (
                word.left < box.right and box.left < word.right and box.top < middle(word) < box.bottom
            )
            if is_covered and (not word.text.strip("_.") or word.text == "[ ]" or word.text == value):
                self._cut[id(word)] = []
        # A label above the box, or in its top corner, belongs to another line.
        labels = [word for word in beside if word.right <= box.left + 3 or word.left >= box.right - 3]
        line = box.top + min(box.bottom - box.top, 24) / 2
        size = min(10, box.bottom - box.top) or 10
        top, bottom = line - size / 2, line + size / 2
        if labels:
            label = min(labels, key=lambda word: _distance(word, box) + 4 * abs(middle(word) - line))
            top, bottom = label.top, label.bottom
        # A value is about half an em a letter wide, but one inside a sentence must reach the next word.
        is_inline = value in BOXES or any(-3 < word.left - box.right < size for word in labels)
        right = box.right if is_inline else min(box.right, box.left + (bottom - top) * (len(value) + 1) / 2)
        self._added.append(Typed(value, box.left, top, right, bottom))

    def _drawn_boxes(self, drawing: Drawing) -> None:
        """Read the check boxes of a printed form. With no tick on the page, its squares may be anything."""
        ticks = [self._text.level(*tick) for tick in drawing.ticks]
        found = []
        for box in dict.fromkeys(self._text.level(*square) for square in drawing.squares[:300]):
            words = [word for word in self._between(box.top, box.bottom) if _is_inside(word, box)]
            is_field = any(_is_inside(word, box) for word in self._added)
            if not is_field and all(word.text in _TICKS for word in words):
                found.append((box, words, bool(words) or any(_is_inside(tick, box) for tick in ticks)))
        for box, words, is_ticked in found if any(is_ticked for *_, is_ticked in found) else ():
            self._cut |= {id(word): [] for word in words}
            if not any(_is_inside(word, box) for word in self._added):
                self._fill(box, "[x]" if is_ticked else "[ ]")

    def _attach(self, box: Rule, note: str) -> None:
        """Put a comment after the phrase beside it, or else after the nearest one above it."""
        words = self._text.words
        above = [at for at, word in enumerate(words) if word.top < min(box.bottom, box.top + 24)]
        if not above:
            self.loose.append(note)
            return
        at = min(above, key=lambda at: _distance(words[at], box) + 20 * max(0, box.top - middle(words[at])))
        for last, word in pairwise(words[at:]):
            size = word.bottom - word.top
            if abs(word.bottom - last.bottom) > size / 2 or abs(word.left - last.right) > size:
                break
            at += 1
        words[at].note = f"{words[at].note} {note}".strip()


def is_stamped(annotation: Any, form: Any) -> bool:
    """Whether it is a stamp or a signature, whose words are only in its appearance."""
    kind = raw.FPDFAnnot_GetSubtype(annotation)
    if kind == raw.FPDF_ANNOT_WIDGET and form:
        return bool(raw.FPDFAnnot_GetFormFieldType(form, annotation) == raw.FPDF_FORMFIELD_SIGNATURE)
    return kind in (raw.FPDF_ANNOT_STAMP, raw.FPDF_ANNOT_WATERMARK)


def _address(link: Any, pdf: Any) -> str:
    """Empty for a link to a place in the file."""
    action = raw.FPDFLink_GetAction(raw.FPDFAnnot_GetLink(link))
    buffer = ctypes.create_string_buffer(size := raw.FPDFAction_GetURIPath(pdf, action, None, 0))
    raw.FPDFAction_GetURIPath(pdf, action, buffer, size)
    return "".join(buffer.value.decode(errors="replace").split())


def _value(field: Any, form: Any) -> str:
    """What a form's field shows."""
    kind = raw.FPDFAnnot_GetFormFieldType(form, field) if form else -1
    state = _string(raw.FPDFAnnot_GetStringValue, field, b"AS")
    if kind in _TICKED or (kind < 0 and state):
        return "[x]" if (state != "Off" if state else raw.FPDFAnnot_IsChecked(form, field)) else "[ ]"
    if kind < 0:
        return _string(raw.FPDFAnnot_GetStringValue, field, b"V")
    if kind == raw.FPDF_FORMFIELD_SIGNATURE:
        return "[signature]" * bool(raw.FPDFAnnot_HasKey(field, b"V"))
    if kind in _CHOSEN:
        options = range(raw.FPDFAnnot_GetOptionCount(form, field))
        if chosen := [at for at in options if raw.FPDFAnnot_IsOptionSelected(form, field, at)]:
            return ", ".join(_string(raw.FPDFAnnot_GetOptionLabel, form, field, at) for at in chosen)
    value = _string(raw.FPDFAnnot_GetFormFieldValue, form, field) * (kind != raw.FPDF_FORMFIELD_PUSHBUTTON)
    return "*" * len(value) if raw.FPDFAnnot_GetFormFieldFlags(form, field) & _PASSWORD else value


def _string(get: Callable[..., int], *arguments: Any) -> str:
    """A string that PDFium writes to a buffer, on one line."""
    buffer = ctypes.create_string_buffer(size := get(*arguments, None, 0))
    get(*arguments, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), size)
    return " ".join(buffer.raw[:-2].decode("utf-16-le", "replace").split())


def _distance(word: Typed, box: Rule) -> float:
    return max(0, box.left - word.right, word.left - box.right)


def _is_inside(word: Typed | Rule, box: Rule) -> bool:
    return box.left < (word.left + word.right) / 2 < box.right and box.top < middle(word) < box.bottom
