"""Expands a file's declaration into text, the same on every machine."""

import hashlib
import re
from datetime import datetime, timedelta

from localagent.evals.format import File

MAX_CHARACTERS = 32 << 20
_FIELD = re.compile(r"\{([^{}]+)\}")
_RANGE = re.compile(r"(\d{1,12})(?:([.,])(\d{1,6}))?\.\.(\d{1,12})(?:[.,](\d{1,6}))?")
_COUNTER = re.compile(r"(?:(\d{1,12})\+)?n")
_START = datetime(2025, 1, 1)


def expanded(file: File) -> str:
    """Raises ValueError where the declaration makes no sense."""
    if bool(file.line) != bool(file.repeat):
        raise ValueError("line and repeat go together")
    if len(file.line) * file.repeat > MAX_CHARACTERS:
        raise ValueError("it would be larger than 32 MiB")
    for number in file.replace:
        if not (number.isdecimal() and 1 <= int(number) <= file.repeat):
            raise ValueError(f"replace has {number!r}, which is not a line from 1 to {file.repeat}")
    if not file.repeat:
        return file.text
    given = {int(number): line for number, line in file.replace.items()}
    lines = (_line(given.get(n, file.line), n, file.repeat) for n in range(1, file.repeat + 1))
    return "\n".join((*file.text.splitlines(), *lines, ""))


def _line(pattern: str, number: int, count: int) -> str:
    def fill(match: re.Match[str]) -> str:
        field = match[1]
        # A hash, since `random` may change its methods between versions of Python.
        draw = int.from_bytes(hashlib.sha256(f"{number} {match.start()} {field}".encode()).digest()[:8])
        if counter := _COUNTER.fullmatch(field):
            return str(int(counter[1] or 0) + number)
        if bounds := _RANGE.fullmatch(field):
            return _between(bounds, draw)
        if field == "date":
            return f"{_START + timedelta(days=180 * (number - 1) // count):%Y-%m-%d}"
        if field == "time":
            return f"{_START + timedelta(seconds=86400 * (number - 1) // count):%H:%M:%S}"
        choices = field.split("|")
        return choices[draw % len(choices)] if len(choices) > 1 else match[0]

    return _FIELD.sub(fill, pattern)


def _between(bounds: re.Match[str], draw: int) -> str:
    low_whole, mark, low_part, high_whole, high_part = bounds.groups("")
    places = len(low_part)
    low, high = sorted((int(low_whole + low_part), int(high_whole + high_part.ljust(places, "0")[:places])))
    whole, part = divmod(low + draw % (high - low + 1), 10**places)
    return f"{whole}{mark}{part:0{places}}" if places else str(whole)
