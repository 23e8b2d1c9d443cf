"""What a forward pass of each size costs on this machine, learned from the passes that run anyway."""

from contextlib import suppress

import msgspec

_LARGEST = 40
# A size that was slow once would never be tried again, so a figure that is not renewed expires.
_LIFETIME = 3000


class PassCosts:
    """Costs are multiples of a one-token pass. They are not linear: CPU kernels work in fours."""

    def __init__(self, saved: bytes = b"") -> None:
        self.single = 0.0
        """The seconds that a one-token pass takes; 0 until one has run."""
        self._passes = 0
        self._known: dict[int, tuple[float, int]] = {}
        self._table: list[float] = []
        with suppress(msgspec.MsgspecError):
            self.single, self._passes, self._known = msgspec.json.decode(
                saved, type=tuple[float, int, dict[int, tuple[float, int]]]
            )

    def dump(self) -> bytes:
        return msgspec.json.encode((self.single, self._passes, self._known))

    def record(self, size: int, seconds: float) -> None:
        self._passes += 1
        if size == 1:
            self.single = _blend(self.single, seconds)
        elif self.single and size <= _LARGEST:
            cost = min(max(seconds / self.single, 1.0), 1.25 * size)
            before = self._known.get(size)
            cost = _blend(before[0], cost) if before else cost
            self._known[size] = cost, self._passes
            if before and self._table:
                self._table[size] = cost
            else:
                self._table = []
        if self._passes % 64 == 0:
            self._known = {
                n: known for n, known in self._known.items() if self._passes - known[1] < _LIFETIME
            }
            self._table = []

    @property
    def table(self) -> list[float]:
        """The cost by size. One that has not run gets a hopeful figure, so that it is tried once."""
        if not self._table:
            known = {1: 1.0} | {size: cost for size, (cost, _) in self._known.items()}
            self._table = [0.0, *(known.get(size) or _hope(known, size) for size in range(1, _LARGEST + 1))]
        return self._table


def _hope(known: dict[int, float], size: int) -> float:
    """Extends the gentlest slope seen, from the nearest size that leaves the same remainder by four."""
    slope = min(((cost - 1) / (n - 1) for n, cost in known.items() if n > 1), default=0.3)
    base = max((n for n in known if n < size and (size - n) % 4 == 0), default=1)
    return known[base] + 0.95 * slope * (size - base)


def _blend(average: float, sample: float) -> float:
    """Other programs only ever make a pass slower, so a fast sample counts for more than a slow one."""
    if not average:
        return sample
    return average + (0.4 if sample < average else 0.15) * (min(sample, 2 * average) - average)
