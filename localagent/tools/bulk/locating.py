"""Finds the words that a model gave in the text that it read, whatever it did to case, spaces and marks."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache

Span = tuple[int, int]

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"
"""Scripts in which a word can end at any letter."""
_WORD = re.compile(rf"\d+(?:[.,]\d+)*|[{_UNSPACED}]|[^\W\d_{_UNSPACED}]+")
_LETTERS = re.compile(rf"[^\W\d_{_UNSPACED}]{{2}}")
_JOINED = re.compile(r"\d[-.,:/'’，．]\d")
_NEAR = 300


def words(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFKC", text).casefold())


class Finder:
    def __init__(self, text: str) -> None:
        self._text = text
        self._kept, self._offsets = _squeezed(text)

    def spans(self, claim: str) -> Iterator[Span]:
        """Where `claim` stands as whole words. 80 is not in 4.80, nor INV-104 in INV-1042."""
        text, (kept, offsets) = self._text, _squeezed(claim)
        if not kept:  # A sign, such as that of a currency.
            yield from (found.span() for found in re.finditer(re.escape(claim), text) if claim)
            return
        head, tail, at = claim[: offsets[0]], claim[offsets[-1] + 1 :], -1
        while (at := self._kept.find(kept, at + 1)) >= 0:
            start, end = self._offsets[at], self._offsets[at + len(kept) - 1] + 1
            if _is_edge(text, start) and _is_edge(text, end):
                yield (
                    start - len(head) * text.endswith(head, 0, start),
                    end + len(tail) * text.startswith(tail, end),
                )

    def scattered(self, claim: str) -> list[Span]:
        """Its lines in order, with other text between them, as an address beside another column has."""
        lines = [list(self.spans(line.strip())) for line in re.split(r"\n|, ", claim) if words(line)]
        for first in lines[0] if len(lines) > 1 else ():
            found = [first]
            for spans in lines[1:]:
                found += [span for span in spans if 0 <= span[0] - found[-1][1] < _NEAR][:1]
            if len(found) == len(lines):
                return found
        return []


def _squeezed(text: str) -> tuple[str, list[int]]:
    """Its letters and digits, and a point for each mark between digits, with the offset of each."""
    kept, offsets = [], []
    for at, character in enumerate(text):
        folded = _folded(character) or "." * bool(at and _JOINED.match(text, at - 1))
        kept.append(folded)
        offsets += [at] * len(folded)
    return "".join(kept), offsets


@lru_cache(8192)
def _folded(character: str) -> str:
    if unicodedata.category(character)[0] not in "LMN":
        return ""
    return unicodedata.normalize("NFKC", character).casefold()


def _is_edge(text: str, at: int) -> bool:
    if not 0 < at < len(text):
        return True
    joined = _JOINED.match(text, at - 1) or (at > 1 and _JOINED.match(text, at - 2))
    marked = unicodedata.category(text[at])[0] == "M"
    return not (joined or marked or text[at - 1 : at + 1].isdecimal() or _LETTERS.match(text, at - 1))
