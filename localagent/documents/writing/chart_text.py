"""A chart in characters, for the approval and the transcript."""

from rich.cells import cell_len, set_cell_size

from localagent.documents.writing.chart import Chart, shown

_WIDTH, _ROWS, _LABEL, _HEIGHT = 62, 24, 18, 7
_EIGHTHS = " ▏▎▍▌▋▊▉"
_SIGNS = "●○■□▲△◆◇+x*#"


def sketch(chart: Chart) -> str:
    """Each line begins with a space, so that none is taken for a diff's."""
    heading = " · ".join(filter(None, (chart.title, chart.label_title, chart.value_title)))
    lines = _bars(chart) if chart.kind in ("bar", "pie") else _points(chart)
    return "\n".join(f" {line}".rstrip() for line in (_fitted(heading, _WIDTH), *lines))


def _fitted(text: str, width: int) -> str:
    return set_cell_size(text, width) if cell_len(text) <= width else set_cell_size(text, width - 1) + "…"


def _bars(chart: Chart) -> list[str]:
    several, total = len(chart.series) > 1, sum(chart.values)
    rows = [
        (label * (series is chart.series[0]), series.name * several, series.values[row])
        for row, label in enumerate(chart.labels)
        for series in chart.series
    ]
    first, more = rows[:_ROWS], len(rows) - _ROWS
    labels, names = (min(_LABEL, max(cell_len(str(row[part])) for row in first)) for part in (0, 1))
    low, high = min(0, *chart.values), max(0, *chart.values)
    scale = (_WIDTH - labels - names - 20) / (high - low or 1)
    zero, lines = round(-low * scale), []
    for label, name, value in first:
        whole, part = divmod(round(abs(value or 0) * scale * 8), 8)
        bar = (
            ("█" * whole).rjust(zero)
            if (value or 0) < 0
            else " " * zero + "█" * whole + _EIGHTHS[part].strip()
        )
        figure = "no value" if value is None else shown(value)
        share = f" ({value / total:.1%})" if chart.kind == "pie" and value is not None else ""
        lines.append(f"{_fitted(label, labels)} {_fitted(name, names)}│{bar} {figure}{share}")
    return lines + [f"… and {more} more"] * (more > 0)


def _points(chart: Chart) -> list[str]:
    low, high, first, last = min(chart.values), max(chart.values), min(chart.places), max(chart.places)
    side = [shown(high), *[""] * (_HEIGHT - 2), shown(low)]
    gutter = max(map(len, side))
    width = _WIDTH - gutter - 2
    grid = [[" "] * width for _ in range(_HEIGHT)]
    for sign, series in zip(_SIGNS, chart.series, strict=False):
        before: tuple[int, float] | None = None
        for place, value in zip(chart.places, series.values, strict=True):
            if value is None:
                before = None
                continue
            x = round((place - first) / (last - first or 1) * (width - 1))
            y = (high - value) / (high - low or 1) * (_HEIGHT - 1)
            for between in range(before[0] + 1, x) if before and chart.kind == "line" else ():
                assert before
                row = grid[round(before[1] + (y - before[1]) * (between - before[0]) / (x - before[0]))]
                row[between] = row[between].strip() or "·"
            grid[round(y)][x], before = sign, (x, y)
    left, right = (_fitted(chart.labels[chart.places.index(end)], 24).rstrip() for end in (first, last))
    key = "  ".join(f"{sign} {series.name}" for sign, series in zip(_SIGNS, chart.series, strict=False))
    return [
        *(f"{figure:>{gutter}} │{''.join(row)}" for figure, row in zip(side, grid, strict=True)),
        " " * (gutter + 2) + _fitted(left, width - cell_len(right)) + right,
        *[key] * (len(chart.series) > 1),
    ]
