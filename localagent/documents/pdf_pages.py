"""A PDF's pages as text, and the pictures on them that are left to OCR."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import pypdfium2 as pdfium
import pypdfium2.raw as raw

from localagent.documents.archive import damaged, locked
from localagent.documents.content import Attachment, Document, Heading, Scan, usable_name
from localagent.documents.layout import Layout
from localagent.documents.pdf_drawing import Box, Drawing, annotations, touching
from localagent.documents.pdf_hidden import HIDDEN, mark_hidden, nudge
from localagent.documents.pdf_marks import Marks, is_stamped
from localagent.documents.pdf_words import PageWords, plain
from localagent.workspace.text import open_regular

_MAX_PAGES, _MAX_HEADINGS = 20_000, 2000
_LAYOUT_SECONDS, _LAYOUT_CHARACTERS = 45, 100_000
"""Layout gives way where it would make a file take longer, and on a page that holds more."""
_UNARRANGED = (
    "[Read without its layout, as the file is very large: columns and cells may be out of place, "
    "and comments and pictures are left out.]"
)
_XFA = (
    "This is an XFA form, whose questions and answers were not read. "
    "Ask the user to open it in Adobe Reader, and print it to a new PDF."
)
_LEAST_PICTURE, _MAX_PICTURES = 8000, 6
"""In square points. Smaller ones are logos and icons, unless they have the shape of a line of text."""
_FOR_MACHINES = (".xml", ".joboptions")
"""Attachments that are an e-invoice's second copy, or a printer's settings."""
_BACKGROUND = 800
"""A picture with a typed letter for each so many square points is only the text's background.

A scanned form that was filled in on a screen has fewer.
"""
_OUTLINED, _LETTER_CURVES = 500, 25
"""The curves of a few words that are saved as shapes, and of one such letter."""


def read_pages(path: Path, name: str) -> Iterator[Document]:
    with open_pdf(path, name) as pdf:
        yield Document((), total=len(pdf), gaps=(_XFA,) * (pdf.get_formtype() == raw.FORMTYPE_XFA_FULL))
        files = [*map(pdf.get_attachment, range(pdf.count_attachments()))]
        yield from _pages(pdf, min(len(pdf), _MAX_PAGES), files)
        yield Document((), tuple(_bookmarks(pdf)))
        yield from _attachments(files)


@contextmanager
def open_pdf(path: Path, name: str) -> Iterator[Any]:
    try:
        with open_regular(path, name) as file, closing(pdfium.PdfDocument(file)) as pdf:
            pdf.init_forms()
            yield pdf
    except pdfium.PdfiumError as error:
        is_locked = error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY)
        raise (locked if is_locked else damaged)(name) from None


def _bookmarks(pdf: Any) -> Iterator[Heading]:
    for mark in islice(pdf.get_toc(), _MAX_HEADINGS):
        if (target := mark.get_dest()) and (page := target.get_index()) is not None:
            yield Heading(mark.level + 1, mark.get_title()[:200], page + 1)


def _attachments(files: list[Any]) -> Iterator[Document]:
    """A portfolio has only a cover, and all of its documents attached."""
    taken: set[str] = set()
    for attachment in files:
        if not (name := usable_name(attachment.get_name(), taken)).lower().endswith(_FOR_MACHINES):
            try:
                yield Document((), attachments=(Attachment(name, bytes(attachment.get_data())),))
            except pdfium.PdfiumError:
                yield Document((), gaps=(f"The attachment {name} is damaged.",))


def _pinned(page: Any) -> Iterator[Any]:
    """The files behind a page's paper clips."""
    for annotation in annotations(page):
        if file := raw.FPDFAnnot_GetFileAttachment(annotation):
            yield pdfium.PdfAttachment(file, page.pdf)


def _pages(pdf: Any, count: int, files: list[Any]) -> Iterator[Document]:
    """The files that are pinned to them are added to `files`."""
    layout, end, loading, done = Layout(), time.monotonic() + _LAYOUT_SECONDS, 0.0, 0
    for index in range(count):
        start = time.monotonic()
        try:
            page = pdf[index]
        except pdfium.PdfiumError:
            if index == count - 1:
                raise
            continue
        if done < index:
            lost = f"Page {index} was" if done == index - 1 else f"Pages {done + 1}-{index} were"
            yield Document(("",) * (index - done), gaps=(f"{lost} not read: the file is damaged.",))
        done = index + 1
        with closing(page), closing(page.get_textpage()) as letters:
            loading += time.monotonic() - start
            # The first pages load slowly, and say little about the rest.
            is_late = start + loading / (index + 20) * (count - index) * 1.5 >= end
            size = letters.count_chars()
            if size > _LAYOUT_CHARACTERS or (is_late and size > 200 and not pdf.formenv):
                text, parts = f"{_UNARRANGED}\n{plain(letters.get_text_range())}", list[str]()
            else:
                text, parts = _page(page, letters, layout)
            files += _pinned(page)
            before = letters.get_text_range() if _flatten_stamps(page) else None
        if before is not None:
            text = f"{text}\n{_stamps(pdf, index, before)}".strip()
        yield Document((text,), scans=tuple(Scan(index + 1, part) for part in parts))


def _page(page: Any, letters: Any, layout: Layout, *, again: bool = False) -> tuple[str, list[str]]:
    """A page's text, and its parts that need OCR."""
    text, drawing = PageWords(letters), Drawing(page)
    if text.is_garbled:
        return "", [""]
    parts, marks = _unread(page, text, drawing), Marks(text)
    if (unpainted := mark_hidden(page, text, drawing)) and not again:
        nudge(unpainted)
        with closing(page.get_textpage()) as parted:
            return _page(page, parted, layout, again=True)
    rules = marks.add(page, drawing)
    texts = [layout.text(text.words, rules), *(Layout().text(words) for words in text.others)]
    for mark, words in groupby(text.slanted, lambda word: word.mark):
        slanted = " ".join(word.text for word in words)
        texts.append(f"[{mark}: {slanted}]" if mark else slanted)
    outside = f"[{HIDDEN}: {text.outside}]" * bool(text.outside)
    return "\n".join(filter(None, [*marks.loose, *texts, outside])), parts


def _unread(page: Any, text: PageWords, drawing: Drawing) -> list[str]:
    """The boxes of pictures that may hold text which the page lacks. An empty one is the whole page."""
    if not (drawing.pictures or drawing.curves > _OUTLINED):
        return []
    if not text.words or _is_outlined(text, drawing):
        return [""]
    found = []
    for box in sorted(touching(drawing.pictures), key=_area, reverse=True)[: 10 * _MAX_PICTURES]:
        if _area(box) < _LEAST_PICTURE and not _is_strip(box, page.get_height()):
            continue
        over = text.words_in(box)
        is_background = sum(len(word.text) for word in over) * _BACKGROUND > max(_area(box), 40 * _BACKGROUND)
        if not is_background and not text.has_ocr_layer(over):
            found.append(box)
    if len(found) > _MAX_PICTURES or sum(map(_area, found)) > 0.8 * page.get_width() * page.get_height():
        return [""]
    return [
        ",".join(f"{edge:.0f}" for edge in box) for box in sorted(found, key=lambda box: text.level(*box).top)
    ]


def _is_outlined(text: PageWords, drawing: Drawing) -> bool:
    """Whether most letters are saved as shapes. A typed footer may be added, and a logo has curves too."""
    if len(text.words) < 10:
        return drawing.curves > _OUTLINED
    return drawing.curves > max(10 * _OUTLINED, _LETTER_CURVES * sum(len(word.text) for word in text.words))


def _is_strip(box: Box, page_height: float) -> bool:
    """Whether it is like a pasted line or two of text. In the margins, that is a firm's name."""
    left, bottom, right, top = box
    is_line = top - bottom >= 8 and right - left > max(100, 4 * (top - bottom))
    return is_line and bottom > 0.1 * page_height and top < 0.88 * page_height


def _area(box: Box) -> float:
    return (box[2] - box[0]) * (box[3] - box[1])


def _flatten_stamps(page: Any) -> bool:
    """Make stamps and signatures part of the page, in memory alone, so that their text can be read."""
    if not any([is_stamped(annotation, page.formenv) for annotation in annotations(page)]):  # noqa: C419 - closes each
        return False
    for annotation in annotations(page):
        if not is_stamped(annotation, page.formenv):
            raw.FPDFAnnot_SetFlags(annotation, raw.FPDF_ANNOT_FLAG_HIDDEN)
    return bool(raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY) == raw.FLATTEN_SUCCESS)


def _stamps(pdf: Any, index: int, before: str) -> str:
    """The words that a page gained by `_flatten_stamps`."""
    with closing(pdf[index]) as page, closing(page.get_textpage()) as letters:
        old, new = Counter(plain(before).split()), []
        for word in plain(letters.get_text_range()).split():
            old[word] -= 1
            new += [word] * (old[word] < 0)
    return f"[stamp: {' '.join(new)}]" * bool(new)
