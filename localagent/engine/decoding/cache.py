"""Copies of a sequence's state: checkpoints and snapshots in memory, and sealed snapshots on disk."""

import hmac
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from localagent.config.files import private_folder, staging_path, sweep
from localagent.contracts.errors import DamagedError, LocalAgentError
from localagent.engine.cache_files import SESSION_PREFIX, CachePlace, mark_used, session_stem
from localagent.engine.decoding.protocols import State
from localagent.vault.blob import BlobReader, BlobWriter

VERSION = 1
_UNREADABLE = (LocalAgentError, OSError, ValueError, msgspec.MsgspecError)


@dataclass(frozen=True)
class Checkpoint:
    length: int
    state: State
    anchor: bool
    """It follows a user's message, which is where templates start to rewrite."""


@dataclass(frozen=True)
class Snapshot:
    tokens: list[int]
    state: State
    head_state: State | None
    checkpoints: list[Checkpoint]

    @property
    def size(self) -> int:
        head = 0 if self.head_state is None else self.head_state.size
        return self.state.size + head + sum(point.state.size for point in self.checkpoints)


class Index(msgspec.Struct):
    version: int
    name: str
    """A file that was renamed holds another model's or session's state."""
    tokens: list[int]
    state_size: int
    head_size: int
    checkpoints: list[tuple[int, int, bool]]
    """Each one's length in tokens, size in bytes, and whether it is an anchor."""


class SavedStates:
    """Snapshots on disk: sealed, capped in size and written in the background.

    A file is a blob that holds a 4-byte length, a JSON `Index`, and then the states that the index sizes. Its
    name is keyed on the weights, build, devices, cache type and tokens, so a template that prints the date
    has a new prefix each day. A damaged or newer file is a miss.
    """

    def __init__(self, place: CachePlace, identity: str) -> None:
        """`identity` covers all but the tokens that a state depends on."""
        self.place, self._identity = place, f"{VERSION} {identity}"
        self._folder = Path(place.folder)
        # Never made again, since a file left in a home that was deleted would look like a lost vault.
        with suppress(OSError):
            sweep(private_folder(self._folder))
        self._writer = ThreadPoolExecutor(1)
        self._writing: dict[str, Future[None]] = {}

    def name(self, kind: str, content: object = "") -> str:
        """A file's name. It is keyed, so that it does not confirm a guess at what the file holds."""
        return kind + hmac.digest(self.place.key, f"{self._identity} {content}".encode(), "sha256").hex()[:32]

    def session_name(self, session: str) -> str:
        return self.name(session_stem(session))

    def has(self, name: str) -> bool:
        return name in self._writing or (self._folder / name).exists()

    def load(self, name: str, wanted: Callable[[Index], bool]) -> Snapshot | None:
        """A saved snapshot, if there is one and its index shows that it is `wanted`."""
        if writing := self._writing.get(name):
            writing.result()
        path = self._folder / name
        try:
            with BlobReader(path, self.place.key) as reader:
                length = int.from_bytes(reader.read(0, 4), "little")
                index = msgspec.json.decode(reader.read(4, length), type=Index)
                if (index.version, index.name) != (VERSION, name):
                    raise DamagedError(name)
                snapshot = _read_states(reader, 4 + length, index) if wanted(index) else None
            mark_used(path)
        except _UNREADABLE:
            with suppress(OSError):
                path.unlink()
            return None
        return snapshot

    def save(self, name: str, snapshot: Snapshot) -> None:
        if name.startswith(SESSION_PREFIX) and not self.place.sessions:
            return
        head = np.empty(0, np.uint8) if snapshot.head_state is None else snapshot.head_state
        points = [(point.length, point.state.size, point.anchor) for point in snapshot.checkpoints]
        index = msgspec.json.encode(
            Index(VERSION, name, snapshot.tokens, snapshot.state.size, head.size, points)
        )
        states = (snapshot.state, head, *(point.state for point in snapshot.checkpoints))
        self.save_bytes(name, len(index).to_bytes(4, "little") + index, *(state.data for state in states))

    def load_bytes(self, name: str) -> bytes:
        with suppress(*_UNREADABLE), BlobReader(self._folder / name, self.place.key) as reader:
            return reader.read(0, reader.size)
        return b""

    def save_bytes(self, name: str, *parts: bytes | memoryview) -> None:
        if (size := sum(map(len, parts))) <= self.place.limit:
            future = self._writing[name] = self._writer.submit(self._write, name, parts, size)
            future.add_done_callback(lambda done: self._writing.get(name) is done and self._writing.pop(name))

    def flush(self) -> None:
        self._writer.submit(lambda: None).result()

    def close(self) -> None:
        self._writer.shutdown()

    def _write(self, name: str, parts: Iterable[bytes | memoryview], size: int) -> None:
        temporary = staging_path(self._folder)
        # A full disk costs a later miss, and must not fail the work that the cache serves.
        with suppress(*_UNREADABLE):
            try:
                self._trim(self.place.limit - size, but=name)
                with BlobWriter(temporary, self.place.key) as writer:
                    for part in parts:
                        writer.write(part)
                    writer.finish()
                temporary.replace(self._folder / name)
                mark_used(self._folder / name)
                self._trim(self.place.limit)
            finally:
                temporary.unlink(missing_ok=True)

    def _trim(self, limit: int, but: str = "") -> None:
        files = [(path.stat(), path) for path in self._folder.iterdir() if path.name != but]
        for status, path in sorted(files, key=lambda file: file[0].st_mtime_ns, reverse=True):
            if status.st_size > limit:
                path.unlink(missing_ok=True)
            else:
                limit -= status.st_size


def _read_states(reader: BlobReader, offset: int, index: Index) -> Snapshot:
    def take(size: int) -> State:
        nonlocal offset
        state = np.empty(size, np.uint8)
        if size and reader.read_into(state.data, offset) != size:
            raise DamagedError(index.name)
        offset += size
        return state

    state, head = take(index.state_size), take(index.head_size)
    points = [Checkpoint(length, take(size), anchor) for length, size, anchor in index.checkpoints]
    return Snapshot(index.tokens, state, head if head.size else None, points)
