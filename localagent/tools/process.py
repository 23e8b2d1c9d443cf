"""Runs one command to its end or to a limit, and leaves none of its processes behind."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from localagent.system.trees import HELD, tree
from localagent.tools.appetite import MAX_PROCESSES, Appetite, most_memory, restrained
from localagent.tools.output import Output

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
    "Invoke-Expression $command; if ($LASTEXITCODE) { exit $LASTEXITCODE }; if ($Error.Count) { exit 1 }"
)


class Launch(NamedTuple):
    arguments: Sequence[str]
    environment: Mapping[str, str]
    descriptors: tuple[int, ...] = ()


@contextmanager
def in_memory(data: bytes) -> Iterator[int]:
    """The descriptor of a file that is on no disk."""
    if sys.platform != "linux":
        raise OSError("commands run only on Linux and Windows")
    with os.fdopen(os.memfd_create("localagent"), "w+b") as file:
        file.write(data)
        file.seek(0)
        yield file.fileno()


@contextmanager
def unsandboxed(command: str, shell: str) -> Iterator[Launch]:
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
    """How the command ended, and what it printed.

    The first is its exit status, or what it took too much of, or None if it was cancelled or ran out of time.
    """
    output, deadline = Output(), time.monotonic() + seconds
    appetite, excess = Appetite(folder), ""
    process = subprocess.Popen(
        restrained(launch.arguments),
        cwd=folder,
        env=launch.environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        bufsize=0,
        pass_fds=launch.descriptors,
        **HELD,
    )
    reader = threading.Thread(target=output.drain, args=(process.stdout,), daemon=True)
    reader.start()
    with _ending(process) as watch:
        next_beat = time.monotonic() + _BEAT
        while process.poll() is None and not (excess or cancelled.is_set()) and time.monotonic() < deadline:
            try:
                process.wait(_TICK)
            except subprocess.TimeoutExpired:
                excess = appetite.excess(watch())
            if time.monotonic() >= next_beat:
                next_beat = time.monotonic() + _BEAT
                beat()
        status = excess or process.poll()
    # With no sandbox, a daemon that got away may hold the pipe open for ever.
    reader.join(2)
    return status, output


@contextmanager
def _ending(process: subprocess.Popen[bytes]) -> Iterator[Callable[[], set[psutil.Process]]]:
    """Yields a function that finds the processes, which can leave the group and outlive their parents."""
    descendants: set[psutil.Process] = set()

    def watch() -> set[psutil.Process]:
        descendants.difference_update([known for known in descendants if not known.is_running()])
        if process.poll() is None:
            with suppress(psutil.Error):
                leader = psutil.Process(process.pid)
                descendants.update((leader, *leader.children(recursive=True)))
        return descendants

    try:
        with tree(process.pid, memory=most_memory(), processes=MAX_PROCESSES):
            try:
                yield watch
            finally:
                watch()
    finally:
        for descendant in descendants:
            with suppress(psutil.Error):
                descendant.kill()
        process.kill()
        process.wait()
