"""Counts the real tables that lose a row in query_table, or that it refuses. Several readings count as that.

    python -m benchmarks.public_tables FOLDER [--rows]

FOLDER holds `wikitables.jsonl`, with a table as `csv` in each line, and `workbooks/*_before.xlsx`. The tables
are from WikiTableQuestions, by Pasupat and Liang, and the workbooks from SpreadsheetBench, by Ma and others.
Both are under CC BY-SA 4.0. `--rows` lists each row that was left out or doubted, to be judged by eye.
"""

import argparse
import csv
import io
import json
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from localagent.contracts.errors import ToolError
from localagent.documents.tables.cells import identifier
from localagent.documents.tables.header import usual_kinds
from localagent.documents.tables.table import Table, TableFile
from localagent.tools.query import QueryTable
from tests.support.tasks import build, plan


def copies(source: Path, folder: Path) -> Iterator[tuple[str, Path, int]]:
    """Each file's set, its copy in `folder`, and its rows of data if the set says how many there are."""
    for line in (source / "wikitables.jsonl").read_text("utf-8").splitlines():
        item = json.loads(line)
        (path := folder / f"{item['id']}.csv").write_bytes(item["csv"].encode())
        rows = list(csv.reader(io.StringIO(item["csv"], newline="")))
        yield "tables", path, sum(any(map(str.strip, row)) for row in rows[1:])
    for path in sorted((source / "workbooks").glob("*_before.xlsx")):
        yield "workbooks", Path(shutil.copyfile(path, folder / path.name)), 0


def structure(file: TableFile, expected: int) -> Iterator[tuple[str, str]]:
    """What was left out of a file's tables, or doubted."""
    for table in file.tables():
        count = sum(number > 0 for batch in table.batches() for number in batch.numbers)
        if count < expected and table is file.first:
            yield "rows read as a header or as another table", f"{expected - count}, under {table.columns}"
        if table.findings.outline:
            yield "fill_down", f"{table.name} {[table.columns[place] for place in table.findings.outline]}"
        for group in table.findings.groups:
            yield group.argument, f"{table.name} {group.rows[:12]} {group.shown or group.note}"


def refusals(tool: QueryTable, table: Table) -> Iterator[tuple[str, str]]:
    """An item for each query, empty if it gets one answer. A column is numeric if nine cells in ten are."""
    kinds = usual_kinds(table.sample, len(table.columns), 0.9)
    numeric = [name for name, kind in zip(table.columns, kinds, strict=True) if kind == "number"]
    for what, selected in [
        ("*", "*"),
        ("count", "count(*)"),
        *(("sum", f"sum({identifier(name)})") for name in numeric),
    ]:
        try:
            result = plan(tool, path=table.label, sql=f"SELECT {selected} FROM t").run()
            several = result.sources[0].rows is None
            yield (f"refused {what}", f"{selected}: {result.content}") if several else ("", "")
        except ToolError as error:
            yield f"refused {what}", f"{selected}: {error}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", action="store_true", help="list what was left out, doubted or refused")
    parser.add_argument("--no-queries", action="store_true", help="only look at the rows")
    options = parser.parse_args()
    counts: dict[str, Counter[str]] = {"tables": Counter(), "workbooks": Counter()}
    with tempfile.TemporaryDirectory() as temporary:
        tool = build(QueryTable, folder := Path(temporary).resolve())
        for group, path, expected in copies(options.folder, folder):
            file = TableFile(path, path.name)
            asked = [] if options.no_queries else list(refusals(tool, file.first))
            refused = [item for item in asked if item[0]]
            found = [*structure(file, expected), *refused]
            counts[group].update({"files", *(what for what, _ in found), *["refused any"] * bool(refused)})
            counts[group].update({"(queries)": len(asked), "(queries refused)": len(refused)})
            for what, detail in found if options.rows else ():
                print(f"{path.name}: {what}: {detail[:300]}")
    for group, counted in counts.items():
        print(group, json.dumps(dict(sorted(counted.items())), indent=1))


if __name__ == "__main__":
    main()
