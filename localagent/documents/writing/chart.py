"""Decides what a chart of a query's result shows, and refuses one that would mislead."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Literal

from rich.cells import cell_len

from localagent.contracts.errors import ToolError
from localagent.documents.tables.cells import figure
from localagent.documents.tables.result import Result
from localagent.documents.writing.cells import columns_of
from localagent.documents.writing.markdown import clean
from localagent.documents.writing.workbook import Cell, Formatted
from localagent.workspace.cells import MISSING, listed, short

Kind = Literal["bar", "line", "pie", "scatter"]
Scale = Literal["names", "numbers", "dates"]
MAX_SLICES, MAX_NAMES, MAX_BARS, MAX_POINTS, MAX_SERIES = 12, 60, 400, 10_000, 12
COLOURS = "2F6DB5 E8862E 3C9D5B C9403F 8663B5 26A3B5 D9B020 D96FA8 8A5A44 7F7F7F 9BC25B 1B3A5C".split()  # noqa: SIM905
BLANK = "(blank)"

_EXAMPLE = "such as SELECT region, sum(amount) AS total FROM t GROUP BY region"
_MONTH = re.compile(r"[12]\d{3}-(0[1-9]|1[0-2])")
_DWARFED = 200


@dataclass(frozen=True)
class Series:
    name: str
    values: list[float | None]
    unit: str = ""


@dataclass(frozen=True)
class Chart:
    kind: Kind
    title: str
    label_title: str
    value_title: str
    labels: list[str]
    scale: Scale
    places: list[float]
    """Of the labels: a number, a date as its day's ordinal, or for a name its row."""
    series: list[Series]
    notes: list[str] = field(default_factory=list)

    @property
    def values(self) -> list[float]:
        return [value for series in self.series for value in series.values if value is not None]

    @property
    def unit(self) -> str:
        """Empty unless every series has it."""
        return units.pop() if len(units := {series.unit for series in self.series}) == 1 else ""

    @property
    def has_long_names(self) -> bool:
        """Whether they do not fit side by side, so that bars are better drawn sideways."""
        return self.scale == "names" and len(self.labels) * (max(map(cell_len, self.labels)) + 2) > 100

    def extremes(self) -> str:
        """A sentence for the model, which cannot see the chart, and would otherwise make up what it shows."""
        if len(values := self.values) == 1:
            return ""

        def described(value: float) -> str:
            where = [
                label + f" for {series.name}" * (len(self.series) > 1)
                for series in self.series
                for label, each in zip(self.labels, series.values, strict=True)
                if each == value
            ]
            return f"{figure(value)} {self.unit}".strip() + f" ({listed(where, 3)})"

        high, low = described(max(values)), described(min(values))
        return f"The highest of its {len(values):,} values is {high}, and the lowest {low}."

    def only(self, rows: Sequence[int]) -> "Chart":
        """With these rows, in this order."""
        return replace(
            self,
            labels=[self.labels[row] for row in rows],
            places=[float(row) for row in range(len(rows))]
            if self.scale == "names"
            else [self.places[row] for row in rows],
            series=[replace(each, values=[each.values[row] for row in rows]) for each in self.series],
        )

    def table(self) -> tuple[list[str], list[list[Cell]]]:
        """For a workbook. Only a line or a scatter chart has its labels as numbers or dates."""
        first: Sequence[Cell] = self.labels
        if self.scale == "numbers" and self.kind in ("line", "scatter"):
            first = self.places
        elif self.scale == "dates" and self.kind in ("line", "scatter"):
            moments = list(map(moment, self.places))
            first = (
                moments if any(each.time() != time() for each in moments) else [*map(datetime.date, moments)]
            )
        header = [self.label_title, *(titled(series.name, series.unit) for series in self.series)]
        return header, [list(row) for row in zip(first, *(each.values for each in self.series), strict=True)]


def titled(name: str, unit: str) -> str:
    return f"{name} ({unit})" if unit and name and unit not in name.split() else name or unit


def shown(value: float, digits: int = 4) -> str:
    """To that many digits or all the whole ones. Thousands are parted by spaces, which nobody misreads."""
    if not 1e-5 < abs(value) < 1e13:
        return f"{value + 0.0:.{digits}g}"
    places = max(0, digits - 1 - math.floor(math.log10(abs(value))))
    if 1 <= abs(value) < 1000 and round(value, 2) == value:
        places = max(places, 2)
    text = f"{value:{',' * (abs(value) >= 10_000)}.{places}f}".replace(",", "\u202f")
    return text.rstrip("0").rstrip(".") if places else text


def moment(place: float) -> datetime:
    return datetime.fromordinal(int(place)) + timedelta(seconds=round(place % 1 * 86400))


def day_of(when: date) -> float:
    clock = when - datetime.combine(when, time()) if isinstance(when, datetime) else timedelta()
    return when.toordinal() + clock / timedelta(1)


def chart_of(result: Result, kind: Kind, title: str, *, shuffled: bool, skip: bool) -> Chart:
    """`shuffled` rows come in no order that means anything. `skip` passes over text among numbers."""
    if result.count > MAX_POINTS:
        raise _too_many(f"{result.count:,} rows", MAX_POINTS)
    names, columns, notes = list(map(_line, result.names)), columns_of(result), list[str]()
    if kind == "scatter" and _scale(columns[0]) == "names" and sum(map(_is_numeric, columns[1:])) > 1:
        while not _is_numeric(columns[0]):
            notes.append(f"{short(names.pop(0))} is not drawn, since it holds no numbers.")
            del columns[0]
    grouped = len(columns) == 3 and _is_grouped(columns, kind)
    if grouped:
        series = _spread(_series(names[2], columns[2], skip, notes), columns[1], names[1])
    else:
        pairs = list(zip(names[1:], columns[1:], strict=True))
        series = [_series(name, cells, skip, notes) for name, cells in pairs if _is_numeric(cells)]
        if not series:
            raise ToolError(
                f"A chart needs a column of labels and then one of numbers, {_EXAMPLE}. "
                f"After {short(names[0])}, none has numbers. If one has them as text, CAST it AS DOUBLE."
            )
        if unused := [name for name, cells in pairs if not _is_numeric(cells)]:
            notes.append(f"Not drawn, since they hold no numbers: {listed(unused, 6)}.")
    if len(series) > MAX_SERIES:
        raise ToolError(f"{len(series)} series cannot be told apart. Select at most {MAX_SERIES}.")
    scale, labels = _scale(columns[0]), _labels(columns[0])
    places = [_place(cell) if scale != "names" else float(row) for row, cell in enumerate(columns[0])]
    subject = names[2] if grouped else ", ".join(each.name for each in series) if len(series) < 4 else ""
    units = {number[1] for number in map(_number, columns[0]) if number}
    along = titled(names[0], units.pop()) if kind in ("line", "scatter") and len(units) == 1 else names[0]
    chart = Chart(kind, _line(title), along, "", labels, scale, places, series, notes)
    chart = replace(chart, value_title=titled(subject, chart.unit))
    chart = _merged(chart) if grouped and kind != "scatter" else chart
    return _checked(_in_order(_without_gaps(chart), shuffled))


def _line(text: str) -> str:
    return " ".join(clean(text).split())


def _number(cell: Cell) -> tuple[float, str] | None:
    """With its unit."""
    if isinstance(cell, Formatted):
        if cell.format.endswith("%"):
            return float(cell.value * 100), "%"
        return float(cell.value), "".join(cell.format.split('"')[1::2]).strip()
    if isinstance(cell, timedelta):
        return cell / timedelta(hours=1), "h"
    numeric = isinstance(cell, int | float | Decimal) and not isinstance(cell, bool)
    return (float(cell), "") if numeric and math.isfinite(cell) else None  # type: ignore[arg-type]


def _is_missing(cell: Cell) -> bool:
    return cell is None or str(cell).casefold() in MISSING


def _is_numeric(cells: list[Cell]) -> bool:
    return any(map(_number, cells))


def _scale(cells: list[Cell]) -> Scale:
    if not (present := [cell for cell in cells if not _is_missing(cell)]):
        return "names"
    if all(isinstance(cell, date) or _MONTH.fullmatch(str(cell)) for cell in present):
        return "dates"
    return "numbers" if all(map(_number, present)) else "names"


def _place(cell: Cell) -> float:
    if _is_missing(cell):
        return math.nan
    if number := _number(cell):
        return number[0]
    return day_of(cell if isinstance(cell, date) else date.fromisoformat(f"{cell}-01"))


def _labels(cells: list[Cell]) -> list[str]:
    labels = []
    for cell in cells:
        if isinstance(cell, timedelta | datetime | time):
            labels.append(re.sub(r"(:\d\d):00$", r"\1", str(cell)))
        elif isinstance(cell, float | Decimal | Formatted) and (number := _number(cell)):
            labels.append(f"{figure(number[0])} {number[1]}".strip())
        else:
            labels.append(_line("" if cell is None else str(cell)) or BLANK)
    return labels


def _series(name: str, cells: list[Cell], skip: bool, notes: list[str]) -> Series:
    numbers = list(map(_number, cells))
    if odd := [
        cell for cell, number in zip(cells, numbers, strict=True) if not (number or _is_missing(cell))
    ]:
        held = f"{short(name)} holds {listed(list(dict.fromkeys(map(str, odd))), 3)}"
        if not skip:
            raise ToolError(
                f'{held}, which cannot be drawn. For a chart without such cells, add "skip_unreadable": '
                "true, and tell the user what is left out."
            )
        notes.append(f"Warning: {held}, left out in {len(odd)} of {len(cells)} rows.")
    elif missing := numbers.count(None):
        notes.append(
            f"{short(name)} has no value in {missing} of {len(cells)} rows, and none is drawn there."
        )
    units = {number[1] for number in numbers if number} - {""}
    unit = units.pop() if len(units) == 1 else ""
    return Series(name, [number and number[0] for number in numbers], unit)


def _is_grouped(columns: list[list[Cell]], kind: Kind) -> bool:
    """Whether the rows are a label, a group and a number, such as month, region and sales."""
    labels, groups = _labels(columns[0]), _labels(columns[1])
    years = all(isinstance(cell, int) and 1900 < cell < 2100 for cell in columns[1])
    if not _is_numeric(columns[2]) or (_is_numeric(columns[1]) and not years):
        return False
    if kind == "scatter":
        return not years and len(set(groups)) <= MAX_SERIES
    return len(set(labels)) < len(labels) == len(set(zip(labels, groups, strict=True)))


def _spread(series: Series, cells: list[Cell], title: str) -> list[Series]:
    """A series for each group, with a value only in that group's rows."""
    groups = _labels(cells)
    if len(names := sorted(set(groups), key=_naturally)) > MAX_SERIES:
        raise ToolError(
            f"{short(title)} has {len(names)} values, and each would be a series. Keep at most {MAX_SERIES}."
        )
    pairs = list(zip(groups, series.values, strict=True))
    return [
        Series(name, [value if own == name else None for own, value in pairs], series.unit) for name in names
    ]


def _merged(chart: Chart) -> Chart:
    """One row for each label."""
    firsts: dict[str, int] = {}
    series = [replace(each, values=list(each.values)) for each in chart.series]
    for row, label in enumerate(chart.labels):
        first = firsts.setdefault(label, row)
        for each in series:
            if each.values[row] is not None:
                each.values[first] = each.values[row]
    return replace(chart, series=series).only(list(firsts.values()))


def _without_gaps(chart: Chart) -> Chart:
    """A row with no label has no place on a scale, though it can have a bar."""
    rows = [row for row, place in enumerate(chart.places) if not math.isnan(place)]
    if chart.kind in ("bar", "pie") or len(rows) == len(chart.labels):
        return chart
    left_out = len(chart.labels) - len(rows)
    chart.notes.append(f"Warning: rows with no {short(chart.label_title)} are left out: {left_out}.")
    return chart.only(rows)


def _naturally(label: str) -> tuple[bool, list[str | int]]:
    parts = re.split(r"(\d{1,30})", label.casefold())
    return label == BLANK, [int(part) if place % 2 else part for place, part in enumerate(parts)]


def _in_order(chart: Chart, shuffled: bool) -> Chart:
    rows, places = range(len(chart.labels)), chart.places
    if chart.scale != "names" and (shuffled or chart.kind == "line"):
        return chart.only(sorted(rows, key=lambda row: math.inf if math.isnan(places[row]) else places[row]))
    if not shuffled or chart.kind == "scatter":
        return chart
    # Labels such as "Week 2" and "2024 Q1" have an order of their own. "Q1 2024" does not sort.
    shapes = {re.sub(r"\d+", "9", label) for label in chart.labels if label != BLANK}
    if len(shapes) == 1 and (shapes.pop().count("9") == 1 or re.match(r"\d{4}", chart.labels[0])):
        return chart.only(sorted(rows, key=lambda row: _naturally(chart.labels[row])))
    if chart.kind == "line":
        raise ToolError(
            "A line joins the rows in their order, and this query gives them in none. "
            "Add ORDER BY, for names of months by their date, or draw a bar chart."
        )
    totals = [sum(each.values[row] or 0 for each in chart.series) for row in rows]
    return chart.only(sorted(rows, key=lambda row: (-totals[row], chart.labels[row])))


def _too_many(what: str, most: int) -> ToolError:
    return ToolError(
        f"{what} are too many to read, and the most is {most:,}. Add them up with GROUP BY, or keep the "
        "largest with ORDER BY and LIMIT and tell the user."
    )


def _checked(chart: Chart) -> Chart:
    count, name = len(chart.labels), short(chart.label_title)
    if not (values := chart.values):
        raise ToolError("No row has both a label and a number, so there is nothing to draw.")
    if max(map(abs, (*values, *chart.places))) > 1e100:
        raise ToolError("The numbers are too large to draw. Divide them in the query.")
    if chart.kind == "scatter" and chart.scale == "names":
        raise ToolError(f"A scatter chart needs numbers or dates in {name} too. For names, draw a bar chart.")
    [(label, times)] = Counter(chart.labels).most_common(1)
    if times > 1 and chart.kind != "scatter":
        raise ToolError(
            f"{times} rows have {short(label)} as their {name}, and a chart needs one for each. "
            f"Add them up, {_EXAMPLE}."
        )
    if chart.kind == "pie":
        return _checked_pie(chart)
    if chart.kind == "bar" and chart.scale == "names" and count > MAX_NAMES:
        raise _too_many(f"{count:,} named bars", MAX_NAMES)
    marks, most = count * len(chart.series), MAX_BARS if chart.kind == "bar" else MAX_POINTS
    if (marks if chart.kind == "bar" else len(values)) > most:
        raise _too_many(f"{marks:,} {'bars' if chart.kind == 'bar' else 'points'}", most)
    sizes = {each.name: max(abs(value or 0) for value in each.values) for each in chart.series}
    if small := [name for name, size in sizes.items() if 0 < size * _DWARFED < max(sizes.values())]:
        chart.notes.append(f"Too small to see on this axis, so better drawn apart: {listed(small, 6)}.")
    return chart


def _checked_pie(chart: Chart) -> Chart:
    [series, *others], values = chart.series, chart.values
    if others:
        names = listed([each.name for each in chart.series], 6)
        raise ToolError(f"A pie shows one series, and this has {names}. Select one, or draw a bar chart.")
    if min(values) < 0:
        label = chart.labels[series.values.index(min(values))]
        raise ToolError(f"A pie cannot show a negative number, as {short(label)} has. Draw a bar chart.")
    if not any(values):
        raise ToolError("Every number is 0, so a pie has nothing to share out.")
    if series.unit == "%" and abs(sum(values) - 100) > len(values) / 2:
        raise ToolError(
            f"These percentages add up to {figure(sum(values))}, so they are not the parts of one whole. "
            "Draw a bar chart."
        )
    if len(values) > MAX_SLICES:
        raise ToolError(
            f"{len(values)} slices are too many to read, and the most is {MAX_SLICES}. Draw a bar chart, or "
            "join the small ones with CASE. LIMIT would make the shares wrong."
        )
    return chart.only([row for row, value in enumerate(series.values) if value is not None])
