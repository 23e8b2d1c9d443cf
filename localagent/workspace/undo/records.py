"""Stores the changes that tasks made, with sealed copies of what they replaced."""

import hashlib
import json
import os
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec

from localagent.config.files import private_folder
from localagent.config.sizes import format_size
from localagent.contracts.changes import Change, Stage
from localagent.contracts.errors import StoreError, ToolError, disk_trouble
from localagent.home import Home
from localagent.store.database import Database
from localagent.workspace.disk import PIECE, open_unfollowed

_BATCH = 16 << 20
_CACHE_KIB = 64 << 10

UNSETTLED = "SELECT task FROM undo_commands JOIN undo_unsettled ON command = undo_commands.id"
_TRIED, _BEGUN, _PASSED = 1, 2, 3

_WAIT_SECONDS = 120


class Copies:
    """Sealed copies of files, each named by its SHA-256. Small ones are rows, and large ones are files.

    Calls of `add` and `sweep` must take turns between processes.
    """

    def __init__(self, database: Database, folder: Path | None) -> None:
        """With no `folder`, every copy is a row."""
        self._database, self._query, self._folder = database, database.query, folder

    def missing(self, digests: Iterable[str]) -> set[str]:
        sql = "SELECT value FROM json_each(?) WHERE value NOT IN (SELECT digest FROM undo_copies)"
        return {digest for (digest,) in self._query(sql, json.dumps(sorted(digests)))}

    def add(self, sizes: Mapping[str, int], sources: Iterable[bytes | Path]) -> set[str]:
        """Keep each source whose digest is a key of `sizes`. Returns the digests that still have no copy.

        Record first what needs a copy, since a copy is dropped only along with such a record.
        """
        if not (missing := self.missing(sizes)):
            return missing
        lengths, batch, held = {sizes[digest] for digest in missing}, {}, 0
        try:
            self._check_room(sum(sizes[digest] for digest in missing))
            for source in sources:
                with _opened(source) as (file, size):
                    if size > PIECE and self._folder:
                        if size in lengths or 0 in lengths:
                            self._add_file(self._folder, file, size, missing)
                    elif (digest := hashlib.sha256(data := file.read(size)).hexdigest()) in missing:
                        missing.remove(digest)
                        batch[digest], held = data, held + size + len(digest)
                if held > _BATCH:  # Other processes wait for each transaction.
                    self._add_rows(batch)
                    batch, held = {}, 0
                if not missing:
                    break
        except OSError as error:
            raise StoreError(disk_trouble(error)) from error
        if batch:
            self._add_rows(batch)
        return missing

    def read(self, digest: str) -> Iterator[bytes]:
        sql = "SELECT data, name, key FROM undo_copies LEFT JOIN undo_files USING (digest) WHERE digest = ?"
        if not (rows := self._query(sql, digest)):
            raise StoreError("The copy has been erased.")
        [(data, name, key)] = rows
        if not (name and self._folder):
            yield data
            return
        from localagent.vault.blob import BlobReader

        with BlobReader(self._folder / name, key) as blob:
            for offset in range(0, blob.size, PIECE):
                yield blob.read(offset, PIECE)

    def total_bytes(self) -> int:
        return int(self._query("SELECT bytes + (SELECT total(size) FROM undo_files) FROM undo_total")[0][0])

    def sweep(self) -> None:
        """Remove the files of dropped copies, and those that a kill left unfinished."""
        for (name,) in self._query("SELECT name FROM undo_litter"):
            with suppress(OSError):
                if self._folder:
                    (self._folder / name).unlink(missing_ok=True)
                self._query("DELETE FROM undo_litter WHERE name = ?", name)

    def _check_room(self, size: int) -> None:
        need = size + min(size, _BATCH)  # Rows pass through the log.
        if self._folder and need > (free := shutil.disk_usage(self._folder.parent).free):
            raise StoreError(
                f"The copies need {format_size(need)} in {self._folder.parent}, where {format_size(free)} "
                "is free. Free some space, such as with `localagent kept erase`."
            )

    def _add_rows(self, batch: Mapping[str, bytes]) -> None:
        with durable_transaction(self._database):
            for digest, data in batch.items():
                self._query("INSERT OR IGNORE INTO undo_copies VALUES (?, ?)", digest, data)

    def _add_file(self, folder: Path, file: BinaryIO, size: int, missing: set[str]) -> None:
        from localagent.vault.blob import BlobWriter

        name, key, hashed = os.urandom(16).hex(), os.urandom(32), hashlib.sha256()
        with durable_transaction(self._database):
            self._query("INSERT INTO undo_litter VALUES (?)", name)
        try:
            with BlobWriter(private_folder(folder) / name, key) as blob:
                # No more than `size`, however the file grows.
                while piece := file.read(min(PIECE, size - blob.size)):
                    hashed.update(piece)
                    blob.write(piece)
                if (digest := hashed.hexdigest()) not in missing:
                    return
                blob.finish()
            with durable_transaction(self._database):
                self._query("INSERT INTO undo_copies VALUES (?, x'')", digest)
                self._query("INSERT INTO undo_files VALUES (?, ?, ?, ?)", digest, name, key, blob.size)
                self._query("DELETE FROM undo_litter WHERE name = ?", name)
            missing.remove(digest)
        finally:
            with suppress(StoreError):
                self.sweep()


@contextmanager
def durable_transaction(database: Database) -> Iterator[None]:
    """A transaction that outlasts a power cut, as a copy must outlast the file that it stands for."""
    [(cache,)] = database.query("PRAGMA cache_size")
    # Digests land all over their index, and a page that leaves the cache is encrypted each time.
    database.query(f"PRAGMA synchronous = FULL; PRAGMA cache_size = -{_CACHE_KIB}")
    try:
        with database.transaction():
            yield
    finally:
        database.query(f"PRAGMA synchronous = NORMAL; PRAGMA cache_size = {cache}")


@contextmanager
def _opened(source: bytes | Path) -> Iterator[tuple[BinaryIO, int]]:
    """The content and its size. A file that cannot be opened counts as empty, so its digest stays missing."""
    file: BinaryIO = BytesIO(source if isinstance(source, bytes) else b"")
    size = len(source) if isinstance(source, bytes) else 0
    if isinstance(source, Path):
        with suppress(OSError):
            file = open(source, "rb", opener=open_unfollowed)  # noqa: SIM115
            size = os.fstat(file.fileno()).st_size
    with file:
        yield file, size


class Direction(NamedTuple):
    """Undo or redo."""

    name: str
    takes: tuple[Stage, ...]
    leaves: Stage
    order: str
    """The column of the counter by which it picks a task."""
    tried: str
    """The column that says how its last run on a task ended."""


UNDO = Direction("undo", ("making", "made", "turning"), "undone", "made", "tried")
REDO = Direction("redo", ("undone", "turning"), "made", "undone", "redo_tried")


class Task(NamedTuple):
    id: str
    session: str
    workspace: str
    tried: bool = False
    """An undo or a redo has run to its end, and left some of its changes."""
    cut_short: bool = False
    """One began, and did not get to say what it had done."""


class Record(NamedTuple):
    change: Change
    stage: Stage


class UndoTable:
    """The changes that tasks made, and how far each has been undone."""

    def __init__(self, database: Database, folder: Path | None) -> None:
        """`folder` is for the large copies."""
        self.database, self._query = database, database.query
        self.copies = Copies(database, folder)

    @contextmanager
    def writing(self, task: Task) -> Iterator[None]:
        """A durable transaction that adds to `task`, and makes it the latest."""
        with durable_transaction(self.database):
            self._query(
                "INSERT INTO undo_tasks (id, session, workspace, updated, made) "
                "VALUES (?, ?, ?, ?, (SELECT coalesce(max(made), 0) + 1 FROM undo_tasks)) "
                "ON CONFLICT DO UPDATE SET updated = excluded.updated, made = excluded.made, tried = 0",
                task.id,
                task.session,
                os.fsencode(task.workspace),
                time.time(),
            )
            yield

    def add(self, task: Task, changes: Iterable[Change], stage: Stage = "made") -> list[int]:
        """Record `changes`, and return the number of each."""
        rows = self._query(
            "INSERT INTO undo_changes (task, stage, body, digest, added) SELECT ?, ?, "
            "value ->> 0, value ->> 1, value ->> 2 FROM json_each(?) ORDER BY key RETURNING id",
            task.id,
            stage,
            json.dumps([_columns(change) for change in changes]),
        )
        return sorted(number for (number,) in rows)

    def rewrite(self, changes: Mapping[int, Change]) -> None:
        """Replace recorded changes. From now on each of them holds the copy of its result too."""
        sql = "UPDATE undo_changes SET body = ?, digest = ?, added = ?, after = ? WHERE id = ?"
        for number, change in changes.items():
            self._query(sql, *_columns(change), "" if change.source else change.after.digest, number)

    def advance(self, changes: Sequence[int], stage: Stage) -> None:
        sql = "UPDATE undo_changes SET stage = ? WHERE id IN (SELECT value FROM json_each(?))"
        self._query(sql, stage, json.dumps(changes))

    def forget(self, changes: Sequence[int]) -> None:
        sql = "DELETE FROM undo_changes WHERE id IN (SELECT value FROM json_each(?))"
        self._query(sql, json.dumps(changes))

    def tasks(self, direction: Direction, workspace: str, session: str) -> list[Task]:
        """The tasks in which `direction` may have work, the next first. An empty argument matches any."""
        tried = direction.tried
        rows = self._query(
            f"SELECT id, session, workspace, {tried} FROM undo_tasks "
            f"WHERE ?1 IN (x'', workspace) AND ?2 IN ('', session) AND ({tried} = {_BEGUN} "
            f"OR EXISTS (SELECT 1 FROM undo_changes WHERE task = undo_tasks.id AND {_taken(direction)}) "
            f"OR ?3 AND id IN ({UNSETTLED})) ORDER BY {tried} = {_PASSED}, {direction.order} DESC",
            os.fsencode(workspace),
            session,
            direction is UNDO,
        )
        return [
            Task(name, owner, os.fsdecode(folder), state in (_TRIED, _PASSED), state == _BEGUN)
            for name, owner, folder, state in rows
        ]

    def cut_short_before(self, task: Task) -> str:
        """The id of its workspace's latest task, if that is another, and ended amid several changes."""
        rows = self._query(
            "SELECT id FROM (SELECT id FROM undo_tasks WHERE workspace = ? ORDER BY made DESC LIMIT 1) "
            "AS last WHERE id != ? "
            "AND (SELECT count(*) FROM undo_changes WHERE task = last.id AND stage = 'making') > 1",
            os.fsencode(task.workspace),
            task.id,
        )
        return str(rows[0][0]) if rows else ""

    def has_session(self, session: str) -> bool:
        return bool(self._query("SELECT 1 FROM undo_tasks WHERE session = ? LIMIT 1", session))

    def records(self, task: Task, direction: Direction) -> dict[int, Record]:
        """The changes that `direction` takes, by their numbers, in the order in which they were made."""
        sql = f"SELECT id, body, stage FROM undo_changes WHERE task = ? AND {_taken(direction)} ORDER BY id"
        return {number: Record(decoded(body), stage) for number, body, stage in self._query(sql, task.id)}

    def mark_begun(self, task: Task, direction: Direction, passed: Iterable[Task]) -> None:
        """Note that the user chose `task` over the tasks in `passed`, which then come last."""
        with self.database.transaction():
            for other, state in (*((other, _PASSED) for other in passed), (task, _BEGUN)):
                self._query(f"UPDATE undo_tasks SET {direction.tried} = ? WHERE id = ?", state, other.id)

    def mark_turned(self, task: Task, direction: Direction) -> None:
        """Note that `direction` changes a file of `task`, which makes it the next for the other direction."""
        other = REDO if direction is UNDO else UNDO
        self._query(
            f"UPDATE undo_tasks SET {other.order} = (SELECT max({other.order}) + 1 FROM undo_tasks), "
            f"{other.tried} = 0, spared = 0 WHERE id = ?",
            task.id,
        )

    def mark_tried(self, task: Task, direction: Direction) -> None:
        self._query(f"UPDATE undo_tasks SET {direction.tried} = ? WHERE id = ?", _TRIED, task.id)


def encoded(value: object) -> str:
    # Unlike msgspec's JSON, the standard library's carries the lone surrogates of undecodable names.
    return json.dumps(msgspec.to_builtins(value), separators=(",", ":"))


def decoded(body: str) -> Change:
    return msgspec.convert(json.loads(body), Change)


def _columns(change: Change) -> tuple[str, str, str]:
    return encoded(change), change.before.digest, change.added


def _taken(direction: Direction) -> str:
    return f"stage IN {direction.takes}"


def undo_table(home: Home) -> UndoTable:
    owner = home.undo_home
    return UndoTable(owner.database, None if owner.in_memory else owner.folders.data / "copies")


@contextmanager
def changing_files(home: Home) -> Iterator[None]:
    """Hold the lock by which edits and undo take turns: each looks at a file and then replaces it."""
    import filelock

    with ExitStack() as held:
        try:
            if not home.undo_home.in_memory:
                held.enter_context(filelock.FileLock(home.folders.data / "changes.lock", _WAIT_SECONDS))
        except filelock.Timeout:
            raise ToolError(
                "Nothing was changed, since another localagent is changing files. Let it finish."
            ) from None
        yield


def has_records(home: Home) -> bool:
    """False where no database has been made yet, so that looking for records needs no vault."""
    return home.undo_home.in_memory or home.folders.database.exists()
