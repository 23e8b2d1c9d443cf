"""What a task starts with: a short listing of the workspace above it, and how the model is steered."""

import asyncio
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import islice
from pathlib import Path

from localagent.agent.guidance import Guidance
from localagent.agent.instructions import opening
from localagent.agent.scouting import LONGEST_TASK, Scout
from localagent.agent.steering import Steering
from localagent.contracts.errors import ToolError
from localagent.contracts.files import GENERATED, TABLE_SUFFIXES, Clue, FileKind
from localagent.contracts.messages import Call, Message
from localagent.contracts.profile import ModelProfile
from localagent.contracts.protocols import Result
from localagent.history.notes import Note
from localagent.privacy.tool_guard import ToolGuard
from localagent.search.allowance import Allowance
from localagent.system.waiting import in_background
from localagent.tools.context import ToolContext
from localagent.tools.preamble import preamble
from localagent.tools.toolbox import Toolbox
from localagent.tools.word_editing import placeholders
from localagent.workspace.held import StandIn
from localagent.workspace.spelling import as_seen
from localagent.workspace.workspace import Workspace

_MAX_LISTED, _LISTED_CHARACTERS = 40, 1500
_MAX_VISITED = 300
_MAX_DESCRIBED = 8
_NOTE_BYTES = 1000
_MOST_NAMED = 5
_QUICK_BYTES = 32 << 20

# A short name holds no instruction. A long one can, and so can a table's headings.
_WORDY = re.compile(r"\(columns: |[^/]{41}|(?:[^\W\d_]+[\W\d_]+){5}")
_DOCUMENT = re.compile(
    r"(?<![\w/\\.@:-])\w[\w/.-]*\.(?:txt|md|csv|xlsx|docx|pdf|eml|png|svg)\b", re.IGNORECASE
)
_COLUMNS = re.compile(r"^(.+) \(columns: (.*)\)$", re.MULTILINE)


@dataclass(frozen=True)
class Overview:
    """The workspace's first few hundred files and folders."""

    workspace: Workspace
    entries: tuple[Path, ...]
    """The shallowest first."""
    profile: ModelProfile

    @cached_property
    def sizes(self) -> dict[Path, int]:
        """Of the entries that are files."""
        sizes = {}
        for entry in self.entries:
            with suppress(OSError):
                if stat.S_ISREG((status := entry.stat()).st_mode):
                    sizes[entry] = status.st_size
        return sizes

    @property
    def quick_to_search(self) -> bool:
        return len(self.entries) < _MAX_VISITED and 0 < sum(self.sizes.values()) < _QUICK_BYTES

    def kinds(self) -> dict[str, FileKind]:
        return {
            self.workspace.label(path): _kind(path, size, self.profile) for path, size in self.sizes.items()
        }

    def listing(self, *, columns: Callable[[Path], bool] | None = None) -> str:
        """The tables that `columns` allows are opened for their headings."""
        most = self.profile.count(_MAX_LISTED)
        parents = {entry.parent for entry in self.entries[:most]}
        shown = [entry for entry in self.entries[:most] if entry not in parents]
        tables = [entry for entry in shown if columns and entry.suffix.lower() in TABLE_SUFFIXES]
        tables = [*islice(filter(columns, tables), _MAX_DESCRIBED)]
        lines: list[str] = []
        for entry in shown:
            if sum(map(len, lines)) > self.profile.size(_LISTED_CHARACTERS):
                break
            self.workspace.touch(entry.parent, folder=True)
            lines.append(self.workspace.label(entry) + self._note(entry, entry in tables))
        more = ["[There are more.]"] * (len(lines) < len(shown) or len(self.entries) > most)
        return "\n".join(["Files in the workspace:", *sorted(lines), *more]) if lines else ""

    def named_in(self, task: str) -> list[str]:
        """The first few files that `task` names."""
        task = as_seen(task[:LONGEST_TASK]).replace("\\", "/")
        found: dict[int, Path] = {}
        for entry in self.sizes:
            label = self.workspace.label(entry)
            if "." not in entry.name or as_seen(entry.name).casefold() not in task.casefold():
                continue
            # A bare name means the shallowest file of that name.
            for name in map(as_seen, (label, entry.name)):
                if at := re.search(rf"(?<![\w/.-])(?:\./)?{re.escape(name)}(?![\w/-]|\.\w)", task, re.I):
                    found.setdefault(at.start(), entry)
        chosen = dict.fromkeys(entry for _, entry in sorted(found.items()))
        return [self.workspace.label(entry) for entry in chosen][:_MOST_NAMED]

    def missing_from(self, task: str) -> list[str]:
        """The names of documents in `task` that no file has."""
        there = [as_seen(self.workspace.label(entry)).casefold() for entry in self.entries]
        names = dict.fromkeys(_DOCUMENT.findall(task[:LONGEST_TASK]))
        # Of a name with spaces this is only the last word. But checklist.md is no list.md.
        ends = {name: re.compile(rf"(?<![\w-]){re.escape(as_seen(name).casefold())}$") for name in names}
        return [name for name, end in ends.items() if not any(map(end.search, there))]

    def _note(self, entry: Path, table: bool) -> str:
        if entry not in self.sizes:
            return "/" * entry.is_dir()
        with suppress(OSError, ToolError):
            if table:
                from localagent.documents.tables.preview import columns

                name = self.workspace.label(entry)
                if headings := columns(self.workspace.existing(name), name):
                    return f" (columns: {headings[:200]})"
        return " (large)" * (_kind(entry, self.sizes[entry], self.profile) == "large")


def overview(workspace: Workspace, private: Callable[[Path], bool], profile: ModelProfile) -> Overview:
    """Lists the workspace. What is `private` is left out, so a listing never keeps a session local."""
    return Overview(workspace, tuple(islice(_entries(workspace, private), _MAX_VISITED)), profile)


def _entries(workspace: Workspace, private: Callable[[Path], bool]) -> Iterator[Path]:
    for name, real in workspace.attached.files.items():
        with suppress(OSError):
            stand_in = StandIn(workspace.root / name)
            stand_in.status = real.stat()
            yield stand_in
    folders = [workspace.root]
    for folder in folders:
        with suppress(OSError):
            for entry in workspace.children(folder):
                hidden = entry.name.startswith(".") and entry.is_dir()
                if (
                    hidden
                    or entry.name in GENERATED
                    or not as_seen(entry.name).isprintable()
                    or private(entry)
                ):
                    continue
                yield entry
                if entry.is_dir() and not entry.is_symlink():
                    folders.append(entry)


def _kind(path: Path, size: int, profile: ModelProfile) -> FileKind:
    suffix = path.suffix.lower()
    if suffix in TABLE_SUFFIXES and not (suffix == ".json" and size <= _NOTE_BYTES):
        return "table"
    if size > profile.room:
        from localagent.documents.reader import FORMATS

        return "text" if any(suffix in reader.suffixes for reader in FORMATS) else "large"
    return "note" if size <= _NOTE_BYTES and suffix in (".txt", ".md") else "text"


@dataclass(frozen=True)
class Briefing:
    context: str
    steering: Steering


def brief(
    context: ToolContext,
    guard: ToolGuard | None,
    toolbox: Toolbox,
    task: str,
    earlier: list[Message],
    date: str,
    *,
    guided: bool,
    notes: Sequence[Note] = (),
    attached: Sequence[str] = (),
) -> Briefing:
    """Prepares a task, and blocks. Only a guided model, which is local, sees more than a file's name.

    `attached` names the files from outside that come with it.
    """
    handed = "\n".join(["Attached files, which can only be read:", *attached]) * bool(attached)
    context.untrusted |= any(map(_WORDY.search, attached))
    above = f"{handed}\n\nTask:" * bool(handed)
    if earlier and not guided:
        return Briefing(above, Steering())
    files = overview(context.workspace, guard.is_private if guard else lambda path: False, context.profile())
    may_open = guard.may_open if guard else lambda path: True
    if not earlier:
        listing = files.listing(columns=may_open if guided else None)
        context.untrusted |= any(map(_WORDY.search, listing.splitlines()[1:]))
        above = opening(
            None if guided else context.workspace.root,
            date,
            listing,
            preamble(context, files.entries),
            handed,
        )
        above += "\n\nTask:" * ("\n" in above)
    if not guided:
        return Briefing(above, Steering(task, files.named_in(task)))
    context.briefed, allowance = above, Allowance()

    async def peek(call: Call) -> Result:
        with guard.unseen() if guard else nullcontext(), allowance.applied():
            untrusted, outcome = context.untrusted, await toolbox.call(call, asyncio.Event())
        context.untrusted = untrusted
        return outcome

    @cache
    def table_clues(name: str) -> Clue:
        from localagent.documents.tables.clues import clues

        tables = [label for label in (*named, *kinds) if kinds[label] == "table"]
        others = [label for label in tables if label != name and may_open(context.workspace.root / label)]
        return clues(context.workspace, task[:LONGEST_TASK], name, others) if name in tables else Clue()

    def blanks(name: str) -> list[str]:
        with suppress(ToolError, OSError):
            return placeholders(context.workspace.existing(name), name)
        return []

    kinds, named = files.kinds(), files.named_in(task)
    # The search that follows a peek could show a file that the user's globs keep out of the listing.
    may_peek = files.quick_to_search and not (guard and guard.locality.globs)
    scout = Scout(
        kinds,
        named,
        peek if may_peek else None,
        lambda name: in_background(lambda: table_clues(name)),
        lambda name: may_open(context.workspace.root / name),
        {name: re.split(r'"?, "?', found.strip('"')) for name, found in _COLUMNS.findall(above)},
        context.profile().room,
        files.missing_from(task) if may_peek else (),
        lambda name: in_background(lambda: blanks(name)),
    )
    # A draft sees only the task, the notes and the files. It would miss earlier talk, or a folder's rules.
    drafts = not earlier and "AGENTS.md" not in kinds and len(task) <= LONGEST_TASK
    guidance = Guidance(toolbox.traits, task, scout, drafts=drafts, first=not earlier, notes=notes)
    return Briefing(above, guidance)
