"""Plans a change to any one file from its exact bytes, and saves it whole or not at all, with undo."""

import os
import stat
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from localagent.contracts.changes import ABSENT, Change, ChangedFile, State
from localagent.contracts.errors import ToolError
from localagent.contracts.protocols import Action, Result
from localagent.workspace import disk
from localagent.workspace.text import open_regular
from localagent.workspace.workspace import Workspace

_MAX_ENTRIES = 200_000


class Editable:
    """A file that a tool is about to change or create. `data` is its bytes, or None where there is no file.

    A change set plans several calls before it makes any. It lays each planned action over the workspace as a
    draft, and the next `Editable` of that file gets the draft's bytes. So a tool's edits chain, with each
    other and with moves and copies, if it keeps to three rules:

    - Take the content from `data` and `exists`, never from `path`, where it may not be yet.
    - Do all the work in `plan`, and return what `action` gives. `dataclasses.replace` may reword it.
    - A wrapper round its `run` may only note or add to the result, since a set calls `run` once the whole set
      is saved. Whatever could stop the save belongs in `check`.
    """

    def __init__(self, workspace: Workspace, name: str, limit: int = disk.MAX_COPIED) -> None:
        """`limit` is the most bytes that the file may have, before and after."""
        if name.endswith(("/", "\\")):
            raise ToolError("The path needs a file name. Its folders are created with it.")
        self._workspace, self._given, self._limit = workspace, name, limit
        self.path = workspace.writable(name)
        self.name = workspace.label(self.path)
        workspace.check_folders(self.path)
        self.data = self._read()
        self.exists = self.data is not None

    def action(
        self,
        new_bytes: bytes,
        summary: str,
        result: str,
        preview: str,
        *,
        caution: str = "",
        notice: str = "",
        check: Callable[[], None] | None = None,
    ) -> Action:
        """An action that saves `new_bytes`, unless the file has changed by then. `result` is for the model.

        `caution` and `notice` join those for the file's place and its hard links. `check` raises `ToolError`
        where the file must not be saved. It runs now, and again just before the save.
        """
        return self._action(new_bytes, summary, result, preview, caution, notice, check, self._save)

    def _action(
        self,
        data: bytes,
        summary: str,
        result: str,
        preview: str,
        caution: str,
        notice: str,
        check: Callable[[], None] | None,
        write: Callable[[bytes, Callable[[], None]], None],
        whole: bool = False,
    ) -> Action:
        """With `whole`, the model wrote all of `data`."""
        if len(data) > self._limit:
            raise ToolError(f"{self.name} would be over {self._limit >> 20} MiB, the most that tools write.")
        if check:
            check()
        place, (link_caution, link_notice) = self._caution(), self._links()

        def checked() -> None:
            if (self._workspace.resolve(self._given), self._caution()) != (self.path, place):
                raise self._changed()
            if check:
                check()

        def run() -> Result:
            known = not self.exists or self._workspace.knows(self.path)
            known = known or (whole and self._read() == self.data)
            changed = (ChangedFile(self.name, "modified" if self.exists else "created"),)
            try:
                write(data, checked)
            except disk.PartlyWrittenError as error:
                advice = "Tell the user that `localagent undo` puts it back."
                problem = f"{self.name} is only partly written: {error.strerror}. {advice}"
                return Result(problem, "failed", changed=changed)
            self._workspace.saw(self.path, whole=known)
            return Result(result, changed=changed)

        cautions = " ".join(filter(None, (place, link_caution, caution)))
        return Action(
            "edit", summary, run, preview, self.name, cautions, notice=f"{link_notice} {notice}".strip()
        )

    @cached_property
    def _other_names(self) -> tuple[list[Path], int]:
        return _hard_links(self._workspace.root, self.path) if self.exists else ([], 0)

    def _links(self) -> tuple[str, str]:
        """A caution and a notice for the file's hard links."""
        workspace, (names, elsewhere) = self._workspace, self._other_names
        if (
            elsewhere
            or any(name in workspace.private for name in names)
            or (names and workspace.caution(*names))
        ):
            where = "outside the workspace or in a protected place"
            return f"{self.name} has a hard link {where}, which would change with it.", ""
        listed = ", ".join(map(workspace.label, names[:3])) + ", ..." * (len(names) > 3)
        return "", f"Its hard links change with it: {listed}." * bool(names)

    def _caution(self) -> str:
        return self._workspace.caution(self._workspace.written(self._given), self.path)

    def _read(self) -> bytes | None:
        if not os.path.lexists(self.path):
            return None
        with open_regular(self.path, self.name) as file:
            size = os.fstat(file.fileno()).st_size
            data = b"" if size > self._limit else file.read(size + 1)
            if len(data) > size:  # It grows.
                data += file.read(self._limit - size)
        if max(size, len(data)) > self._limit:
            raise ToolError(f"{self.name} is over {self._limit >> 20} MiB, the most that tools change.")
        # A rename needs no permission on the file itself.
        if not (self.path.stat().st_mode & stat.S_IWUSR and os.access(self.path, os.W_OK)):
            raise ToolError(f"{self.name} is read-only. Tell the user.")
        return data

    def _save(self, data: bytes, check: Callable[[], None]) -> None:
        self._unchanged(check)
        # A link that was made since the plan is one that the approval did not name.
        names, elsewhere = self._other_names
        if self.exists and self.path.lstat().st_nlink > 1 + len(names) + elsewhere:
            raise self._changed()

        def write() -> None:
            self._unchanged(check)
            disk.save(self.path, data)

        self._recorded(self.data, data, write)

    def _recorded(self, old: bytes | None, new: bytes, write: Callable[[], None], added: bytes = b"") -> None:
        """Call `write` with the change recorded for undo.

        `write` must check the file again, since opening the vault may have waited for a passphrase.
        """
        before = ABSENT if old is None else disk.described(self.path, self.path.lstat(), disk.digest(old))
        before = before if old is None else replace(before, size=len(old))
        after = State("file", before.mode, disk.digest(new), size=len(new))
        copies = [] if old is None else [old, added] if added else [old]
        change = Change(self.name, before, after, added=disk.digest(added) if added else "")
        with self._workspace.changing(self.path, change, *copies):
            write()

    def _unchanged(self, check: Callable[[], None], *, may_grow: bool = False) -> bytes:
        """The file's bytes now. Raises where they differ from what was planned, or `check` does."""
        check()
        now = self._read()
        if now != self.data and not (may_grow and now and now.startswith(self.data or b"")):
            raise self._changed()
        return now or b""

    def _changed(self) -> ToolError:
        return ToolError(f"{self.name} changed in the meantime, so nothing was saved. Read it again.")


def _hard_links(root: Path, path: Path) -> tuple[list[Path], int]:
    """A file's other names under `root`, and how many more there are. A change to one is a change to all."""
    status = path.lstat()
    found: list[Path] = []
    folders, seen = deque(dict.fromkeys((path.parent, root))), 0
    while folders and len(found) < status.st_nlink - 1 and seen < _MAX_ENTRIES:
        with suppress(OSError), os.scandir(folders.popleft()) as entries:
            for entry in entries:
                seen += 1
                if entry.is_dir(follow_symlinks=False):
                    if Path(entry) != path.parent and not disk.is_link(entry.stat(follow_symlinks=False)):
                        folders.append(Path(entry))
                elif (
                    entry.stat(follow_symlinks=False).st_size == status.st_size
                    and Path(entry) != path
                    and os.path.samestat(os.lstat(entry), status)
                ):
                    found.append(Path(entry))
    return sorted(found), max(0, status.st_nlink - 1 - len(found))
