"""Runs the product's entry points in forks of a process that has imported them, to save their start-up."""

import ctypes
import faulthandler
import gc
import importlib
import os
import pkgutil
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pydantic

import localagent

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_PATIENCE_SECONDS = 180
_UNUSED = (
    "localagent.__main__",
    "localagent.evals",
    "localagent.server",
    "localagent.latency.export",
)
_FOREIGN = ("onnx", "win", "dxgi", "pipe", "documents.", "tools.mcp.")
_LIBRARIES = "jsonschema filelock httpx2 httpcore2 rich.cells chardet typer._click.decorators"


class Fault(Exception):
    """The product broke a promise."""


def start_again_with_steps():
    """Returns only in a process that has steps.c in it."""
    if os.environ.get("LD_PRELOAD", "").endswith("/steps.so"):
        shutil.rmtree(Path(os.environ.pop("LD_PRELOAD")).parent)
        if not hasattr(ctypes.CDLL(None), "watch"):
            sys.exit("No library can be loaded from the temporary folder. Set TMPDIR to another.")
        return
    library = Path(tempfile.mkdtemp(prefix="crash-steps-"), "steps.so")
    source = Path(__file__).with_name("steps.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-w", "-o", library, source, "-ldl"], check=True)
    # A fork takes no thread along, so numpy must start none.
    variables = {"LD_PRELOAD": str(library), "OPENBLAS_NUM_THREADS": "1"}
    os.execve(sys.executable, sys.orig_argv, os.environ | variables)


def prepare_to_fork():
    names = (module.name for module in pkgutil.walk_packages(localagent.__path__, "localagent."))
    for name in names:
        if not name.startswith(_UNUSED) and not any(part in name for part in _FOREIGN):
            importlib.import_module(name)
    for name in _LIBRARIES.split():
        importlib.import_module(name)
    _build_models(pydantic.BaseModel)
    gc.freeze()
    # An engine that a command starts becomes this process's child when the command ends.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _build_models(base):
    """The product puts off building each validator until its first use."""
    for model in base.__subclasses__():
        if model.__module__.startswith("localagent."):
            model.model_rebuild(raise_errors=False)
        _build_models(model)


def end_strays(keep):
    """End the children that this process has adopted or has left, except those with the numbers in `keep`."""
    strays = [child for child in psutil.Process().children() if child.pid not in keep]
    for child in strays:
        child.terminate()
    for child in psutil.wait_procs(strays, 30)[1]:
        child.kill()
        child.wait()


@dataclass(frozen=True)
class Watch:
    """Log the steps under `root`, and stop before the `stop`th that holds `focus`."""

    root: Path
    focus: str = ""
    stop: int = 0


class Process:
    """`keys` makes it run in a pseudo-terminal: each is a pattern to wait for, and what to type then."""

    def __init__(self, main, watch=None, keys=()):
        self.code, self.stopped = None, False
        self._keys, self._screen, self._seen = list(keys), b"", 0
        self._output, self._log = os.memfd_create("output"), os.memfd_create("steps")
        self._terminal, inner = os.openpty() if keys else (None, self._output)
        sys.stdout.flush()
        self.pid = os.fork()
        if not self.pid:
            self._become(main, watch, inner)
        if keys:
            os.close(inner)

    def __del__(self):
        for descriptor in filter(None, (self._output, self._log, self._terminal)):
            os.close(descriptor)

    @property
    def output(self):
        return (self._screen or _content(self._output)).decode(errors="replace")

    @property
    def steps(self):
        return _content(self._log).decode().splitlines()

    @property
    def killed(self):
        return self.code == -signal.SIGKILL

    def poll(self):
        """True once it has stopped or ended."""
        if self.code is None and not self.stopped:
            self._attend()
            pid, status = os.waitpid(self.pid, os.WNOHANG | os.WUNTRACED)
            self.stopped = bool(pid) and os.WIFSTOPPED(status)
            if pid and not self.stopped:
                self.code = os.waitstatus_to_exitcode(status)
                self._attend()
        return self.stopped or self.code is not None

    def send(self, number):
        if self.code is None:
            os.kill(self.pid, number)
            self.stopped = False

    def stacks(self):
        known = len(_content(self._log))
        self.send(signal.SIGUSR1)
        time.sleep(1)
        return _content(self._log)[known:].decode()

    def wait(self):
        """Until it ends, past any stop."""
        while self.code is None:
            wait_until(self.poll, self)
            self.send(signal.SIGCONT)
        return self

    def _attend(self):
        with suppress(OSError):
            while self._terminal and select.select([self._terminal], [], [], 0)[0]:
                self._screen += os.read(self._terminal, 1 << 16)
            if self._keys and self._keys[0][0].search(self._screen, self._seen):
                self._seen = len(self._screen)
                os.write(self._terminal, self._keys.pop(0)[1])

    def _become(self, main, watch, output):
        code = 1
        try:
            os.setsid()
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            # Textual would take it for the end of Ctrl-Z, and set up the terminal a second time.
            signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCONT})
            faulthandler.register(signal.SIGUSR1, self._log)
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
            os.dup2(output if self._keys else os.open(os.devnull, os.O_RDONLY), 0)
            os.dup2(output, 1)
            os.dup2(output, 2)
            # The streams that were inherited remember what kind of file they had.
            for number, name in enumerate(("stdin", "stdout", "stderr")):
                stream = os.fdopen(number, "w" if number else "r", 1, "utf-8", closefd=False)
                setattr(sys, name, stream)
                setattr(sys, f"__{name}__", stream)
            if watch:
                ctypes.CDLL(None).watch(bytes(watch.root), self._log, watch.focus.encode(), watch.stop)
            main()
            code = 0
        except SystemExit as leaving:
            code = leaving.code or 0
        except BaseException:
            traceback.print_exc()
        finally:
            with suppress(Exception):
                sys.stdout.flush()
            os._exit(code)


def wait_until(condition, process, seconds=None):
    """With no `seconds`, a wait that does not end is a fault of `process`."""
    deadline = time.monotonic() + (seconds or _PATIENCE_SECONDS)
    while not condition():
        if time.monotonic() > deadline:
            if seconds:
                return
            raise Fault(f"it hangs:\n{process.stacks()}")
        time.sleep(0.01)


def _content(descriptor):
    return os.pread(descriptor, 1 << 24, 0)
