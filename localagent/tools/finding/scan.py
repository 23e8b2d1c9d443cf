"""Goes through the text of files, from the index where that saves reading them again."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from localagent.contracts.errors import ToolError
from localagent.tools.documents.reader import Reader, format_of
from localagent.tools.finding import index as kinds
from localagent.tools.finding.clock import Clock
from localagent.tools.finding.index import Entry, Index, stored_blocks
from localagent.tools.finding.patterns import Pattern
from localagent.tools.finding.sources import Block, blocks, extract, normal
from localagent.tools.finding.tally import PAGE, Tally
from localagent.tools.finding.together import Together
from localagent.tools.finding.walk import Tree
from localagent.tools.text import open_text

MAX_MATCHING_FILES = 300
_LACKING = (kinds.REFUSED, kinds.PARTIAL)
_SLOWEST = 5e6
"""Characters a second. A scan that keeps up this pace never runs out of time, however large the file."""


@dataclass
class Scan:
    tree: Tree
    reader: Reader
    index: Index | None = None
    entries: dict[str, Entry] = field(default_factory=dict)
    unread: set[str] = field(default_factory=set)
    lacking: set[str] = field(default_factory=set)
    """Documents that are locked, scanned or damaged, in whole or in part."""

    def adopt(self, index: Index, entries: dict[str, Entry]) -> None:
        self.index, self.entries = index, entries
        self.unread.update([name for name, entry in entries.items() if entry[2] == kinds.BINARY])
        self.lacking.update([name for name, entry in entries.items() if entry[2] in _LACKING])
        self.unread -= self.lacking

    def names(self, pattern: Pattern, tally: Tally) -> None:
        names = self.tree.names
        last_parts = "\n".join([name[name.rfind("/", 0, -1) + 1 :].rstrip("/") for name in names])
        for at in pattern.lines(normal(last_parts)):
            if names[at] in self.entries or self.tree.real(names[at]):
                tally.add_name(names[at])

    def exact(self, pattern: Pattern, test: Callable[[bytes], bool], tally: Tally, clock: Clock) -> bool:
        """False if so many files match that counting on would only keep the model waiting."""
        for name in self.tree.files:
            entry = self.entries.get(name)
            if entry and (not test(entry[4]) if entry[4] else entry[2] in (kinds.REFUSED, kinds.BINARY)):
                continue
            if len(tally.files) >= MAX_MATCHING_FILES and tally.count >= tally.start + PAGE:
                return False
            for block in self._blocks(name, clock, lambda: name not in tally.files):  # noqa: B023
                tally.add(name, block, pattern.lines(block.text), pattern.column)
        return True

    def logs(self) -> list[str]:
        """The files that are searched by the line, since the index has no passages for them."""
        return [name for name, entry in self.entries.items() if entry[2] == kinds.LINES]

    def words(self, names: list[str], together: Together, clock: Clock) -> None:
        for name in names:
            for block in self._blocks(name, clock, lambda: False):
                together.add(name, block)

    def _blocks(self, name: str, clock: Clock, wants_markup: Callable[[], bool]) -> Iterator[Block]:
        clock.check()
        try:
            for block in self._read(name, wants_markup):
                yield block
                clock.extend(len(block.text) / _SLOWEST)
                clock.check()
        except TimeoutError:
            raise
        except (OSError, ToolError):
            if self.tree.single:
                raise
            self.unread.add(name)

    def _read(self, name: str, wants_markup: Callable[[], bool]) -> Iterator[Block]:
        """A web page gives its markup after its text, if that had no match."""
        entry = self.entries.get(name)
        if entry and self.index and entry[2] != kinds.LINES:
            yield from stored_blocks(self.index, entry)
            if entry[2] != kinds.HTML or not wants_markup():
                return
        if not (path := self.tree.real(name)):
            return
        if not entry and (form := format_of(path, name)) != "text":
            pages, whole = extract(self.reader, path, name, form)
            self.lacking.update([] if whole else [name])
            yield from pages
            if form != "html" or not wants_markup():
                return
        with open_text(path, name) as file:
            yield from blocks(file)
