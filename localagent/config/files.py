"""Owner-only folders and atomic writes."""

import errno
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from localagent.config.staging import staging_path, sweep

_IN_USE = (5, 32, 33)
_PATIENCE_SECONDS = 2.0


def private_folder(path: Path) -> Path:
    if path.is_dir():
        return path
    missing = [path, *(folder for folder in path.parents if not folder.exists())]
    if sys.platform == "win32":
        from localagent.system.win32 import make_private_folder

        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            make_private_folder(path)
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A key that is synced inside a folder that is not would still go with a power cut.
    for folder in missing:
        with suppress(PermissionError):
            sync_folder(folder.parent)
    return path


def write_private(path: Path, data: bytes) -> None:
    """Replace `path` with an owner-only file. A crash leaves the old bytes or the new, never a mix."""
    sweep(private_folder(path.parent))
    temporary = staging_path(path.parent)
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        patiently(lambda: temporary.replace(path))
    except BaseException as error:
        with suppress(OSError):
            temporary.unlink()
        if isinstance(error, OSError) and error.errno:
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    sync_folder(path.parent)


def patiently(change: Callable[[], object]) -> None:
    """Rename or delete. Windows refuses both while a reader or a virus scanner has the file open."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            change()
            return
        except PermissionError as error:
            if getattr(error, "winerror", None) not in _IN_USE:
                raise
            if time.monotonic() > deadline:
                reason = "The file is open in another program, or protected; close it there and try again"
                raise PermissionError(error.errno, reason, error.filename2 or error.filename) from None
        time.sleep(0.05)


def sync_folder(path: Path) -> None:
    """Make a rename durable. Windows cannot open a folder, and its file system journals renames."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some shares and FUSE systems cannot.
                raise
        finally:
            os.close(descriptor)
