"""The contenders with many requests at once: prose from several clients, and a folder's fields."""

import csv
import json
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.peers.contenders import LlamaServer, LocalAgent
from benchmarks.peers.invoices import FIELDS, Invoice
from benchmarks.peers.results import Answer
from benchmarks.peers.setting import BenchmarkError, Setting
from benchmarks.peers.workloads import Ask

EXTRACTOR = (
    "Read the document and give its vendor, invoice_number, date and total as one JSON object on one line. "
    "Copy each value exactly as the document writes it, without its label."
)
SCHEMA = {
    "type": "object",
    "properties": {name: {"type": "string"} for name in FIELDS},
    "required": list(FIELDS),
    "additionalProperties": False,
}
_ROW_TOKENS = 160


@dataclass(frozen=True)
class Work:
    """What was done in one stretch of wall-clock time."""

    seconds: float
    prompt_tokens: int
    output_tokens: int
    texts: tuple[str, ...] = ()
    rows: tuple[dict, ...] = ()


def at_once(ask: Callable[[Ask], Answer], asks: Sequence[Ask], clients: int) -> Work:
    since = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        answers = list(pool.map(ask, asks))
    return Work(
        time.perf_counter() - since,
        sum(answer.prompt_tokens for answer in answers),
        sum(answer.output_tokens for answer in answers),
        tuple(answer.text for answer in answers),
    )


class Ours(LocalAgent):
    """All that are made for one setting share a home, so only one needs `install`."""

    def __init__(self, setting: Setting, parallel: int, name: str = LocalAgent.name) -> None:
        super().__init__(setting)
        self.name, self._variables["LOCALAGENT_PARALLEL"] = name, str(parallel)

    def slots(self) -> int:
        try:
            return json.loads(self._run("plan", "--json"))["parallel"]
        finally:
            self._stop_helpers()

    def warm_extraction(self, sample: Invoice, _: int) -> Work:
        return self.extract([sample])

    def extract(self, invoices: Sequence[Invoice]) -> Work:
        """The whole command is timed, with Python's start, the reading of the files and the checks."""
        workspace = self.setting.scratch / f"work-{time.monotonic_ns()}"
        (workspace / "in").mkdir(parents=True)
        for number, invoice in enumerate(invoices):
            # The cache of results goes by content. One more word tells two contenders' files apart.
            text = "Copy\n" * (self.name != LocalAgent.name) + invoice.text
            (workspace / "in" / f"{number:05}.txt").write_text(text, encoding="utf-8")
        call = json.dumps({"path": "in", "fields": FIELDS, "save_as": "out.csv"})
        calls, since = self._calls(), time.perf_counter()
        self._run("tool", "extract", call, "--workspace", workspace, "--approve", "edits")
        seconds = time.perf_counter() - since
        if (made := self._calls() - calls) < len(invoices):
            raise BenchmarkError(f"{self.name} made {made} model calls for {len(invoices)} new documents.")
        with (workspace / "out.csv").open(encoding="utf-8-sig", newline="") as file:
            rows = {Path(row["file"]).stem: row for row in csv.DictReader(file)}
        return Work(seconds, 0, 0, rows=tuple(rows.get(f"{n:05}", {}) for n in range(len(invoices))))

    def _calls(self) -> int:
        return sum(row["count"] for row in json.loads(self._run("stats", "--json")))


class Theirs(LlamaServer):
    """Its prompt cache is on, and each slot has read the instructions before the clock starts."""

    def __init__(self, setting: Setting, program: Path, slots: int) -> None:
        super().__init__(setting, program)
        self._options, self._slots = ["--parallel", slots], slots

    def warm_extraction(self, sample: Invoice, documents: int) -> Work:
        count = min(self._slots, documents)
        at_once(self.ask, [Ask(EXTRACTOR, f"Invoice {number}", 4) for number in range(count)], count)
        return self.extract([sample])

    def extract(self, invoices: Sequence[Invoice]) -> Work:
        work = at_once(self.ask, [Ask(EXTRACTOR, one.text, _ROW_TOKENS) for one in invoices], self._slots)
        return replace(work, rows=tuple(map(_row, work.texts)))

    def _body(self, ask: Ask) -> dict:
        form = {"type": "json_schema", "json_schema": {"name": "fields", "schema": SCHEMA}}
        return super()._body(ask) | ({"response_format": form} if ask.system == EXTRACTOR else {})


def _row(text: str) -> dict:
    with suppress(ValueError):
        return json.loads(text)
    return {}
