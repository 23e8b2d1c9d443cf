"""How far each batch has come."""

from typing import cast

from msgspec import Struct

from localagent.contracts.events import Done, Status
from localagent.contracts.text import encodable
from localagent.store.database import Database


class Record(Struct, frozen=True):
    session: str | None
    """None once the session is deleted."""
    start: int
    """How many messages the session had before this task."""
    done: Done | None


class BatchTable:
    def __init__(self, database: Database, source: str) -> None:
        """`source` is a digest that stands for the batch's file."""
        self._database, self._query = database, database.query
        self._query("INSERT OR IGNORE INTO batches (source) VALUES (?)", source)
        self.number: int = self._query("SELECT id FROM batches WHERE source = ?", source)[0][0]

    def record(self, task: str) -> Record | None:
        sql = "SELECT session, start, status, answer, reason FROM batch_tasks WHERE batch = ? AND task = ?"
        for session, start, status, answer, reason in self._query(sql, self.number, task):
            return Record(
                session, start, Done(cast(Status, status), answer, session, reason) if status else None
            )
        return None

    def begin(self, task: str, session: str, start: int) -> None:
        self._query(
            "INSERT OR REPLACE INTO batch_tasks (batch, task, session, start) "
            "VALUES (?, ?, (SELECT id FROM sessions WHERE id = ?), ?)",
            self.number,
            task,
            session,
            start,
        )

    def finish(self, task: str, done: Done) -> None:
        """Keeps no text for a session that was deleted meanwhile."""
        self._query(
            "UPDATE batch_tasks SET status = ?, answer = iif(session IS NULL, '', ?), "
            "reason = iif(session IS NULL, '', ?) WHERE batch = ? AND task = ?",
            done.status,
            encodable(done.answer),
            encodable(done.reason),
            self.number,
            task,
        )

    def forget(self, tasks: list[str]) -> None:
        with self._database.transaction():
            for task in tasks:
                self._query("DELETE FROM batch_tasks WHERE batch = ? AND task = ?", self.number, task)
