"""Finds the numbers in a text, however they are written."""

import re
from collections.abc import Iterator

_WORDS = (  # noqa: SIM905
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen twenty"
).split()
# The parts of a date, a time, an address or a name such as INV-204 are not numbers.
_COMPOUND = re.compile(r"\d+(?:[:/-]\d+)+|\d+(?:\.\d+){3}|\b(?!EUR|USD|GBP|CHF)[A-Za-z]+[-_]?\d+")
_RUN = re.compile(r"(?:(?<![\w)])[-−][$€£]?)?\d+(?:(?:[.,'’]|[ \xa0\u202f](?=\d{3}(?!\d)))\d+)*")
_WORD = re.compile(rf"(?<![\w-])(?:{'|'.join(_WORDS)})(?![\w-])")
_STYLES = [
    (re.compile(rf"(\d+|[1-9]\d{{0,2}}(?:[{groups}'’\s]\d{{3}})+)(?:[{mark}](\d+))?"))
    for groups, mark in ((",", "."), (".", ","))
]


def numbers_in(text: str) -> Iterator[float]:
    """Both readings of a number such as 1,250, which has two."""
    for run in _RUN.findall(_COMPOUND.sub(";", text.replace("{,}", ","))):
        sign, digits = (-1 if run[0] in "-−" else 1), run.lstrip("-−$€£")
        readings = _readings(digits) or [n for part in re.split(r"[,\s]", digits) for n in _readings(part)]
        yield from (sign * reading for reading in readings)
    yield from map(_WORDS.index, _WORD.findall(text.lower()))


def _readings(digits: str) -> list[float]:
    matches = filter(None, (style.fullmatch(digits) for style in _STYLES))
    return [float(re.sub(r"\D", "", match[1]) + "." + (match[2] or "0")) for match in matches]
