"""Looks at one entry of a folder, or replaces it whole. No link is followed."""

import hashlib
import os
import shutil
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from localagent.config.files import patiently, sync_folder
from localagent.config.staging import staging_path
from localagent.contracts.changes import ABSENT, State

MAX_EDITED = 16 << 20
MAX_COPIED = 512 << 20
_NO_WAITING = getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOFOLLOW", 0)
_JUNCTION = 0xA0000003
_NO_SUCH_NAME = 123


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def is_link(status: os.stat_result) -> bool:
    return stat.S_ISLNK(status.st_mode) or getattr(status, "st_reparse_tag", 0) == _JUNCTION


def described(path: Path, status: os.stat_result, digest: str = "") -> State:
    mode = stat.S_IMODE(status.st_mode)
    if is_link(status):
        return State("link", target=os.readlink(path))  # noqa: PTH115 - Path's tidies the target
    if stat.S_ISREG(status.st_mode):
        return State("file", mode, digest, size=status.st_size, modified=status.st_mtime_ns)
    return State("folder", mode) if stat.S_ISDIR(status.st_mode) else State("other")


def state_of(path: Path, hashed_up_to: int = -1) -> State:
    try:
        status = path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return ABSENT
    except OSError as error:
        if getattr(error, "winerror", None) == _NO_SUCH_NAME:
            return ABSENT
        raise
    if stat.S_ISREG(status.st_mode) and status.st_size <= hashed_up_to:
        with suppress(PermissionError), open(path, "rb", opener=_unfollowed) as file:
            return described(path, status, hashlib.file_digest(file, "sha256").hexdigest())
    return described(path, status)


def content(path: Path, size: int) -> bytes:
    """At most one byte more than `size`, however the file has grown."""
    with open(path, "rb", opener=_unfollowed) as file:
        return file.read(size + 1)


def same_content(one: State, other: State) -> bool:
    if one.digest and other.digest:
        return one.digest == other.digest
    return (one.kind, one.target, one.size, one.modified) == (
        other.kind,
        other.target,
        other.size,
        other.modified,
    )


def same(one: State, other: State) -> bool:
    return same_content(one, other) and (one.mode == other.mode or other.mode < 0)


def missing_folders(path: Path) -> list[Path]:
    """The folders that `path` needs, the outermost first."""
    return [folder for folder in reversed(path.parents) if not os.path.lexists(folder)]


@contextmanager
def creating(folders: Sequence[Path]) -> Iterator[None]:
    """The folders stay only if the block succeeds."""
    try:
        for folder in folders:
            folder.mkdir(exist_ok=True)
            _sync(folder)
        yield
    except BaseException:
        for folder in reversed(folders):
            with suppress(OSError):
                folder.rmdir()
        raise


def save(path: Path, data: bytes, *, mode: int | None = None) -> None:
    """Replace or create a file."""
    temporary = staging_path(path.parent)
    exists = state_of(path).kind == "file"
    first_mode = 0o600 if exists or mode is not None else 0o666
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, first_mode)) as file:
            file.write(data)
            file.flush()
            if exists:
                _copy_attributes(path, temporary)
            if mode is not None:
                temporary.chmod(mode)
            os.fsync(file.fileno())
        patiently(lambda: temporary.replace(path))
    except BaseException:
        with suppress(OSError):
            remove(temporary)
        raise
    _sync(path)


def save_link(path: Path, target: str) -> None:
    temporary = staging_path(path.parent)
    try:
        temporary.symlink_to(target, (path.parent / target).is_dir() if sys.platform == "win32" else False)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    _sync(path)


def remove(path: Path) -> None:
    """Delete a file, a link or an empty folder."""
    kind = state_of(path).kind
    if sys.platform == "win32" and kind in ("file", "folder"):
        path.chmod(stat.S_IWRITE)  # Windows deletes nothing that is marked read-only, as git's objects are.
    patiently(path.rmdir if kind == "folder" else path.unlink)


def move(source: Path, target: Path) -> None:
    patiently(lambda: source.rename(target))
    # Paths are equal on Windows where only their case differs, and Wine takes such a rename for done.
    if source == target and all(entry.name != target.name for entry in target.parent.iterdir()):
        # Not a staging name: this is the only copy, and after a crash the user must be able to find it.
        between = source.rename(source.with_name(f"{source.name}.{os.urandom(2).hex()}"))
        patiently(lambda: between.rename(target))
    _sync(target)
    _sync(source)


def taken(target: Path, source: Path) -> bool:
    """Whether a move would overwrite. Where case is ignored, another spelling of the source does not."""
    if not os.path.lexists(target):
        return False
    respelled = target.parent == source.parent and target.name.casefold() == source.name.casefold()
    return not respelled or any(entry.name == target.name for entry in target.parent.iterdir())


def _sync(entry: Path) -> None:
    # The change is made, so a file system that cannot sync a folder is no reason to report a failure.
    with suppress(OSError):
        sync_folder(entry.parent)


def _unfollowed(name: str, flags: int) -> int:
    return os.open(name, flags | _NO_WAITING)


def _copy_attributes(source: Path, target: Path) -> None:
    if sys.platform != "win32":
        status = source.stat()
        with suppress(OSError):
            os.chown(target, status.st_uid, status.st_gid)
    shutil.copystat(source, target)
    os.utime(target)
    if sys.platform == "win32":
        from localagent.system.win32 import copy_protection

        with suppress(OSError):
            copy_protection(source, target)
