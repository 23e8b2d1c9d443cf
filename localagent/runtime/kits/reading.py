"""Reading, listing and searching."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from localagent.contracts.protocols import Tool
from localagent.runtime.desk import Desk
from localagent.tools.listing import ListDir
from localagent.tools.reading import ReadFile
from localagent.tools.search import Search

if TYPE_CHECKING:
    from localagent.tools.finding.index import Index


def tools(desk: Desk) -> list[Tool]:
    def stored_index() -> Index:
        from localagent.store.documents import DocumentTable

        table = DocumentTable(desk.runtime.store.database, str(desk.workspace.root))
        table.use()
        return table

    def screened() -> bool:
        return bool(desk.guard and desk.guard.may_hide())

    search = Search(desk.workspace, stored_index, _scratch_index, screened)
    return [ReadFile(desk.workspace), search, ListDir(desk.workspace)]


@contextmanager
def _scratch_index() -> Iterator[Index]:
    from localagent.store.database import Database
    from localagent.store.documents import DocumentTable

    with closing(Database(None, b"")) as database:
        yield DocumentTable(database, "")
