"""Saved approvals."""

import glob
import os
from fnmatch import fnmatchcase

from msgspec import Struct

from localagent.contracts.text import encodable
from localagent.store.database import Database


class Rule(Struct, frozen=True):
    id: int
    workspace: str
    """Empty for every workspace."""
    tool: str
    pattern: str


class RuleTable:
    def __init__(self, database: Database) -> None:
        self._query = database.query

    def add(self, workspace: str, tool: str, pattern: str) -> None:
        sql = "INSERT OR IGNORE INTO rules (workspace, tool, pattern) VALUES (?, ?, ?)"
        self._query(sql, os.fsencode(workspace), tool, encodable(pattern))

    def add_exact(self, workspace: str, tool: str, subject: str) -> None:
        self.add(workspace, tool, glob.escape(subject))

    def remove(self, number: int) -> bool:
        return bool(self._query("DELETE FROM rules WHERE id = ? RETURNING id", number))

    def all(self) -> list[Rule]:
        rows = self._query("SELECT id, workspace, tool, pattern FROM rules ORDER BY id")
        return [Rule(number, os.fsdecode(workspace), *rest) for number, workspace, *rest in rows]

    def allows(self, workspace: str, tool: str, subject: str) -> bool:
        return any(
            rule.workspace in ("", workspace) and rule.tool == tool and fnmatchcase(subject, rule.pattern)
            for rule in self.all()
        )
