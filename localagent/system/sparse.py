"""A long file that is nearly all zeros, takes no room for them, and cannot outlive its process."""

import os
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO


def sparse_file(start: bytes, length: int) -> IO[bytes]:
    """`start`, then zeros. The system deletes it when it is closed or the process dies."""
    if sys.platform == "linux" and hasattr(os, "memfd_create"):  # Not every build of Python has it.
        with suppress(OSError):
            return _written(os.fdopen(os.memfd_create("localagent"), "w+b"), start, length, sparse=True)
    # The temporary folder may be on a full disk, or on exFAT, with no sparse files. A profile is on NTFS.
    folders = (tempfile.gettempdir(), os.environ.get("LOCALAPPDATA") or Path.home())
    for folder in folders:
        with suppress(OSError):
            return _written(_temporary(folder), start, length, sparse=True)
    return _written(_temporary(folders[0]), start, length, sparse=False)


def _temporary(folder: str | Path) -> IO[bytes]:
    return tempfile.TemporaryFile(prefix="localagent-", dir=folder)


def _written(file: IO[bytes], start: bytes, length: int, *, sparse: bool) -> IO[bytes]:
    with ExitStack() as failed:
        failed.enter_context(file)
        if sys.platform == "win32":
            from localagent.system import win32

            if sparse:
                win32.make_sparse(file.fileno())
            win32.set_length(file.fileno(), length)
            os.lseek(file.fileno(), 0, os.SEEK_SET)
        else:
            file.truncate(length)
        file.write(start)
        file.flush()
        os.lseek(file.fileno(), 0, os.SEEK_SET)
        failed.pop_all()
    return file
