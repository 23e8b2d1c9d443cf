"""Starts and ends the engine's process, and explains its death."""

import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import filelock
import psutil

from localagent.config.environment import without_secrets
from localagent.config.files import private_folder
from localagent.contracts.errors import EngineError, OutOfVramError
from localagent.engine.builds.kinds import KERNEL_CACHE
from localagent.engine.daemon.address import Address, lock_file, log_file, read_log
from localagent.engine.out_of_memory import vram_ran_out
from localagent.system.processes import start_detached

CANNOT_WRITE, ALREADY_RUNNING = 74, 75
HUGE_PAGES = ("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")
"""Has glibc ask for 2 MiB pages. Faulting in 4 KiB ones is most of the time that a load takes."""
_MODULE = "localagent.engine.daemon"
_EARLIER_MODULE = "localagent.engines.resident"
"""That of earlier releases, whose engine may still run after an upgrade."""
_OLD_PROCESSOR = "llama.cpp was built for a newer processor than this one; install it again on this machine"
_STACK_LINES = (" ", "Thread ", "Current thread", "Extension modules", "Traceback")
_CAUSES = {
    -signal.SIGILL: _OLD_PROCESSOR,
    0xC0000005: "it made an invalid memory access",
    0xC000001D: _OLD_PROCESSOR,
    -9: "it was killed, which is what the system does when memory runs out",
}


def is_running(folder: Path) -> bool:
    try:
        with filelock.FileLock(lock_file(private_folder(folder)), timeout=0):
            return False
    except filelock.Timeout:
        return True


def wait_for_exit(folder: Path, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while is_running(folder):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def start(folder: Path, build: str) -> subprocess.Popen[bytes]:
    environment = without_secrets()
    environment.setdefault(*HUGE_PAGES)
    environment.setdefault(*KERNEL_CACHE)
    # numpy's BLAS threads are never used here, and would spin against the model's.
    environment["OPENBLAS_NUM_THREADS"] = "1"
    if libraries := environment.get("LLAMA_CPP_LIB_PATH"):
        environment["LLAMA_CPP_LIB_PATH"] = str(Path(libraries).absolute())
    environment["PYTHONIOENCODING"] = "utf-8"  # The log is read as that.
    opener: Callable[[str, int], int] | None = None
    if sys.platform == "win32":
        from localagent.system.win32 import open_appending

        opener = open_appending
    with open(log_file(folder), "ab", opener=opener) as log:
        return start_detached(
            [sys.executable, "-P", "-m", _MODULE, str(folder), build],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=folder.anchor,
            env=environment,
        )


def is_engine(process: psutil.Process) -> bool:
    """Whether a process is the engine of this release or of an earlier one."""
    return not {_MODULE, _EARLIER_MODULE}.isdisjoint(process.cmdline())


def kill(address: Address) -> None:
    with suppress(psutil.Error):
        process = psutil.Process(address.pid)
        # The number may have passed to another program.
        if is_engine(process):
            process.kill()


def explain_exit(folder: Path, child: subprocess.Popen[bytes] | None) -> EngineError:
    """The error that says why the engine died.

    `child` is the engine's process where this command started it.
    """
    code = None
    with suppress(subprocess.TimeoutExpired):
        code = child.wait(2) if child else None
    if code == CANNOT_WRITE:
        return EngineError(
            f"The engine cannot write in {folder}, or in the temporary folder. "
            "Check their permissions and the free space on the disk."
        )
    log = read_log(log_file(folder))
    # CUDA reports that its memory ran out and then aborts. The log holds only the jobs since the last pause.
    if vram_ran_out(log):
        return OutOfVramError("The engine stopped because VRAM ran out. Try a smaller --context or model.")
    return EngineError(
        f"The engine stopped unexpectedly: {_cause(code, log)}. Nothing stored is lost, and the next request "
        f"starts a new one. If it recurs, try a smaller --context or model, and see {log_file(folder)}."
    )


def _cause(code: int | None, log: str) -> str:
    if "Illegal instruction" in log:
        return _OLD_PROCESSOR
    if code in _CAUSES:
        return _CAUSES[code]
    lines = [line for line in log.splitlines() if line.strip() and not line.startswith(_STACK_LINES)]
    return "; ".join(lines[-3:])[:600] or (
        f"its exit code was {code}" if code else "it was ended from outside"
    )
