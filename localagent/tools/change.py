"""A change to one file: planned from its exact bytes, shown as a diff, and saved whole or not at all."""

import difflib
import os
import re
import stat
from bisect import bisect_left
from collections.abc import Sequence
from itertools import islice

from localagent.config.encodings import BOM
from localagent.contracts.changes import ABSENT, Change, State
from localagent.contracts.errors import ToolError
from localagent.contracts.protocols import Action
from localagent.tools import disk, harm
from localagent.tools.matching import Splice, excerpt
from localagent.tools.text import find_encoding, is_unicode, open_regular
from localagent.tools.workspace import Workspace

_MAX_PREVIEW = 20_000
_MAX_COMPARED_LINES = 2000
_CONTEXT = 200
_LINE_END = re.compile(r"\r\n?|\n")


def unify(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


class Original:
    """A file as it is now. `text` is what the model sees: no BOM, and every line end as LF."""

    def __init__(self, workspace: Workspace, name: str) -> None:
        if name.endswith(("/", "\\")):
            raise ToolError("The path needs a file name. Its folders are created with it.")
        self._workspace, self._given = workspace, name
        self.path = workspace.writable(name)
        self.name = workspace.label(self.path)
        harm.check_name(self.name)
        workspace.check_folders(self.path)
        self._data = self._read()
        self.exists = self._data is not None
        self._encoding = find_encoding(self._data or b"", self.name)
        decoded = (self._data or b"").decode(self._encoding, "replace")
        if decoded.encode(self._encoding, "replace") != (self._data or b""):
            raise ToolError(f"{self.name} is not valid {self._encoding}, so saving it would damage it.")
        self._bom = BOM if decoded.startswith(BOM) else ""
        self._raw = decoded.removeprefix(self._bom)
        self.text = unify(self._raw)

    def replace(self, start: int, end: int, new: str, summary: str, result: str) -> Action:
        """An action that puts `new` in place of `text[start:end]`."""
        return self.splice([Splice(start, end, new)], summary, result)

    def text_with(self, splices: Sequence[Splice]) -> str:
        return _joined(self.text, splices)

    def splice(self, splices: Sequence[Splice], summary: str, result: str) -> Action:
        """As `replace`, for several places. They are in order and do not overlap."""
        raw = _joined(self._raw, self._with_line_ends(splices))
        text = unify(raw)
        try:
            data = (self._bom + raw.removeprefix(self._bom)).encode(self._encoding)
        except UnicodeEncodeError as error:
            character = ascii(error.object[error.start])
            raise ToolError(
                f"{character} cannot be saved in {self._encoding}. Use other characters."
            ) from None
        if len(data) > disk.MAX_EDITED:
            raise ToolError(f"{self.name} would be over 16 MiB, the most that tools write.")
        if fault := harm.syntax_fault(self.name, text.removeprefix(BOM)):
            start = splices[0].start
            if self.exists and self.text.strip() and not harm.syntax_fault(self.name, self.text):
                shown = excerpt(text, start, start + len(splices[0].new))
                raise ToolError(
                    f"Nothing was saved, since {self.name} would be {fault}. It would read:\n{shown}"
                )
            result += f"\nThe file is {fault}."
        if not is_unicode(self._encoding):
            result += ("\n" if "\n" in result else " ") + f"It is saved as {self._encoding}."
        whole = tuple(splices[0][:2]) == (0, len(self.text))

        def run() -> str:
            known = whole or self._workspace.knows(self.path)
            self._save(data, caution)
            self._workspace.saw(self.path, whole=known)
            return result

        caution = self._caution()
        return Action("edit", summary, run, _diff(self.text, text), self.name, caution)

    def _caution(self) -> str:
        return self._workspace.caution(self._workspace.written(self._given), self.path)

    def _with_line_ends(self, splices: Sequence[Splice]) -> Sequence[Splice]:
        """The new lines end as the lines that they replace did, and further ones as the last of those."""
        endings = _LINE_END.findall(self._raw)
        if not endings:
            return splices
        placed, done, last, longer = [], 0, 0, 0
        for start, end, new in splices:
            first = last + self.text.count("\n", done, start)
            before = longer + endings[last:first].count("\r\n")
            done, last = end, first + self.text.count("\n", start, end)
            longer = before + endings[first:last].count("\r\n")
            nearby = endings[first:last] or [endings[min(first, len(endings) - 1)]]
            *lines, rest = unify(new).split("\n")
            ended = "".join(line + nearby[min(index, len(nearby) - 1)] for index, line in enumerate(lines))
            placed.append(Splice(start + before, end + longer, ended + rest))
        return placed

    def _read(self) -> bytes | None:
        if not os.path.lexists(self.path):
            return None
        with open_regular(self.path, self.name) as file:
            data = file.read(disk.MAX_EDITED + 1)
        if len(data) > disk.MAX_EDITED:
            raise ToolError(f"{self.name} is over 16 MiB, the most that tools change.")
        # A rename needs no permission on the file itself.
        if not (self.path.stat().st_mode & stat.S_IWUSR and os.access(self.path, os.W_OK)):
            raise ToolError(f"{self.name} is read-only. Tell the user.")
        return data

    def _save(self, data: bytes, caution: str) -> None:
        self._check_unchanged(caution)
        copies = [] if self._data is None else [self._data]
        before = disk.described(self.path, self.path.lstat(), disk.digest(copies[0])) if copies else ABSENT
        after = State("file", before.mode, disk.digest(data), size=len(data))
        with self._workspace.changing(self.path, Change(self.name, before, after), *copies):
            # Opening the vault for the copy may have waited for a passphrase.
            self._check_unchanged(caution)
            disk.save(self.path, data)

    def _check_unchanged(self, caution: str) -> None:
        if (self._workspace.resolve(self._given), self._caution()) != (
            self.path,
            caution,
        ) or self._read() != self._data:
            raise ToolError(f"{self.name} changed in the meantime, so nothing was saved. Read it again.")


def _joined(text: str, splices: Sequence[Splice]) -> str:
    starts = (0, *(splice.end for splice in splices))
    kept = (text[done:start] + new for done, (start, _, new) in zip(starts, splices, strict=False))
    return "".join(kept) + text[starts[-1] :]


def _shared(one: str, other: str) -> int:
    """The length of their common start."""
    lengths = range(1, min(len(one), len(other)) + 1)
    return bisect_left(lengths, True, key=lambda length: not other.startswith(one[:length]))


def _diff(before: str, after: str) -> str:
    """Only the part that differs is compared, so a small edit shows up in a huge file or a huge line."""
    same = _shared(before, after)
    tail = _shared(before[same:][::-1], after[same:][::-1])
    start = max(0, same - _CONTEXT)
    old, new = (text[start : len(text) - max(0, tail - _CONTEXT)].split("\n") for text in (before, after))
    if max(len(old), len(new)) > _MAX_COMPARED_LINES:
        lines = [*(f"+{line}" for line in new), *(f"-{line}" for line in old)]
    else:
        hunks = islice(difflib.unified_diff(old, new, n=2, lineterm=""), 3, None)
        lines = ["..." if line.startswith("@@") else line for line in hunks]
    number = before.count("\n", 0, same) + 1
    diff = "\n".join([f"@@ line {number} @@", *lines]).removesuffix("\n ")
    if len(diff) > _MAX_PREVIEW:
        return f"{diff[:_MAX_PREVIEW]}\n[{len(diff) - _MAX_PREVIEW} more characters are not shown.]"
    return diff
