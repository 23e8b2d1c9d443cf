"""Completes a run with everything that follows from its samples."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from localagent.bench.comparison import differences, regressions
from localagent.bench.figures import cases, figures, spreads
from localagent.bench.objectives import check_objectives, verdicts
from localagent.bench.results import Run
from localagent.contracts.errors import UsageError

# Below this, a chunk is taken for a token: counts include the end of the turn, which has no chunk.
_SEVERAL_TOKENS = 1.5


def conclude(run: Run, objectives: Sequence[str] = (), baseline: Run | None = None) -> Run:
    """`objectives` add to the run's own."""
    plan = replace(run.plan, objectives=(*run.plan.objectives, *objectives))
    run = replace(run, plan=plan, figures=figures(run), spreads=spreads(run))
    check_objectives(run)
    notes = [*run.notes, *_cautions(run)]
    if baseline:
        baseline = replace(baseline, figures=figures(baseline))
        notes += differences(baseline, run)
        run = replace(run, baseline=baseline.id, regressions=regressions(baseline, run))
    return replace(run, verdicts=verdicts(run), notes=tuple(dict.fromkeys(notes)))


def check_comparable(run: Run, baseline: Run) -> None:
    """A comparison of nothing would pass as one that found no regression."""
    if run.id == baseline.id:
        raise UsageError(f"Run {run.id} would be compared with itself. Name another with --compare.")
    if not set(cases(run)) & {sample.case for sample in baseline.samples}:
        raise UsageError(
            f"Run {baseline.id} has none of this run's paths and workloads at the same load, so there is "
            "nothing to compare. Name another with --compare."
        )


def _cautions(run: Run) -> Iterator[str]:
    if near := [target.name for target in run.targets if target.loopback]:
        yield f"On this machine (loopback), with no network in their times: {', '.join(near)}."
    chunked: dict[str, float] = {}
    for row in run.figures:
        case, lanes = row.case, row.case.load.concurrency or 0
        if row.cache_hits:
            yield f"{case}: the server read {row.cache_hits} of {row.count} new prompts from a cache."
        if row.peak_in_flight < lanes and run.status != "interrupted":
            yield f"{case}: at most {row.peak_in_flight} requests were in flight at once."
        if case.phase == "warm" and row.load_ms.count:
            yield f"{case}: {row.load_ms.count} of {row.count} requests waited for a load."
        if row.suspected_spills:
            yield f"{case}: the GPU ran as slowly as it does when VRAM has spilled into system memory."
        if row.gap_ms.count and (size := row.tokens_per_chunk or 0) >= _SEVERAL_TOKENS:
            chunked.setdefault(case.target, size)
    for name, size in chunked.items():
        yield f"{name} sends about {size:.1f} tokens at a time, so its gaps are between chunks, not tokens."
