"""Accepts commands on a private socket or named pipe, one thread to a connection."""

import os
import secrets
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import answer_challenge, deliver_challenge
from pathlib import Path

import msgspec

from localagent.config.files import patiently, write_private
from localagent.config.staging import scratch_prefix
from localagent.contracts.errors import UsageError
from localagent.contracts.events import Progress, Reasoning, Text
from localagent.engines.resident import wire
from localagent.engines.resident.address import GONE, Address, Connection, address_file, read_address
from localagent.engines.resident.jobs import Job, JobQueue

if sys.platform == "win32":
    from localagent.engines.resident.pipe import PipeListener as Listener
else:
    from multiprocessing.connection import Listener

_POLL_SECONDS = 0.05
# Waking three threads costs more than choosing a token, so text that comes faster than this is joined.
_FRAME_SECONDS = 1 / 20
_WATCH_SECONDS = 2.0
_FOLDER_PREFIX = "localagent-"


class _Desk:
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
                with self._owing():
                    connection.send_bytes(b"leaving" if self._jobs.release() else b"staying")

    def _relay(self, connection: Connection, job: Job, keep_alive: float | None) -> None:
        """Encoding and sending happen here, while the worker is inside llama.cpp and needs no GIL."""
        waits = len(self._jobs) > 0
        with self._owing():
            if not self._jobs.add(job, keep_alive):
                return
            try:
                _send(connection, wire.Accepted(), *[Progress("waiting")] * waits)
                while True:
                    if connection.poll(0):
                        connection.recv_bytes(64)
                        job.interrupt.set()
                    answers = job.collect(_POLL_SECONDS)
                    for answer in answers:
                        _send(connection, answer)
                        if isinstance(answer, wire.Outcome):
                            return
                    if answers and isinstance(answers[-1], Text | Reasoning):
                        job.ended.wait(_FRAME_SECONDS)
            finally:
                job.interrupt.set()

    @contextmanager
    def _owing(self) -> Iterator[None]:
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
    """With its home or socket deleted, nobody can use or stop the engine, and it would keep its VRAM."""
    while read_address(folder) == address and (sys.platform == "win32" or Path(address.endpoint).exists()):
        time.sleep(_WATCH_SECONDS)
    jobs.stop(now=False)


@contextmanager
def listening(folder: Path, build: str, jobs: JobQueue, status: Callable[[], wire.Status]) -> Iterator[None]:
    """The caller holds the engine's lock, so an address that is found here is a dead engine's."""
    if stale := read_address(folder):
        _remove_socket(stale.endpoint)
    desk, endpoint = _Desk(jobs, status), _new_endpoint()
    with ExitStack() as cleanup:
        cleanup.callback(_remove_socket, endpoint)
        if sys.platform == "win32":
            listener = cleanup.enter_context(Listener(endpoint))
        else:
            listener = cleanup.enter_context(Listener(endpoint, backlog=64))
        threading.Thread(target=desk.accept, args=(listener,), daemon=True).start()
        address = Address(1, endpoint, desk.secret, os.getpid(), build)
        write_private(address_file(folder), wire.encode(address))
        threading.Thread(target=_leave_when_unreachable, args=(folder, address, jobs), daemon=True).start()
        cleanup.callback(_withdraw, folder, address)
        yield
        for thread in list(desk.relaying):
            thread.join(2)
