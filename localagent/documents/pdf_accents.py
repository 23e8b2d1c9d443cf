"""Puts on their letters the accents that old TeX sets as glyphs of their own."""

import ctypes
import math
import re
from typing import Any
from unicodedata import normalize

import pypdfium2.raw as raw

_BELOW = "¸˛"
_COMBINING = {"`": "\u0300", "ˆ": "\u0302", "ˉ": "\u0304", "ˇ": "\u030c"} | {
    accent: normalize("NFKD", accent)[1] for accent in f"´˜¯˘˙¨˚˝{_BELOW}"
}
_ACCENT = re.compile(f"[{''.join(_COMBINING)}]")
_DROP, _REACH = 0.35, 0.1
"""In ems: how far from an accent's middle its letter is looked for, and the width of that spot."""


def with_accents(page: Any, text: str) -> str:
    """A text page's characters, each at its old index. An accent that joins its letter leaves a NUL."""
    if not _ACCENT.search(text):
        return text
    letters = list(text)
    for accent in _ACCENT.finditer(text):
        at = accent.start()
        if not 0 <= (base := _letter_at(page, at, _DROP if accent[0] in _BELOW else -_DROP)) < len(text):
            continue
        joined = normalize("NFC", letters[base].replace("ı", "i") + _COMBINING[accent[0]])
        if len(joined) > 1 or not joined.isalpha():
            continue
        letters[base], letters[at] = joined, "\0"
        # PDFium takes the step to or from the accent for a space or a new line.
        first, last = sorted((at, base))
        if all(_is_guessed(page, gap) for gap in range(first + 1, last)):
            letters[first + 1 : last] = "\0" * (last - first - 1)
            while first and _is_guessed(page, first - 1):
                first -= 1
            if first and first < at < base and _adjoin(page, first - 1, base):
                letters[first:at] = "\0" * (at - first)
    return "".join(letters)


def _is_guessed(page: Any, at: int) -> bool:
    return bool(raw.FPDFText_IsGenerated(page, at) == 1)


def _adjoin(page: Any, before: int, letter: int) -> bool:
    """Whether less than a space lies between two letters, whichever way their line runs."""
    raw.FPDFText_GetLooseCharBox(page, before, one := raw.FS_RECTF())
    raw.FPDFText_GetLooseCharBox(page, letter, other := raw.FS_RECTF())
    gap = max(other.left - one.right, one.left - other.right, other.bottom - one.top, one.bottom - other.top)
    return bool(gap < _REACH * max(other.right - other.left, other.top - other.bottom))


def _letter_at(page: Any, accent: int, rise: float) -> int:
    """By place, since PDFium may put a capital's accent many words away. Negative if there is none."""
    left, right, bottom, top = edges = [ctypes.c_double() for _ in range(4)]
    raw.FPDFText_GetCharBox(page, accent, *edges)
    raw.FPDFText_GetMatrix(page, accent, matrix := raw.FS_MATRIX())
    size = raw.FPDFText_GetFontSize(page, accent)
    x = (left.value + right.value) / 2 + rise * size * matrix.c
    y = (bottom.value + top.value) / 2 + rise * size * matrix.d
    reach = _REACH * abs(size) * math.hypot(matrix.c, matrix.d)
    return int(raw.FPDFText_GetCharIndexAtPos(page, x, y, reach, reach))
