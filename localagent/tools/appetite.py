"""Watches what a command's processes take together: memory, their number, and the disk's last space.

A limit on address space would break node, Java and Go, which reserve far more than they use. So the
memory that is really in use is read several times a second.
"""

import shutil
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from localagent.config.sizes import format_size

MAX_PROCESSES = 1000
_MEMORY_SHARE = 0.5
_MAX_THREADS = 8192
_SPARE_DISK_BYTES = 256 << 20


def most_memory() -> int:
    return int(psutil.virtual_memory().total * _MEMORY_SHARE)


def restrained(arguments: Sequence[str]) -> Sequence[str]:
    """Has Linux hold the line between two readings, and end the command first if memory runs out."""
    if sys.platform != "linux":
        return arguments
    # The kernel counts all of an account's threads, so those that the machine runs now come on top.
    most = int(Path("/proc/loadavg").read_bytes().split()[3].partition(b"/")[2]) + _MAX_THREADS
    # Only bash calls the limit -u.
    limits = f"ulimit -u {most} || ulimit -p {most}; echo 1000 >/proc/self/oom_score_adj"
    return ["/bin/sh", "-c", f'{{ {limits}; }} 2>/dev/null; exec "$@"', "sh", *arguments]


class Appetite:
    def __init__(self, folder: Path) -> None:
        """Make it before the command starts in `folder`."""
        self._memory = most_memory()
        # A disk that is nearly full already still has room for a command that writes little.
        self._floors = {
            place: min(_SPARE_DISK_BYTES, _free(place) // 2)
            for place in (folder, Path(tempfile.gettempdir()))
        }

    def excess(self, processes: set[psutil.Process]) -> str:
        """Why the command must stop, if it must."""
        if len(processes) > MAX_PROCESSES:
            return f"it ran more than {MAX_PROCESSES:,} processes at once"
        if all(_used(processes, exactly) > self._memory for exactly in (False, True)):
            return f"it took more than {format_size(self._memory)} of memory"
        if any(floor > _free(place) > -1 for place, floor in self._floors.items()):
            return "the disk is nearly full"
        return ""


def _used(processes: set[psutil.Process], exactly: bool) -> int:
    """The quick sum counts a shared page once for each process."""
    total = 0
    for process in processes:
        with suppress(psutil.Error, OSError):
            used = process.memory_info().rss
            with suppress(psutil.AccessDenied, OSError):
                if exactly:
                    full = process.memory_full_info()
                    used = getattr(full, "pss", full.uss)
            total += used
    return total


def _free(place: Path) -> int:
    """-1 where it is unknown."""
    with suppress(OSError):
        return shutil.disk_usage(place).free
    return -1
