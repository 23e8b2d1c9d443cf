"""Accepts commands on an owner-only socket or named pipe, a thread to each, and queues their jobs."""

import os
import secrets
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import answer_challenge, deliver_challenge
from pathlib import Path
from queue import Empty, SimpleQueue

import msgspec

from localagent.config.files import patiently, scratch_prefix, write_private
from localagent.contracts.errors import EngineError, UsageError
from localagent.contracts.events import Progress, Reasoning, Text
from localagent.engine.daemon import wire
from localagent.engine.daemon.address import GONE, Address, Connection, address_file, read_address

# The command that started the process has this long to send its first job.
_FIRST_JOB_SECONDS = 30.0

if sys.platform == "win32":
    from localagent.engine.daemon.pipe import Listener
else:
    from multiprocessing.connection import Listener

_POLL_SECONDS = 0.05
# Waking three threads costs more than choosing a token, so text that comes faster than this is joined.
_FRAME_SECONDS = 1 / 20
_WATCH_SECONDS = 2.0
# A job joins those that run after their next pass, which is no wait to speak of.
_WAIT_WORTH_TELLING = 0.3
_FOLDER_PREFIX = "localagent-"


@dataclass(eq=False)
class Job:
    work: wire.Work
    answers: SimpleQueue[wire.Answer] = field(default_factory=SimpleQueue)
    """Unbounded, so that a client which stops reading holds up nobody else."""
    interrupt: threading.Event = field(default_factory=threading.Event)
    ended: threading.Event = field(default_factory=threading.Event)
    arrived: float = field(default_factory=time.perf_counter)

    @property
    def background(self) -> bool:
        return (
            isinstance(self.work, wire.Generate | wire.Measure | wire.Prepare)
            and self.work.request.background
        )

    def end(self, outcome: wire.Outcome) -> None:
        self.answers.put(outcome)
        self.ended.set()

    def collect(self, patience: float) -> list[wire.Answer]:
        """The answers so far, with each run of text joined."""
        answers: list[wire.Answer] = []
        with suppress(Empty):
            while True:
                answer = self.answers.get(block=not answers, timeout=patience)
                last = answers[-1] if answers else None
                if isinstance(answer, Text | Reasoning) and isinstance(last, type(answer)):
                    answers[-1] = type(answer)(last.text + answer.text)
                else:
                    answers.append(answer)
        return answers


class JobQueue:
    """The jobs that have not ended, and the rule for when the process ends."""

    def __init__(self) -> None:
        self.keep_alive = _FIRST_JOB_SECONDS
        self.leaving = False
        self.at_once: Callable[[wire.Work], wire.Outcome | None] = lambda work: None
        """The worker's answer to a job that need not wait for it, from any thread."""
        self._changed = threading.Condition()
        self._jobs: list[Job] = []
        self._new: list[Job] = []
        self._holds = 0
        self._idle_since = time.monotonic()

    def __len__(self) -> int:
        return len(self._jobs)

    @property
    def idle_seconds(self) -> float:
        return 0.0 if self._jobs else time.monotonic() - self._idle_since

    def add(self, job: Job, keep_alive: float | None) -> bool:
        """Take on a job, unless the engine is ending."""
        outcome = self.at_once(job.work)
        with self._changed:
            if self.leaving:
                return False
            if outcome:
                job.end(outcome)
                self._idle_since = time.monotonic()
            else:
                self._jobs.append(job)
                self._new.append(job)
            self.keep_alive = self.keep_alive if keep_alive is None else keep_alive
            self._changed.notify()
            return True

    def hold(self) -> bool:
        with self._changed:
            self._holds += not self.leaving
            return not self.leaving

    def release(self) -> bool:
        """Drop a hold, and say whether the engine is now ending."""
        with self._changed:
            self._holds -= 1
            wanted = self._holds or any(not job.interrupt.is_set() for job in self._jobs)
            self.leaving |= not wanted and not self.keep_alive
            self._changed.notify()
            return self.leaving and not wanted

    def stop(self, *, now: bool) -> None:
        with self._changed:
            self.leaving = True
            for job in self._jobs if now else ():
                job.end(wire.Failure.of(EngineError("The engine was told to stop. Try again.")))
                job.interrupt.set()
            self._changed.notify()

    def take(self, patience: float | None) -> list[Job]:
        """The jobs that have arrived, which count until they are `done`.

        With no job at all it waits, and gives none after `patience`, or when `leaving`.
        """
        give_up = time.monotonic() + (threading.TIMEOUT_MAX if patience is None else patience)
        with self._changed:
            while not self._jobs:
                now = time.monotonic()
                leave = give_up + 1 if self._holds else self._idle_since + self.keep_alive
                self.leaving |= now >= leave
                if self.leaving or now >= give_up:
                    return []
                self._changed.wait(min(leave - now, give_up - now, 3600))
            new, self._new = self._new, []
            return new

    def done(self, job: Job) -> None:
        with self._changed:
            self._jobs.remove(job)
            self._idle_since = time.monotonic()


class _Server:
    """Authenticates each connection and serves its one job."""

    def __init__(self, jobs: JobQueue, status: Callable[[], wire.Status]) -> None:
        self.secret = secrets.token_bytes(32)
        self.relaying: set[threading.Thread] = set()
        self._jobs, self._status = jobs, status

    def accept(self, listener: Listener) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._attend, args=(listener.accept(),), daemon=True).start()

    def _attend(self, connection: Connection) -> None:
        with connection, suppress(*GONE):
            deliver_challenge(connection, self.secret)
            answer_challenge(connection, self.secret)
            try:
                envelope = wire.decode_envelope(connection.recv_bytes(wire.MAX_MESSAGE_BYTES))
            except (msgspec.MsgspecError, RecursionError) as error:
                _send(connection, wire.Accepted(), wire.Failure.of(UsageError(f"Bad request: {error}.")))
                return
            match envelope.job:
                case wire.AskStatus():
                    _send(connection, wire.Accepted(), self._status())
                case wire.Stop(now):
                    self._jobs.stop(now=now)
                    _send(connection, wire.Accepted(), wire.Finished())
                case work if self._jobs.leaving and not isinstance(work, wire.Forget):
                    # Saving caches can take seconds, in which a refused command would use up its attempts.
                    # It learns of the refusal when the process ends, and then starts a new engine.
                    connection.recv_bytes(64)
                case wire.Hold():
                    self._hold(connection)
                case work:
                    self._relay(connection, Job(work), envelope.keep_alive)

    def _hold(self, connection: Connection) -> None:
        if self._jobs.hold():
            try:
                _send(connection, wire.Accepted())
                connection.recv_bytes(64)
            finally:
                with self._answering():
                    connection.send_bytes(b"leaving" if self._jobs.release() else b"staying")

    def _relay(self, connection: Connection, job: Job, keep_alive: float | None) -> None:
        """Queue a job, and send its answers as they come.

        Encoding and sending happen here, while the worker is inside llama.cpp and needs no GIL.
        """
        may_wait = len(self._jobs) > 0
        with self._answering():
            if not self._jobs.add(job, keep_alive):
                return
            try:
                _send(connection, wire.Accepted())
                while True:
                    if connection.poll(0):
                        connection.recv_bytes(64)
                        job.interrupt.set()
                    answers = job.collect(_POLL_SECONDS)
                    if answers:
                        may_wait = False
                    elif may_wait and time.perf_counter() - job.arrived > _WAIT_WORTH_TELLING:
                        may_wait, answers = False, [Progress("waiting")]
                    for answer in answers:
                        _send(connection, answer)
                        if isinstance(answer, wire.Outcome):
                            return
                    if answers and isinstance(answers[-1], Text | Reasoning):
                        job.ended.wait(_FRAME_SECONDS)
            finally:
                job.interrupt.set()

    @contextmanager
    def _answering(self) -> Iterator[None]:
        """Marks a thread whose client is owed an answer before the process ends."""
        self.relaying.add(threading.current_thread())
        try:
            yield
        finally:
            self.relaying.discard(threading.current_thread())


def _send(connection: Connection, *answers: wire.Answer) -> None:
    for answer in answers:
        connection.send_bytes(wire.encode(answer))


def _remove_socket(endpoint: str) -> None:
    if Path(endpoint).parent.name.startswith(_FOLDER_PREFIX):
        shutil.rmtree(Path(endpoint).parent, ignore_errors=True)


def _new_endpoint() -> str:
    if sys.platform == "win32":
        return rf"\\.\pipe\{_FOLDER_PREFIX}{secrets.token_hex(16)}"
    # A socket's path holds about 100 bytes, which the data folder's may exceed.
    places = (os.environ.get("XDG_RUNTIME_DIR", ""), tempfile.gettempdir())
    place = next(
        (path for path in places if len(os.fsencode(path)) < 60 and os.access(path, os.W_OK)), "/tmp"
    )
    return str(Path(tempfile.mkdtemp(prefix=scratch_prefix(), dir=place), "engine"))


def _withdraw(folder: Path, address: Address) -> None:
    if read_address(folder) == address:  # Otherwise it is a successor's.
        patiently(address_file(folder).unlink)


def _leave_when_unreachable(folder: Path, address: Address, jobs: JobQueue) -> None:
    """Stop the engine once its address or socket is deleted.

    With its home or socket deleted, nobody can use or stop the engine, and it would keep its VRAM.
    """
    while read_address(folder) == address and (sys.platform == "win32" or Path(address.endpoint).exists()):
        time.sleep(_WATCH_SECONDS)
    jobs.stop(now=False)


@contextmanager
def listening(folder: Path, build: str, jobs: JobQueue, status: Callable[[], wire.Status]) -> Iterator[None]:
    """Serve commands, and publish the address, until the block ends.

    The caller holds the engine's lock, so an address that is found here is a dead engine's.
    """
    if stale := read_address(folder):
        _remove_socket(stale.endpoint)
    server, endpoint = _Server(jobs, status), _new_endpoint()
    with ExitStack() as cleanup:
        cleanup.callback(_remove_socket, endpoint)
        if sys.platform == "win32":
            listener = cleanup.enter_context(Listener(endpoint))
        else:
            listener = cleanup.enter_context(Listener(endpoint, backlog=64))
        threading.Thread(target=server.accept, args=(listener,), daemon=True).start()
        address = Address(1, endpoint, server.secret, os.getpid(), build)
        write_private(address_file(folder), wire.encode(address))
        threading.Thread(target=_leave_when_unreachable, args=(folder, address, jobs), daemon=True).start()
        cleanup.callback(_withdraw, folder, address)
        yield
        for thread in list(server.relaying):
            thread.join(2)
