"""Latency over time, from a bounded number of the newest steps."""

from collections import defaultdict
from statistics import fmean

import msgspec
from msgspec import Struct

from localagent.contracts.events import Step
from localagent.store.database import Database
from localagent.store.latency import Latency, summarise

MAX_STEPS = 20_000
_SLICES = 48
_FIELDS = Step.__struct_fields__


class Point(Struct, frozen=True):
    time: float
    """The mean Unix time of the steps in one slice of the period."""
    latency: Latency


class Series(Struct, frozen=True):
    """Of one path, backend and model."""

    whole: Latency
    points: list[Point]


def read_series(database: Database, since: float = 0) -> tuple[list[Series], bool]:
    """Each series since a Unix time, and whether `MAX_STEPS` cut the period short."""
    # The limit applies before the time does, so that no period makes it read the whole table.
    rows = database.query(
        f"SELECT * FROM (SELECT time, {', '.join(_FIELDS)} FROM steps ORDER BY id DESC LIMIT ?) "
        "WHERE time >= ?",
        MAX_STEPS + 1,
        since,
    )
    groups = defaultdict(list)
    for moment, *values in rows[:MAX_STEPS]:
        step = msgspec.convert(dict(zip(_FIELDS, values, strict=True)), Step, strict=False)
        groups[step.path, step.backend, step.model].append((moment, step))
    return [_series(groups[key]) for key in sorted(groups)], len(rows) > MAX_STEPS


def _series(timed: list[tuple[float, Step]]) -> Series:
    times = [moment for moment, _ in timed]
    start, width = min(times), (max(times) - min(times)) / _SLICES or 1
    slices = defaultdict(list)
    for moment, step in timed:
        slices[min(int((moment - start) / width), _SLICES - 1)].append((moment, step))
    points = [Point(fmean(moment for moment, _ in slices[i]), _summary(slices[i])) for i in sorted(slices)]
    return Series(_summary(timed), points)


def _summary(timed: list[tuple[float, Step]]) -> Latency:
    return summarise([step for _, step in timed])[0]
