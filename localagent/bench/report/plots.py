"""Draws plots as SVG. Places are in per cent, so a plot stretches with the window and its text does not."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from localagent.bench.report.axes import Axis, label
from localagent.bench.report.markup import Content, Html, tag

Point = tuple[float, float]
_STYLES = 8


@dataclass(frozen=True)
class Series:
    name: str
    style: int
    line: Sequence[Point] = ()
    dots: Sequence[Point] = ()
    rings: Sequence[Point] = ()
    crosses: Sequence[float] = ()
    bars: Sequence[tuple[Point, Point]] = ()


def plot(title: str, x: Axis, y: Axis, series: Sequence[Series], note: str = "") -> Html:
    marks = (tag(f"g.s{one.style % _STYLES}", _marks(one, x, y)) for one in series)
    picture = tag("svg", _grid(x, y), marks, role="img", aria_label=f"{title}: {y.title} against {x.title}")
    return tag(
        "figure",
        tag("figcaption", tag("b", title), " ", tag("span.soft", y.title)),
        tag("div.plot", picture),
        tag("div.axis", x.title),
        tag(
            "ul.legend", (tag("li", _swatch(one), one.name) for one in series), note and tag("li.soft", note)
        ),
    )


def _swatch(series: Series) -> Html:
    mark = tag("path.line", d="M0 5H28") if series.line else tag("path.dots", d="M22 5h0")
    return tag(f"svg.s{series.style % _STYLES}", mark, width=28, height=10, aria_hidden="true")


def _grid(x: Axis, y: Axis) -> Iterator[Html]:
    for tick in x.ticks:
        at = f"{x.place(tick)}%"
        yield tag("line.grid", x1=at, x2=at, y1=0, y2="100%")
        yield tag("text.tick", label(tick), x=at, y="100%", dy=16, text_anchor="middle")
    for tick in y.ticks:
        at = f"{100 - y.place(tick):g}%"
        yield tag("line.grid", x1=0, x2="100%", y1=at, y2=at)
        yield tag("text.tick", label(tick), x=-7, y=at, dy=4, text_anchor="end")


def _marks(series: Series, x: Axis, y: Axis) -> Content:
    def placed(points: Sequence[Point]) -> list[Point]:
        """Points that fall together are drawn once, which bounds the size of the file."""
        return list(dict.fromkeys((round(x.place(a), 1), round(100 - y.place(b), 1)) for a, b in points))

    def path(points: Sequence[Point]) -> str:
        return "M" + "L".join(f"{a:g} {b:g}" for a, b in placed(points)) if points else ""

    def spots(points: Sequence[Point]) -> str:
        return "".join(f"M{a:g} {b:g}h0" for a, b in placed(points))

    shapes = {
        "bars": "".join(map(path, series.bars)),
        "line": path(series.line),
        "dots": spots([*series.dots, *series.rings]),
        "holes": spots(series.rings),
    }
    paths = (tag(f"path.{kind}", d=shape) for kind, shape in shapes.items() if shape)
    # Above the plot, where no crowd of dots hides them.
    places = dict.fromkeys(round(x.place(moment), 1) for moment in series.crosses)
    crosses = (tag("text.cross", "×", x=f"{place:g}%", y=-9) for place in places)
    return tag("svg", paths, viewBox="0 0 100 100", preserveAspectRatio="none"), crosses
