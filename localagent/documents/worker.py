"""Runs the readers of files in child processes, since a file can hang a parser, crash it or fill the memory.

A process serves one request at a time, and waits a while for the next. Requests and answers are pickled
through pipes, which other accounts cannot see. The child is confined: it gets its file already open, and may
answer only with plain values and the classes of `ANSWERS`.
"""

import atexit
import faulthandler
import gc
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from importlib import import_module
from typing import IO, Any, NamedTuple, TypeVar

from localagent.config.environment import without_secrets
from localagent.contracts.errors import ToolError
from localagent.documents import handing
from localagent.documents.archive import damaged
from localagent.sandbox import answers, workers

_SECONDS, _STEP_SECONDS, _MEMORY = 60, 10, 400 << 20
_IDLE_SECONDS, _POLL_SECONDS, _EXIT_SECONDS = 60, 0.05, 10
_KEPT_ALONE = 3
_TIMED_OUT, _FAULT = 1, 70
"""The first is the status with which `faulthandler` ends a process."""

_ANSWERS = {
    "builtins": "range PermissionError FileNotFoundError BlockingIOError",
    "localagent.contracts.errors": "ToolError",
    "localagent.contracts.messages": "Picture",
    "localagent.documents.content": "Attachment Document Heading Origin Scan",
    "localagent.documents.editing.word.changing": "Changed",
    "localagent.documents.editing.workbook.outcome": "Outcome",
    "localagent.documents.ocr.reading": "Reading",
    "localagent.documents.tables.rows": "Findings Layout RowGroup",
    "localagent.documents.writing.blocks": "Picture",
}
ANSWERS = frozenset(f"{module}.{name}" for module, names in _ANSWERS.items() for name in names.split())
"""Each only holds values: making one does nothing else."""

_T = TypeVar("_T")


class Limits(NamedTuple):
    seconds: float = _SECONDS
    step: float = _STEP_SECONDS
    """Seconds for each item after the first."""
    memory: int = _MEMORY
    alone: bool = False
    """Its process serves no file of another name, since a crafted one could falsify what is then saved."""


LIMITS = Limits()


class Overrun(ToolError):
    """The work on a file ended its process."""

    def __init__(self, name: str, cause: str) -> None:
        super().__init__(f"{name} cannot be read: {cause}. Ask the user for another copy, or a part of it.")
        self.cause = cause


def run(
    function: Callable[..., Iterable[_T]], *arguments: object, name: str, limits: Limits = LIMITS
) -> Iterator[_T]:
    """The items of `function(*arguments)`, as a child makes them. `name` is what errors call the file.

    The arguments that are paths are the only files that it can open, and only with `open_regular`.
    """
    if _confinement is not None:  # This is a child, which can start no other.
        yield from function(*arguments)
        return
    with handing.opened(arguments, name) as files:
        worker = _take(limits.memory, name if limits.alone else None)
        try:
            yield from worker.ask(function, list(arguments), files, name, limits)
        finally:
            if worker.reusable:
                with _lock:
                    _idle.append(worker)
            else:
                worker.close()


def call(function: Callable[..., _T], *arguments: object, name: str, limits: Limits = LIMITS) -> _T:
    """As `run`, for a function with one result."""
    result: _T
    [result] = run(_alone, function, *arguments, name=name, limits=limits)
    return result


def _alone(function: Callable[..., _T], *arguments: object) -> list[_T]:
    return [function(*arguments)]


def start_ahead(*, alone: Sequence[str], shared: Sequence[str]) -> None:
    """Start a process's first workers before they are asked, each with the modules that it is to import.

    One is for the first request that must be served `alone`, and one for the first other request.
    """
    if not _started:
        kinds = {True: alone, False: shared}
        with suppress(OSError):  # The request meets it again, and reports it.
            _ahead.update((kind, _Worker(0, None, modules)) for kind, modules in kinds.items() if modules)


def confinement() -> frozenset[str]:
    """The means that confine a child here."""
    return frozenset(run(_means, name="A trial"))


def _means() -> list[str]:
    return _confinement or []


def retire(limits: Limits) -> None:
    """End the waiting processes that have this memory cap, so that what they hold is free at once."""
    with _lock:
        for worker in [worker for worker in _idle if worker.memory == limits.memory]:
            _idle.remove(worker)
            worker.close()


class _Worker:
    def __init__(self, memory: int, owner: str | None, modules: Sequence[str] = ()) -> None:
        self.memory, self.owner, self.used, self.reusable = memory, owner, time.monotonic(), False
        self._pid = self._peak = 0
        self._channel: socket.socket | None
        self._channel, theirs = (None, None) if sys.platform == "win32" else socket.socketpair()
        passed = [theirs.fileno()] if theirs else []
        # `serve` turns the collector on again, once the imports are done.
        code = f"import gc; gc.disable(); import {__name__} as worker; worker.serve({[*modules]}, *{passed})"
        with theirs or nullcontext():
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", code],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=without_secrets(),
                pass_fds=passed,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
        _started.add(self)

    @property
    def waiting(self) -> bool:
        return time.monotonic() < self.used + _IDLE_SECONDS and self._process.poll() is None

    def ask(
        self, function: object, arguments: list[object], files: dict[int, int], name: str, limits: Limits
    ) -> Iterator[Any]:
        assert self._process.stdin and self._process.stdout
        self.reusable = False
        try:
            with self._watched():
                self._pid = self._pid or answers.load(self._process.stdout)
                for place, descriptor in files.items():
                    arguments[place] = handing.hand_over(
                        arguments[place], descriptor, self._channel, self._pid
                    )
                _send(self._process.stdin, (function, arguments, name, limits))
                while (answer := answers.load(self._process.stdout, ANSWERS))[0] == "item":
                    yield answer[1]
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            raise Overrun(name, self._cause(limits, isinstance(error, pickle.UnpicklingError))) from None
        if answer[0] == "end" and answer[1]:
            workers.save_bytecode(answer[1])
        # Memory that one file left in use would count against the next.
        self.used, self.reusable = time.monotonic(), self._peak < self.memory * 0.6
        if answer[0] == "memory":
            raise Overrun(name, _too_large(limits))
        if answer[0] == "error":
            raise answer[1]

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        _started.discard(self)
        self.kill()
        with suppress(OSError), self._channel or nullcontext(), self._process:
            pass

    def _cause(self, limits: Limits, answered_nonsense: bool) -> str:
        if self._peak >= self.memory:
            return _too_large(limits)
        if not self._pid:
            return "the reader's process did not start"
        with suppress(subprocess.TimeoutExpired):
            if not answered_nonsense and self._process.wait(_EXIT_SECONDS) == _TIMED_OUT:
                return "it takes too long"
        return "it crashed the reader"

    @contextmanager
    def _watched(self) -> Iterator[None]:
        """The memory is watched from here, since native code can keep the child's own threads waiting."""
        done = threading.Event()

        def watch() -> None:
            while not done.wait(_POLL_SECONDS):
                import psutil

                # On Windows the process that was started is a launcher, so the child gives its own id.
                with suppress(psutil.Error):
                    if self._pid:
                        self._peak = max(self._peak, psutil.Process(self._pid).memory_info().rss)
                if self._peak >= self.memory:
                    self.kill()

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            done.set()


_lock = threading.Lock()
_idle: list[_Worker] = []
_ahead: dict[bool, _Worker] = {}
"""Those that have served nothing yet, by whether they are meant to serve alone."""
_started: set[_Worker] = set()
_confinement: list[str] | None = None
"""Only a child has one."""


def _take(memory: int, owner: str | None) -> _Worker:
    """A waiting process with this cap, or a new one. What a larger cap let in would break a smaller."""
    with _lock:
        surplus = [worker for worker in _idle if worker.owner][:-_KEPT_ALONE]
        for worker in _idle[::-1]:
            if worker.waiting and (worker.memory, worker.owner) == (memory, owner):
                _idle.remove(worker)
                return worker
            if not worker.waiting or worker in surplus:
                _idle.remove(worker)
                worker.close()
        if unused := _ahead.pop(owner is not None, None):
            if unused.waiting:
                unused.memory, unused.owner = memory, owner
                return unused
            unused.close()
    return _Worker(memory, owner)


@atexit.register
def _kill_all() -> None:
    for worker in list(_started):
        worker.kill()


def _too_large(limits: Limits) -> str:
    return f"it needs over {limits.memory >> 20} MiB of memory"


def _send(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
    pipe.flush()


def serve(modules: Sequence[str], descriptor: int | None = None) -> None:
    """The child's side. It imports `modules` while it waits. Files come through the socket `descriptor`."""
    global _confinement
    from localagent.system.crashes import crash_discreetly

    crash_discreetly()
    # Python's own status for a fault is that of a timeout, and Ctrl-C would make a good file look bad.
    sys.excepthook = lambda *_: os._exit(_FAULT)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "win32":
        from localagent.system import win32

        win32.allow_long_paths()
    # What a library prints must not mix with the answers.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    requests = os.fdopen(0, "rb")
    channel = None if descriptor is None else socket.socket(fileno=descriptor)
    _confinement = workers.confine(fonts=True)
    _send(replies, os.getpid())
    with _ended_after(_SECONDS), suppress(Exception):  # The request meets it again, and reports it.
        for module in modules:
            import_module(module)
    gc.freeze()
    gc.enable()
    while True:
        # The parent stops reusing a process well before this ends it.
        with _ended_after(_IDLE_SECONDS * 1.5):
            if not requests.peek(1):
                return
        function, arguments, name, limits = pickle.load(requests)
        with handing.received(arguments, channel) as given:
            for answer in _answers(function, given, name, limits):
                if answer[0] == "item":
                    _send(replies, answer)
        # The last comes once the file is closed, since Windows would not let it be replaced.
        _send(replies, answer)


def _answers(
    function: Callable[..., Iterable[object]], arguments: list[object], name: str, limits: Limits
) -> Iterator[tuple[str, object]]:
    def items() -> Iterator[tuple[str, object]]:
        try:
            yield from (("item", item) for item in function(*arguments))
            uncompiled, workers.uncompiled = workers.uncompiled, []
            yield "end", uncompiled
        except ToolError as error:
            yield "error", ToolError(str(error))
        except MemoryError:
            yield "memory", None
        except ImportError as error:
            yield (
                "error",
                ToolError(f"{name} cannot be read: {error}. Tell the user to install localagent again."),
            )
        except GeneratorExit:
            raise
        except BaseException as error:  # A Rust library's panic is no Exception.
            refused = isinstance(error, PermissionError | FileNotFoundError | BlockingIOError)
            yield "error", error if refused else damaged(name)

    # Time that the parent takes over an item does not count.
    made, left, step, kind = items(), limits.seconds, limits.seconds, "item"
    while kind == "item":
        start = time.monotonic()
        with _ended_after(min(left, step)):
            kind, value = next(made)
        left, step = left - (time.monotonic() - start), limits.step
        yield kind, value


@contextmanager
def _ended_after(seconds: float) -> Iterator[None]:
    """Ends the process even inside native code, and even if its parent is gone."""
    faulthandler.dump_traceback_later(max(seconds, 0.001), exit=True)
    yield
    faulthandler.cancel_dump_traceback_later()
