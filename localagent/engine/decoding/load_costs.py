"""What passes cost while several requests run: pieces of prompts, and passes that write several replies."""

from collections import defaultdict, deque
from statistics import median_low

PIECE_SECONDS = 0.2
"""How long a piece of a prompt should hold up the other requests."""
# A piece that is twice as long is worth its wait if it takes less than this share for each token.
_WORTH_DOUBLING = 0.75
# A size that has not run for this many passes is priced hopefully again.
_MEMORY = 500


class LoadCosts:
    def __init__(self) -> None:
        self._rates: defaultdict[int, deque[float]] = defaultdict(lambda: deque(maxlen=3))
        """Seconds for each token of a prompt, by the power of two below the piece's length."""
        self.rate = 0.0
        """The lowest of those; 0 until a piece has been timed."""
        self._samples: dict[int, deque[float]] = {}
        self._seconds: dict[int, tuple[float, int]] = {}
        """By the tokens in a writing pass: its median time, and the number of the last such pass."""
        self._passes = 0

    def record_reading(self, tokens: int, seconds: float) -> None:
        self._rates[1 << tokens.bit_length() - 1].append(seconds / tokens)
        self.rate = min(map(min, self._rates.values()))

    def piece(self, least: int, most: int) -> int:
        """How many tokens of prompts to read before the other requests get a turn.

        Where a pass has a high fixed cost, as with experts in RAM, a short piece would save little time.
        """
        size = least
        while 2 * size <= most and self.rate:
            own, doubled = self._rates.get(size), self._rates.get(2 * size)
            rate = min(own) if own else self.rate
            may_pay = own and (not doubled or min(doubled) < _WORTH_DOUBLING * rate)
            if 2 * size * rate > PIECE_SECONDS and not may_pay:
                break
            size *= 2
        return size

    def record_writing(self, tokens: int, seconds: float) -> None:
        self._passes += 1
        if tokens not in self._samples:  # A size's first pass loads its kernels.
            self._samples[tokens] = deque(maxlen=5)
            return
        self._samples[tokens].append(seconds)
        self._seconds[tokens] = median_low(self._samples[tokens]), self._passes
        for size in [size for size, (_, at) in self._seconds.items() if self._passes - at > _MEMORY]:
            del self._seconds[size]
            self._samples[size].clear()

    def writing(self, tokens: int) -> float:
        """The seconds for a writing pass of so many tokens.

        A size that is not timed gets a hopeful figure, so that it is tried where it might pay: no token
        costs less than one of a prompt. With nothing smaller timed, no size is cheaper for its tokens.
        """
        below = max((size for size in self._seconds if size <= tokens), default=0)
        if not below:
            above = min(self._seconds, default=0)
            return tokens * (self._seconds[above][0] / above if above else 1.0)
        seconds = self._seconds[below][0]
        return seconds + (tokens - below) * min(self.rate or seconds, seconds / below * 0.75)
