"""Writes words as text: in the direction of their script, with raised digits and marks made visible."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from operator import add

from localagent.documents.layout.hyphens import Hyphens
from localagent.documents.layout.lines import LTR, RTL, UNSPACED, Phrase, Word

_PLAIN_RAISED = re.compile(r"[®™©°*∗†‡'’\"]+|st|nd|rd|th|er|re|ème|[ºª]")
_CUT_NUMBER = re.compile(r"\d\d?[./-]\d\d?[./-](?:\d{3} \d|\d\d \d\d)|[\d,.]{5,}[.,]\d \d")
_BRACKETS = str.maketrans("()", ")(")
_FRACTION = re.compile(r".*\d\d[/⁄]\d.*")


@dataclass(frozen=True)
class Writer:
    hyphens: Hyphens
    mirrored: bool
    """Whether the page reads from right to left, and so was mirrored."""

    def cell(self, phrases: Sequence[Phrase]) -> str:
        """Phrases that stand under each other, as one line."""
        text = self.hyphens.join([self.phrase(phrase) for phrase in phrases], " ")
        # A date or a figure that is too wide for its cell has its last digits on the next line.
        is_cut = len(phrases) == 2 and not phrases[0].words[1:] and _CUT_NUMBER.fullmatch(text)
        return (text.replace(" ", "") if is_cut else text).replace("|", "\\|")

    def phrase(self, phrase: Phrase) -> str:
        words = phrase.words
        if self.mirrored or RTL.search(phrase.text):
            words = self._in_reading_order(_mended(words) if self.mirrored else words)
        bottom = words[0].bottom
        if (
            words is phrase.words
            and phrase.text.isascii()
            and words[len(words) // 2].text[1:]
            and not any(
                [word.attached or word.mark or word.note or word.bottom != bottom for word in words]  # noqa: C419 - quicker
            )
        ):
            return phrase.text
        spaces = ["", *(self._space(*pair) for pair in pairwise(words))]
        for at in range(1, len(words) - 1):
            # A raised number before a stroke is a fraction's.
            if spaces[at] == "^" and _FRACTION.fullmatch(
                "".join(word.text for word in words[at - 1 : at + 3])
            ):
                spaces[at : at + 2] = " ", ""
        text, was_marked = "", False
        for mark, group in groupby(zip(spaces, words, strict=True), lambda pair: pair[1].mark):
            run = list(group)
            space, first = run[0]
            if text and (mark or (was_marked and first.text[0] not in ".,;:!?)")):
                space = " "
            parts = [(gap if at else "") + word.text for at, (gap, word) in enumerate(run)]
            notes = [f" {word.note}" * bool(word.note) for _, word in run]
            if was_marked := bool(mark):
                text += f"{space}[{mark}: {''.join(parts)}]{''.join(notes)}"
            else:
                text += space + "".join(map(add, parts, notes))
        if self.mirrored and RTL.search(text):
            # PDFium leaves a number's full stop on its left, and mirrors brackets that were right.
            text = re.sub(r"(?<= )([.,:;])(\d[\d./]*|[A-Za-z]+)(?= |$)", r"\2\1", text)
            text = text.translate(_BRACKETS) if re.search(r"(?:^| )\)\w", text) else text
        return text

    def _space(self, last: Word, word: Word) -> str:
        """PDFium often gives the punctuation of a line that runs leftward apart from its words."""
        if self.mirrored and (_is_sign(last) or _is_sign(word)) and _touch(last, word):
            return ""
        return _between(last, word)

    def _in_reading_order(self, words: list[Word]) -> list[Word]:
        """Turn round each run of words whose script goes against the page's."""
        along, against = (RTL, LTR) if self.mirrored else (LTR, RTL)
        if not any(along.search(word.text) for word in words):
            return words[::-1]
        ordered: list[Word] = []
        for goes_along, group in groupby(words, lambda word: bool(along.search(word.text))):
            run = list(group)
            if not goes_along and (at := [n for n, word in enumerate(run) if against.search(word.text)]):
                run[at[0] : at[-1] + 1] = run[at[0] : at[-1] + 1][::-1]
            ordered += run
        return ordered


def _mended(words: list[Word]) -> list[Word]:
    """A mirrored line with its figures whole. Their commas and strokes may be in a font of their own."""
    mended: list[Word] = []
    for word in words:
        mended.append(word)
        if _is_cut_figure(parts := mended[-3:]):
            text, note = "".join(at.text for at in parts[::-1]), " ".join(at.note for at in parts if at.note)
            mended[-3:] = [replace(word, text=text, note=note, left=parts[0].left)]
    return mended


def _is_cut_figure(parts: list[Word]) -> bool:
    """A figure runs from left to right, so in a mirrored line its end comes first."""
    if len(parts) < 3 or any(RTL.search(part.text) or part.mark != parts[0].mark for part in parts):
        return False
    end, sign, start = parts
    is_figure = end.text[0].isdigit() and _is_sign(sign) and start.text[-1].isdigit()
    return is_figure and _touch(end, sign) and _touch(sign, start)


def _is_sign(word: Word) -> bool:
    return not any(map(str.isalnum, word.text))


def _touch(last: Word, word: Word) -> bool:
    return word.exact and abs(word.left - last.right) < (word.bottom - word.top) / 12


def _between(last: Word, word: Word) -> str:
    size, own = last.bottom - last.top, word.bottom - word.top
    if word.bottom != last.bottom and word.exact and last.exact:
        gap, rise = word.left - last.right, (last.bottom - size / 5) - (word.bottom - own / 5)
        if (
            -size < gap < size / 5
            and rise > size / 5
            and (own < size or word.text[0].isdigit())
            and own <= size
            and last.text[-1] not in "/⁄"
        ):
            return "" if _PLAIN_RAISED.fullmatch(word.text) else "^"
        if -size < gap < size / 8 and abs(rise) > size / 12:
            # A footnote's number stands apart from its first word.
            return " " * (
                rise < 0
                and size <= own
                and last.text[-1].isalnum()
                and word.text[0].isalnum()
                and (size < own or word.text[0].isdigit() or last.text.isdigit())
            )
    if word.attached:
        return ""
    is_tight = len(last.text) == len(word.text) == 1 and _touch(last, word)
    is_unspaced = (
        word.left - last.right < size / 5 and UNSPACED.match(word.text) and UNSPACED.match(last.text[-1])
    )
    return "" if is_tight or is_unspaced else " "
