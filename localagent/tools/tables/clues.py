"""Links the words of a task to the values and columns of tables, which a small model's SQL leaves out."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from localagent.contracts.errors import ToolError
from localagent.contracts.files import Clue
from localagent.tools.tables.cells import is_label, key, literal, written
from localagent.tools.tables.hints import shared_key
from localagent.tools.tables.table import DELIMITED, Table, TableFile
from localagent.tools.workspace import Workspace

_OTHERS, _SMALL_FILE = 8, 1 << 20
_ROWS, _COLUMNS, _LONGEST_VALUE = 5000, 40, 60
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{4}")
_MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
_COMMON = frozenset({"the", "and", "for", "all", "not", "yes", "are", "was", "total", "other", "none"})


def clues(workspace: Workspace, task: str, name: str, tables: Sequence[str]) -> Clue:
    """For the table `name`, which may need one of the other `tables`."""
    # The first word is likely an order ("Open the file"), and a file's name is not a value.
    words = _words(re.sub(r"^\W*\w+|\S+\.[a-z]{3,5}\b", " ", task))
    if not (main := _open(workspace, name)):
        return Clue()
    conditions, source, wanted = dict(_conditions(main, task, words)), "FROM t", []
    own = set(map(key, main.columns))
    for label in [label for label in tables if label != name][:_OTHERS]:
        if not (other := _open(workspace, label)) or not (keys := shared_key(main, other, label)):
            continue
        extra = [column for column in other.columns if key(column) not in own and column != keys[1]]
        theirs = {column: text for column, text in _conditions(other, "", words) if column in extra}
        wanted = [column for column in extra if _words(column) in words]
        if extra and (theirs or wanted or Path(label).name in task):
            workspace.existing(label)
            source, conditions = _join(label, *map(written, keys)), theirs | conditions
            wanted = [column for column in wanted or extra * (len(extra) == 1) if column not in theirs]
            break
    if not conditions and source == "FROM t":
        return Clue()
    where = f" WHERE {' AND '.join(conditions.values())}" if conditions else ""
    using = f", using the column {' and '.join(map(written, wanted))}" if wanted else ""
    return Clue(f"SELECT ... {source}{where}{using}", (*conditions, *wanted))


def _open(workspace: Workspace, name: str) -> Table | None:
    with suppress(ToolError, OSError):
        path = workspace.resolve(name)
        if path.suffix.lower() in DELIMITED or path.stat().st_size < _SMALL_FILE:
            return TableFile(path, name).first
    return None


def _join(label: str, ours: str, theirs: str) -> str:
    condition = f"USING ({ours})" if ours == theirs else f"ON t.{ours} = o.{theirs}"
    return f"FROM t JOIN {literal(label)} o {condition}"


def _conditions(table: Table, task: str, words: str) -> Iterator[tuple[str, str]]:
    headings = {_words(column) for column in table.columns}
    months = [n for n, month in enumerate(_MONTHS, 1) if re.search(rf"(?<!^)\b{month}\b", task)]
    for column, values in _values(table).items():
        if len(months) == 1 and values and all(map(_DATE.match, values[:20])):
            yield column, f"month({written(column)}) = {months[0]}"
            months = []
            continue
        named = [
            value
            for value in values
            if 2 < len(value) <= _LONGEST_VALUE and value.casefold() not in _COMMON and is_label(value)
            if (form := _words(value)).strip() and form in words and form not in headings
        ]
        if len(named) == 1:
            yield column, f"{written(column)} = {literal(named[0])}"


def _values(table: Table) -> dict[str, list[str]]:
    rows: list[list[str]] = []
    with suppress(ToolError, OSError):
        for chunk in table.chunks():
            rows += chunk[: _ROWS - len(rows)]
            if len(rows) >= _ROWS:
                break
    return {
        column: list(
            {row[place].strip().casefold(): row[place].strip() for row in rows if row[place]}.values()
        )
        for place, column in enumerate(table.columns[:_COLUMNS])
    }


def _words(text: str) -> str:
    """Without case or English plurals, and with a space on both sides of each word."""
    stems = (
        re.sub(r"(?<=\w\w)(?:ies|es|s|y|e)$", "", word) for word in re.findall(r"[^\W_]+", text.casefold())
    )
    return f" {' '.join(stems)} "
