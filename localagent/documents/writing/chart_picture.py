"""A chart as a PNG or an SVG. Marks are placed here, from 0 to 1, and chart.typ makes room for the labels."""

import math
from collections.abc import Iterator
from datetime import date
from itertools import count, groupby

from rich.cells import cell_len

from localagent.documents.writing.chart import COLOURS, Chart, day_of, moment, shown, titled
from localagent.documents.writing.typesetting import Output, typeset

_Ticks = list[tuple[float, str]]
_DOTTED_LINE, _MOST_TICKS = 40, 12


class _Axis:
    """From a round number below the values to one above them."""

    def __init__(self, values: list[float], *, from_zero: bool) -> None:
        low, high = min(values), max(values)
        # An axis that left out only a little of the way to zero would mislead for nothing.
        if from_zero or 0 <= low <= high / 2 or low / 2 <= high <= 0 or high - low <= abs(high) * 1e-9:
            low, high = min(low, 0), max(high, 0)
        rough = max((high - low) or 1, 1e-200) / 7
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        step = max(step, 1) if all(value == int(value) for value in values) else step
        first = math.floor(low / step + 1e-9)
        last = max(math.ceil(high / step - 1e-9), first + 1)
        self.low, self.high = first * step, last * step
        self.ticks = [(self.at(n * step), shown(n * step, 11)) for n in range(first, last + 1)]

    def at(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)


def picture(chart: Chart, output: Output) -> bytes:
    drawn = _pie(chart) if chart.kind == "pie" else _bars(chart) if chart.kind == "bar" else _points(chart)
    names = [_cut(titled(each.name, each.unit * (not chart.unit)), 60) for each in chart.series]
    common = {"title": _cut(chart.title, 200), "colours": COLOURS, "legend": names if names[1:] else []}
    text = " ".join([chart.title, chart.label_title, *names, *chart.labels])
    return typeset("chart", common | drawn, text, output)


def _cut(text: str, most: int) -> str:
    """Cut in the middle, since labels often differ only at their end."""
    most = most * len(text) // max(cell_len(text), len(text), 1)
    return text if len(text) <= most else f"{text[: most * 2 // 3]}…{text[-most // 3 :]}"


def _pie(chart: Chart) -> dict[str, object]:
    total = sum(chart.values)
    slices = [
        (value / total, _cut(label, 70), shown(value), f"{value / total:.1%}")
        for label, value in zip(chart.labels, chart.values, strict=True)
    ]
    return {"slices": slices, "heads": (_cut(chart.label_title, 60), _cut(chart.value_title, 40))}


def _axes(chart: Chart, labels: _Ticks, axis: _Axis) -> dict[str, object]:
    return {
        "labels": {"title": _cut(chart.label_title, 90), "ticks": labels},
        "values": {"title": _cut(chart.value_title, 90), "ticks": axis.ticks},
        "zero": min(1, max(0, axis.at(0))),
        "sideways": False,
        "bars": [],
        "lines": [],
        "dots": [],
    }


def _bands(chart: Chart, most: int) -> _Ticks:
    """Each label in the middle of an equal share. Of a great many, only some are offered."""
    rows = len(chart.labels)
    every = math.ceil(rows / 120)
    return [((row + 0.5) / rows, _cut(chart.labels[row], most)) for row in range(0, rows, every)]


def _bars(chart: Chart) -> dict[str, object]:
    axis, rows = _Axis(chart.values, from_zero=True), len(chart.labels)
    longest = max(map(cell_len, chart.labels))
    sideways = chart.has_long_names
    width, marks = 0.72 / rows / len(chart.series), rows * len(chart.series)
    labelled = marks <= 60 if sideways else marks * max(len(shown(each)) + 1 for each in chart.values) <= 110
    bars = [
        (number, (row + 0.14) / rows + number * width, width, axis.at(value), shown(value) * labelled)
        for number, series in enumerate(chart.series)
        for row, value in enumerate(series.values)
        if value is not None
    ]
    height = max(150, rows * max(28 if longest > 34 else 19, 13 * len(chart.series) if labelled else 0))
    axes = _axes(chart, _bands(chart, 70 if sideways else 100), axis)
    return axes | {"bars": bars, "sideways": sideways, "height": height}


def _points(chart: Chart) -> dict[str, object]:
    axis, places = _Axis(chart.values, from_zero=False), chart.places
    if chart.scale == "names" or min(places) == max(places):
        ticks = _bands(chart, 30) if chart.scale == "names" else [(0.5, chart.labels[0])]
        across = [(place + 0.5) / len(places) if chart.scale == "names" else 0.5 for place in places]
    elif chart.scale == "numbers" and chart.kind == "scatter":
        along = _Axis(places, from_zero=False)
        ticks, across = along.ticks, list(map(along.at, places))
    else:
        low, high = min(places), max(places)
        along = _Axis(places, from_zero=False)
        marked = [(along.low + at * (along.high - along.low), text) for at, text in along.ticks]
        marked = _dates(low, high) if chart.scale == "dates" else marked
        if len(places) <= _MOST_TICKS and chart.kind == "line":
            marked = list(zip(places, chart.labels, strict=True))

        def at(place: float) -> float:
            return 0.03 + 0.94 * (place - low) / (high - low)

        ticks = [(at(place), text) for place, text in marked if 0 <= at(place) <= 1]
        across = list(map(at, places))
    lines, dots = [], []
    for number, series in enumerate(chart.series):
        points = [
            value if value is None else (x, axis.at(value))
            for x, value in zip(across, series.values, strict=True)
        ]
        # A missing value breaks the line, which would otherwise invent one.
        for run in (list(run) for present, run in groupby(points, bool) if present):
            if chart.kind == "line" and run[1:]:
                lines.append((number, run))
            if chart.kind == "scatter" or len(places) <= _DOTTED_LINE or not run[1:]:
                dots.append((number, run))
    return _axes(chart, ticks, axis) | {"lines": lines, "dots": dots, "faint": len(chart.values) > 300}


def _dates(low: float, high: float) -> _Ticks:
    """At round hours, days, months or years."""
    span, first = high - low, moment(low)
    for days in (1 / 1440, 1 / 288, 1 / 96, 1 / 24, 1 / 8, 1 / 4, 1 / 2, 1, 2, 7, 14):
        if span / days <= 8:
            start = math.floor(low) if days >= 1 else math.floor(low / days) * days
            places = [
                start + days * n for n in range(int(span / days) + 2) if start + days * n <= high + 1e-6
            ]
            size = len("2024-01-31") if days >= 1 else len("2024-01-31 12:00")
            return [(place, moment(place).isoformat(" ")[:size]) for place in places]
    months = next(step for step in _month_steps() if span / 30.4 / step <= 9)
    starts = range(
        (first.year * 12 + first.month - 1) // months * months, moment(high).year * 12 + 12, months
    )
    marked = [date(start // 12, start % 12 + 1, 1) for start in starts if start >= 12]
    return [(day_of(day), day.isoformat()[: 7 if months < 12 else 4]) for day in marked]


def _month_steps() -> Iterator[int]:
    yield from (1, 2, 3, 6)
    yield from (12 * factor * 10**power for power in count() for factor in (1, 2, 5))
