"""The order of a run's turns. Paths alternate, so that a change in the machine or the network meets all."""

from collections.abc import Iterator
from dataclasses import dataclass

from localagent.bench.results import Case, Load, Phase, Run
from localagent.bench.script import MAX_IN_FLIGHT

_REQUESTS_A_LANE = 5
_SECONDS_AT_A_RATE = 60


@dataclass(frozen=True)
class Turn:
    case: Case
    count: int
    round: int
    """The turns of one round get the same arrivals."""
    measured: bool = True
    """False for the warm-up."""


def schedule(run: Run) -> list[Turn]:
    names, turns = [target.name for target in run.targets], []
    for number, (workload, phase, load, count, measured) in enumerate(_rounds(run)):
        first = number % len(names)
        turns += [
            Turn(Case(name, workload, phase, load), count, number, measured)
            for name in names[first:] + names[:first]
        ]
    return turns


def _rounds(run: Run) -> Iterator[tuple[str, Phase, Load, int, bool]]:
    plan = run.plan
    for work in plan.workloads:
        for _ in range(plan.cold_runs):
            yield work.name, "cold", Load(), 1, True
        for _ in range(plan.warmup):
            yield work.name, "warm", Load(), 1, False
        for load in plan.loads:
            for count in _counts(plan.runs, load):
                yield work.name, "warm", load, count, True


def _counts(runs: int, load: Load) -> list[int]:
    """`runs` in even parts, each enough to fill every lane."""
    lanes = load.concurrency or 1
    if load.rate is not None:
        most = max(round(load.rate * _SECONDS_AT_A_RATE), 10)
    else:
        most = 1 if lanes == 1 else lanes * _REQUESTS_A_LANE
    parts = -(-runs // min(most, MAX_IN_FLIGHT))
    return [max(runs // parts + (part < runs % parts), lanes) for part in range(parts)]
