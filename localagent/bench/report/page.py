"""Puts the report together."""

from collections.abc import Iterator
from datetime import UTC
from importlib.resources import files
from itertools import groupby

from localagent.bench.figures import samples_by_case
from localagent.bench.report import charts, tables
from localagent.bench.report.markup import Content, Html, joined, tag
from localagent.bench.results import Run, Work

_HEAD = Html(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)
_ENDS = {
    "interrupted": "The run was interrupted. These are the samples that it had by then.",
    "limit": "The run stopped at the spending cap. These are the samples that it had by then.",
}
_READING = (
    "Times run from each request's intended start, and leave out failed requests. The range beside a figure, "
    "and the bar in a plot, is its 95% confidence interval. “Too few” marks a percentile whose samples "
    "cannot bound it. Jitter is the standard deviation of the time to the first token."
)


def render(run: Run) -> str:
    """`run` has been through `conclude`."""
    title = run.plan.title.strip() or "Latency report"
    style = Html(files(__package__).joinpath("style.css").read_text("utf-8"))
    head = tag("head", _HEAD, tag("title", title), tag("style", style))
    body = tag("main", tag("h1", title), _opening(run), _gates(run), _workloads(run), _closing(run))
    return f"<!doctype html>\n{tag('html', head, tag('body', body), lang='en')}\n"


def _opening(run: Run) -> Iterator[Content]:
    failures = sum(row.failures for row in run.figures)
    yield tag(
        "p.soft",
        f"localagent bench, run {run.id}, {run.started.astimezone(UTC):%Y-%m-%d %H:%M} UTC. ",
        f"{len(run.samples):,} requests, of which {failures:,} failed.",
    )
    if notes := [note for note in (_ENDS.get(run.status), *run.notes) if note]:
        yield tag("ul.notes", (tag("li", note) for note in notes))
    yield tag("div.grid", tables.paths(run))
    yield tag("p.soft", _READING)


def _gates(run: Run) -> Iterator[Content]:
    if run.verdicts:
        met = sum(verdict.met for verdict in run.verdicts)
        yield tag("h2", f"Objectives: {met} of {len(run.verdicts)} met"), tables.objectives(run)
    if run.baseline:
        yield tag("h2", f"Comparison with run {run.baseline}")
        yield tag("p", "Worse beyond the noise:" if run.regressions else "No regression beyond the noise.")
        yield tables.regressions(run) if run.regressions else None


def _workloads(run: Run) -> Iterator[Html]:
    groups = samples_by_case(run)
    for work in run.plan.workloads:
        if own := {case: found for case, found in groups.items() if case.workload == work.name and found}:
            yield joined(_workload(run, work, own))


def _workload(run: Run, work: Work, groups: charts.Groups) -> Iterator[Content]:
    rows = [row for row in run.figures if row.case.workload == work.name]
    cache = "may meet a prompt cache" if work.cache else "are new to any prompt cache"
    yield tag("h2", f"Workload: {work.name}")
    yield tag("p.soft", f"Kind {work.kind}, up to {work.max_tokens:,} output tokens. Warm prompts {cache}.")
    yield charts.timeline(run, groups)
    if curves := list(charts.under_load(run, rows)):
        yield tag("h3", "As the load grows"), tag("div.grid", curves)
    for (phase, load), same in groupby(rows, lambda row: (row.case.phase, row.case.load)):
        block = list(same)
        yield tag("h3", f"{work.name}, {phase}, {tables.pace(load)}")
        yield tables.times(run, block), tables.rates(run, block)
        yield tag("div.grid", charts.distributions(run, {row.case: groups[row.case] for row in block}))


def _closing(run: Run) -> Iterator[Content]:
    if run.spreads:
        yield tag("h2", "Nodes of one kind"), tables.spreads(run)
    yield tag("h2", "Cost")
    if any(row.cost_basis for row in run.figures):
        yield tables.costs(run)
    else:
        yield tag("p", "No path has a price by the token, by the hour or for its power.")
    yield tag("h2", "Environment"), tables.environment(run)
