"""Lists the files under a folder. It runs before every search, so it does little for each file."""

import os
import stat
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path

from localagent.contracts.errors import ToolError
from localagent.contracts.files import GENERATED
from localagent.tools.finding.clock import Clock
from localagent.tools.finding.ignoring import Rule, is_ignored, read_rules
from localagent.tools.workspace import Workspace

MAX_FILES = 200_000


@dataclass
class Tree:
    """What a walk found. A file here may lie in a protected place: `real` says so before it is opened."""

    workspace: Workspace
    prefix: str = ""
    screened: bool = False
    """Whether the workspace may hide any file at present."""
    files: dict[str, os.stat_result] = field(default_factory=dict)
    names: list[str] = field(default_factory=list)
    """Of every entry that is not ignored. A folder's ends with a slash."""
    skipped: list[str] = field(default_factory=list)
    hidden: int = 0
    unread: int = 0
    whole: bool = True
    single: bool = False
    ordinary: bool = False
    """Whether a walk of the whole workspace would come here too."""

    def real(self, name: str) -> Path | None:
        """None for what no tool may use."""
        try:
            return self.workspace.resolve(name)
        except (ToolError, OSError):
            return None

    def reveal(self, name: str) -> bool:
        """Whether the file's text may be shown. If so, the workspace is told that it is."""
        path = self.workspace.root / name
        if not self.real(name) or self.workspace.hides(path, folder=False):
            return False
        self.workspace.touch(path, folder=False)
        return True

    def mention(self, name: str) -> bool:
        """The same for its name alone."""
        if not self.real(name):
            return False
        self.workspace.touch((self.workspace.root / name).parent, folder=True)
        return True


def walk(workspace: Workspace, top: Path, clock: Clock, *, screened: bool) -> Tree:
    """Level by level, so that the user's own files come before those of deep caches."""
    if not top.is_dir():
        return Tree(workspace, files={workspace.label(top): top.stat()}, single=True)
    tree = Tree(workspace, screened=screened, ordinary=True)
    rules: list[Rule] = []
    for part in top.relative_to(workspace.root).parts:
        rules += read_rules(workspace.root / tree.prefix, tree.prefix)
        if part in GENERATED or is_ignored(rules, tree.prefix + part, folder=True):
            tree.ordinary, rules = False, []
        tree.prefix += f"{part}/"
    folders = [(tree.prefix, rules)]
    for prefix, rules in folders:
        if clock.over or len(tree.files) > MAX_FILES:
            tree.whole = False
            break
        try:
            folders += _list(tree, prefix, rules)
        except OSError:
            tree.unread += 1
    return tree


def _list(tree: Tree, prefix: str, rules: list[Rule]) -> list[tuple[str, list[Rule]]]:
    folder = tree.workspace.root / prefix
    with os.scandir(folder) as found:
        # No tool takes a name with a line end, and lists of names are searched as lines.
        entries = sorted([entry for entry in found if "\n" not in entry.name], key=attrgetter("name"))
    names = [prefix + entry.name for entry in entries]
    if f"{prefix}.gitignore" in names:
        rules = rules + read_rules(folder, prefix)
    joined, inner = "\n".join(names), []
    relevant = [rule for rule in rules if rule.literal in joined]
    for entry, name in zip(entries, names, strict=True):
        # Even asking what a link leads to could contact a server.
        if (link := entry.is_symlink()) and not tree.real(name):
            continue
        try:
            status = entry.stat()
        except OSError:
            tree.unread += 1
            continue
        is_folder = stat.S_ISDIR(status.st_mode)
        if is_folder and not (real := tree.real(name)):
            continue
        label = f"{name}/" if is_folder else name
        if (is_folder and entry.name in GENERATED) or (
            relevant and is_ignored(relevant, name, folder=is_folder)
        ):
            tree.skipped.append(label)
            continue
        tree.names.append(label)
        if tree.screened and tree.workspace.hides(Path(entry), folder=is_folder):
            tree.hidden += 1
        elif not is_folder:
            tree.files[name] = status
        # A link or a junction can form a cycle, and what it leads to has its own name here.
        elif not link and real == folder / entry.name:
            inner.append((label, rules))
    return inner
