"""The changes that tasks made, and sealed copies of what they replaced."""

import hashlib
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import msgspec

from localagent.contracts.changes import Change, State
from localagent.store.database import Database

KEPT_TASKS, KEPT_DAYS = 100, 30
_HAS_CHANGES = "EXISTS (SELECT 1 FROM undo_changes WHERE task = undo_tasks.id)"
_TRIED, _BEGUN = 1, 2
_UNSETTLED = "undo_commands JOIN undo_unsettled ON command = undo_commands.id"


class Task(NamedTuple):
    id: str
    session: str
    workspace: str
    tried: bool = False
    """An undo has run to its end, and left some of its changes."""
    cut_short: bool = False
    """An undo began, and did not get to say what it had done."""


class Unsettled(NamedTuple):
    """A command whose changes are not recorded: it still runs, or localagent ended while it ran."""

    id: int
    alive: float
    before: dict[str, State]


class UndoTable:
    def __init__(self, database: Database) -> None:
        self._database, self._query = database, database.query

    def add(self, task: Task, changes: Sequence[Change], copies: Iterable[bytes]) -> list[int]:
        with self._durably(task):
            for data in copies:
                self._add_copy(data)
            return self._add_changes(task, changes)

    def begin_command(self, task: Task, before: Mapping[str, State], read: Callable[[str], bytes]) -> int:
        """`read` is asked only for the files whose content has no copy yet."""
        names = {state.digest: name for name, state in before.items() if state.digest}
        with self._durably(task):
            sql = "INSERT INTO undo_commands (task, alive) VALUES (?, ?) RETURNING id"
            command: int = self._query(sql, task.id, time.time())[0][0]
            self._query("INSERT INTO undo_unsettled VALUES (?, ?)", command, _encoded(before))
            sql = "INSERT INTO undo_held SELECT ?, value FROM json_each(?)"
            self._query(sql, command, json.dumps(list(names)))
            sql = "SELECT digest FROM undo_held WHERE command = ? EXCEPT SELECT digest FROM undo_copies"
            for (digest,) in self._query(sql, command):
                self._add_copy(read(names[digest]), digest)
        self.beat(command)
        return command

    def beat(self, command: int) -> None:
        self._query("UPDATE undo_commands SET alive = ? WHERE id = ?", time.time(), command)

    def end_command(self, task: Task, command: int, changes: Sequence[Change]) -> None:
        with self._durably(task):
            self._add_changes(task, changes)
            self._query("DELETE FROM undo_unsettled WHERE command = ?", command)
            self._query(
                "DELETE FROM undo_commands WHERE id < ? AND id NOT IN (SELECT command FROM undo_unsettled) "
                "AND task IN (SELECT id FROM undo_tasks WHERE workspace = ?)",
                command,
                os.fsencode(task.workspace),
            )

    def tasks(self, workspace: str, session: str) -> list[Task]:
        """Those that may have something to take back, the latest first. An empty argument matches any."""
        rows = self._query(
            "SELECT id, coalesce(session, ''), workspace, tried FROM undo_tasks "
            "WHERE ?1 IN (x'', workspace) AND ?2 IN ('', session) "
            f"AND (tried = {_BEGUN} OR {_HAS_CHANGES} OR id IN (SELECT task FROM {_UNSETTLED})) "
            "ORDER BY updated DESC, rowid DESC",
            os.fsencode(workspace),
            session,
        )
        return [
            Task(name, owner, os.fsdecode(folder), tried == _TRIED, tried == _BEGUN)
            for name, owner, folder, tried in rows
        ]

    def unsettled(self, task: Task) -> list[Unsettled]:
        rows = self._query(f"SELECT id, alive, states FROM {_UNSETTLED} WHERE task = ? ORDER BY id", task.id)
        return [
            Unsettled(number, alive, msgspec.convert(json.loads(states), dict[str, State]))
            for number, alive, states in rows
        ]

    def changes(self, task: Task) -> dict[int, Change]:
        """By their numbers, in the order in which they were made."""
        rows = self._query("SELECT id, body FROM undo_changes WHERE task = ? ORDER BY id", task.id)
        return {number: msgspec.convert(json.loads(body), Change) for number, body in rows}

    def copy(self, digest: str) -> bytes | None:
        rows = self._query("SELECT data FROM undo_copies WHERE digest = ?", digest)
        return rows[0][0] if rows else None

    def forget(self, changes: Iterable[int]) -> None:
        sql = "DELETE FROM undo_changes WHERE id IN (SELECT value FROM json_each(?))"
        self._query(sql, json.dumps(list(changes)))

    def mark_begun(self, task: Task) -> None:
        self._query("UPDATE undo_tasks SET tried = ? WHERE id = ?", _BEGUN, task.id)

    def mark_tried(self, task: Task) -> None:
        self._query("UPDATE undo_tasks SET tried = ? WHERE id = ?", _TRIED, task.id)

    def prune(self, task: Task, max_bytes: int) -> None:
        """Drop other tasks, the oldest first, until those that stay are recent, few and small enough."""
        with self._database.transaction():
            self._query("DELETE FROM undo_tasks WHERE updated < ?", time.time() - KEPT_DAYS * 86400)
            self._query(
                f"DELETE FROM undo_tasks WHERE id IN (SELECT id FROM undo_tasks WHERE {_HAS_CHANGES} "
                "AND workspace = ? AND id != ? ORDER BY updated DESC LIMIT -1 OFFSET ?)",
                os.fsencode(task.workspace),
                task.id,
                KEPT_TASKS - 1,
            )
            others = self._query("SELECT id FROM undo_tasks WHERE id != ? ORDER BY updated", task.id)
            for (other,) in others:
                if self._query("SELECT total(length(data)) FROM undo_copies")[0][0] <= max_bytes:
                    break
                self._query("DELETE FROM undo_tasks WHERE id = ?", other)

    @contextmanager
    def _durably(self, task: Task) -> Iterator[None]:
        """Other writes may be lost in a power cut. A copy must outlast the file that it stands for."""
        self._query("PRAGMA synchronous = FULL")
        try:
            with self._database.transaction():
                self._query(
                    "INSERT INTO undo_tasks (id, session, workspace, updated) VALUES (?, ?, ?, ?) "
                    "ON CONFLICT DO UPDATE SET updated = excluded.updated, tried = 0",
                    task.id,
                    task.session or None,
                    os.fsencode(task.workspace),
                    time.time(),
                )
                yield
        finally:
            self._query("PRAGMA synchronous = NORMAL")

    def _add_copy(self, data: bytes, expected: str = "") -> None:
        if (digest := hashlib.sha256(data).hexdigest()) == (expected or digest):
            self._query("INSERT OR IGNORE INTO undo_copies VALUES (?, ?)", digest, data)

    def _add_changes(self, task: Task, changes: Sequence[Change]) -> list[int]:
        sql = "INSERT INTO undo_changes (task, body, digest) VALUES (?, ?, ?) RETURNING id"
        return [self._query(sql, task.id, _encoded(change), change.before.digest)[0][0] for change in changes]


def _encoded(value: object) -> str:
    # Unlike msgspec's JSON, the standard library's carries the lone surrogates of undecodable names.
    return json.dumps(msgspec.to_builtins(value), separators=(",", ":"))
