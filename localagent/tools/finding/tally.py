"""Counts every matching line, and keeps the few that are worth showing."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from localagent.tools.finding.excerpts import WIDTH, Hit, clip, is_tabular, neighbours
from localagent.tools.finding.sources import Block

PAGE, FEW = 20, 4
_ALL, _ALIKE, _COMPARED = 12, 2, 3000
_ROOM = 320
_VARYING = re.compile(r"\b[a-f]*\d[\da-f]*\b|\d+")


@dataclass
class Tally:
    start: int = 1
    count: int = 0
    files: Counter[str] = field(default_factory=Counter)
    """Matching lines by file. A match in a name counts in `count` alone."""
    _page: dict[int, Hit] = field(default_factory=dict)
    _varied: dict[int, Hit] = field(default_factory=dict)
    _shapes: Counter[str] = field(default_factory=Counter)
    _last: Hit | None = None

    def add_name(self, name: str) -> None:
        self.count += 1
        self._keep(self.count, Hit(name, "", 0))

    def add(self, name: str, block: Block, indexes: list[int], column: Callable[[str], int]) -> None:
        """`indexes` are the block's matching lines."""
        # The two halves of a split line can both match.
        last = self._last
        if (
            indexes
            and last
            and (last.name, last.place, last.line) == (name, block.place, block.line + indexes[0])
        ):
            indexes = indexes[1:]
        if not indexes:
            return
        lines, before = block.text.split("\n"), self.count
        self.count += len(indexes)
        self.files[name] += len(indexes)
        compared = range(min(len(indexes), _COMPARED - before) * (len(self._varied) < _ALL))
        paged = range(max(0, self.start - 1 - before), min(len(indexes), self.start - 1 + PAGE - before))
        for at in sorted({*compared, *paged, len(indexes) - 1}):
            index, number = indexes[at], before + at + 1
            line, around = lines[index], {}
            if number <= FEW and is_tabular(name, block.place):
                around = {1: clip(lines[0])} if block.line == 1 and lines[0] else {}
            elif number <= FEW:
                around = neighbours(lines, index, block.line, _ROOM // min(number, 2))
            # A paragraph of a document is one line, and the answer may lie anywhere in it.
            width = WIDTH * 2 if number <= FEW else WIDTH
            text = clip(line, column(line), width) if len(line) > width else line.strip()
            self._keep(number, Hit(name, block.place, block.line + index, text, around))

    def chosen(self) -> dict[int, Hit]:
        """By their numbers. A first page of many leaves out lines that differ only in their figures."""
        if self.start > 1 or not self._last or self.count <= _ALL:
            return self._page
        if self.count <= PAGE and max(self._shapes.values()) <= _ALL:
            return self._page
        return self._varied | {self.count: self._last}

    def _keep(self, number: int, hit: Hit) -> None:
        self._last = hit
        if self.start <= number < self.start + PAGE:
            self._page[number] = hit
        if number <= _COMPARED:
            shape = _VARYING.sub("0", hit.text or hit.name)
            self._shapes[shape] += 1
            # Where many kinds of line match, one of each says more than two of some.
            if (
                self._shapes[shape] <= (_ALIKE if len(self._shapes) <= _ALIKE else 1)
                and len(self._varied) < _ALL
            ):
                self._varied[number] = hit
