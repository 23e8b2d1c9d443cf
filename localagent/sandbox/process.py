"""Runs one command to its end or to a limit, and leaves none of its processes behind."""

import codecs
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

import psutil

from localagent.config.encodings import decode, likely_encoding, marked_encoding
from localagent.config.sizes import format_size
from localagent.sandbox import view
from localagent.sandbox.interpreter import activated
from localagent.system import memory_files
from localagent.system.processes import HELD, tree
from localagent.system.streams import OEM_CODE_PAGE

MAX_PROCESSES = 1000
WAIT_SECONDS = 20
_MEMORY_SHARE = 0.5
_MAX_THREADS = 8192
_SPARE_DISK_BYTES = 256 << 20

_KEPT = 16 << 10
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")

_TICK, _BEAT = 0.2, 0.5
# Any other variable may hold a secret, whatever it is called.
_PASSED_ON = """
    PATH HOME USER LOGNAME LANG LANGUAGE LC_ALL LC_CTYPE TZ TMPDIR VIRTUAL_ENV CONDA_PREFIX JAVA_HOME
    PATHEXT SYSTEMROOT SYSTEMDRIVE WINDIR COMSPEC TEMP TMP USERNAME USERPROFILE HOMEDRIVE HOMEPATH APPDATA
    LOCALAPPDATA PROGRAMDATA PROGRAMFILES PROGRAMFILES(X86) PSMODULEPATH PROCESSOR_ARCHITECTURE
"""
_POWERSHELL = (
    "$OutputEncoding = [Console]::OutputEncoding = New-Object Text.UTF8Encoding $false; "
    "$PSDefaultParameterValues['Out-File:Encoding'] = 'utf8'; $ProgressPreference = 'SilentlyContinue'; "
    "$command = $env:LOCALAGENT_COMMAND; $env:LOCALAGENT_COMMAND = $null; "
    # A table, and all that follows it, is held back until its pipeline ends. `exit` would drop that.
    "Invoke-Expression $command | Out-Default; "
    "if ($LASTEXITCODE) { exit $LASTEXITCODE }; if ($Error.Count) { exit 1 }"
)


def _memory_limit() -> int:
    return int(psutil.virtual_memory().total * _MEMORY_SHARE)


def _with_kernel_limits(arguments: Sequence[str]) -> Sequence[str]:
    """Wrap a command so that Linux caps its threads between two readings, and kills it first for memory."""
    if sys.platform != "linux":
        return arguments
    # The kernel counts all of an account's threads, so those that the machine runs now come on top.
    most = int(Path("/proc/loadavg").read_bytes().split()[3].partition(b"/")[2]) + _MAX_THREADS
    # Only bash calls the limit -u.
    limits = f"ulimit -u {most} || ulimit -p {most}; echo 1000 >/proc/self/oom_score_adj"
    return ["/bin/sh", "-c", f'{{ {limits}; }} 2>/dev/null; exec "$@"', "sh", *arguments]


class _ResourceLimits:
    """Watches what a command's processes take together: memory, their number, and the disk's last space.

    A limit on address space would break node, Java and Go, which reserve far more than they use. So the
    memory that is really in use is read several times a second.
    """

    def __init__(self, folder: Path, scratch: Path | None) -> None:
        """Make it before the command starts in `folder`."""
        self._memory, self._scratch = _memory_limit(), scratch
        # A disk that is nearly full already still has room for a command that writes little.
        self._floors = {
            place: min(_SPARE_DISK_BYTES, _free_bytes(place) // 2)
            for place in (folder, Path(tempfile.gettempdir()))
        }

    def excess(self, processes: set[psutil.Process]) -> str:
        """Why the command must stop, if it must."""
        if len(processes) > MAX_PROCESSES:
            return f"it ran more than {MAX_PROCESSES:,} processes at once"
        if all(_memory_used(processes, exactly) > self._memory for exactly in (False, True)):
            return f"it took more than {format_size(self._memory)} of memory"
        if any(floor > _free_bytes(place) > -1 for place, floor in self._floors.items()):
            return "the disk is nearly full"
        if self._scratch and _held_bytes(self._scratch) > view.TMP_BYTES:
            return f"its temporary files took more than {format_size(view.TMP_BYTES)}"
        return ""


def _held_bytes(folder: Path) -> int:
    total, folders = 0, [str(folder)]
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                with suppress(OSError):
                    total += entry.stat(follow_symlinks=False).st_size
                    folders += [entry.path] * entry.is_dir(follow_symlinks=False)
    return total


def _memory_used(processes: set[psutil.Process], exactly: bool) -> int:
    """The bytes that `processes` hold.

    Unless `exactly`, a shared page counts once for each, which is quicker.
    """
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


def _free_bytes(place: Path) -> int:
    """The free space on the disk of `place`, or -1 where it is unknown."""
    with suppress(OSError):
        return shutil.disk_usage(place).free
    return -1


class Output:
    """The start and the end of what a command prints, in constant memory."""

    def __init__(self) -> None:
        self._head = self._tail = b""
        self._size = 0

    def drain(self, pipe: IO[bytes]) -> None:
        with pipe:
            while block := pipe.read(1 << 16):
                self._size += len(block)
                self._head += block[: 2 * _KEPT - len(self._head)]
                self._tail = (self._tail + block)[-_KEPT:]

    def text(self, characters: int) -> str:
        head = tail = _decoded(self._head)
        if self._size > len(self._head):
            tail = _decoded(self._tail.lstrip(bytes(range(0x80, 0xC0))))
        elif len(head) <= characters:
            return head
        head, tail = head[: characters // 2], tail[len(tail) - min(len(tail), characters // 2) :]
        head, tail = head.rpartition("\n")[0] or head, tail.partition("\n")[2] or tail
        return f"{head}\n[The middle of {self._size:,} bytes is left out.]\n{tail}"


def _decoded(data: bytes) -> str:
    if marked_encoding(data) not in ("", "utf-8"):
        text = decode(data)
    else:
        # One command can run several programs, each with an encoding of its own.
        lines = [(line, _utf8(line, cut=len(data) == 2 * _KEPT)) for line in data.split(b"\n")]
        others = b"\n".join(line for line, text in lines if text is None)
        legacy = likely_encoding(others, local=OEM_CODE_PAGE) or "utf-8"
        text = "\n".join(line.decode(legacy, "replace") if text is None else text for line, text in lines)
    return _COLOUR.sub("", text).replace("\r\n", "\n").replace("\0", "\ufffd").strip("\n\ufeff")


def _utf8(line: bytes, *, cut: bool) -> str | None:
    with suppress(UnicodeDecodeError):
        return codecs.getincrementaldecoder("utf-8")().decode(line, final=not cut)
    return None


class Launch(NamedTuple):
    """How to start a command."""

    arguments: Sequence[str]
    environment: Mapping[str, str]
    descriptors: tuple[int, ...] = ()
    confined: bool = False
    """Whether it runs in a sandbox."""
    scratch: Path | None = None
    """The temporary folder of one that runs under a supervisor, which on SIGTERM ends all its processes."""


def run_briefly(launch: Launch, folder: Path | None = None) -> subprocess.CompletedProcess[str]:
    """Run a sandbox's trial."""
    return subprocess.run(
        launch.arguments,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env=launch.environment,
        errors="replace",
        pass_fds=launch.descriptors,
        timeout=WAIT_SECONDS,
    )


@contextmanager
def in_memory(data: bytes) -> Iterator[int]:
    """The descriptor of a file that is on no disk."""
    if sys.platform != "linux":
        raise OSError("commands run only on Linux and Windows")
    with os.fdopen(memory_files.create(), "w+b") as file:
        file.write(data)
        file.seek(0)
        yield file.fileno()


@contextmanager
def unsandboxed(command: str, shell: str) -> Iterator[Launch]:
    """Launch `command` with the user's own rights, and only the variables that hold no secret."""
    environment = {name: os.environ[name] for name in _PASSED_ON.split() if name in os.environ}
    environment |= {"PYTHONUTF8": "1", "TERM": "dumb"}
    if sys.platform == "win32":
        arguments = [shell, "-NoProfile", "-NonInteractive", "-Command", _POWERSHELL]
        yield Launch(arguments, environment | {"LOCALAGENT_COMMAND": command})
    else:
        with in_memory(command.encode()) as script:
            yield Launch([shell, f"/dev/fd/{script}"], environment, (script,))


def run(
    launch: Launch, folder: Path, seconds: float, cancelled: threading.Event, beat: Callable[[], None]
) -> tuple[int | str | None, Output]:
    """Run a command, and return how it ended and what it printed.

    The first is its exit status, or what it took too much of, or None if it was cancelled or ran out of time.
    """
    output, deadline = Output(), time.monotonic() + seconds
    limits, excess = _ResourceLimits(folder, launch.scratch), ""
    process = subprocess.Popen(
        _with_kernel_limits(launch.arguments),
        cwd=folder,
        env=activated(launch.environment, folder, confined=launch.confined),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        bufsize=0,
        pass_fds=launch.descriptors,
        **HELD,
    )
    reader = threading.Thread(target=output.drain, args=(process.stdout,), daemon=True)
    reader.start()
    with _killing_descendants(process, supervised=bool(launch.scratch)) as watch:
        next_beat = time.monotonic() + _BEAT
        while process.poll() is None and not (excess or cancelled.is_set()) and time.monotonic() < deadline:
            try:
                process.wait(_TICK)
            except subprocess.TimeoutExpired:
                excess = limits.excess(watch())
            if time.monotonic() >= next_beat:
                next_beat = time.monotonic() + _BEAT
                beat()
        status = excess or process.poll()
    # With no sandbox, a daemon that got away may hold the pipe open for ever.
    reader.join(2)
    return status, output


@contextmanager
def _killing_descendants(
    process: subprocess.Popen[bytes], *, supervised: bool
) -> Iterator[Callable[[], set[psutil.Process]]]:
    """Kill all of a command's processes after the block, and yield a function that finds them.

    They can leave the group and outlive their parents.
    """
    descendants: set[psutil.Process] = set()

    def watch() -> set[psutil.Process]:
        descendants.difference_update([known for known in descendants if not known.is_running()])
        if process.poll() is None:
            with suppress(psutil.Error):
                leader = psutil.Process(process.pid)
                descendants.update((leader, *leader.children(recursive=True)))
        return descendants

    try:
        with tree(process.pid, memory=_memory_limit(), processes=MAX_PROCESSES):
            try:
                yield watch
            finally:
                watch()
                if supervised:
                    process.terminate()
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(WAIT_SECONDS)
    finally:
        for descendant in descendants:
            with suppress(psutil.Error):
                descendant.kill()
        process.kill()
        process.wait()
