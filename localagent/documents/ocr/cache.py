"""Keeps what OCR has read: in the encrypted database, and in memory for as long as the process lives.

The privacy gate reads from here too, so memory holds a text even where the vault stores none. A model's
answers about a file share the table, so that whatever erases the one erases the other.
"""

import hashlib
import json
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from localagent.contracts.errors import LocalAgentError, StoreError
from localagent.documents.content import Scan
from localagent.documents.ocr.reading import Reading
from localagent.store.database import Database
from localagent.workspace.text import open_regular
from localagent.workspace.workspace import stamp

VERSION = 2
"""Raising it makes each picture be read again, as a change of the models or of their use needs."""
MAX_STORED, _MAX_REMEMBERED = 100_000, 10_000
_UNDER = "path >= ? AND path < ?"
_ANSWER = 0
"""The page of a row that holds a model's answer."""

_lock = threading.Lock()
_memory: dict[object, Reading] = {}
"""Each reading by its `Place`, and by its content."""


class Place(NamedTuple):
    """A picture in a file as that is now."""

    path: bytes
    """An attachment's is that of its mail, a slash and its name."""
    stamp: str
    page: int
    part: str


def place_of(path: Path, scan: Scan) -> Place:
    return Place(os.fsencode(path), _stamp(path), scan.page, scan.part)


def content_of(file: Path, name: str, scan: Scan) -> bytes:
    """What stays the same when the file is copied, moved or sent."""
    with open_regular(file, name) as data:
        digest = hashlib.file_digest(data, "sha256").hexdigest()
    return hashlib.sha256(json.dumps([VERSION, digest, scan.page, scan.part]).encode()).digest()


def answer_place(path: Path) -> Place:
    return place_of(path, Scan(_ANSWER))


class _Rows:
    def __init__(self, open_database: Callable[[], Database | None] = lambda: None) -> None:
        """The database is opened on first use."""
        self._open, self._database = open_database, cache(self._try_open)

    def _store(self, place: Place, content: bytes, reading: Reading) -> None:
        sql = "INSERT OR REPLACE INTO ocr_texts VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)"
        self._query(sql, *place, content, *reading)
        self._query("DELETE FROM ocr_texts WHERE id <= (SELECT max(id) FROM ocr_texts) - ?", MAX_STORED)

    def _try_open(self) -> Database | None:
        with suppress(LocalAgentError):
            return self._open()
        return None

    def _query(self, sql: str, *values: str | bytes | int) -> list[tuple[Any, ...]]:
        """A cache that fails costs time, and no result."""
        with suppress(StoreError):
            return database.query(sql, *values) if (database := self._database()) else []
        return []


class Cache(_Rows):
    """Without a database, memory alone serves."""

    def at(self, place: Place) -> Reading | None:
        return _memory.get(place) or self._find("path = ? AND stamp = ? AND page = ? AND part = ?", *place)

    def of(self, content: bytes) -> Reading | None:
        return _memory.get(content) or self._find("content = ?", content)

    def put(self, place: Place, content: bytes, reading: Reading) -> None:
        _remember(place, reading)
        _remember(content, reading)
        self._store(place, content, reading)

    def _find(self, condition: str, *values: str | bytes | int) -> Reading | None:
        rows = self._query(f"SELECT text, unread FROM ocr_texts WHERE {condition} LIMIT 1", *values)
        return Reading(*rows[0]) if rows else None


class Answers(_Rows):
    """What a model said of the parts of files. A `key` is a hash of the part, the question and the model."""

    def get(self, place: Place, key: bytes) -> str:
        """Empty where there is none. One that was found under another file is kept for this one too."""
        sql = "SELECT text, path = ? AND stamp = ? AS own FROM ocr_texts WHERE content = ? ORDER BY own DESC"
        text, own = next(iter(self._query(f"{sql} LIMIT 1", place.path, place.stamp, key)), ("", True))
        if not own:
            self.put(place, key, text)
        return str(text)

    def put(self, place: Place, key: bytes, text: str) -> None:
        self._store(place._replace(part=key.hex()), key, Reading(text))

    def drop_stale(self, folder: Path) -> None:
        with suppress(StoreError):
            if database := self._database():
                erase(database, str(folder), stale=True)


def _remember(key: object, reading: Reading) -> None:
    with _lock:
        _memory[key] = reading
        if len(_memory) > _MAX_REMEMBERED:
            del _memory[next(iter(_memory))]


def count(database: Database, *, answers: bool = False) -> int:
    """How many pages and pictures the stored text is of, or how many `answers` there are."""
    return int(database.query("SELECT count(*) FROM ocr_texts WHERE (page = ?) = ?", _ANSWER, answers)[0][0])


def paths(database: Database, folder: str) -> set[str]:
    """The files under `folder` of which some of OCR's text is stored."""
    sql = f"SELECT DISTINCT path FROM ocr_texts WHERE {_UNDER} AND page != ?"
    rows = database.query(sql, *_under(folder), _ANSWER)
    return {os.fsdecode(path) for (path,) in rows}


def erase(database: Database, folder: str = "", *, stale: bool = False) -> None:
    """Erase the text of the files under `folder`, or of all. With `stale`, of those gone or changed."""
    stamp_now = cache(lambda path: _stamp(Path(os.fsdecode(path))))
    rows = database.query(f"SELECT id, path, stamp FROM ocr_texts WHERE {_UNDER}", *_under(folder))
    if numbers := [number for number, path, before in rows if not stale or before != stamp_now(path)]:
        sql = "DELETE FROM ocr_texts WHERE id IN (SELECT value FROM json_each(?))"
        database.query(sql, json.dumps(numbers))
        # If the log is in use, a later call empties it.
        with suppress(StoreError):
            database.empty_log()


def _under(folder: str) -> tuple[bytes, bytes]:
    start = os.fsencode(os.path.join(folder, ""))  # noqa: PTH118 - a Path has no final separator
    return start, start + b"\xff" * 300


def _stamp(path: Path) -> str:
    """That of the file, or of the mail that holds it."""
    return json.dumps([VERSION, *next(filter(None, map(stamp, (path, *path.parents))), ())])
