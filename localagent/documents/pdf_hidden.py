"""Marks the words of a PDF page that a viewer does not show.

They are white, transparent, covered, clipped, or in a layer that is switched off. Colours and boxes only name
the suspects. The page is drawn with and without them, and the pixels decide.
"""

import ctypes
import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby, pairwise
from typing import TYPE_CHECKING, Any

import pypdfium2.raw as raw

from localagent.documents.pdf_drawing import Box, Drawing, address, bounds, in_pixels, touching
from localagent.documents.pdf_words import PageWords, Typed, middle

if TYPE_CHECKING:
    from PIL.Image import Image

HIDDEN = "hidden"
_WHITE, _FAINT = 250, 8
_SCALE, _MAX_PIXELS = 1.5, 2_000_000
_MAX_SAMPLES = 30
"""With more groups than this, it is quicker to draw the whole page."""
_TWINS = 5
"""PDFium reads a text once if one of the next few objects repeats it in the same place."""
_PAINTED = (raw.FPDF_TEXTRENDERMODE_FILL, raw.FPDF_TEXTRENDERMODE_STROKE, raw.FPDF_TEXTRENDERMODE_FILL_STROKE)


def mark_hidden(page: Any, text: PageWords, drawing: Drawing) -> list[Any]:
    """Changes the words of `text`. Returns the text objects that would not show wherever they stood."""
    items, order = drawing.texts, dict[int, int]()

    def turn(word: Typed, *, last: bool = False) -> int:
        if not order:
            order.update((address(item), at) for at, item in enumerate(items))
        return order.get(address(text.object_of(word, last=last)), -1) if word.start < word.end else -1

    covered, unpainted = _pale(items)
    covered |= {at for count, word in _on_fills(text, drawing) if (at := turn(word)) < count}
    covered |= {min(map(turn, pair)) for pair in _collisions(text.words)}
    unpainted |= drawing.clipped
    if not (covered or unpainted or drawing.groups):
        return []
    # A scanner's text is meant to be unseen, in or under its picture.
    pictures = touching(drawing.pictures)[:20]
    starts: dict[int, list[Typed]] = {}
    for word in chain(text.words, *text.others, text.slanted):
        starts.setdefault(turn(word), []).append(word)

    def words_of(turns: Iterable[int]) -> Iterator[Typed]:
        words = (word for at in turns if at >= 0 for word in starts.get(at, ()) if _is_drawn(word, items[at]))
        return (word for word in words if not (pictures and _is_on(text.box_of(word), pictures)))

    for group in drawing.groups.values():
        if sample := next((word for word in words_of(group) if word.text[:1].isalnum()), None):
            is_sampled = len(drawing.groups) <= _MAX_SAMPLES
            if not (is_sampled and _shows(page, items[turn(sample)], text.box_of(sample))):
                unpainted.update(group)
    level, judged = {*map(id, text.words)}, dict[int, list[Typed]]()
    # Each kind is drawn apart, or text that shows would lend its ink to a layer that lies over it unseen.
    for suspects, words in (
        (covered - unpainted, [word for word in words_of(covered - unpainted) if id(word) in level]),
        (unpainted, [word for word in words_of(unpainted) if turn(word, last=True) in unpainted]),
    ):
        if words:
            ink = _ink_of(page, [*_with_twins(items, suspects - {-1}, starts.__contains__)])
            for word in words:
                is_level = id(word) in level and not (text.turns or page.get_rotation())
                judged[id(word)] = [_judged(page, text, ink, piece, is_level) for piece in text.split(word)]
    for words in (text.words, *text.others, text.slanted) if judged else ():
        pieces = [piece for word in words for piece in judged.get(id(word), [word])]
        words[:] = pieces if words is text.slanted else _out_of_the_way(pieces)
    return [
        items[at]
        for at in unpainted - drawing.clipped
        if {judged.get(id(word), [word])[0].mark for word in starts.get(at, ())} == {HIDDEN}
    ]


def nudge(items: list[Any]) -> None:
    """In memory alone. PDFium drops a letter where the same one stands already, even an unseen one."""
    for item in items:
        left, bottom, right, top = bounds(item)
        raw.FPDFPageObj_Transform(item, 1, 0, 0, 1, min(right - left, top - bottom) / 6, 0)


def _pale(items: list[Any]) -> tuple[set[int], set[int]]:
    """Those that are white, and those that are transparent."""
    red, green, blue, alpha = colour = [ctypes.c_uint() for _ in range(4)]
    into, white, clear = [*map(ctypes.pointer, colour)], set[int](), set[int]()
    for at, item in enumerate(items):
        if raw.FPDFPageObj_GetFillColor(item, *into):
            if alpha.value <= _FAINT:
                clear.add(at)
            elif red.value >= _WHITE and min(green.value, blue.value) >= _WHITE:
                white.add(at)
    return white, clear


def _is_on(box: Box, pictures: list[Box]) -> bool:
    return any(box[0] < at[2] and at[0] < box[2] and box[1] < at[3] and at[1] < box[3] for at in pictures)


def _with_twins(items: list[Any], turns: set[int], is_read: Callable[[int], bool]) -> Iterator[Any]:
    for at in turns:
        yield items[at]
        for later in range(at + 1, min(at + 1 + _TWINS, len(items))):
            if later not in turns and not is_read(later) and bounds(items[later]) == bounds(items[at]):
                yield items[later]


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
    if raw.FPDFTextObj_GetTextRenderMode(item) not in _PAINTED:
        return False
    return (
        max(word.text, default="") < "\u0100"
        or raw.FPDFFont_GetIsEmbedded(raw.FPDFTextObj_GetFont(item)) == 1
    )


def _without_and_with(page: Any, items: list[Any], **how: Any) -> Iterator[Any]:
    for is_active in (False, True):
        for item in items:
            raw.FPDFPageObj_SetIsActive(item, is_active)
        yield page.render(may_draw_forms=False, grayscale=True, **how)


def _shows(page: Any, item: Any, box: Box) -> bool:
    """Whether a text object leaves any ink in a box. So small a part of the page is quickly drawn."""
    width, height = (int(side) for side in page.get_size())
    left, top, right, bottom = in_pixels(page, (width, height), box)
    if not 0 < (right - left) * (bottom - top) < _MAX_PIXELS:
        return False
    crop = left, height - bottom, width - right, top
    without, whole = _without_and_with(page, [item], crop=crop, draw_annots=False)
    return bytes(without.buffer) != bytes(whole.buffer)


def _ink_of(page: Any, items: list[Any]) -> "Image":
    """What these text objects add to the page's picture."""
    from PIL import ImageChops

    scale = min(_SCALE, math.sqrt(_MAX_PIXELS / max(1, math.prod(page.get_size()))))
    pictures = [bitmap.to_pil().copy() for bitmap in _without_and_with(page, items, scale=scale)]
    return ImageChops.difference(*pictures).point(lambda change: 255 * (change > _FAINT))


def _judged(page: Any, text: PageWords, ink: "Image", word: Typed, is_level: bool) -> Typed:
    """The word, marked if none of it shows, and narrowed if only its start does."""
    left, top, right, bottom = in_pixels(page, ink.size, text.box_of(word))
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
