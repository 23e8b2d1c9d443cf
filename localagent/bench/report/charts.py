"""Which plots a run gets."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from localagent.bench.report.axes import Axis, fitted, linear
from localagent.bench.report.markup import Html
from localagent.bench.report.plots import Point, Series, plot
from localagent.bench.results import Case, Figures, Interval, Run, Sample

Groups = Mapping[Case, Sequence[Sample]]
_Reading = tuple[float | None, Interval | None]

_TIMES: dict[str, Callable[[Sample], Sequence[float]]] = {
    "First token": lambda sample: () if sample.ttft_ms is None else (sample.ttft_ms,),
    "Gap between tokens": lambda sample: sample.gaps_ms,
    "Total": lambda sample: (sample.total_ms,),
}
_UNDER_LOAD: dict[tuple[str, str], Callable[[Figures], _Reading]] = {
    ("First token, p50", "ms"): lambda row: (row.ttft_ms.p50, row.ttft_ms.intervals.get("p50")),
    ("First token, p95", "ms"): lambda row: (row.ttft_ms.p95, row.ttft_ms.intervals.get("p95")),
    ("Total, p95", "ms"): lambda row: (row.total_ms.p95, row.total_ms.intervals.get("p95")),
    ("One stream", "tokens a second"): lambda row: (row.tokens_per_second, None),
    ("All streams", "tokens a second"): lambda row: (row.throughput, None),
    ("Failures", "%"): lambda row: (row.failure_rate * 100, _per_cent(row.failure_interval)),
}
_MOST_POINTS = 1000


def legends(run: Run) -> dict[str, tuple[str, int]]:
    """Each path's label and style, which are the same in every plot."""
    return {t.name: (t.name + " (loopback)" * t.loopback, style) for style, t in enumerate(run.targets)}


def distributions(run: Run, groups: Groups) -> Iterator[Html]:
    names, shares = legends(run), Axis("% at or below", (0, 25, 50, 75, 100))
    for title, times in _TIMES.items():
        series = [
            Series(*names[case.target], line=_steps(values))
            for case, samples in groups.items()
            if (values := sorted(t for sample in samples if sample.error is None for t in times(sample)))
        ]
        if series:
            axis = fitted("ms", (time for one in series for time, _ in one.line), from_zero=False)
            yield plot(title, axis, shares, series)


def under_load(run: Run, rows: Sequence[Figures]) -> Iterator[Html]:
    for field, title in (("concurrency", "requests at a time"), ("rate", "arrivals a second")):
        loaded = [(load, r) for r in rows if r.case.phase == "warm" and (load := getattr(r.case.load, field))]
        loads = sorted({load for load, _ in loaded if load > 0})
        if len(loads) > 1:
            loaded.sort(key=lambda pair: pair[0])
            yield from _against(run, Axis(title, loads, log=True, margin=6), loaded)


def timeline(run: Run, groups: Groups) -> Html:
    series, everything = [], [sample for samples in groups.values() for sample in samples]
    for name, legend in legends(run).items():
        if own := [sample for sample in everything if sample.case.target == name]:
            warm, cold = (
                [(s.start_ms / 1000, s.total_ms) for s in own if s.error is None and s.case.phase == phase]
                for phase in ("warm", "cold")
            )
            failed = [sample.start_ms / 1000 for sample in own if sample.error is not None]
            series.append(Series(*legend, dots=warm, rings=cold, crosses=failed))
    x = linear("seconds into the run", (sample.start_ms / 1000 for sample in everything), from_zero=False)
    y = fitted("total ms", (sample.total_ms for sample in everything if sample.error is None))
    return plot("Every request", x, y, series, "● warm  ○ cold  × failed, along the top")


def _against(run: Run, x: Axis, loaded: Sequence[tuple[float, Figures]]) -> Iterator[Html]:
    for (title, unit), read in _UNDER_LOAD.items():
        series = [
            _curve(legend, [(load, *read(row)) for load, row in loaded if row.case.target == name])
            for name, legend in legends(run).items()
        ]
        if series := [one for one in series if one.line]:
            values = [value for one in series for points in (one.line, *one.bars) for _, value in points]
            y = fitted(unit, values) if unit == "ms" else linear(unit, values)
            yield plot(title, x, y, series, "○ too few samples" * any(one.rings for one in series))


def _curve(
    legend: tuple[str, int], readings: Sequence[tuple[float, float | None, Interval | None]]
) -> Series:
    line, rings, bars = [], [], []
    for load, value, interval in readings:
        if value is not None:
            line.append((load, value))
            low, high = interval or (None, None)
            if low is not None and high is not None:
                bars.append(((load, low), (load, high)))
            elif interval:
                rings.append((load, value))
    return Series(*legend, line=line, dots=line, rings=rings, bars=bars)


def _steps(ordered: Sequence[float]) -> list[Point]:
    """The empirical distribution function. A long one is thinned, and keeps both of its ends."""
    count, below, points = len(ordered), 0.0, []
    for rank in sorted({*range(1, count, count // _MOST_POINTS + 1), count}):
        points += [(ordered[rank - 1], below), (ordered[rank - 1], below := 100 * rank / count)]
    return points


def _per_cent(interval: Interval) -> Interval:
    low, high = interval
    return low and low * 100, high and high * 100
