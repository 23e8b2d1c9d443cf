"""How `localagent bench` looks in a terminal: its progress and its tables."""

import sys
import time
from collections.abc import Iterator
from itertools import groupby

from localagent.bench.estimate import duration
from localagent.bench.figures import TIME_LABELS, shown_time
from localagent.bench.results import Distribution, Figures, Run, Target
from localagent.bench.runner import Progress
from localagent.bench.statistics import PERCENTILES
from localagent.cli.terminal import ProgressLine, TerminalUser, say, say_table, warn
from localagent.config.sizes import format_size
from localagent.contracts.text import local_time
from localagent.system.streams import is_terminal

_UNSURE = " (too few samples to be sure)"


class ProgressUser(TerminalUser):
    """Keeps one line of progress below whatever else is said. A log gets a line now and then."""

    def __init__(self) -> None:
        self._live, self.line = is_terminal(sys.stderr), ProgressLine()
        self._shown = 0.0 if self._live else time.monotonic()

    def tell(self, text: str) -> None:
        self.line.clear()
        warn(text)

    def show(self, progress: Progress) -> None:
        if time.monotonic() - self._shown < (0.2 if self._live else 15):
            return
        self._shown = time.monotonic()
        failed = f", {progress.failures} failed" if progress.failures else ""
        left = f"about {duration(progress.seconds_left)} left"
        line = f"{progress.done}/{progress.total}{failed}, {left}: {progress.case}"
        (self.line.show if self._live else warn)(line)


def say_report(run: Run) -> None:
    for line in _heading(run):
        say(line)
    for (workload, phase, load), rows in groupby(
        run.figures, lambda row: (row.case.workload, row.case.phase, row.case.load)
    ):
        say(f"\n{workload}, {phase}, {load.in_words}")
        say_table(("PATH", "MS", "N", "P50", "P95", "P99"), [line for row in rows for line in _times(row)])
    if run.figures:
        say("\n[ ] is the 95% confidence interval. * marks a percentile with too few samples to bound it.\n")
        headings = (
            "CASE",
            "N",
            "FAILED",
            "TOKENS/S",
            "ALL STREAMS",
            "JITTER MS",
            "CACHED",
            "VALID",
            "TOKENS/$",
        )
        say_table(headings, [_rates(row) for row in run.figures])
    if lines := list(_spreads(run)):
        say("\n" + "\n".join(lines))


def judgements(run: Run) -> Iterator[str]:
    for objective, group in groupby(run.verdicts, lambda verdict: verdict.objective):
        verdicts = list(group)
        if all(verdict.met for verdict in verdicts) and len(verdicts) > 1:
            thin = any(verdict.too_few for verdict in verdicts)
            yield f"Met: {objective} in all {len(verdicts)} cases{_UNSURE * thin}"
            continue
        for verdict in (verdict for verdict in verdicts if not verdict.met or len(verdicts) == 1):
            value = "no sample" if verdict.value is None else f"{verdict.value:,.6g}"
            word = "Met" if verdict.met else "MISSED"
            yield f"{word}: {objective} on {verdict.case}: {value}{_UNSURE * verdict.too_few}"
    for worse in run.regressions:
        change = f"from {worse.before:,.6g} to {worse.after:,.6g}"
        yield f"REGRESSION: {worse.figure} on {worse.case} went {change}"
    if run.baseline and not run.regressions:
        yield f"No regression beyond the noise since run {run.baseline}."


def _heading(run: Run) -> Iterator[str]:
    machine, title = run.environment, run.plan.title and f": {' '.join(run.plan.title.split())}"
    yield f"Run {run.id}{title} ({local_time(run.started)}, {run.status})"
    cards = f"{', '.join(machine.gpus)}, driver {machine.driver}" if machine.gpus else "no NVIDIA card"
    yield f"{machine.cpu}, {machine.cores} cores, {format_size(machine.ram_bytes)}; {cards}"
    yield from map(_about, run.targets)


def _about(target: Target) -> str:
    model = target.model + (f" ({target.model_hash[:12]})" if target.model_hash else "")
    place = f"{target.path} at {target.host}" if target.host else target.path
    place += f", {target.parallel} at once" if target.parallel else ""
    return f"{target.name}: {model}, {place}" + (f", {target.engine_build}" if target.engine_build else "")


def _times(row: Figures) -> Iterator[list[object]]:
    name = row.case.target
    for field, label in TIME_LABELS.items():
        if times := shown_time(row, field):
            yield [name, label.lower(), times.count, *(_percentile(times, part) for part in PERCENTILES)]
            name = ""


def _percentile(times: Distribution, part: str) -> str:
    if not times.count:
        return "-"
    value = _number(getattr(times, part))
    return (
        f"{value}*"
        if part in times.too_few
        else f"{value} [{', '.join(map(_number, times.intervals[part]))}]"
    )


def _rates(row: Figures) -> list[object]:
    kinds = ", ".join(
        f"{count} {kind}" if len(row.errors) > 1 else kind for kind, count in row.errors.items()
    )
    failed = f"{row.failures} ({row.failure_rate:.0%}: {kinds})" if row.failures else 0
    shares = ("-" if share is None else f"{share:.0%}" for share in (row.cache_hit_rate, row.valid_rate))
    worth = "-" if row.tokens_per_usd is None else f"{row.tokens_per_usd:,.0f} ({row.cost_basis})"
    speeds = map(_number, (row.tokens_per_second, row.throughput, row.jitter_ms))
    return [row.case, row.count, failed, *speeds, *shares, worth]


def _spreads(run: Run) -> Iterator[str]:
    for spread in run.spreads:
        parts = []
        if spread.ratio:
            fast, *_, slow = sorted(spread.ttft_ms, key=spread.ttft_ms.__getitem__)
            parts.append(f"the first token from {slow} takes {spread.ratio:.2f} times as long as from {fast}")
        if spread.handover_ms.count:
            parts.append(
                f"a failed request costs {_number(spread.handover_ms.p50)} ms until another node answers"
            )
        if parts:
            yield f"Across {spread.kind} nodes, {spread.workload} {spread.load}: {'; '.join(parts)} (p50)."


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.{int(value < 100)}f}"
