"""One walk over a whole workspace, which tells a command's sandbox and its undo what is where."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from localagent.contracts.errors import ToolError
from localagent.tools.disk import is_link
from localagent.tools.places import Places
from localagent.tools.workspace import Workspace

MAX_ENTRIES = 300_000
VERSION_CONTROL = (".git", ".hg", ".svn")
PACKAGES = ("node_modules", "site-packages")


@dataclass
class Survey:
    """Each path is a name in the workspace, and a folder comes before what it holds."""

    entries: dict[str, os.stat_result] = field(default_factory=dict)
    """Without protected places, or what a version-control folder holds."""
    private: list[str] = field(default_factory=list)
    run_later: list[str] = field(default_factory=list)
    """The outermost only. No link is in this list or the one above."""
    links: dict[str, str] = field(default_factory=dict)
    """The targets of the links that decide what is in one of those places."""
    closed: list[str] = field(default_factory=list)
    """Folders that cannot be listed, so that nothing is known of what they hold."""
    special: list[str] = field(default_factory=list)
    """Sockets, pipes and devices, which lead to other programs."""


def survey(workspace: Workspace, run_later: Places, *, limited: bool = False) -> Survey:
    found, count = Survey(), 0
    folders = [("", workspace.root not in run_later, True)]
    while folders:
        folder, watched, listed = folders.pop()
        for name, path, status in _listing(workspace.root, folder, found):
            if (count := count + 1) > MAX_ENTRIES and limited:
                raise ToolError(
                    f"The workspace holds over {MAX_ENTRIES:,} files, too many to guard from a command. "
                    "Use the other tools, or tell the user to choose a smaller folder."
                )
            private, later = workspace.private.begins_at(path), watched and run_later.begins_at(path)
            if is_link(status):
                above = (places.may_begin_under(Path(path)) for places in (workspace.private, run_later))
                if private or later or (watched and any(above)):
                    found.links[name] = os.readlink(path)  # noqa: PTH115 - Path's tidies the target
            elif private or later:
                (found.private if private else found.run_later).append(name)
            if private:
                continue
            if listed:
                found.entries[name] = status
            if stat.S_ISDIR(status.st_mode) and not is_link(status):
                last = name.rpartition("/")[2]
                # Installed packages are code that runs later as a whole, and hold many such names.
                inner = watched and not later and last not in PACKAGES
                folders.append((name, inner, listed and last not in VERSION_CONTROL))
            elif not (is_link(status) or stat.S_ISREG(status.st_mode)):
                found.special.append(name)
    return found


def _listing(root: Path, folder: str, found: Survey) -> Iterator[tuple[str, str, os.stat_result]]:
    try:
        with os.scandir(root / folder) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    name = f"{folder}/{entry.name}" if folder else entry.name
                    # On Windows, the listing's own status has no file number, and its size and time lag.
                    yield name, entry.path, os.lstat(entry.path)
    except FileNotFoundError:
        return
    except OSError:
        if not folder:
            raise
        found.closed.append(folder)
