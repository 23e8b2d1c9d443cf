"""Marks the words of a PDF page that a viewer does not show: white, covered, or cut off by their cell.

Colours and boxes only name the suspects. The page is drawn with and without them, and the pixels decide.
"""

import ctypes
import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import TYPE_CHECKING, Any

import pypdfium2.raw as raw

from localagent.documents.pdf_drawing import Drawing, in_pixels
from localagent.documents.pdf_words import PageWords, Typed, middle

if TYPE_CHECKING:
    from PIL.Image import Image

HIDDEN = "hidden"
_WHITE, _FAINT = 250, 8
_SCALE, _MAX_PIXELS = 1.5, 2_000_000


def mark_hidden(page: Any, text: PageWords, drawing: Drawing) -> None:
    """Changes `text.words`."""
    order = {_address(item): at for at, item in enumerate(drawing.texts)}

    def turn(word: Typed) -> int:
        return order.get(_address(text.object_of(word)), -1) if word.start < word.end else -1

    suspects = {at for at, item in enumerate(drawing.texts) if _is_white(item)}
    suspects |= {at for count, word in _on_fills(text, drawing) if (at := turn(word)) < count}
    suspects |= {min(map(turn, pair)) for pair in _collisions(text.words)}
    # A scanner's text is meant to be unseen, in or under its picture.
    scanned = {id(word) for box in drawing.pictures[:20] for word in text.words_in(box)} if suspects else ()
    words = [
        word
        for word in (text.words if suspects else ())
        if id(word) not in scanned and (at := turn(word)) >= 0 and at in suspects
        if _is_drawn(word, drawing.texts[at])
    ]
    if not words:
        return
    ink = _ink_of(page, [drawing.texts[at] for at in {*map(turn, words)}])
    judged = {id(word): [_judged(page, text, ink, piece) for piece in text.split(word)] for word in words}
    text.words = _out_of_the_way([piece for word in text.words for piece in judged.get(id(word), [word])])


def _address(item: Any) -> int:
    return ctypes.addressof(item.contents) if item else 0


def _is_white(item: Any) -> bool:
    red, green, blue, alpha = ctypes.c_uint(), ctypes.c_uint(), ctypes.c_uint(), ctypes.c_uint()
    raw.FPDFPageObj_GetFillColor(item, red, green, blue, alpha)
    return min(red.value, green.value, blue.value) >= _WHITE and alpha.value > 0


def _on_fills(text: PageWords, drawing: Drawing) -> Iterator[tuple[int, Typed]]:
    """Each word that shares its place with a filled box, and how many texts were drawn before that box."""
    fills = [(count, text.level(*box)) for count, box in drawing.fills if count]
    words = sorted(text.words, key=middle) if fills else []
    for count, box in fills:
        start, end = bisect_left(words, box.top, key=middle), bisect_right(words, box.bottom, key=middle)
        yield from ((count, word) for word in words[start:end] if _shared(word, box.left, box.right) > 2)


def _collisions(words: list[Typed]) -> Iterator[tuple[Typed, Typed]]:
    for one, other in pairwise(sorted(words, key=lambda word: (round(word.bottom), word.left))):
        if other.left < one.right and one.text != other.text and _overlap(one, other):
            yield one, other


def _is_drawn(word: Typed, item: Any) -> bool:
    """False where this machine may lack the font, and so draws nothing of a word that others see."""
    if raw.FPDFTextObj_GetTextRenderMode(item) != raw.FPDF_TEXTRENDERMODE_FILL:
        return False
    return (
        max(word.text, default="") < "\u0100"
        or raw.FPDFFont_GetIsEmbedded(raw.FPDFTextObj_GetFont(item)) == 1
    )


def _ink_of(page: Any, items: list[Any]) -> "Image":
    """What these text objects add to the page's picture."""
    from PIL import ImageChops

    scale = min(_SCALE, math.sqrt(_MAX_PIXELS / max(1, math.prod(page.get_size()))))
    pictures = []
    for mode in (raw.FPDF_TEXTRENDERMODE_INVISIBLE, raw.FPDF_TEXTRENDERMODE_FILL):
        for item in items:
            raw.FPDFTextObj_SetTextRenderMode(item, mode)
        bitmap = page.render(scale, may_draw_forms=False, grayscale=True)
        pictures.append(bitmap.to_pil().copy())
    return ImageChops.difference(*pictures).point(lambda change: 255 * (change > _FAINT))


def _judged(page: Any, text: PageWords, ink: "Image", word: Typed) -> Typed:
    """The word, marked if none of it shows, and narrowed if only its start does."""
    left, top, right, bottom = in_pixels(page, ink.size, text.ends(word))
    is_level = not (text.turns or page.get_rotation())
    # The box of a letter reaches into the lines above and below.
    margin = (bottom - top) // 6 * is_level
    if min(right - left, bottom - top) < 3 or not any(map(str.isalnum, word.text)):
        return word
    if not (seen := ink.crop((left, top + margin, right, bottom - margin)).getbbox()):
        word.mark = HIDDEN
    elif is_level and seen[2] < 0.8 * (right - left):
        word.right = word.left + (word.right - word.left) * seen[2] / (right - left)
    return word


def _out_of_the_way(words: list[Typed]) -> list[Typed]:
    """Make a note of hidden words that lie under others, since the two would read as one phrase."""
    shown, kept = sorted((word for word in words if not word.mark), key=middle), list[Typed]()
    for (mark, _), group in groupby(words, lambda word: (word.mark, round(word.bottom))):
        run = list(group)
        start, end = (bisect_left(shown, y, key=middle) for y in (run[0].top, run[0].bottom))
        over = [other for other in shown[start:end] if mark and any(_overlap(at, other) for at in run)]
        if not over:
            kept += run
            continue
        # What a cell cuts off follows its own start, and what was typed over follows the new text.
        host = max(over, key=lambda word: word.right)
        offset = min(abs(min(at.left for at in over) - run[0].left), abs(host.right - run[-1].right))
        if kept and kept[-1].bottom == run[0].bottom and (offset > 4 or len(run) > len(over) + 1):
            host = kept[-1]
        host.note = f"{host.note} [{HIDDEN}: {' '.join(word.text for word in run)}]".strip()
    return kept


def _shared(word: Typed, left: float, right: float) -> float:
    return min(word.right, right) - max(word.left, left)


def _overlap(one: Typed, other: Typed) -> bool:
    size = one.bottom - one.top
    return abs(middle(one) - middle(other)) < size / 2 and _shared(one, other.left, other.right) > size / 3
