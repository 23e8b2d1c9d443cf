"""How often `extract` is right on real receipts, and how its memory grows with the number of documents.

    python -m benchmarks.extraction receipts FOLDER [--first N] [--fields date total]
    python -m benchmarks.extraction memory [--counts 100 1000]

FOLDER holds `receipts/` and `receipts.jsonl`, whose lines give `file`, `date` and `total`. The published
figures are for 24 receipts of the ICDAR 2019 SROIE competition, as corrected in zzzDavid/ICDAR-2019-SROIE.
`receipts` uses your default model, and neither reads nor stores any cache. `memory` has a function in the
model's place, and gives the peak of a process of its own for each count.
"""

import argparse
import asyncio
import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from decimal import Decimal, InvalidOperation
from pathlib import Path

import psutil

from benchmarks.scratch import scratch_home
from localagent.config.settings import load_settings
from localagent.contracts.events import ToolProgress
from localagent.contracts.messages import Call
from localagent.runtime import Runtime
from localagent.runtime.lone_call import call_with_model
from localagent.tools.bulk.days import days
from localagent.tools.opening import open_context, open_toolbox
from tests.support.bulk import Bench, rows_of


def same_total(cell, label):
    try:
        return Decimal(cell) == Decimal(re.sub(r"[^\d.-]", "", label))
    except InvalidOperation:
        return False


def same_date(cell, label):
    """A label that could be either has the day first, as is usual where the receipts are from."""
    meant = [str(day.readings.get("dmy") or next(iter(day.readings.values()))) for day in days(label)]
    return cell in (*meant, label)


def extracted(folder, fields):
    async def show(event):
        if isinstance(event, ToolProgress):
            print(event, file=sys.stderr, flush=True)

    with Runtime(load_settings(approve="edits")) as stored:
        runtime = stored.with_memory_store()
        gate = runtime.open_gate()
        context = open_context(runtime, folder, gate.guard(folder, lambda: ""), undoable=False)
        call = Call("", "extract", {"path": "receipts", "fields": fields, "save_as": "table.csv"})
        toolbox = open_toolbox(context, optional=False)
        result = asyncio.run(call_with_model(runtime, gate, context, toolbox, call, show, asyncio.Event()))
    if not result.ok:
        sys.exit(result.content)
    return {Path(row["file"]).name: row for row in rows_of(folder / "table.csv")}


def receipts(options):
    lines = (options.folder / "receipts.jsonl").read_text("utf-8").splitlines()
    known = list(map(json.loads, lines))[: options.first]
    with tempfile.TemporaryDirectory() as temporary:
        (folder := Path(temporary).resolve() / "receipts").mkdir()
        for receipt in known:
            shutil.copy(options.folder / "receipts" / receipt["file"], folder)
        start = time.perf_counter()
        rows = extracted(folder.parent, list(dict.fromkeys([*options.fields, "date", "total"])))
    print(f"{len(known)} receipts in {time.perf_counter() - start:.0f} s, with loading and OCR")
    for field, same in (("total", same_total), ("date", same_date)):
        counts = Counter({"right": 0, "wrong and not flagged": 0})
        for receipt in known:
            cell, flags = (rows[receipt["file"]][column] for column in (field, "flags"))
            flagged = f"{field}: " in flags
            if same(cell, receipt[field]):
                counts.update({"right": 1, "of those, flagged": flagged})
                continue
            counts["empty" if not cell else "wrong and flagged" if flagged else "wrong and not flagged"] += 1
            print(f"  {receipt['file']}: {field} is {receipt[field]!r}, not {cell!r}. {flags}")
        print(f"{field}: {', '.join(f'{what} {count}' for what, count in counts.items())}")


def memory(options):
    if len(options.counts) > 1:
        for count in options.counts:
            subprocess.run(
                [sys.executable, "-m", __spec__.name, "memory", "--counts", str(count)], check=True
            )
        return
    [count], own, peak = options.counts, psutil.Process(), 0

    def answer(text):
        nonlocal peak
        peak = max(peak, own.memory_info().rss)
        bench.requests.clear()
        bench.events.clear()
        return dict(re.findall(r"(date|total): (.+)", text))

    with scratch_home() as home:
        (folder := home / "work").mkdir()
        bench = Bench(folder, answer, parallel=8)
        for n in range(count):
            items = "".join(f"Item {n}-{line}, a part for the pump | 2 | {line}.50\n" for line in range(60))
            bench.write({f"{n}.txt": f"date: {n % 28 + 1}.03.2024\n{items}total: {n}.25 EUR\n"})
        start = time.perf_counter()
        with bench.runtime:
            assert len(bench.table(["date", "total"])) == count
        peak, ms = max(peak, own.memory_info().rss), 1000 * (time.perf_counter() - start) / count
    print(f"{count:,} documents: {peak / 2**20:.0f} MiB at most, {ms:.1f} ms each outside the model")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    (real := commands.add_parser("receipts")).set_defaults(run=receipts)
    real.add_argument("folder", type=Path)
    real.add_argument("--first", type=int, metavar="N")
    real.add_argument("--fields", nargs="+", default=["date", "total"])
    (made := commands.add_parser("memory")).set_defaults(run=memory)
    made.add_argument("--counts", nargs="+", type=int, default=[100, 1000])
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
