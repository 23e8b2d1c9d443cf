"""Separates a table's data from the totals, footnotes and repeated headers among it."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from operator import itemgetter

from localagent.tools.tables.cells import MISSING, amount, is_label, is_number, short
from localagent.tools.tables.header import extent, filled
from localagent.tools.tables.sheet import Row

_CELLS_AT_ONCE = 100_000
_WORDS = (
    "(?:grand |sub-? ?|overall )?totals?|sum|summe|gesamt(?:summe|betrag)?|zwischensumme|insgesamt|totaal"
    "|totale|totalt|total général|somme|suma|summa|razem|celkem|итого|всего|合计|合計|总计"
)
_MENTION = re.compile("tota|sum|somme|gesamt|razem|celkem|итого|всего|计|計")
_TOTAL = re.compile(rf"(?i)\W*(?:{_WORDS})\W*")
_TOTAL_OF = re.compile(rf"(?i)\W*(?:{_WORDS}|average|mean)\b.*|.*\b(?:{_WORDS})\W*")
_FOOTNOTE = re.compile(r"(?i)[#*†(]|(?:notes?|sources?|generated|exported|printed|end of)\b|\S+ \S+ \S+ \S")


class Body:
    """One pass over the rows below the header. Its notes are complete when the chunks run out."""

    def __init__(self, header: Row, width: int, mark: str, *, regular: bool) -> None:
        self._header, self._width, self._mark, self._regular = header, width, mark, regular
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, str] = {}
        self._whole = True

    @property
    def notes(self) -> list[str]:
        more = {kind: f" (and {count - 1} more)" * (count > 1) for kind, count in self._counts.items()}
        return [f"{kind}: {example}{more[kind]}." for kind, example in self._examples.items()]

    def chunks(self, rows: Iterator[Row]) -> Iterator[list[Row]]:
        """Every row has the table's width. Cells may still be padded."""
        size = max(50, _CELLS_AT_ONCE // self._width)
        chunk = list(islice(rows, size))
        while len(following := list(islice(rows, size))) == size:
            self._whole = False
            yield chunk if self._regular or self._is_plain(chunk) else self._sift(chunk, last=False)
            chunk = following
        yield chunk + following if self._regular else self._sift(chunk + following, last=True)

    def _is_plain(self, rows: list[Row]) -> bool:
        if set(map(len, rows)) != {self._width}:
            return False
        first = set(map(str.strip, map(itemgetter(0), rows)))
        labels = "\n".join(first.union(map(itemgetter(min(1, self._width - 1)), rows)))
        return first.isdisjoint(["", *self._header[:1]]) and not _MENTION.search(labels.lower())

    def _sift(self, raw: list[Row], *, last: bool) -> list[Row]:
        rows = [list(map(str.strip, row)) for row in raw]
        if last:
            self._drop_footnotes(rows)
        kept: list[Row] = []
        start = 0
        for index, row in enumerate(rows):
            if not any(row) or (row[: len(self._header)] == self._header and self._width > 1):
                continue
            if self._is_total(row, kept, start, ending=last and index == len(rows) - 1):
                self._note("Left out as a total", row)
                start = len(kept)
                continue
            if any(row[self._width :]):
                self._note("Warning: more cells than the header, so values may be in the wrong column", row)
            kept.append(row if len(row) == self._width else (row + [""] * self._width)[: self._width])
        return kept

    def _drop_footnotes(self, rows: list[Row]) -> None:
        while rows and (not any(rows[-1]) or self._is_footnote(rows)):
            if any(row := rows.pop()):
                self._note("Left out as a footnote", row)

    def _is_footnote(self, rows: list[Row]) -> bool:
        row, text = rows[-1], next(filter(None, rows[-1]))
        if self._width == 1 or not is_label(text) or _TOTAL_OF.fullmatch(text):
            return False
        if filled(row) == 1 and (len(row) == 1 or text == row[0]) and _FOOTNOTE.match(text):
            return True
        # Otherwise it is one of a few short lines that stand apart, below a blank line or the total.
        for above in reversed(rows[-8:]):
            if not any(above) or _TOTAL.fullmatch(next(filter(None, above))):
                return True
            if filled(above) > min(2, self._width / 2) or extent(above) > 2:
                break
        return False

    def _is_total(self, row: Row, kept: list[Row], start: int, *, ending: bool) -> bool:
        if not kept or not (ending or _MENTION.search("".join(row).lower())):
            return False
        labels = [cell for cell in row if is_label(cell)]
        named = any(_TOTAL.fullmatch(label) for label in labels)
        if not any(map(is_number, row)) or len(labels) > 1 + named:
            return False
        sparse = any(
            cell.casefold() in MISSING and above and not is_number(above)
            for cell, above in zip(row, kept[-1], strict=False)
        )
        if not labels:
            if not ending or row[0]:
                return False
            if sparse and not self._whole:
                self._note("Warning: the last row is counted, but may be a total", row)
            return self._adds_up(row, kept)
        if not named and not _TOTAL_OF.fullmatch(labels[0]):
            return False
        if len(labels) == 1 and (sparse or (named and (ending or not row[0]))):
            return True
        if self._adds_up(row, kept[start:][-200:]) or (ending and self._adds_up(row, kept)):
            return True
        if len(labels) == 1 and (named or ending):
            self._note("Warning: counted as data, but may be a total", row)
        return False

    def _adds_up(self, row: Row, rows: list[Row]) -> bool:
        for column, cell in enumerate(row[: self._width] if len(rows) > 1 else ()):
            total = amount(cell, self._mark)
            if total and total == sum(amount(above[column], self._mark) for above in rows):
                return True
        return False

    def _note(self, kind: str, row: Row) -> None:
        self._counts[kind] += 1
        self._examples[kind] = short(" | ".join(filter(None, row)), 80).rstrip(".")
