"""Reads a table that lists files, such as `extract` writes, and gives each file its destination."""

from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

from localagent.contracts.errors import ToolError
from localagent.documents.tables.table import TableFile
from localagent.tools.planning import MAX_CHANGES
from localagent.tools.sorting.batches import Wish
from localagent.tools.sorting.destinations import Cells, Destination
from localagent.tools.sorting.globs import Match
from localagent.workspace.workspace import Workspace

_FILE_COLUMNS = ("file", "path", "filename", "file name", "file_name")
_ABOVE_THE_HEADER = 20


def wishes_in(workspace: Workspace, table: Path, to: str) -> tuple[list[Wish], list[str]]:
    """With remarks. A file that has several rows stays, unless they agree."""
    column, rows, hidden = _read(table, name := workspace.label(table))
    if not rows:
        return [], [f"{name} lists no file."]
    destination, wishes = Destination(workspace, to, rows), dict[str, str | ToolError]()
    if destination.is_one_name and len(rows) > 1:
        raise ToolError(f"The files cannot all be named {to}. Put a column in the name, as {{{column}}}.")
    for number, cells in enumerate(rows, 1):
        file = cells[column]
        wish: str | ToolError
        try:
            file = workspace.label(path := _listed_file(workspace, table.parent, file))
            wish = destination.of(Match(path, path.stem, typed=False), number, len(rows), cells)
        except ToolError as error:
            wish = error
        if wishes.setdefault(file, wish) != wish:
            wishes[file] = ToolError("It was left, since the table has several rows for it.")
    remarks = [f"Left out: {hidden:,} rows that are hidden or filtered in {name}."] * bool(hidden)
    return [Wish(*wish) for wish in wishes.items()], remarks


def _read(path: Path, name: str) -> tuple[str, list[Cells], int]:
    """The column of files, the rows that name one, and how many more are hidden. Cells stay as written."""
    for sheet in TableFile(path, name).sheets:
        with closing(sheet.rows()) as source:
            lines = enumerate([cell.strip() for cell in row] for row in source)
            for _, header in islice(lines, _ABOVE_THE_HEADER):
                if named := [cell for key in _FILE_COLUMNS for cell in header if cell.lower() == key]:
                    break
            else:
                continue
            padded = ((at, dict(zip(header, [*row, *[""] * len(header)], strict=False))) for at, row in lines)
            rows = list(islice(((at, row) for at, row in padded if row[named[0]]), MAX_CHANGES + 1))
        if len(rows) > MAX_CHANGES:
            raise ToolError(f"{name} lists over {MAX_CHANGES:,} files. Take fewer at once.")
        shown: list[Cells] = [
            row for at, row in rows if not (sheet.layout and at in sheet.layout.hidden_rows)
        ]
        return named[0], shown, len(rows) - len(shown)
    raise ToolError(f"{name} has no column called file, so it lists nothing. To move it, use move_file.")


def _listed_file(workspace: Workspace, folder: Path, cell: str) -> Path:
    """From the workspace, or else from the table's folder. An apostrophe may mark it as text."""
    for name in dict.fromkeys((cell, cell.removeprefix("'"))):
        for start in ("", f"{workspace.label(folder)}/"):
            with suppress(ToolError, OSError):
                if workspace.draft.look(path := workspace.entry(start + name)).kind == "file":
                    return path
    raise ToolError("It was left, since the workspace has no such file.")
