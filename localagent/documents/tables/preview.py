"""What the other tools show of a table file. Nothing here loads DuckDB."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import compress, count, islice
from pathlib import Path

from localagent.contracts.errors import ToolError
from localagent.contracts.files import JSON_LINES, TABLE_SUFFIXES, WORKBOOKS
from localagent.contracts.profile import ModelProfile
from localagent.documents.tables.cells import Row, written
from localagent.documents.tables.records import flattened, record_lists
from localagent.documents.tables.rows import Layout, Sheet, letters
from localagent.documents.tables.table import EmptyError, Table, TableFile
from localagent.workspace.cells import listed, short
from localagent.workspace.text import open_text

_FEW_ROWS, _FIRST_ROWS = 8, 3
_LINE, _SHOWN = 300, 1500
_COUNTED_ROWS = 200_000
_GLANCE = 1 << 18
_SHEETS = 8


def is_table(path: Path) -> bool:
    """JSON counts only if it is mostly records, since a settings file is better read as it is."""
    if path.suffix.lower() != ".json":
        return path.suffix.lower() in TABLE_SUFFIXES
    try:
        with open_text(path, path.name) as file:
            text = file.read(_GLANCE)
        if len(text) == _GLANCE:
            return "[{" in "".join(text[:2000].split())
        document = json.loads(text)
        lists = [records for _, records in record_lists(document)]
        least = 2 if isinstance(document, list) else 5
        most = len(json.dumps(lists)) > 0.7 * len(json.dumps(document))
    except (ToolError, OSError, ValueError, RecursionError):
        return False
    return most and max(map(len, lists), default=0) >= least


def preview(path: Path, name: str, profile: ModelProfile) -> tuple[str, bool]:
    """The text, and whether it leaves out any rows or tables."""
    file = TableFile(path, name)
    try:
        table = file.first
    except EmptyError:
        return "[The file is empty.]", False
    room = profile.size(_SHOWN)
    first, rows, last = _glance(table, max(100, room // max(2, len(table.columns))))
    workbook, findings = bool(table.sheet.layout), table.findings
    size = f"{'over ' * (last is None)}{rows} row{'s' * (rows != 1)}"
    sheet = f", sheet {short(table.sheet.name)}" if len(file.sheets) > 1 else ""
    lines = [f"[Table{sheet}: {size}. Columns: {_names(table)}]"]
    if workbook or path.suffix.lower() == ".json" or file.tables_in(table.sheet)[1:]:
        body, above, whole = [" | ".join(row) for row in (table.columns, *first)], 1, rows == len(first)
    else:
        body, above, whole = _raw_lines(path, name), table.start - table.sheet.regular, True
    if whole and sum(map(len, body)) + len(body) <= room:
        lines += body
        cut = False
    else:
        body = body if rows <= _FEW_ROWS else body[: above + profile.size(_FIRST_ROWS)]
        lines += (kept := _fitting(body, profile))
        lines += ["..."] * (cut := rows > max(_FEW_ROWS, profile.size(_FIRST_ROWS)) or kept != body)
    notes = [
        *findings.notes,
        *(" ".join(filter(None, (group.note, group.shown * group.certain))) for group in findings.groups),
    ]
    lines += [f"[{note}]" for note in notes]
    editable = workbook and path.suffix.lower() in (".xlsx", ".xlsm")
    lines += [_addresses(file, table, last)] * editable
    lines += _fitting([f"[{comment}]" for comment in _comments(table.sheet)], profile)
    lines += (others := list(_other_tables(file, editable)))
    raw = " For the raw file, use read_file with line=1." * (not workbook)
    lines.append(f"[For totals, counts and filters, use query_table; this table is t.{raw}]")
    return "\n".join(lines), cut or bool(others)


def columns(path: Path, name: str) -> str:
    """The names in the header, or nothing if they cannot be had at a glance."""
    with suppress(ToolError, OSError, ValueError, RecursionError):
        suffix, small = path.suffix.lower(), path.stat().st_size < _GLANCE
        if suffix in JSON_LINES:
            with open_text(path, name) as file:
                record = json.loads(file.readline(_GLANCE))
            keys = flattened(record) if isinstance(record, dict) else ()
            return listed([written("_".join(key)) for key, _ in keys], 12)
        if (small or suffix not in (*WORKBOOKS, ".json")) and is_table(path):
            return _names(TableFile(path, name).first, 12)
    return ""


def sheet_lines(path: Path, name: str) -> Iterator[tuple[str, int, str]]:
    """Each row of a workbook that is not blank, with its comments: its sheet, its number and its text."""
    for sheet in TableFile(path, name).sheets:
        layout, remarks = sheet.layout or Layout(), dict[int, str]()
        for (index, _), comment in zip(sorted(layout.comments), _comments(sheet), strict=True):
            remarks[index] = f"{remarks.get(index, '')} [{comment}]"
        left = min((next(compress(count(), row)) for row in sheet.rows() if any(row)), default=0)
        for index, row in enumerate(sheet.rows()):
            if any(row) or index in remarks:
                text = " ".join(" | ".join(row[left:]).split()).rstrip(" |")
                hidden = " [Hidden row]" * (index in layout.hidden_rows) + " [Hidden sheet]" * layout.hidden
                yield sheet.name, index + 1, (text + hidden + remarks.pop(index, "")).lstrip()
        yield from ((sheet.name, index + 1, text.lstrip()) for index, text in remarks.items())


def _comments(sheet: Sheet) -> Iterator[str]:
    for (row, column), text in sorted(sheet.layout.comments.items() if sheet.layout else ()):
        yield f"Comment on {letters(column)}{row + 1}: {' '.join(text.split())}"


def _names(table: Table, limit: int = 40) -> str:
    return listed(list(map(written, table.columns)), limit)


def _addresses(file: TableFile, table: Table, last: int | None) -> str:
    """What edit_sheet needs to know. Its sheet is the first, unless a call names another."""
    names = [f"{table.address(1, place)[:-1]} {short(name, 20)}" for place, name in enumerate(table.columns)]
    sheet = f" on {short(table.sheet.name)}!" * (table.sheet is not file.sheets[0])
    rows = f"rows {table.start + 1} to {last}" if last else f"rows from {table.start + 1}"
    return f"[Addresses{sheet}: {listed(names)}; data in {rows}.]"


def _glance(table: Table, most: int) -> tuple[list[Row], int, int | None]:
    """The first rows of data, how many there are, and the last one's number if all were counted."""
    first: dict[int, Row] = {}
    size, counted = 0, list[int]()
    for numbers, cells in table.batches():
        if len(first) < most:
            rows = zip(numbers, map(list, zip(*cells, strict=True)), strict=True)
            first |= islice(rows, most - len(first))
        if size >= _COUNTED_ROWS:
            return list(first.values()), _COUNTED_ROWS, None
        size += len(numbers)
        counted += numbers
    left_out = table.findings.left_out({})
    last = max((abs(number) for number in counted if number not in left_out), default=0)
    return [row for number, row in first.items() if number not in left_out], size - len(left_out), last


def _raw_lines(path: Path, name: str) -> list[str]:
    with open_text(path, name) as file:
        return file.read(_GLANCE).rstrip("\n").split("\n")


def _fitting(lines: list[str], profile: ModelProfile) -> list[str]:
    kept: list[str] = []
    for line in lines:
        if sum(map(len, kept)) + len(kept) > profile.size(_SHOWN):
            return [*kept, "[The rest is left out.]"]
        kept.append(short(line, profile.count(_LINE)))
    return kept


def _other_tables(file: TableFile, editable: bool) -> Iterator[str]:
    others = (table for table in file.tables() if table is not file.first)
    for table in islice(others, _SHEETS):
        what = "sheet" if table.name == table.sheet.name else "table"
        hidden, title = (
            bool(table.sheet.layout and table.sheet.layout.hidden),
            f" ({short(table.title)})" * bool(table.title),
        )
        what = f"{'hidden ' * hidden}{what}{title}"
        start = table.address(table.start + 1, 0)
        where = f"; data from {start}" * (editable and start != "A2")
        yield f"[Another {what}, queried with FROM {written(table.name)}: {_names(table, 12)}{where}]"
    if rest := [table.name for table in others]:
        yield f"[More tables: {listed(rest)}]"
