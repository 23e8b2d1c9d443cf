"""Stores sessions and their messages, and searches them. What a user searches for is only ever literal."""

import json
import os
import time
import unicodedata
from bisect import bisect_left
from collections.abc import Callable
from datetime import UTC, date, datetime
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

from localagent.contracts.errors import StoreError, UsageError
from localagent.contracts.events import Done
from localagent.contracts.messages import Json, Message, Role
from localagent.contracts.remedies import ListSessions, StartSession
from localagent.contracts.text import encodable
from localagent.latency.steps import erase_errors
from localagent.store.database import Database

if TYPE_CHECKING:
    from localagent.vault.vault import Vault

_MAX_QUERY = 500
_BEFORE, _EXCERPT = 30, 100
_RECEIPT_VERSION = 1

_SESSIONS = "SELECT id, title, workspace, created, updated, date FROM sessions"
_NEWEST_FIRST = "ORDER BY used DESC"
_NEXT_USE = "(SELECT max(coalesce(max(used), 0), 0) + 1 FROM sessions)"


def fold(text: str) -> str:
    """Erase differences of case, width and composition."""
    return unicodedata.normalize("NFKC", encodable(text)).casefold().replace("\0", " ")


def searchable(message: Message) -> str:
    """The text of a message that the search index holds."""
    values = (str(value) for call in message.calls for value in (call.name, *call.arguments.values()))
    return "\n".join(filter(None, (message.text, message.reasoning, *values)))


def _split_query(text: str) -> list[str]:
    if not text.strip() or len(text) > _MAX_QUERY:
        raise UsageError(f"Give between 1 and {_MAX_QUERY} characters to search for.")
    return fold(text).split() or [" "]


def excerpt(text: str, word: str) -> str:
    """One line of `text` around the folded `word`."""
    offset = fold(text).find(word)
    # Folding changes lengths, so the place in the original has to be looked up.
    start = max(0, bisect_left(range(len(text)), offset, key=lambda end: len(fold(text[:end]))) - _BEFORE)
    end = start + _EXCERPT
    return "..." * (start > 0) + " ".join(text[start:end].split()) + "..." * (end < len(text))


class Session(Struct, frozen=True):
    id: str
    title: str
    """The first task, as the user gave it."""
    workspace: str
    created: datetime
    updated: datetime
    date: str
    """The local ISO date on which it began."""


class Hit(Struct, frozen=True):
    """A session that a search found, with the first message that matched."""

    session: Session
    role: Role
    excerpt: str


class Store:
    """The history of sessions, in the tables of a database that its caller opens and closes."""

    def __init__(self, database: Database, vault: "Vault | None" = None) -> None:
        """Where `vault` keeps no text, it gives that as the reason why a session is not found."""
        self.database, self._vault = database, vault

    @staticmethod
    def new_id() -> str:
        return os.urandom(6).hex()

    def create_session(self, workspace: str, title: str, name: str = "") -> Session:
        now = time.time()
        row = (name or self.new_id(), encodable(title), _pack(workspace), now, now, date.today().isoformat())
        self.database.query(f"INSERT INTO sessions VALUES (?, ?, ?, ?, ?, ?, {_NEXT_USE})", *row)
        return _session(row)

    def session(self, prefix: str) -> Session:
        """The one session whose id starts with `prefix`."""
        start = encodable(prefix).strip().lower()
        found = self._sessions("WHERE id >= ?1 AND id < ?1 || char(0x10FFFF)", start) if start else []
        if not found:
            self._require_text("open an earlier session")
            raise StoreError(f"There is no session {prefix!r}. ", ListSessions(), ".")
        if len(found) > 1:
            examples = ", ".join(session.id for session in found[:3])
            raise StoreError(
                f"{len(found)} sessions start with {prefix!r}, such as {examples}. Give more of the id."
            )
        return found[0]

    def sessions(self, limit: int = -1) -> list[Session]:
        """The most recently used first. A negative limit means all."""
        return self._sessions(f"{_NEWEST_FIRST} LIMIT ?", limit)

    def latest(self, workspace: str) -> Session | None:
        found = self._sessions(f"WHERE workspace = ? AND used > 0 {_NEWEST_FIRST} LIMIT 1", _pack(workspace))
        if not found:
            self._require_text("continue a session")
        return found[0] if found else None

    def set_aside(self, session: str, *, ended: bool) -> None:
        """Keep a session that is not the user's from being `latest`, until it has `ended` and is added to."""
        self.database.query("UPDATE sessions SET used = ? WHERE id = ?", 0 if ended else -1, session)

    def messages(self, session: str) -> list[Message]:
        return msgspec.convert(self._stored(session), list[Message])

    def append(self, session: str, *messages: Message) -> None:
        """Store all of `messages` or none."""
        query = self.database.query
        with self.database.transaction():
            titles = query(
                f"UPDATE sessions SET updated = ?, used = iif(used < 0, used, {_NEXT_USE}) "
                "WHERE id = ? RETURNING title",
                time.time(),
                session,
            )
            if not titles:
                raise StoreError(f"Session {session} has been deleted. ", StartSession("one"), ".")
            for message in messages:
                [(row,)] = query(
                    "INSERT INTO messages (session, body) VALUES (?, ?) RETURNING id", session, _body(message)
                )
                text = fold(searchable(as_typed(message, titles[0][0])))
                query("INSERT INTO message_index (id, text) VALUES (?, ?)", row, text)

    def keep_receipt(self, done: Done, start: int) -> None:
        """Store it with the last message of the task, which began after the session's first `start`."""
        query = self.database.query
        own = "SELECT id FROM messages WHERE session = ? ORDER BY id LIMIT -1 OFFSET ?"
        receipt = {"version": _RECEIPT_VERSION} | done.receipt_lists()
        with self.database.transaction():
            sql = f"SELECT id, body FROM messages WHERE id = (SELECT max(id) FROM ({own}))"
            for row, body in query(sql, done.session, start):
                query(
                    "UPDATE messages SET body = ? WHERE id = ?", _body(_message(body), receipt=receipt), row
                )

    def with_receipts(self, session: str) -> tuple[list[Message], dict[int, Done]]:
        """The messages, and the receipts by the position of the message that ends each task.

        Only a receipt's own fields are set.
        """
        stored = self._stored(session)
        rest = {"status": "answered", "answer": "", "session": session}
        return msgspec.convert(stored, list[Message]), {
            position: msgspec.convert(fields["receipt"] | rest, Done)
            for position, fields in enumerate(stored)
            if fields.get("receipt", {}).get("version") == _RECEIPT_VERSION
        }

    def rewrite(self, session: str, change: Callable[[Message], Message]) -> list[Message]:
        """Store each message as `change` makes it, and return them all. Call it in a transaction.

        A receipt may quote what is changed, so from the first change on, none is kept.
        """
        query, messages, changed = self.database.query, [], False
        for row, body in query("SELECT id, body FROM messages WHERE session = ? ORDER BY id", session):
            messages.append(new := change(old := _message(body)))
            if changed := changed or new is not old:
                query("UPDATE messages SET body = ? WHERE id = ?", _body(new), row)
            if new is not old:
                query("UPDATE message_index SET text = ? WHERE id = ?", fold(searchable(new)), row)
        return messages

    def search(self, text: str, limit: int = -1) -> list[Hit]:
        """Sessions with a message that holds every word of `text`, the most recently used first."""
        words = _split_query(text)
        condition = " AND ".join(["instr(text, ?)"] * len(words))
        rows = self.database.query(
            f"""
            SELECT sessions.id, title, workspace, created, updated, date, body
            FROM sessions CROSS JOIN messages ON messages.id = (
                SELECT id FROM messages CROSS JOIN message_index USING (id)
                WHERE session = sessions.id AND {condition} ORDER BY id LIMIT 1
            )
            {_NEWEST_FIRST} LIMIT ?
            """,
            *words,
            limit,
        )
        return [_hit(_session(row[:-1]), _message(row[-1]), words[0]) for row in rows]

    def holding(self, text: str) -> list[str]:
        """The ids of the sessions with a message that has all of `text` in one piece."""
        sql = "SELECT DISTINCT session FROM messages JOIN message_index USING (id) WHERE instr(text, ?)"
        return [session for (session,) in self.database.query(sql, fold(text))]

    def delete(self, session: str) -> None:
        """Remove a session's text from the tables, the index, free pages and the log. Its timings stay."""
        with self.database.transaction():
            erase_errors(self.database, session)
            self.database.query("DELETE FROM sessions WHERE id = ?", session)
        if not self.database.empty_log():
            raise StoreError(
                "The session is deleted, but another process is reading the history, so an encrypted copy "
                "remains on disk. Close every other localagent process to erase it."
            )

    def _require_text(self, doing: str) -> None:
        if self._vault:
            self._vault.require_text(doing)

    def _stored(self, session: str) -> list[Json]:
        rows = self.database.query("SELECT body FROM messages WHERE session = ? ORDER BY id", session)
        return [_fields(body) for (body,) in rows]

    def _sessions(self, clause: str, value: str | bytes | int) -> list[Session]:
        return [_session(row) for row in self.database.query(f"{_SESSIONS} {clause}", value)]


def as_typed(message: Message, title: str) -> Message:
    """`message` without the line that the agent puts above a session's first task."""
    if message.role == "user" and message.text.partition("\n")[2] == title != "":
        return Message("user", title)
    return message


def _pack(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _unpack(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


def _body(message: Message, **beside: object) -> bytes:
    fields = msgspec.to_builtins(message) | msgspec.to_builtins(beside)
    return _pack(json.dumps(fields, ensure_ascii=False, separators=(",", ":")))


def _fields(body: bytes) -> Json:
    # Unlike msgspec's JSON, the standard library's carries lone surrogates, NaN and integers of any size.
    fields: Json = json.loads(_unpack(body))
    return fields


def _message(body: bytes) -> Message:
    return msgspec.convert(_fields(body), Message)


def _session(row: tuple[Any, ...]) -> Session:
    name, title, workspace, created, updated, day = row
    created, updated = (datetime.fromtimestamp(moment, UTC) for moment in (created, updated))
    return Session(name, title, _unpack(workspace), created, updated, day)


def _hit(session: Session, message: Message, word: str) -> Hit:
    text = searchable(as_typed(message, session.title))
    return Hit(session, message.role, excerpt(text, word))
