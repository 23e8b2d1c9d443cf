"""Stores the search index of workspaces' files in SQLite. The words searched for are only ever literal."""

import hashlib
import json
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.json import decode

from localagent.contracts.errors import StoreError
from localagent.contracts.text import encodable
from localagent.documents.ocr import cache as ocr_cache
from localagent.search.gauge import Packed
from localagent.store.database import Database

SHIFT = 20
"""A passage's rowid is its document's id, shifted by this, plus its place in the document."""
_KEPT_WORKSPACES = 20
_ERASED_ONE_BY_ONE = 100_000
_SCORED = 8000
"""Words that match more passages than this say too little to be worth the wait."""
_LATEST_FIRST = "SELECT workspace FROM indexed_workspaces ORDER BY rowid DESC"
UNDER = "workspace = ?1 AND name >= ?2 AND name < ?3"
_FEW_DOCUMENTS = 5000
_AMONG_FEW = f"passages MATCH ?4 AND rowid >> {SHIFT} IN (SELECT id FROM documents WHERE {UNDER})"
_AMONG_MANY = f"passages MATCH ?4 AND (SELECT {UNDER} FROM documents WHERE id = passages.rowid >> {SHIFT})"
# FTS5's own table of the content is much quicker to read than `passages`.
_WHOLE_TEXT = f"""coalesce((
    SELECT group_concat(c0, '') FROM passages_content
    WHERE id >= value << {SHIFT} AND id < value + 1 << {SHIFT}
), '')"""


Passage = tuple[str, int, str, str]
"""The place, the first line, the text, and further words that find it."""
Entry = tuple[int, str, str, int, bytes]
"""The file's number, its stamp, its kind, its characters and its sketch."""
Term = Sequence[str]
"""Phrases of which any one may match."""

_STAMP_VERSION = 5
"""Raising it makes each file be read again, as a change of extraction needs."""


class Record(NamedTuple):
    """A file as it goes into the index."""

    name: str
    stamp: str
    kind: str
    characters: int = 0
    sketch: bytes = b""
    passages: Sequence[Passage] = ()


class Indexed(Struct, frozen=True):
    """The size and last use of a workspace's index."""

    workspace: str
    files: int
    characters: int
    used: datetime
    vectors: int
    """The passages that can be found by meaning."""
    embedding_model: str
    """The name of the model that made them, if any."""
    files_to_embed: int


class Index:
    """The index of one workspace. A `prefix` is empty, a folder's name and a slash, or a file's name."""

    def __init__(self, database: Database, workspace: str) -> None:
        self.database, self._query = database, database.query
        self._workspace = os.fsencode(workspace)
        self._spare: dict[bytes, Packed] = {}
        """Vectors of changed files, in memory alone, for the passages that come back as they were."""

    def use(self) -> None:
        """Note the use, and drop the indexes of workspaces that are gone or not among the latest searched.

        The row gets the highest rowid, which orders the workspaces whatever the clock says.
        """
        self._query("INSERT OR REPLACE INTO indexed_workspaces VALUES (?, ?)", self._workspace, time.time())
        for place, (workspace,) in enumerate(self._query(_LATEST_FIRST)):
            if place >= _KEPT_WORKSPACES or not os.path.isdir(workspace):  # noqa: PTH112 - bytes
                Index(self.database, os.fsdecode(workspace)).clear()

    def clear(self) -> int:
        numbers = [entry[0] for entry in self.entries("").values()]
        self.remove(numbers)
        self._query("DELETE FROM indexed_workspaces WHERE workspace = ?", self._workspace)
        self._query("DELETE FROM vector_spaces WHERE workspace = ?", self._workspace)
        ocr_cache.erase(self.database, os.fsdecode(self._workspace))
        self._empty_log()
        return len(numbers)

    def recognised(self) -> set[str]:
        """The files of which OCR's cache holds some text."""
        folder = os.fsdecode(self._workspace)
        return {Path(path).relative_to(folder).as_posix() for path in ocr_cache.paths(self.database, folder)}

    def drop_stale_ocr(self, prefix: str) -> None:
        ocr_cache.erase(self.database, os.fsdecode(Path(os.fsdecode(self._workspace), prefix)), stale=True)

    def entries(self, prefix: str) -> dict[str, Entry]:
        """The files under `prefix`. They come as one row, so SQLite works without Python's lock."""
        sql = f"""
            SELECT CAST(group_concat(name, x'00') AS BLOB), json_group_array(id), group_concat(stamp),
                group_concat(kind), json_group_array(characters), json_group_array(length(sketch)),
                CAST(group_concat(sketch, '') AS BLOB)
            FROM documents WHERE {UNDER}
        """
        [(names, numbers, stamps, kinds, characters, sizes, joined)] = self._query(sql, *self.under(prefix))
        if not names:
            return {}
        joined, ends = joined or b"", accumulate(decode(sizes), initial=0)
        sketches = [joined[start:end] for start, end in pairwise(ends)]
        columns = decode(numbers), (stamps or "").split(","), kinds.split(","), decode(characters), sketches
        return dict(zip(os.fsdecode(names).split("\0"), zip(*columns, strict=True), strict=True))

    def add(self, records: Sequence[Record]) -> list[int]:
        numbers = []
        with self.database.transaction():
            # Another process may have indexed the same files meanwhile.
            same = "SELECT id FROM documents WHERE workspace = ? AND name = ?"
            names = [os.fsencode(record[0]) for record in records]
            earlier = [row[0] for name in names for row in self._query(same, self._workspace, name)]
            self.spare_vectors(earlier)
            self._erase(earlier)
            self._query(
                "INSERT OR IGNORE INTO indexed_workspaces VALUES (?, ?)", self._workspace, time.time()
            )
            for name, record in zip(names, records, strict=True):
                sql = "INSERT INTO documents VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)"
                self._query(sql, self._workspace, name, *record[1:5], not record.passages)
                numbers.append(self._query("SELECT last_insert_rowid()")[0][0])
            sql = "INSERT INTO passages (rowid, place, line, text, context) VALUES (?, ?, ?, ?, ?)"
            identity = self.vector_identity() if self._spare else ""
            for number, record in zip(numbers, records, strict=True):
                for rowid, passage in enumerate(record[5], number << SHIFT):
                    self._query(sql, rowid, *passage)
                    if identity and (spare := self._spare.get(_key(identity, *passage[2:]))):
                        self.put_vector(rowid, spare)
        return numbers

    def vector_identity(self) -> str:
        """Of the model that made the workspace's vectors. Empty if there is none."""
        rows = self._query("SELECT identity FROM vector_spaces WHERE workspace = ?", self._workspace)
        return rows[0][0] if rows else ""

    def put_vector(self, passage: int, vector: Packed) -> None:
        self._query("INSERT OR REPLACE INTO vector_signs VALUES (?, ?)", passage, vector[0])
        self._query("INSERT OR REPLACE INTO vectors VALUES (?, ?)", passage, vector[1])

    def spare_vectors(self, numbers: Sequence[int]) -> None:
        """Note the vectors of documents that are about to be read again."""
        sql = f"""
            SELECT identity, c0, c1, signs, vector FROM vectors JOIN vector_signs USING (passage)
            JOIN passages_content ON id = passage JOIN vector_spaces ON workspace = ?2
            WHERE passage >= ?1 << {SHIFT} AND passage < ?1 + 1 << {SHIFT}
        """
        for number in numbers if numbers and self.vector_identity() else ():
            self._spare |= {_key(*row[:3]): row[3:] for row in self._query(sql, number, self._workspace)}

    def remove(self, numbers: Sequence[int]) -> None:
        if numbers:
            with self.database.transaction():
                self._erase(numbers)
            self._empty_log()

    def text(self, number: int) -> list[tuple[str, str]]:
        sql = "SELECT place, text FROM passages WHERE rowid >= ? AND rowid < ? ORDER BY rowid"
        return self._query(sql, number << SHIFT, number + 1 << SHIFT)

    def texts(self, numbers: Sequence[int]) -> dict[int, str]:
        return dict(self._query(f"SELECT value, {_WHOLE_TEXT} FROM json_each(?)", json.dumps(numbers)))

    def joined(self, numbers: Sequence[int]) -> str:
        """The documents' texts, with a line end between them."""
        sql = f"SELECT group_concat({_WHOLE_TEXT}, char(10)) FROM json_each(?)"
        return self._query(sql, json.dumps(numbers))[0][0] or ""

    def count(self, term: Term, prefix: str, limit: int) -> int:
        sql = f"SELECT count(*) FROM (SELECT 1 FROM passages WHERE {self._matching(prefix)} LIMIT ?5)"
        return int(self._query(sql, *self.under(prefix), _match_any([term]), limit)[0][0])

    def best(self, needed: Sequence[Sequence[Term]], prefix: str, limit: int) -> list[tuple[int, str]]:
        """The passages with a term from each group of `needed`, and their files' names."""
        sql = f"""
            SELECT passage, name FROM (
                SELECT * FROM (
                    SELECT rowid AS passage, bm25(passages, 1, 0.5) AS score FROM passages
                    WHERE {self._matching(prefix)} LIMIT {_SCORED}
                ) ORDER BY score LIMIT ?5
            ) JOIN documents ON id = passage >> {SHIFT} ORDER BY score
        """
        rows = self._query(sql, *self.under(prefix), " AND ".join(map(_match_any, needed)), limit)
        return [(passage, os.fsdecode(name)) for passage, name in rows]

    def marks(self, term: Term, passages: Sequence[int]) -> dict[int, list[int]]:
        """Where `term` stands in each passage that it finds. Nowhere, if only the context has it."""
        sql = """
            SELECT rowid, highlight(passages, 0, char(1), '') FROM passages
            WHERE passages MATCH ? AND rowid IN (SELECT value FROM json_each(?))
        """
        rows = self._query(sql, _match_any([term]), json.dumps(passages))
        return {passage: list(accumulate(map(len, text.split("\x01")[:-1]))) for passage, text in rows}

    def surroundings(self, passage: int) -> dict[int, tuple[str, int, str]]:
        sql = "SELECT rowid, place, line, text FROM passages WHERE rowid BETWEEN ? AND ? ORDER BY rowid"
        return {row[0]: row[1:] for row in self._query(sql, passage - 1, passage + 1)}

    def first_line(self, passage: int, place: str) -> str:
        """Of the place that `passage` is in."""
        sql = "SELECT c0 FROM passages_content WHERE id BETWEEN ? AND ? AND c2 = ? ORDER BY id LIMIT 1"
        rows = self._query(sql, passage >> SHIFT << SHIFT, passage, place)
        return rows[0][0].partition("\n")[0] if rows else ""

    def words(self, initial: str, limit: int) -> list[str]:
        """Stems that start so, from any workspace."""
        sql = "SELECT term FROM passage_words WHERE term >= ? AND term < ? LIMIT ?"
        return [word for (word,) in self._query(sql, initial, f"{initial}\U0010ffff", limit)]

    def _matching(self, prefix: str) -> str:
        """The SQL condition for a match. Few documents are listed once; of many, each match is looked up."""
        sql = f"SELECT 1 FROM documents WHERE {UNDER} LIMIT 1 OFFSET {_FEW_DOCUMENTS}"
        return _AMONG_MANY if self._query(sql, *self.under(prefix)) else _AMONG_FEW

    def under(self, prefix: str) -> tuple[bytes, bytes, bytes]:
        """The values for `UNDER`."""
        start = os.fsencode(prefix)
        if start and not start.endswith(b"/"):
            return self._workspace, start, start + b"\0"
        # The character 0 is the one after the slash, and no name is as long as the other bound.
        return self._workspace, start, start[:-1] + b"0" if start else b"\xff" * 300

    def _erase(self, numbers: Sequence[int]) -> None:
        """Leave none of the documents' words in the index. For much text, rewriting it is the quicker way."""
        if not numbers:
            return
        sql = "DELETE FROM documents WHERE id IN (SELECT value FROM json_each(?)) RETURNING characters"
        much = sum(row[0] for row in self._query(sql, json.dumps(numbers))) > _ERASED_ONE_BY_ONE
        setting = "INSERT INTO passages (passages, rank) VALUES ('secure-delete', ?)"
        if much:
            self._query(setting, 0)
        for number in sorted(numbers):
            for table in ("passages", "vectors", "vector_signs"):
                sql = f"DELETE FROM {table} WHERE rowid >= ? AND rowid < ?"
                self._query(sql, number << SHIFT, number + 1 << SHIFT)
        if much:
            self._query("INSERT INTO passages (passages) VALUES ('optimize')")
            self._query(setting, 1)

    def _empty_log(self) -> None:
        """Drop the erased text's pages from the log. If it is in use, a later call empties it."""
        with suppress(StoreError):
            self.database.empty_log()


def _key(identity: str, text: str, context: str) -> bytes:
    return hashlib.blake2b(ascii((identity, text, context)).encode(), digest_size=16).digest()


def drop_missing(database: Database) -> int:
    """Erase the indexed text of files that are gone or have changed, in every workspace. Counts them."""
    dropped = 0
    ocr_cache.erase(database, stale=True)
    for (workspace,) in database.query(_LATEST_FIRST):
        table = Index(database, os.fsdecode(workspace))
        if not os.path.isdir(workspace):  # noqa: PTH112 - bytes
            dropped += table.clear()
            continue
        rows = database.query("SELECT id, name, stamp FROM documents WHERE workspace = ?", workspace)
        stale = [number for number, name, stamp in rows if stamp != _stamp_now(workspace + b"/" + name)]
        table.remove(stale)
        dropped += len(stale)
    return dropped


def _stamp_now(path: bytes) -> str | None:
    try:
        return index_stamp(os.stat(path))  # noqa: PTH116 - bytes
    except OSError:
        return None


def indexed(database: Database) -> list[Indexed]:
    sql = f"""
        SELECT workspace, count(id), total(characters), used, total((
            SELECT count(*) FROM vector_signs WHERE passage >= id << {SHIFT} AND passage < id + 1 << {SHIFT}
        )), coalesce(model, ''), total(NOT embedded)
        FROM indexed_workspaces LEFT JOIN documents USING (workspace)
        LEFT JOIN vector_spaces USING (workspace) GROUP BY workspace ORDER BY indexed_workspaces.rowid DESC
    """
    return [
        Indexed(
            os.fsdecode(name),
            files,
            int(size),
            datetime.fromtimestamp(used, UTC),
            int(made),
            model,
            int(left),
        )
        for name, files, size, used, made, model, left in database.query(sql)
    ]


def _match_any(terms: Sequence[Term]) -> str:
    phrases = (encodable(phrase).replace('"', '""').replace("\0", " ") for term in terms for phrase in term)
    return "(" + " OR ".join(f'"{phrase}"' for phrase in phrases) + ")"


def index_stamp(status: os.stat_result) -> str:
    """Tells whether a file is still what the index holds of it."""
    return f"{_STAMP_VERSION} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
