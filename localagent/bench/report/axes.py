"""Chooses a plot's ticks, and places values between them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

_MOST_TICKS = 6
_LEAST, _MOST = 0.01, 1e15


@dataclass(frozen=True)
class Axis:
    title: str
    ticks: Sequence[float]
    log: bool = False
    margin: float = 0.0
    """The per cent that is left free at each end."""

    def place(self, value: float) -> float:
        """In per cent of its length. A value beyond an end lies on that end."""
        scale = math.log if self.log else float
        low, high = self.ticks[0], self.ticks[-1]
        part = (scale(min(max(value, low), high)) - scale(low)) / (scale(high) - scale(low))
        return round(self.margin + part * (100 - 2 * self.margin), 2)


def linear(title: str, values: Iterable[float], *, from_zero: bool = True) -> Axis:
    known = [min(max(value, 0), _MOST) for value in values] or [0]
    low, high = 0 if from_zero else min(known), max(known)
    rough = (high - low if high - low > _LEAST else max(high, 1)) / (_MOST_TICKS - 2)
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    first = math.floor(low / step)
    return Axis(title, [step * n for n in range(first, max(math.ceil(high / step), first + 1) + 1)])


def fitted(title: str, values: Iterable[float], *, from_zero: bool = True) -> Axis:
    """Logarithmic where the values span more than a factor of ten."""
    known = [min(max(value, _LEAST), _MOST) for value in values] or [1]
    low, high = min(known), max(known)
    if high <= 10 * low:
        return linear(title, known, from_zero=from_zero)
    first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
    title += ", log scale"
    for factors in ((1, 2, 5), (1, 3)):
        ticks = [factor * 10.0**power for power in range(first - 1, last + 2) for factor in factors]
        ticks = [
            t for t in ticks if max(t for t in ticks if t <= low) <= t <= min(t for t in ticks if t >= high)
        ]
        if len(ticks) <= _MOST_TICKS:
            return Axis(title, ticks, log=True)
    stride = math.ceil((last - first) / (_MOST_TICKS - 1))
    return Axis(title, [10.0**power for power in range(first, last + stride, stride)], log=True)


def label(tick: float) -> str:
    return f"{tick / 1000:,.8g}k" if tick >= 10_000 and not tick % 1000 else f"{tick:,.8g}"
