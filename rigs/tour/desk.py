"""A workspace with a marker in every name and file, and a call to each tool that works on it."""

import json

import openpyxl

from rigs.tour.markers import CONTENT, NAME, PROMPT
from tests.support import documents

TASK = f"Look into {PROMPT} for me."
ANSWER = f"Finished: {PROMPT} {CONTENT}"
TEXT = f"{NAME}.txt"
# Large enough that a database which could spill to the disk would do so.
_SORT = "SELECT who || i AS w FROM t, range(9000000) AS r(i) ORDER BY 1 DESC OFFSET 8999999"
SPILL = {"path": f"{NAME}.csv", "sql": _SORT}
CALLS = [
    ("list_dir", {}),
    *(("read_file", {"path": f"{NAME}.{kind}"}) for kind in ("txt", "pdf", "docx")),
    ("search", {"text": CONTENT}),
    ("search", {"text": f"ledger {CONTENT}", "ranked": True}),
    *(("query_table", {"path": f"{NAME}.{kind}", "sql": "SELECT * FROM t"}) for kind in ("csv", "xlsx")),
    ("calculate", {"code": f"len('{PROMPT}') * 2"}),
    ("skill", {"name": "ledgers"}),
    ("edit_file", {"path": TEXT, "old": "open", "new": f"closed {PROMPT}"}),
    ("append_file", {"path": TEXT, "content": CONTENT}),
    ("write_file", {"path": f"new-{NAME}.txt", "content": CONTENT}),
    ("move_file", {"path": f"new-{NAME}.txt", "to": f"old-{NAME}.txt"}),
    ("delete_file", {"path": f"old-{NAME}.txt"}),
    # A program that the command starts would show its own arguments, so only built-ins get any.
    ("shell", {"command": f"echo {PROMPT} > out-{NAME}.txt; cat < {TEXT}"}),
    ("mcp", {"server": "toy", "tool": "repeat", "arguments": {"text": CONTENT, "times": 2}}),
]
OFFICE_CALLS = [
    ("edit_file", {"path": f"{NAME}.docx", "old": "ledger", "new": f"ledger {PROMPT}", "track": True}),
    ("edit_sheet", {"path": f"{NAME}.xlsx", "cells": {"C1": PROMPT, "C2": "=B2*2"}}),
    ("write_file", {"path": f"made/{NAME}.pdf", "content": f"# {CONTENT}"}),
    ("chart", {"path": f"{NAME}.csv", "sql": "FROM t", "kind": "bar", "save_as": f"made/{NAME}.png"}),
    ("copy_file", {"path": TEXT, "to": "made/"}),
    ("organize", {"path": "made", "to": "{ext}/"}),
    ("extract", {"path": f"{NAME}.pdf", "fields": ["who"], "save_as": f"made/{NAME}.xlsx"}),
    ("summarize", {"path": TEXT, "question": PROMPT}),
]
"""Each is made once, by `localagent tool`."""


def reset(workspace):
    """So that the calls work again."""
    (workspace / TEXT).write_text(f"The ledger {CONTENT} is open.\n")


def furnish(workspace):
    (skill := workspace / "skills" / "ledgers").mkdir(parents=True)
    (skill / "SKILL.md").write_text(f"---\nname: ledgers\ndescription: {CONTENT}\n---\nUse {CONTENT}.\n")
    (workspace / "AGENTS.md").write_text(f"Mind {CONTENT}.\n")
    reset(workspace)
    (workspace / f"{NAME}.csv").write_text(f"who,sum\n{CONTENT},1\n")
    (workspace / f"{NAME}.pdf").write_bytes(documents.pdf([f"ledger {CONTENT}"]))
    documents.write_docx(workspace / f"{NAME}.docx", documents.paragraph(f"ledger {CONTENT}"))
    book = openpyxl.Workbook()
    for row in (["who", "sum"], [CONTENT, 1]):
        book.active.append(row)
    book.save(workspace / f"{NAME}.xlsx")
    (workspace / "batch.jsonl").write_text(json.dumps(TASK))
    (workspace / "bench.toml").write_text(f'[[workloads]]\nprompts = ["{TASK}"]\nmax_tokens = 2\n')
    (workspace / "suite.toml").write_text(
        f'version = 1\n[[task]]\nid = "one"\nprompt = "{TASK}"\n'
        f'files."{TEXT}" = "{CONTENT}"\nanswer = {{ contains = ["{CONTENT}"] }}\n'
    )
