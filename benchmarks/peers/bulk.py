"""Time many requests at once against llama-server with as many slots, and against one at a time.

Exits with 4 if a target is not met, and with 1 if a contender failed.
"""

import argparse
import platform
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path

import psutil

from benchmarks.peers.contest import rotated
from benchmarks.peers.crowds import Ours, Theirs, Work, at_once
from benchmarks.peers.ending import exit_with
from benchmarks.peers.invoices import FIELDS, invoice
from benchmarks.peers.results import DEFAULTS, OURS, Spread, Verdict
from benchmarks.peers.setting import (
    BACKENDS,
    BenchmarkError,
    Setting,
    built_llama_server,
    default_model,
    existing_file,
    positive,
    prepare,
)
from benchmarks.peers.usual import USUAL
from benchmarks.peers.workloads import WARM_PLAIN, prose
from localagent.cli.terminal import say, say_json, warn
from tests.support import downloads

SINGLE, EXTRACTION = f"{OURS}-one", "extraction"
CONTEXT = 16384
"""llama-server divides it among its slots."""
_TOPICS = [
    f"{aspect} {subject}"
    for aspect, subject in product(
        ("the history of", "a day spent with", "what children ask about", "the future of", "the cost of"),
        "bridges bees trams libraries glaciers bakeries canals orchards clocks ferries markets kites".split(),  # noqa: SIM905
    )
]
_LEAST_WORK, _ACCURACY_SLACK = 0.95, 0.05
_NO_SLOWER = 0.97
"""Two runs of one program differ by about this much."""


@dataclass(frozen=True)
class Sizes:
    slots: int = 0
    """0 is what localagent plans by default."""
    clients: Sequence[int] = (1, 4, 16)
    tokens: int = 100
    documents: int = 48
    lines: int = 6
    rounds: int = 3
    recited: Sequence[str] = ()
    """For a made-up model, the only topics that it can write on. Its invoices all have the same fields."""


@dataclass(frozen=True)
class Sample:
    contender: str
    workload: str
    round: int
    value: float
    """Output tokens a second from all clients, or documents a minute."""
    work: Work
    accuracy: float | None = None

    @property
    def unit(self) -> str:
        return "documents/min" if self.workload == EXTRACTION else "tokens/s"


def prose_from(clients: int) -> str:
    return f"prose x{clients}"


@dataclass
class Contest:
    sizes: Sizes
    slots: int = 0
    samples: list[Sample] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)

    def play(self, setting: Setting, server: Path) -> None:
        """One contender runs at a time, and they take turns to be first."""
        ours = Ours(setting, self.sizes.slots)
        ours.install()
        self.slots = ours.slots()
        # The slots are fixed, so that a change in free memory cannot give the two different numbers.
        theirs = Theirs(setting, server, self.slots)
        theirs.install()
        contenders = [Ours(setting, self.slots), theirs, Ours(setting, 1, SINGLE)][: 2 + (self.slots > 1)]
        for index in range(self.sizes.rounds):
            for contender in rotated(contenders, index, self.sizes.rounds):
                if contender.name not in self.failures:
                    self._turn(contender, index)
        if self.samples and (used := ours.backends()) - {setting.backend}:
            raise BenchmarkError(f"localagent runs on {', '.join(used)} here. Give that as --backend.")

    def _turn(self, contender: Ours | Theirs, index: int) -> None:
        clients = [count for count in self.sizes.clients if count == 1 or contender.name != SINGLE]
        if not (clients or self.sizes.documents):
            return
        try:
            contender.start()
            if clients:
                most = min(max(clients), self.slots)
                at_once(contender.ask, [replace(WARM_PLAIN, user=f"Greet {n}.") for n in range(most)], most)
            for count in clients:
                self._prose(contender, index, count)
            if self.sizes.documents:
                self._extraction(contender, index)
        except (BenchmarkError, OSError) as error:
            self.failures[contender.name] = str(error)
            warn(f"{contender.name} is out: {error}")
        finally:
            contender.stop()

    def _prose(self, contender: Ours | Theirs, index: int, clients: int) -> None:
        sizes, topics = self.sizes, self.sizes.recited or _TOPICS
        first = index * sum(sizes.clients) + sum(count for count in sizes.clients if count < clients)
        asks = [prose(topics[n % len(topics)], sizes.tokens) for n in range(first, first + clients)]
        if sizes.recited:  # The topics repeat, and no prompt may come whole from a cache.
            asks = [replace(ask, system=f"{ask.system} No. {first + n}.") for n, ask in enumerate(asks)]
        work = at_once(contender.ask, asks, clients)
        self._note(
            Sample(contender.name, prose_from(clients), index, work.output_tokens / work.seconds, work)
        )

    def _extraction(self, contender: Ours | Theirs, index: int) -> None:
        sizes, recites = self.sizes, bool(self.sizes.recited)
        seeds = range(index * (sizes.documents + 1), (index + 1) * (sizes.documents + 1))
        sample, *invoices = (invoice(seed, sizes.lines, same_fields=recites) for seed in seeds)
        [row] = contender.warm_extraction(sample, len(invoices)).rows
        if recites and sample.right(row) < len(FIELDS):
            raise BenchmarkError(
                f"The made-up model lost its text for {contender.name}: {row}. Give --model."
            )
        work = contender.extract(invoices)
        right = sum(one.right(row) for one, row in zip(invoices, work.rows, strict=True))
        pace, accuracy = 60 * len(invoices) / work.seconds, right / len(FIELDS) / len(invoices)
        self._note(Sample(contender.name, EXTRACTION, index, pace, work, accuracy))

    def _note(self, sample: Sample) -> None:
        self.samples.append(sample)
        warn(f"round {sample.round + 1}  {sample.contender:<15} {sample.workload:<11} {_figures([sample])}")

    def lines(self, verdicts: Sequence[Verdict]) -> Iterator[str]:
        yield f"Both have {self.slots} slots. {SINGLE} is localagent with parallel = 1."
        for workload in dict.fromkeys(sample.workload for sample in self.samples):
            for name in (OURS, DEFAULTS, SINGLE):
                if group := _of(self.samples, name, workload):
                    yield f"{workload}, {name}: {_figures(group)}"
        for row in verdicts:
            needed = f", needed {row.needed}: {row.status}" * bool(row.needed)
            yield f"{row.target}, against {row.against}: {row.measured}x{needed}. {row.note}".strip()
        yield from "\n".join(self.failures.values()).splitlines()


def _of(samples: Sequence[Sample], contender: str, workload: str) -> list[Sample]:
    return [sample for sample in samples if (sample.contender, sample.workload) == (contender, workload)]


def _accuracy(samples: Sequence[Sample]) -> float:
    return sum(sample.accuracy or 0 for sample in samples) / len(samples)


def _written(samples: Sequence[Sample]) -> int:
    return sum(sample.work.output_tokens for sample in samples)


def _figures(group: Sequence[Sample]) -> str:
    work = (
        f"{_written(group)} tokens"
        if group[0].accuracy is None
        else f"{_accuracy(group):.0%} of fields right"
    )
    return f"{Spread.of([sample.value for sample in group])} {group[0].unit}, {work}"


def judge(samples: Sequence[Sample], *, gpu: bool) -> list[Verdict]:
    """The lead is taken round by round. One that is only reported needs 0."""
    needs = {(EXTRACTION, DEFAULTS): 2 if gpu else 1.3, (EXTRACTION, SINGLE): 4 * gpu}
    needs |= {(prose_from(1), DEFAULTS): 0, (prose_from(1), SINGLE): _NO_SLOWER}
    verdicts = []
    for workload, rival in product(dict.fromkeys(sample.workload for sample in samples), (DEFAULTS, SINGLE)):
        if not (
            pairs := list(zip(_of(samples, OURS, workload), _of(samples, rival, workload), strict=False))
        ):
            continue
        ours, theirs = zip(*pairs, strict=True)
        lead, needed = (
            Spread.of([a.value / (b.value or 1e-9) for a, b in pairs]),
            needs.get((workload, rival), 1),
        )
        if workload == EXTRACTION:
            unfair = _accuracy(ours) < _accuracy(theirs) - _ACCURACY_SLACK
            note = f"{_accuracy(ours):.0%} of fields right against {_accuracy(theirs):.0%}" * unfair
        else:
            unfair = min(_written(ours), _written(theirs)) < _LEAST_WORK * max(
                _written(ours), _written(theirs)
            )
            note = f"{_written(ours)} output tokens against {_written(theirs)}" * unfair
        status = "missed" if lead.median < needed else "unclear" if unfair and needed else "met"
        verdicts.append(Verdict(workload, rival, needed, lead, status, note))
    return verdicts


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers.bulk", description=__doc__)
    add, usual = parser.add_argument, "default: %(default)s"
    add("--model", type=existing_file, metavar="GGUF", help="default: SmolLM3-3B Q4_0")
    add("--llama-server", type=existing_file, metavar="PATH", help="default: built from the engine's source")
    add("--threads", type=positive, default=psutil.cpu_count(logical=False) or 1, help="default: the cores")
    add("--context", type=positive, default=CONTEXT, help=f"for all slots together; {usual}")
    add("--backend", choices=BACKENDS, default="cpu", help="what all run on; it picks the targets")
    add("--slots", type=positive, default=0, help="default: what localagent plans")
    add("--clients", type=positive, nargs="*", default=Sizes.clients, help=f"none skips prose; {usual}")
    add("--tokens", type=positive, default=Sizes.tokens, help=f"for each client; {usual}")
    add("--documents", type=int, default=Sizes.documents, help=f"0 skips extraction; {usual}")
    add("--lines", type=positive, default=Sizes.lines, help=f"of goods in an invoice; {usual}")
    add("--rounds", type=positive, default=Sizes.rounds, help=usual)
    add("--json", action="store_true", help="print JSON, with every answer")
    return parser.parse_args()


def main() -> int:
    given = _options()
    model, server = given.model or default_model(), given.llama_server or built_llama_server(given.backend)
    clients, documents = sorted(set(given.clients)), max(given.documents, 0)
    contest = Contest(Sizes(given.slots, clients, given.tokens, documents, given.lines, given.rounds))
    downloads.CACHE.mkdir(parents=True, exist_ok=True)
    # It holds a copy of the model, and the system's temporary folder may be in RAM.
    with tempfile.TemporaryDirectory(prefix="peers-", dir=downloads.CACHE) as scratch:
        contest.play(
            prepare(model, given.threads, given.context, given.backend, Path(scratch), USUAL, 0), server
        )
    verdicts = judge(contest.samples, gpu=given.backend != "cpu")
    conditions = {"model": model.name, "system": platform.platform(), "threads": given.threads}
    if given.json:
        say_json(conditions | vars(contest) | {"targets": verdicts})
    else:
        say(
            "\n".join(
                [", ".join(f"{name} {value}" for name, value in conditions.items()), *contest.lines(verdicts)]
            )
        )
    return 1 if contest.failures else 0 if all(row.status == "met" for row in verdicts) else 4


if __name__ == "__main__":
    exit_with(main)
