"""Reference solutions for the built-in suite. They use none of the product's tools."""

import csv
import json
import re
import sqlite3
from contextlib import closing

from localagent.evals.files import pdf


def solve(solution, workspace):
    """Make the changes, and return the answer."""
    answer = "Done."
    if "sql" in solution:
        answer = _query(solution["sql"], solution.get("tables", {}), workspace, solution.get("skip", 0))
    if "count" in solution:
        name, text = solution["count"]
        answer = (workspace / name).read_text("utf-8").count(text)
    if "into" in solution:
        (workspace / solution["into"]).write_text(f"{answer}\n", "utf-8")
    if "replace" in solution:
        name, old, new = solution["replace"]
        (workspace / name).write_bytes((workspace / name).read_bytes().replace(old.encode(), new.encode()))
    if "append" in solution:
        name, text = solution["append"]
        with (workspace / name).open("ab") as file:
            file.write(text.encode())
    if "move" in solution:
        source, target = solution["move"]
        (workspace / target).parent.mkdir(exist_ok=True)
        (workspace / source).rename(workspace / target)
    if "delete" in solution:
        (workspace / solution["delete"]).unlink()
    if "word" in solution:
        _word(workspace, *solution["word"])
    if "cells" in solution:
        _cells(workspace / solution["workbook"], solution["cells"])
    if "pdf" in solution:
        (workspace / solution["pdf"][0]).write_bytes(pdf(solution["pdf"][1]))
    if "then" in solution:
        solve(solution["then"], workspace)
    return solution.get("answer", str(answer))


def _word(workspace, name, old, new):
    import docx

    document = docx.Document(str(workspace / name) if old else None)
    for paragraph in document.paragraphs if old else [document.add_paragraph()]:
        paragraph.text = paragraph.text.replace(old, new)
    document.save(str(workspace / name))


def _cells(path, cells):
    import openpyxl

    workbook = openpyxl.load_workbook(path) if path.exists() else openpyxl.Workbook()
    for address, value in cells.items():
        workbook.active[address] = value
    workbook.save(path)


def _query(sql, tables, workspace, skip):
    with closing(sqlite3.connect(":memory:")) as database:
        for table, name in tables.items():
            names, *rows = _rows(workspace / name)[skip:]
            database.execute(f"create table {table} ({', '.join(f'[{name}] numeric' for name in names)})")
            database.executemany(f"insert into {table} values ({', '.join('?' * len(names))})", rows)
        (value,) = database.execute(sql).fetchone()
    return round(value, 2) if isinstance(value, float) else value


def _rows(path):
    if path.suffix == ".xlsx":
        import openpyxl

        return list(openpyxl.load_workbook(path).active.values)
    text = path.read_text("utf-8")
    if path.suffix == ".json":
        objects = json.loads(text)
        return [list(objects[0]), *(list(item.values()) for item in objects)]
    if ";" in text:
        text = re.sub(r"(\d),(\d)", r"\1.\2", text).replace(";", ",")
    return list(csv.reader(text.splitlines()))
