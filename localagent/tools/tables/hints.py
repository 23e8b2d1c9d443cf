"""Turns a failed or empty query into the one thing to do next."""

import re
from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path

from localagent.contracts.errors import ToolError
from localagent.tools.tables.catalog import Catalog
from localagent.tools.tables.cells import identifier, key, listed, literal, short, written
from localagent.tools.tables.database import Database, Loaded
from localagent.tools.tables.table import DELIMITED, Table, TableFile

_UNKNOWN = re.compile(r'(?:Referenced column|column named|Column) "([^"]*)"(?! must)')
_UNGROUPED = re.compile(r'column "?(.*?)"? must appear in the GROUP BY')
_FILES_TRIED, _SMALL_FILE = 20, 1 << 20
_VALUES = 12


def explain(error: str, catalog: Catalog, loaded: dict[Table, Loaded]) -> str:
    cause = short(re.sub(r"^[\w ]+ Error: | You might need to add.*", "", error.split("\n")[0]), 240).rstrip(
        "."
    )
    if unknown := _UNKNOWN.search(cause):
        advice = _elsewhere(unknown[1], catalog) or _nearest(unknown[1], catalog)
        return f"There is no column {short(unknown[1])} there. {_columns(catalog, {})} {advice}".strip()
    if ungrouped := _UNGROUPED.search(cause):
        name = written(ungrouped[1])
        return (
            f"{name} is neither grouped nor aggregated. For one row per {name}, add GROUP BY {name}. "
            "For the top row, use ORDER BY ... DESC LIMIT 1 without MAX."
        )
    if "WHERE clause cannot contain aggregates" in cause:
        return (
            "WHERE cannot hold SUM, MAX or COUNT. Use HAVING, or ORDER BY ... DESC LIMIT 1 for the top row."
        )
    dates = " Write dates as '2024-01-31'." if re.search("(?i)date|timestamp", cause) else ""
    return f"{cause}. {_columns(catalog, loaded)}{dates}"


def _columns(catalog: Catalog, loaded: dict[Table, Loaded]) -> str:
    parts = []
    for view, table in (catalog.views or {"t": catalog.main}).items():
        known = loaded[table].conversions if table in loaded else {}
        names = [
            written(name) + (f" ({known[name].kind})" if name in known else "") for name in table.columns
        ]
        parts.append(f"Columns of {written(view)}: {listed(names)}.")
    return " ".join(parts)


def _nearest(column: str, catalog: Catalog) -> str:
    names = {key(name): name for table in catalog.views.values() for name in table.columns}
    close = get_close_matches(key(column), names, 1, 0.7)
    return f"Did you mean {written(names[close[0]])}?" if close else ""


def _elsewhere(column: str, catalog: Catalog) -> str:
    """A ready JOIN to another table that has the column."""
    for view, table in catalog.views.items():
        if found := _find(column, table):
            return f"Write {written(view)}.{written(found)}."
    for name, table in _other_tables(catalog):
        stem = Path(name).stem
        if found := _find(column, table) or _find(
            key(column).removeprefix(key(stem).removesuffix("s")), table
        ):
            catalog.workspace.existing(table.label)
            source = name if name.isidentifier() else literal(name)
            where = f"{written(found)} is in {table.sheet.name if table.label == catalog.file.label else table.label}."
            if not (keys := _shared_key(catalog.main, table, stem)):
                return f"{where} Query it with FROM {source}."
            ours, theirs = map(written, keys)
            condition = f"USING ({ours})" if ours == theirs else f"ON t.{ours} = o.{theirs}"
            return f"{where} Use o.{written(found)} with: FROM t JOIN {source} o {condition}"
    return ""


def _find(column: str, table: Table) -> str:
    return next((name for name in table.columns if key(name) == key(column)), "")


def _other_tables(catalog: Catalog) -> Iterator[tuple[str, Table]]:
    """Each with the name that a query would give it."""
    for sheet in catalog.file.sheets[:_FILES_TRIED]:
        with suppress(ToolError):
            yield sheet.name, catalog.file.table(sheet)
    stems = [key(path.stem) for path in (catalog.file.path, *catalog.nearby)]
    for path in catalog.nearby[:_FILES_TRIED]:
        with suppress(ToolError, OSError):
            label = catalog.workspace.label(path)
            if path.suffix.lower() in DELIMITED or path.stat().st_size < _SMALL_FILE:
                table = TableFile(catalog.workspace.resolve(label), label).first
                yield (
                    path.stem if path.stem.isidentifier() and stems.count(key(path.stem)) == 1 else label,
                    table,
                )


def _shared_key(ours: Table, theirs: Table, stem: str) -> tuple[str, str] | None:
    """The pair of columns whose names and first values agree best. Their side has no repeats."""
    best, pair = 0.0, None
    left, right = _first_values(ours), _first_values(theirs)
    entity = key(stem).removesuffix("s")
    for other, values in right.items():
        unique = len(set(values)) == len(values)
        for name, own in left.items():
            overlap = len(set(own) & set(values)) / max(1, len(set(own)))
            named = key(name) in (entity + key(other), entity) or key(other) == key(
                Path(ours.label).stem
            ).removesuffix("s") + key(name)
            equal = key(name) == key(other)
            # Small whole numbers overlap by chance.
            telling = not all(value.isdigit() for value in own)
            score = (2 * named + equal + telling) * (overlap + 0.1 * (named or equal)) * (1 + unique)
            if score > best:
                best, pair = score, (name, other)
    return pair


def _first_values(table: Table) -> dict[str, list[str]]:
    return {
        name: [row[place].casefold() for row in table.sample if place < len(row) and row[place]]
        for place, name in enumerate(table.columns[:40])
    }


def real_values(database: Database, loaded: dict[Table, Loaded], columns: list[str]) -> list[str]:
    """What the filtered columns hold, for a query that matched nothing."""
    found = [
        (data, name)
        for column in columns
        for data in loaded.values()
        for name in data.conversions
        if name.casefold() == column
    ]
    return [_values(database, data, name) for data, name in found[:3]]


def _values(database: Database, data: Loaded, name: str) -> str:
    values = database.common_values(data, name, _VALUES + 1)
    if not values:
        return f"{written(name)} is empty."
    if data.conversions[name].kind in ("number", "date"):
        column = identifier(name)
        low, high = database.rows(f"SELECT min({column})::TEXT, max({column})::TEXT FROM ({data.select})")[0]
        return f"{written(name)} runs from {low} to {high}."
    more = ", and more; try LIKE '%word%'" if len(values) > _VALUES else ""
    return f"{written(name)} has: {', '.join(literal(short(value, 40)) for value in values[:_VALUES])}{more}."
