"""Finds the tables that a query names. Every file is reached through the workspace."""

from collections import deque
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath

from localagent.contracts.errors import ToolError
from localagent.contracts.files import GENERATED, TABLE_SUFFIXES
from localagent.documents.tables.cells import key, written
from localagent.documents.tables.table import Table, TableFile
from localagent.workspace.cells import listed, short
from localagent.workspace.workspace import Workspace

_MAX_ENTRIES = 5000
_MAX_TABLES = 24


class Catalog:
    def __init__(self, workspace: Workspace, path: Path, sheet: str, encoding: str = "") -> None:
        self.workspace = workspace
        self.file = TableFile(path, workspace.label(path), encoding)
        self.main = self.file.choose(sheet)
        self.views: dict[str, Table] = {}
        """The tables of the query, by the name that each has in SQL."""
        self._sheet_named = bool(sheet)
        self._files = {path: self.file}

    def view_for(self, names: list[str]) -> dict[str, str]:
        names = list(dict.fromkeys(names))
        if len(names) > _MAX_TABLES:
            raise ToolError(f"A query can name at most {_MAX_TABLES} tables.")
        views = {}
        for name in names:
            table = self._find(name)
            if not table:
                raise self._missing(name)
            view = PurePosixPath(name.replace("\\", "/")).stem if _is_path(name) else name
            while any(
                view.casefold() == used.casefold() and table is not held for used, held in self.views.items()
            ):
                view += "_"
            self.views[view], views[name] = table, view
        if not names:
            self.views["t"] = self.main
        return views

    def notes(self) -> list[str]:
        """What else there is to query, if the query may have taken `t` for the whole file."""
        notes = []
        others = [written(sheet.name) for sheet in self.file.sheets if sheet is not self.main.sheet]
        if others and not self._sheet_named:
            notes.append(
                f"t is only the sheet {short(self.main.sheet.name)}. FROM also takes: {listed(others, 12)}."
            )
        used = list(self.views.values())
        for table in used:
            tables = self._files[table.path].tables_in(table.sheet)
            if table is tables[0] and (rest := [other for other in tables if other not in used]):
                described = "; ".join(other.described for other in rest[:6]) + "; and more" * (len(rest) > 6)
                notes.append(f"There are several tables here. FROM also takes: {described}.")
        return notes

    def other_names(self) -> dict[str, set[str]]:
        return {
            view: {view.casefold(), Path(table.label).stem.casefold(), *["t"] * (table is self.main)}
            for view, table in self.views.items()
        }

    @cached_property
    def nearby(self) -> list[Path]:
        """The other table files, those beside the queried one first. Private files are passed over."""
        found, seen = [], 0
        folders = deque(dict.fromkeys((self.file.path.parent, self.workspace.root)))
        while folders and seen < _MAX_ENTRIES:
            with suppress(OSError):
                for child in self.workspace.children(folders.popleft()):
                    seen += 1
                    folder = child.is_dir()
                    if child.name[0] in ".~" or self.workspace.hides(child, folder=folder):
                        continue
                    if not folder and child.suffix.lower() in TABLE_SUFFIXES and child != self.file.path:
                        found.append(child)
                    elif folder and not child.is_symlink() and child.name not in GENERATED:
                        folders.append(child)
        return list(dict.fromkeys(found))

    def _open(self, name: str) -> TableFile:
        path = self.workspace.existing(name)
        if path.suffix.lower() not in TABLE_SUFFIXES and path not in self._files:
            raise ToolError(f"{name} is not a table file, and SQL reaches nothing else. Write FROM t.")
        if path not in self._files:
            self._files[path] = TableFile(path, self.workspace.label(path))
        return self._files[path]

    def _find(self, name: str) -> Table | None:
        if name.casefold() == "t":
            return self.main
        if table := self.file.find(name):
            self._sheet_named = True
            return table
        if name.casefold() in (self.file.path.name.casefold(), "table") or key(name) == key(
            self.file.path.stem
        ):
            return self.main
        if _is_path(name) and (not self.workspace.is_absent(name) or "/" in name):
            file = self._open(name)
            return self.main if file is self.file else file.first
        matches = [path for path in self.nearby if key(name) in (key(path.stem), key(path.name))]
        matches = [path for path in matches if path.parent == self.file.path.parent] or matches
        if len(matches) > 1:
            raise ToolError(f"{short(name)} could be {self._labels(matches)}. Write one, in single quotes.")
        return self._open(self.workspace.label(matches[0])).first if matches else None

    def _missing(self, name: str) -> ToolError:
        sheets = [written(table.name) for table in self.file.tables() if table is not self.main]
        others = f" Also in it: {listed(sheets)}." if sheets else ""
        others += f" Other tables: {self._labels(self.nearby[:8])}." if self.nearby else ""
        return ToolError(f"There is no table {short(name)}. Write FROM t for {self.file.label}.{others}")

    def _labels(self, paths: list[Path]) -> str:
        for path in paths:
            self.workspace.touch(path.parent, folder=True)
        return listed([f"'{self.workspace.label(path)}'" for path in paths])


def _is_path(name: str) -> bool:
    return any(mark in name for mark in "./\\")
