"""A PDF page's words with their boxes.

Calls into PDFium are slow, so most words are measured by their first and last letters alone.
"""

import ctypes
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from statistics import median
from typing import Any
from unicodedata import normalize

import pypdfium2.raw as raw

from localagent.documents.layout import Rule, Word
from localagent.documents.layout.lines import RTL, UNSPACED, Rules, phrases_of
from localagent.documents.markup.symbols import TICKED, UNTICKED, drawn
from localagent.documents.pdf_accents import with_accents

_NO_LETTERS = "".join(chr(code) for code in range(1, 32) if chr(code) not in "\x02\t\r\n")
"""What PDFium gives for a shape whose font does not say which letter it is."""
_LOOK_ALIKES = {chr(code): normalize("NFKC", chr(code)) for code in range(0x2F00, 0x2FD6)} | dict(
    zip(
        "⺟⺠⻁⻄⻅⻆⻉⻋⻑⻓⻔⻘⻙⻚⻛⻜⻝⻢⻣⻤⻥⻦⻧⻨⻩⻫⻬⻭⻮⻯⻰⻲⻳",
        "母民虎西见角贝车長长门青韦页风飞食马骨鬼鱼鸟卤麦黄斉齐歯齿竜龙亀龟",
        strict=True,
    )
)
"""Where a font has one shape for a Chinese character and a dictionary's radical, a file may name either."""
_SHOWN = str.maketrans(
    {"ﬀ": "ff", "ﬁ": "fi", "ﬂ": "fl", "ﬃ": "ffi", "ﬄ": "ffl", "☐": UNTICKED, "☑": TICKED, "☒": TICKED}
    # PDFium puts one of these in place of a hyphen that ends a line, and joins the lines.
    | {"\x02": "-", "\ufffe": "-", "\0": "", "\u2011": "-"}
    | dict.fromkeys(_NO_LETTERS, "\ufffd")
    | _LOOK_ALIKES
)
_WORD = re.compile(r"\.{5,}|_{3,}|(?:[^ \t\r\n\x02\ufffe._]+|\.(?!\.{4})|_(?!__))+[\x02\ufffe]?|[\x02\ufffe]")
_UNBLANK = re.compile(r"[^\0](?:.*[^\0])?")
_PROSE = re.compile(
    r"(?:^|(?<=[\x02\ufffe]))\S+ (?=\w)([^\r\n\x02\ufffe_]{40,200}[^\s\x02\ufffe]) (?=\S)", re.M
)
"""A long line, and its middle: all but its first and last words."""
_NOT_PROSE = re.compile(r"[A-Z\d\u0590-\u08ff\uf020-\uf0ff]|(?<= ) |(?<=\.) ?\.")
_MAY_BE_RAISED = re.compile(r"\d.|.\d")
_MAY_FLOAT = re.compile(r"^[0-9](?=[^\W\d])|[0-9](?=⁄|\W*$)")
"""A digit that may be a note's mark, a power or a numerator."""
_UNMAPPED = re.compile(f"[{_NO_LETTERS}\ufffd\ue000-\uefff]")
_HAN_OR_KANA = re.compile("[\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]")
_ALEF_LAM = re.compile("[\u0622\u0623\u0625\u0627]\u0644")
_SYMBOL = re.compile("[\uf020-\uf0ff]")
"""The codes of fonts that draw signs in place of letters."""
_FONT = re.compile(r"(Wingdings|Webdings|Symbol) ?([23])?")
_SLANTED = -1


@dataclass(slots=True)
class Typed(Word):
    """A word, and its range among the page's characters."""

    start: int = 0
    end: int = 0


class PageWords:
    """`words` run the way most of the page does, turned so that they are level. `others` run other ways."""

    def __init__(self, letters: Any) -> None:
        self._page = letters.raw
        self._box, self._matrix = raw.FS_RECTF(), raw.FS_MATRIX()
        self._x, self._y = ctypes.c_double(), ctypes.c_double()
        self._ink = [ctypes.c_double() for _ in range(4)]
        self._text = with_accents(self._page, _characters(letters))
        self._slopes: list[float] = []
        self.turns = 0
        """The quarter turns by which the text runs against the clock."""
        by_turns: dict[int, list[Typed]] = defaultdict(list)
        shown, outside = letters.page.get_bbox(), list[str]()
        frames = {turns: _turned(turns, *shown) for turns in (_SLANTED, 0, 1, 2, 3)}
        for turns, word in self._measured():
            if _meets(word, frames[turns]):
                by_turns[turns].append(word)
            else:
                outside.append(" " * (not word.attached) + word.text)
        self.outside = "".join(outside).strip()
        """What lies beyond the page's edges, such as the other half of a sheet that was cut in two."""
        slanted = by_turns.pop(_SLANTED, [])
        if not self._text.isascii() and _is_vertical(by_turns[0]):
            by_turns[3] += map(_laid_down, by_turns.pop(0))
        self.turns = max(by_turns, key=lambda turns: len(by_turns[turns]), default=0)
        self.words = by_turns.pop(self.turns, [])
        upward = by_turns.pop((self.turns + 1) % 4, [])
        if headings := _headings(upward, self.words):
            self.words += headings
        self.others = [*by_turns.values(), *[upward] * bool(upward and not headings)]
        self.slanted = slanted
        """Such as a watermark."""
        self._slope = median(self._slopes) if len(self._slopes) * 2 > len(self.words) else 0
        for word in self.words if self._slope else ():
            word.top, word.bottom = word.top + word.left * self._slope, word.bottom + word.left * self._slope
        self._part_cells()
        if _HAN_OR_KANA.search(self._text):
            self._close_up_scripts()

    @property
    def is_garbled(self) -> bool:
        """Whether the fonts do not say which letters they draw."""
        return len(_UNMAPPED.findall(self._text)) > max(4, len(self._text) / 12)

    def level(self, left: float, bottom: float, right: float, top: float) -> Rule:
        """A box of the page, in the coordinates of `words`."""
        box = _turned(self.turns, left, bottom, right, top)
        drop = box.left * self._slope
        return Rule(box.left, box.top + drop, box.right, box.bottom + drop) if drop else box

    def words_in(self, box: tuple[float, float, float, float]) -> list[Typed]:
        area = self.level(*box)
        return [word for word in self.words if _meets(word, area)]

    def has_ocr_layer(self, words: list[Typed]) -> bool:
        """Whether any of these words is invisible, as those are that a scanner lays over its picture."""
        modes = (raw.FPDFTextObj_GetTextRenderMode(self.object_of(word)) for word in words)
        return raw.FPDF_TEXTRENDERMODE_INVISIBLE in modes

    def object_of(self, word: Typed, *, last: bool = False) -> Any:
        """The text object that draws the word's first letter, or its last."""
        return raw.FPDFText_GetTextObject(self._page, word.end - 1 if last else word.start)

    def box_of(self, word: Typed) -> tuple[float, float, float, float]:
        """Around the word's first and last letters, on the page."""
        left, bottom, right, top = zip(self._bounds(word.start), self._bounds(word.end - 1), strict=True)
        return min(left), min(bottom), max(right), max(top)

    def split(self, word: Typed) -> list[Typed]:
        """The single words of a stretch of prose that was measured as one."""
        if " " not in self._text[word.start : word.end]:
            return [word]
        return [self._word(*span)[1] for span in self._single(word.start, word.end)]

    def within(self, word: Typed, left: float, right: float) -> list[tuple[bool, Typed]]:
        """A word cut where it enters and leaves a stretch of its line, and whether each piece is inside."""
        reach = (word.bottom - word.top) / 5
        is_whole = left - reach <= word.left and word.right <= right + reach
        if is_whole or word.start == word.end or RTL.search(word.text):
            return [(left <= (word.left + word.right) / 2 <= right, word)]
        boxes = [
            (at, _turned(self.turns, *self._bounds(at)))
            for at in range(word.start, word.end)
            if self._text[at] not in " \0"
        ]
        pieces: list[tuple[bool, Typed]] = []
        for inside, group in groupby(boxes, lambda at: left <= (at[1].left + at[1].right) / 2 <= right):
            run = list(group)
            (start, first), (end, last) = run[0], run[-1]
            text = _shown(self._text[start : end + 1])
            attached = self._text[start - 1] != " " if pieces else word.attached
            piece = replace(word, text=text, left=first.left, right=last.right, attached=attached)
            piece.start, piece.end = start, end + 1
            pieces.append((inside, piece))
        return pieces

    def _spans(self) -> Iterator[tuple[int, int]]:
        """The ranges of the words. The middle of a line of plain prose counts as one, which saves time."""
        densities = {}
        for match in _PROSE.finditer(self._text):
            start, end = match.span(1)
            if len(_NOT_PROSE.findall(match[1])) * 12 < end - start and self._is_one_run(start, end):
                turns, size, _ = self._type(start)
                width = self._bounds(end - 1)[2] - self._bounds(start)[0]
                if not turns and size:
                    densities[start, end] = width / size / (end - start)
        # A line that holds a gap is wider for its letters than the others.
        widest = min(median(densities.values()) * 1.08, 0.56) if len(densities) >= 5 else 0
        done = 0
        for (start, end), density in densities.items():
            if 0 < density < widest:
                yield from self._single(done, start)
                yield start, (done := end)
        yield from self._single(done, len(self._text))

    def _single(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        """The ranges of single words, without the blanks that accents left at their ends."""
        matches = _WORD.finditer(self._text, start, end)
        if self._text.find("\0", start, end) >= 0:
            matches = filter(None, (_UNBLANK.search(self._text, *match.span()) for match in matches))
        return (match.span() for match in matches)

    def _measured(self) -> Iterator[tuple[int, Typed]]:
        page, box, measure = self._page, self._box, raw.FPDFText_GetLooseCharBox
        into, stop = ctypes.byref(box), -1
        # Letters whose boxes have the same top and bottom have the same baseline and size.
        levels: dict[tuple[float, float], tuple[float, float] | None] = {}
        for start, end in self._spans():
            text = self._text[start:end]
            measure(page, start, into)
            left, heights = box.left, (box.top, box.bottom)
            if not (level := levels.get(heights)):
                level = levels[heights] = self._level_of(start, box)
            measure(page, end - 1, into)
            right, heights = box.right, (box.top, box.bottom)
            if not (last := levels.get(heights)):
                last = levels[heights] = self._level_of(end - 1, box)
            if (
                level
                and level == last
                and 0 < right - left < (end - start) * (level[1] - level[0]) * 1.2
                and (text.isalpha() or not _MAY_BE_RAISED.search(text) or self._is_one_run(start, end))
                and (text.isalpha() or not self._has_lifted(text, start))
                and (text.isascii() or not (RTL.search(text) or _SYMBOL.search(text)))
            ):
                text = text if text.isascii() and text.isprintable() else _shown(text)
                yield (
                    0,
                    Typed(text, left, level[0], right, level[1], True, start == stop, start=start, end=end),
                )
            else:
                for run in self._runs(start, end):
                    turns, word = self._word(*run)
                    word.attached = run[0] == stop or run[0] > start
                    yield turns, word
            stop = end

    def _level_of(self, at: int, box: Any) -> tuple[float, float] | None:
        """The top and bottom of a letter's type, if it stands upright."""
        turns, size, slope = self._type(at)
        if turns or abs(slope) > 0.001 or not _is_credible(size, box.right - box.left, box.top - box.bottom):
            return None
        raw.FPDFText_GetCharOrigin(self._page, at, self._x, self._y)
        top = -self._y.value - size * 0.8
        return top, top + size

    def _part_cells(self) -> None:
        """Set a figure apart from the text of the next cell, which a spreadsheet prints right behind it."""
        words, is_guessed = self.words, self._has_guessed_space
        spaced = [word for word in words[:200] if self._text[word.start - 1] == " "]
        if all(map(is_guessed, spaced)):
            return
        for last, word in pairwise(words):
            if last.text[-1:].isdigit() and word.text[:1].isalnum() and not UNSPACED.match(word.text):
                is_alike = last.bottom == word.bottom and word.start == last.end + 1
                word.apart = is_alike and is_guessed(word)

    def _close_up_scripts(self) -> None:
        """Typesetting leaves a quarter of an em around the figures in 2024年3月, which is no space."""
        for last, word in pairwise(self.words):
            is_near = abs(word.left - last.right) < 0.3 * (word.bottom - word.top)
            if is_near and len(_HAN_OR_KANA.findall(last.text[-1:] + word.text[:1])) == 1:
                word.attached |= word.start == last.end + 1 and self._has_guessed_space(word)

    def _has_guessed_space(self, word: Typed) -> bool:
        """PDFium guesses a space where the file has only a gap. Some files have no others."""
        return bool(raw.FPDFText_IsGenerated(self._page, word.start - 1) == 1)

    def _is_one_run(self, start: int, end: int) -> bool:
        return end - start < 3 or raw.FPDFText_CountRects(self._page, start, end - start) == 1

    def _runs(self, start: int, end: int) -> list[tuple[int, int]]:
        """The parts of a word that each have one baseline, and no wide gap."""
        turns, size, _ = self._type(start)
        left, bottom, right, top = self._bounds(start)
        size = max(size, min(right - left, top - bottom))
        if turns == _SLANTED or end - start == 1 or RTL.search(self._text, start, end):
            return [(start, end)]
        origins = [(at, self._origin(at, turns)) for at in range(start, end) if self._text[at] != "\0"]
        cuts = [
            at
            for (_, last), (at, origin) in pairwise(origins)
            if abs(origin.top - last.top) > size / 8 or origin.left - last.left > size * 1.7
        ]
        return list(pairwise([start, *cuts, end]))

    def _word(self, start: int, end: int) -> tuple[int, Typed]:
        turns, size, slope = self._type(start)
        first, last = (_turned(turns, *self._bounds(at)) for at in (start, end - 1))
        if not _is_credible(size, first.right - first.left, first.bottom - first.top):
            size = max(first.bottom - first.top, first.right - first.left, 0.1)
        self._slopes += [slope] * (abs(slope) > 0.001 and turns != _SLANTED)
        left, right = min(first.left, last.left), max(first.right, last.right)
        top = self._origin(start, turns).top - size * 0.8
        return turns, Typed(
            self._spelled(start, end), left, top, right, top + size, True, start=start, end=end
        )

    def _spelled(self, start: int, end: int) -> str:
        text = self._text[start:end]
        if text.isascii():
            return _shown(text)
        # PDFium turns round the two letters of an Arabic ligature, which have one box.
        for pair in _ALEF_LAM.finditer(text):
            if self._bounds(start + pair.start()) == self._bounds(start + pair.start() + 1):
                text = text[: pair.start()] + pair[0][::-1] + text[pair.end() :]
        if _SYMBOL.search(text):
            name = ctypes.create_string_buffer(128)
            raw.FPDFText_GetFontInfo(self._page, start, name, len(name), None)
            font = _FONT.search(name.value.decode("latin-1"))
            text = _SYMBOL.sub(
                lambda sign: drawn(sign[0], " ".join(filter(None, font.groups())) if font else ""), text
            )
        return _shown(text)

    def _type(self, at: int) -> tuple[int, float, float]:
        """A letter's quarter turns, its size, and the slope that remains."""
        matrix, size = self._matrix, raw.FPDFText_GetFontSize(self._page, at)
        raw.FPDFText_GetMatrix(self._page, at, matrix)
        angle = math.atan2(matrix.b * size, matrix.a * size)
        turns = round(angle / (math.pi / 2))
        slope = math.tan(angle - turns * math.pi / 2)
        return turns % 4 if abs(slope) < 0.2 else _SLANTED, abs(size) * math.hypot(matrix.c, matrix.d), slope

    def _bounds(self, at: int) -> tuple[float, float, float, float]:
        raw.FPDFText_GetLooseCharBox(self._page, at, box := self._box)
        return box.left, box.bottom, box.right, box.top

    def _origin(self, at: int, turns: int) -> Rule:
        raw.FPDFText_GetCharOrigin(self._page, at, self._x, self._y)
        x, y = self._x.value, self._y.value
        y += self._lift(at) if not turns and self._text[at] in "0123456789" else 0
        return _turned(turns, x, y, x, y)

    def _has_lifted(self, text: str, start: int) -> bool:
        return any(self._lift(start + digit.start()) for digit in _MAY_FLOAT.finditer(text))

    def _lift(self, at: int) -> float:
        """How far a digit floats. A font's own raised digits have the usual baseline, size and code."""
        raw.FPDFText_GetCharBox(self._page, at, *self._ink)
        raw.FPDFText_GetCharOrigin(self._page, at, self._x, self._y)
        bottom, top = (edge.value - self._y.value for edge in self._ink[2:])
        return bottom if top > bottom > 0.3 * top > 0 else 0


def plain(text: str) -> str:
    """A page's text in the order in which the file draws it."""
    return "\n".join(line.rstrip() for line in _shown(text).splitlines()).strip()


def middle(word: Word | Rule) -> float:
    return (word.top + word.bottom) / 2


def _meets(word: Word, box: Rule) -> bool:
    return box.left < word.right and word.left < box.right and box.top < word.bottom and word.top < box.bottom


def _is_vertical(words: list[Typed]) -> bool:
    """Whether they are Chinese or Japanese characters, written from top to bottom."""
    signs = [word for word in words if UNSPACED.match(word.text)]
    stacked = sum(
        len(word.text) == 1
        and abs(word.left - last.left) * 3 < word.top - last.top < 1.4 * (word.bottom - word.top)
        for last, word in pairwise(signs)
    )
    return stacked * 2 > sum(len(word.text) for word in signs)


def _headings(upward: list[Typed], level: list[Typed]) -> list[Typed]:
    """The names of a table's narrow columns, which read upward, as level words. Empty for other such text."""
    names = phrases_of(upward, Rules(()))
    if len(names) < 2 or max(name.left for name in names) > min(name.right for name in names):
        return []
    if not all(any(map(str.isalnum, name.text)) for name in names):
        return []
    foot, size = -min(name.left for name in names), names[0].size
    below = [word for word in level if foot < word.bottom < foot + 10 * size]
    filled = sum(any(at.left - size < name.middle < at.right + size for at in below) for name in names)
    if filled < max(2, len(names) / 2):
        return []
    return [
        Typed(name.text, name.middle - size / 4, foot - 0.8 * size, name.middle + size / 4, foot + size / 5)
        for name in names
    ]


def _laid_down(word: Typed) -> Typed:
    """A character of a vertical line, where it stands once the page is turned to make that line level."""
    top = -(word.left + word.right + word.bottom - word.top) / 2
    return replace(
        word, left=word.top, right=word.bottom, top=top, bottom=top + word.bottom - word.top, exact=False
    )


def _is_credible(size: float, width: float, height: float) -> bool:
    """A font that draws its own letters may state any size."""
    return width / 4 < size < height * 12


def _characters(letters: Any) -> str:
    """The page's text, with one character for each of PDFium's, so that their indexes agree."""
    text: str = letters.get_text_range()
    if len(text) == (count := letters.count_chars()):
        return text
    return "".join(chr(min(raw.FPDFText_GetUnicode(letters.raw, at), 0x10FFFF)) for at in range(count))


def _shown(text: str) -> str:
    text = text.translate(_SHOWN)
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _turned(turns: int, left: float, bottom: float, right: float, top: float) -> Rule:
    if turns == 1:
        return Rule(bottom, left, top, right)
    if turns == 2:
        return Rule(-right, bottom, -left, top)
    return Rule(-top, -right, -bottom, -left) if turns == 3 else Rule(left, -top, right, -bottom)
