"""Takes a snapshot of the history for a backup, and prepares a restored one for this machine."""

import secrets
from contextlib import closing
from pathlib import Path

from msgspec import Struct

from localagent.contracts.errors import DamagedError
from localagent.remote.records import EndpointTable, clear_failures
from localagent.store.database import Database
from localagent.store.salvage.pages import refuse_damaged

# Undo and the index describe files of this machine. The full-text table is rebuilt from its emptied content,
# since deleting its rows one by one takes minutes.
_LEAVE_BEHIND = """
    PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA secure_delete = OFF;
    DELETE FROM undo_copies; DELETE FROM undo_tasks; DELETE FROM undo_litter;
    DELETE FROM documents; DELETE FROM indexed_workspaces; DELETE FROM ocr_texts;
    DELETE FROM vectors; DELETE FROM vector_signs; DELETE FROM vector_spaces;
    DELETE FROM passages_content; INSERT INTO passages (passages) VALUES ('rebuild');
"""
_RULES_OF_JOBS = """
    SELECT format('%s %s (the job %s)', value ->> 0, value ->> 1, name) FROM jobs, json_each(body, '$.rules')
"""


class Snapshot(Struct, frozen=True):
    path: Path
    mark: int
    """Random, and kept in the history from its first backup on. One that is started anew gets another."""
    sessions: int


def snapshot(path: Path, key: bytes, folder: Path, is_open: bool = False) -> Snapshot:
    """A copy in `folder` of the history at one moment, under the same key. Others may go on writing.

    Where it `is_open` in this process, only SQLite may read it, or its locks would be dropped. No scan is
    needed then: SQLite authenticates each page that it copies, and only a first opening drops a damaged log.
    """
    if not is_open:
        refuse_damaged(path, key)
    whole, lean = folder / "whole.db", folder / "lean.db"
    with closing(Database(path, key)) as database:
        with database.transaction():
            if not (mark := database.query("PRAGMA application_id")[0][0]):
                database.query(f"PRAGMA application_id = {(mark := 1 + secrets.randbelow(2**31 - 1))}")
        database.query("VACUUM INTO ?", str(whole))
    # A second copy has no free pages. A plain VACUUM would make it in memory.
    with closing(Database(whole, key)) as database:
        database.query(_LEAVE_BEHIND)
        database.query("VACUUM INTO ?", str(lean))
        sessions = database.query("SELECT count(*) FROM sessions")[0][0]
    whole.unlink()
    return Snapshot(lean, mark, sessions)


def adopt(path: Path, key: bytes) -> tuple[list[str], list[str]]:
    """Check a snapshot and take back its standing permissions. Returns the endpoints and the rules it had.

    A path or a host name can mean something else here, and a command may have no sandbox.
    """
    with closing(Database(path, key)) as database:
        if database.query("PRAGMA integrity_check(1)") != [("ok",)]:
            raise DamagedError("its history does not pass SQLite's check")
        table = EndpointTable(database)
        endpoints = table.all()
        for endpoint in endpoints:
            table.put(clear_failures(endpoint).without_consent())
        rules = [
            f"{tool} {pattern} ({workspace.decode(errors='replace') or 'everywhere'})"
            for tool, pattern, workspace in database.query("SELECT tool, pattern, workspace FROM rules")
        ]
        rules += [rule for (rule,) in database.query(_RULES_OF_JOBS)]
        database.query("UPDATE jobs SET body = json_remove(body, '$.rules')")
        database.query("DELETE FROM rules; PRAGMA journal_mode = WAL")
    return [endpoint.name for endpoint in endpoints], rules
