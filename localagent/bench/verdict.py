"""Completes a run with what follows from its samples: figures, verdicts, notes and regressions."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from localagent.bench.figures import cases, figures, spreads
from localagent.bench.objectives import check_objectives, verdicts
from localagent.bench.results import Distribution, Figures, Interval, Regression, Run
from localagent.bench.statistics import PERCENTILES
from localagent.contracts.errors import UsageError

# An interval covers chance within a run. From one run to the next, a quiet machine also drifts by this much.
_DRIFT = 0.10
_LEAST_MS = {"ttft_ms": 5.0, "total_ms": 5.0, "load_ms": 5.0, "gap_ms": 1.0}
# One reply's gaps are not independent, so their interval is too narrow with fewer replies than this.
_LEAST_REPLIES = 6
# Below this, a chunk is taken for a token: counts include the end of the turn, which has no chunk.
_SEVERAL_TOKENS = 1.5


def _regressions(before: Run, after: Run) -> tuple[Regression, ...]:
    """What got worse by more than chance and a machine's drift explain. Both runs have their figures."""
    earlier = {figures.case: figures for figures in before.figures}
    pairs = ((earlier[new.case], new) for new in after.figures if new.case in earlier)
    return tuple(regression for old, new in pairs for regression in _worse(old, new))


def _differences(before: Run, after: Run) -> Iterator[str]:
    """What makes the comparison less than like for like."""
    earlier = {figures.case: figures for figures in before.figures}
    shared = [new for new in after.figures if new.case in earlier]
    if (alone := len(after.figures) - len(shared)) > 0:
        yield f"{alone} of {len(after.figures)} cases are not in run {before.id}, and were not compared."
    if thin := sum("p50" in earlier[new.case].total_ms.too_few + new.total_ms.too_few for new in shared):
        yield f"{thin} of {len(shared)} compared cases have too few samples to show a change in their times."
    changed = [
        name
        for name in ("localagent", "cpu", "gpus", "driver", "settings")
        if getattr(before.environment, name) != getattr(after.environment, name)
    ]
    targets, works = {t.name: t for t in before.targets}, {w.name: w for w in before.plan.workloads}
    changed += [
        f"{name.replace('_', ' ')} of {new.name}"
        for new in after.targets
        for name in ("backend", "model", "model_hash", "engine_build", "host")
        if getattr(targets.get(new.name, new), name) != getattr(new, name)
    ]
    changed += [f"workload {new.name}" for new in after.plan.workloads if works.get(new.name, new) != new]
    if changed:
        yield f"Changed since run {before.id}: {', '.join(changed)}."


def _worse(old: Figures, new: Figures) -> Iterator[Regression]:
    def found(figure: str, before: float | None, after: float | None) -> Regression:
        return Regression(case=new.case, figure=figure, before=before or 0, after=after or 0)

    for name, least in _LEAST_MS.items():
        if name == "gap_ms" and min(old.total_ms.count, new.total_ms.count) < _LEAST_REPLIES:
            continue
        was, now = getattr(old, name), getattr(new, name)
        for part in PERCENTILES:
            if _slower(was, now, part, least):
                yield found(f"{name}.{part}", getattr(was, part), getattr(now, part))
    if _above(new.failure_interval, old.failure_interval):
        yield found("failure_rate", old.failure_rate, new.failure_rate)
    if _above(old.valid_interval, new.valid_interval):
        yield found("valid_rate", old.valid_rate, new.valid_rate)


def _slower(was: Distribution, now: Distribution, part: str, least: float) -> bool:
    if not (was.count and now.count and _above(now.intervals[part], was.intervals[part])):
        return False
    before, after = getattr(was, part), getattr(now, part)
    return bool(after - before > max(before * _DRIFT, least))


def _above(upper: Interval, lower: Interval) -> bool:
    return upper[0] is not None and lower[1] is not None and upper[0] > lower[1]


def conclude(run: Run, objectives: Sequence[str] = (), baseline: Run | None = None) -> Run:
    """Work out a run's figures and judge them. `objectives` add to the run's own."""
    plan = replace(run.plan, objectives=(*run.plan.objectives, *objectives))
    run = replace(run, plan=plan, figures=figures(run), spreads=spreads(run))
    check_objectives(run)
    notes = [*run.notes, *_cautions(run)]
    if baseline:
        baseline = replace(baseline, figures=figures(baseline))
        notes += _differences(baseline, run)
        run = replace(run, baseline=baseline.id, regressions=_regressions(baseline, run))
    return replace(run, verdicts=verdicts(run), notes=tuple(dict.fromkeys(notes)))


def check_comparable(run: Run, baseline: Run) -> None:
    """Refuse a baseline with no case in common, since that would pass as having no regression."""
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
    for target in run.targets:
        peak = max((row.peak_in_flight for row in run.figures if row.case.target == target.name), default=0)
        if target.parallel and peak > target.parallel:
            yield (
                f"{target.name} had up to {peak} requests in flight and wrote {target.parallel} at once, "
                "so the rest waited. The setting parallel and the free memory decide that."
            )
    for name, size in chunked.items():
        yield f"{name} sends about {size:.1f} tokens at a time, so its gaps are between chunks, not tokens."
