"""Cuts any file into parts that a model reads in one call, each of which knows where its words stand."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from localagent.contracts.errors import ToolError
from localagent.contracts.text import DOUBT, encodable
from localagent.documents.content import PART, Document, pieces
from localagent.documents.ocr.reading import SKIPPED, is_partial, without_remarks
from localagent.documents.reader import Reader, format_of
from localagent.search.sources import SHEET, extract
from localagent.search.words import normal
from localagent.workspace.text import open_text

MAX_CHARACTERS = 2_000_000
_SMALLEST = 400
_REST_OF_WORD = re.compile(r"\S{0,20}")
_HIDDEN_ROW = re.compile(r"\[Hidden (?:row|sheet)\]")
_SET_ASIDE = re.compile(r"\[(struck out|hidden|not filled in): [^\]]*\]|\[(tracked change) by [^\]]*\]")


class Piece(NamedTuple):
    """A page, or some of one."""

    place: str
    """Such as `page 3` or `sheet Costs`. Empty in a text file."""
    line: int
    text: str


class Place(NamedTuple):
    page: str
    line: int

    def __str__(self) -> str:
        line = f"{'row' if self.page.startswith(SHEET) else 'line'} {self.line}"
        return ", ".join(filter(None, (self.page, line * bool(self.line))))

    @property
    def coarse(self) -> "Place":
        """Without the line, where a page says enough."""
        return self if not self.page or self.page.startswith(SHEET) else Place(self.page, 0)


class Part:
    """Its `text` lacks OCR's marks of doubt, which a model would copy. `doubt` knows where they were."""

    def __init__(self, held: Sequence[Piece], *, first: bool = True) -> None:
        self.pieces, self.first = held, first
        marked = [piece.text + "\n" * (not piece.text.endswith("\n")) for piece in held]
        self._starts = [0, *accumulate(len(text.replace(DOUBT, "")) for text in marked)]
        between = "".join(marked).split(DOUBT)
        self.text, self._doubted = "".join(between), list(accumulate(map(len, between[:-1])))

    def place(self, at: int) -> Place:
        index = bisect_right(self._starts, at) - 1
        piece = self.pieces[index]
        return Place(piece.place, piece.line + self.text.count("\n", self._starts[index], at))

    def line(self, at: int) -> str:
        return self.text[self.text.rfind("\n", 0, at) + 1 : self.text.find("\n", at)]

    @property
    def extent(self) -> str:
        """From where to where it reaches."""
        ends = (str(self.place(at).coarse) for at in (0, len(self.text) - 1))
        return " to ".join(dict.fromkeys(ends))

    def doubt(self, start: int, end: int) -> str:
        """Why the text between these offsets may not be what the document says, if it may not."""
        rest = _REST_OF_WORD.match(self.text, end)
        assert rest, "it may be empty"
        if SKIPPED in self.text[max(0, start - 1) : end + 1] or any(
            start < at <= rest.end() for at in self._doubted
        ):
            return "OCR is unsure of it"
        if _HIDDEN_ROW.search(self.line(start)):
            return "it is marked as hidden"
        marks = (mark for mark in _SET_ASIDE.finditer(self.text) if mark.start() < start < mark.end())
        return next((f"it is marked as {mark[1] or 'a ' + mark[2]}" for mark in marks), "")

    def halves(self) -> list["Part"]:
        """Two or three smaller parts, or none if it is too short to cut."""
        if len(self.text) < 2 * _SMALLEST:
            return []
        size = len(self.text) * 2 // 3
        groups = _packed((cut for piece in self.pieces for cut in _cut(piece, size)), lambda: size)
        return [Part(group, first=self.first and not number) for number, group in enumerate(groups)]


class Source:
    """A file's text. Opening it blocks, and so does each of its `parts`, for which OCR reads the pages."""

    def __init__(self, reader: Reader, path: Path, name: str, size: int) -> None:
        """`size` is the most characters in a part, or fewer where each is more of a token."""
        self._reader, self._path, self._name, self._size = reader, path, name, size
        self._document: Document | None = None
        self._whole: list[Piece] = []
        self.gaps: list[str] = []
        """A sentence for each stretch of the file that the parts lack."""
        form = format_of(path, name)
        if form == "workbook":
            sheets = extract(reader, path, name, form)
            self._whole = [Piece(block.place, 1, block.text) for block in sheets.blocks]
            self.gaps += ["It is too long, so its end was not read."] * (not sheets.whole)
        elif form != "text" and ((document := reader.read(path, name, form)).pages or form != "html"):
            self._document = document
        else:
            with open_text(path, name) as file:
                self._whole = [Piece("", 1, normal(encodable(file.read(MAX_CHARACTERS + 1))))]
        texts = self._document.pages if self._document else [piece.text for piece in self._whole]
        if sum(map(len, texts)) > MAX_CHARACTERS:
            raise ToolError(f"{name} has over {MAX_CHARACTERS:,} characters. Use search, or split the file.")
        self._whole = [cut for piece in self._whole for cut in _cut(piece, self._fitting(piece.text))]
        self.pictures = self._document.pictures if self._document else 0
        self.unit = self._document.unit if self._document else PART
        self.count = max(1, len(texts) if self._document else len(self._whole))

    def parts(self, wanted: Callable[[], bool]) -> Iterator[tuple[Part, float]]:
        """Each with its share of the file. OCR stops once they are no longer `wanted`."""
        size, shares = self._size, list[float]()

        def all_pieces() -> Iterator[Piece]:
            nonlocal size
            for page in self._pages(self._document, wanted) if self._document else self._whole:
                size = self._fitting(page.text)
                for piece in _cut(page, size):
                    shares.append(len(piece.text) / len(page.text) / self.count)
                    yield piece

        for number, group in enumerate(_packed(all_pieces(), lambda: size)):
            share, shares[: len(group)] = sum(shares[: len(group)]), []
            yield Part(group, first=not number), share

    def _pages(self, document: Document, wanted: Callable[[], bool]) -> Iterator[Piece]:
        scanned, illegible = {scan.page for scan in document.scans}, []
        for number in range(1, len(document.pages) + 1):
            if number in scanned and wanted():
                document = self._reader.recognise(self._path, self._name, document, [number])
            page = document.pages[number - 1]
            illegible += [document.place(number)] * is_partial(page)
            yield Piece(document.place(number), 1, normal(encodable(without_remarks(page))))
        self.gaps += document.gaps
        if illegible:
            more = f" and {len(illegible) - 3} more" * (len(illegible) > 3)
            self.gaps.append(f"OCR could not read all of {', '.join(illegible[:3])}{more}.")

    def _fitting(self, text: str) -> int:
        return self._size * len(text) // len(text.encode()) if text else self._size


def _cut(piece: Piece, size: int) -> Iterator[Piece]:
    line = piece.line
    for text in pieces(piece.text, size):
        if text.strip():
            yield Piece(piece.place, line, text)
        line += text.count("\n")


def _packed(all_pieces: Iterator[Piece], size: Callable[[], int]) -> Iterator[list[Piece]]:
    group: list[Piece] = []
    for piece in all_pieces:
        if group and sum(len(held.text) for held in group) + len(piece.text) > size():
            yield group
            group = []
        group.append(piece)
    if group:
        yield group
