"""Names for work in progress, and the removal of what a killed process left under them.

A name holds its maker's process number, so a sweep needs no lock and never takes a live process's file.
It also holds a mark of where that number counts, since a container or another machine may share a folder.
"""

import os
import re
import stat
import sys
import time
import zlib
from contextlib import suppress
from pathlib import Path

_STAGED = re.compile(r"\.localagent-(\d{1,9})-([0-9a-f]{4})-[0-9a-f]{8}\.tmp")
_SCRATCH = re.compile(r"localagent-(\d{1,9})-([0-9a-f]{4})-\w{8}")
# FAT keeps times to two seconds, and Linux gives the time of boot to one.
_CLOCK_ERROR_SECONDS = 3
_FOREIGN_SECONDS = 86400


def staging_path(folder: Path) -> Path:
    """For a file or folder that is renamed once it is whole. Never give it the only copy of anything."""
    return folder / f".localagent-{os.getpid()}-{_here()}-{os.urandom(4).hex()}.tmp"


def scratch_prefix() -> str:
    """For a folder that `tempfile` makes."""
    return f"localagent-{os.getpid()}-{_here()}-"


def abandoned(folder: Path, names: re.Pattern[str] = _STAGED) -> list[Path]:
    """The entries of `folder` with such a name, whose process has ended."""
    try:
        found = filter(None, map(names.fullmatch, os.listdir(folder)))  # noqa: PTH208 - it runs at each start
    except OSError:
        return []
    return [folder / name[0] for name in found if _has_ended(int(name[1]), name[2], folder / name[0])]


def sweep(folder: Path, names: re.Pattern[str] = _STAGED) -> None:
    """What cannot be removed now waits for the next sweep."""
    for path in abandoned(folder, names):
        with suppress(OSError):
            if stat.S_ISDIR(path.lstat().st_mode):
                import shutil

                shutil.rmtree(path)
                continue
            if sys.platform == "win32" and not path.is_symlink():
                path.chmod(stat.S_IWRITE)
            path.unlink()


def sweep_scratch() -> None:
    """`tempfile` is not asked for its folder, since it finds that by writing a file."""
    places = {os.environ.get(name, "") for name in ("XDG_RUNTIME_DIR", "TMPDIR", "TEMP", "TMP")}
    for place in filter(None, places | {"/tmp" if os.name == "posix" else ""}):
        sweep(Path(place), _SCRATCH)


def _here() -> str:
    if sys.platform == "win32":
        place = os.environ.get("COMPUTERNAME", "")
    else:
        place = os.uname().nodename
        with suppress(OSError):
            place += str(Path("/proc/self/ns/pid").stat().st_ino)
    return f"{zlib.crc32(os.fsencode(place)) & 0xFFFF:04x}"


def _has_ended(pid: int, where: str, path: Path) -> bool:
    try:
        status = path.lstat()
    except OSError:
        return False
    # Anyone can make a folder in /tmp.
    if sys.platform != "win32" and _SCRATCH.fullmatch(path.name) and status.st_uid != os.geteuid():
        return False
    changed = max(status.st_mtime, status.st_ctime)
    if where != _here():
        return time.time() - changed > _FOREIGN_SECONDS

    import psutil

    try:
        process = psutil.Process(pid)
        # The number may have passed to another process, as it does after a restart or in a container.
        younger = process.create_time() > changed + _CLOCK_ERROR_SECONDS
        return younger or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
    except psutil.Error:
        return False
