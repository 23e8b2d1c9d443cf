"""Picks one token from a row of logits, with the settings that the model's makers publish.

Sorting a whole vocabulary takes longer than a GPU's pass, so only tokens that may be drawn are sorted.
"""

import math
import random
from bisect import bisect_left
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate

import numpy as np
from msgspec.structs import asdict
from numpy.typing import NDArray

from localagent.contracts.errors import EngineError
from localagent.contracts.generation import Sampling
from localagent.engine.decoding.protocols import Floats

Ids = NDArray[np.intp]
_GROUP = 512
_FEW = 256
_NEGLIGIBLE = 1e-12

# Where a family names no top_k, llama.cpp's 40 stands in: it bounds the work per token.
_FALLBACK = Sampling(temperature=0.7, top_k=40, top_p=0.95, min_p=0, presence_penalty=0, frequency_penalty=0)
_SMOLLM3, _GEMMA, _GPT_OSS = Sampling(0.6, top_p=0.95), Sampling(1.0, 64, 0.95), Sampling(1.0, top_p=1.0)
_QWEN35_PLAIN = Sampling(0.7, 20, 0.8, presence_penalty=1.5)

# Without thinking, then with it.
_QWEN38 = _QWEN35_PLAIN, Sampling(1.0, 20, 0.95, presence_penalty=0)
# By the start of the GGUF's architecture name.
_PUBLISHED = {
    "qwen35": (_QWEN35_PLAIN, Sampling(1.0, 20, 0.95, presence_penalty=1.5)),
    "qwen3": (Sampling(0.7, 20, 0.8), Sampling(0.6, 20, 0.95)),
    "gemma": (_GEMMA, _GEMMA),
    "gpt-oss": (_GPT_OSS, _GPT_OSS),
    "smollm3": (_SMOLLM3, _SMOLLM3),
}


class Sampler:
    """Samples in the order of the families' own code: penalties, temperature, top-k, top-p, min-p."""

    def __init__(self, sampling: Sampling, banned: Iterable[int], most_tokens: int) -> None:
        self._temperature = sampling.temperature or 0.0
        self.greedy = self._temperature < 1e-4 or sampling.top_k == 1
        self._top_k = 1 if self.greedy else max(sampling.top_k or 0, 0)
        self._top_p = 1.0 if sampling.top_p is None else sampling.top_p
        self._min_p = sampling.min_p or 0.0
        self._presence, self._frequency = sampling.presence_penalty or 0.0, sampling.frequency_penalty or 0.0
        self._random = random.Random(sampling.seed)
        self._banned = np.fromiter(banned, np.intp)
        self._slots: dict[int, int] = {}
        self._seen, self._penalties = np.zeros(most_tokens, np.intp), np.zeros(most_tokens, np.float32)

    def free(self, logits: Floats) -> int:
        """Sample outside a grammar. `logits` is changed."""
        logits.put(self._banned, -np.inf)
        if count := len(self._slots):
            seen = self._seen[:count]
            logits.put(seen, logits.take(seen) - self._penalties[:count])
        token = self._choose(logits)
        if self._presence or self._frequency:
            slot = self._slots.setdefault(token, count)
            self._seen[slot] = token
            self._penalties[slot] += self._frequency + self._presence * (slot == count)
        return token

    def masked(self, logits: Floats, mask: bytes) -> int:
        """Sample among the tokens whose bit is set. No penalty applies: arguments must repeat exactly."""
        count = self._top_k or logits.size
        # Inside a string most tokens are allowed, and the best of those are among the best of all.
        if count <= _FEW and mask.count(0) < len(mask) // 2:
            best = [
                pair
                for pair in _best(logits, count + count // 2 + 4)
                if mask[pair[1] >> 3] >> (pair[1] & 7) & 1
            ]
            if len(best) >= count:
                return self._draw(best[:count])
        bits = np.unpackbits(np.frombuffer(mask, np.uint8), count=logits.size, bitorder="little")
        tokens = bits.view(bool).nonzero()[0]
        return int(tokens[self._choose(logits.take(tokens))])

    def likeliest(self, logits: Floats) -> int:
        return self._draw(_best(logits, 1))

    def _choose(self, logits: Floats) -> int:
        count = min(self._top_k or logits.size, logits.size)
        if count <= _FEW:
            return self._draw(_best(logits, count))
        if count == logits.size:
            return self._draw_from_many(logits)
        tokens = _highest(logits, count)
        return int(tokens[self._draw_from_many(logits.take(tokens))])

    def _draw_from_many(self, logits: Floats) -> int:
        """As `_draw`, for logits in any order."""
        weights = np.exp((logits - logits[self.likeliest(logits)]) / self._temperature)
        total = float(weights.sum())
        # All that are lighter than this weigh less together than top-p leaves out.
        light = (1 - self._top_p) * total / logits.size
        tokens = (weights >= min(max(light, self._min_p, _NEGLIGIBLE), 1)).nonzero()[0]
        if self._top_p < 1:
            tokens = tokens.take(np.argsort(-weights.take(tokens)))
        running = weights.take(tokens).cumsum(dtype=float)
        last = running[: running.searchsorted(self._top_p * total) + 1][-1]
        return int(tokens[running.searchsorted(self._random.random() * last)])

    def _draw(self, best: list[tuple[float, int]]) -> int:
        """Sample among the best tokens.

        For a few dozen numbers, plain Python is quicker than a series of numpy calls.
        """
        if not best or not -math.inf < best[0][0] < math.inf:
            raise EngineError(
                "The model's output is not a number, so its file or the GPU driver is at fault. "
                "Try another quantisation of the model, or update the driver."
            )
        if len(best) == 1:
            return best[0][1]
        top, temperature = best[0][0], self._temperature
        weights = [math.exp((logit - top) / temperature) for logit, _ in best]
        running = list(accumulate(weights))
        last = min(bisect_left(running, self._top_p * running[-1]), len(best) - 1)
        while last and weights[last] < self._min_p:
            last -= 1
        return best[bisect_left(running, self._random.random() * running[last])][1]


def _best(logits: Floats, count: int) -> list[tuple[float, int]]:
    """The `count` highest logits with their ids, highest first. It reads the whole row only once."""
    groups = logits.size // _GROUP
    if count == 1 and logits.size:
        token = int(logits.argmax())
        return [(float(logits[token]), token)]
    if groups <= count:
        tokens = _highest(logits, count)
        tokens = tokens.take(np.argsort(-logits.take(tokens), kind="stable"))
        return list(zip(logits.take(tokens).tolist(), tokens.tolist(), strict=True))
    # The best lie in the groups with the highest maxima, and none is below the lowest of those.
    maxima = np.maximum.reduceat(logits, _group_starts(logits.size))
    chosen = maxima[:groups].argpartition(groups - count)[groups - count :]
    floor, whole = maxima[chosen[0]], groups * _GROUP
    values = logits[:whole].reshape(groups, _GROUP).take(chosen, 0).ravel()
    if whole < logits.size and maxima[groups] >= floor:
        values = np.concatenate((values, logits[whole:]))
    places = (values >= floor).nonzero()[0]
    if places.size > 3 * count:  # Common words have low ids, so the first groups may hold many.
        places = places.take(values.take(places).argpartition(-count)[-count:])
    starts = [*chosen.tolist(), groups]
    ids = [starts[place // _GROUP] * _GROUP + place % _GROUP for place in places.tolist()]
    return sorted(zip(values.take(places).tolist(), ids, strict=True), reverse=True)[:count]


def _highest(logits: Floats, count: int) -> Ids:
    """The ids of the `count` highest logits, in no order."""
    return logits.argpartition(-count)[-count:] if count < logits.size else np.arange(logits.size)


@lru_cache(8)
def _group_starts(size: int) -> Ids:
    return np.arange(0, size, _GROUP)


def with_defaults(
    asked: Sampling, metadata: Callable[[str], str], think: bool, *, qwen38: bool = False
) -> Sampling:
    """Fill in `asked` from the family's settings, then the GGUF's own, then general ones."""
    architecture = metadata("general.architecture")
    published = (pair[think] for name, pair in _PUBLISHED.items() if architecture.startswith(name))
    family = _QWEN38[think] if qwen38 else next(published, Sampling())
    layers = (_FALLBACK, _from_file(metadata), family, asked)
    return Sampling(
        **{key: value for layer in layers for key, value in asdict(layer).items() if value is not None}
    )


def _from_file(metadata: Callable[[str], str]) -> Sampling:
    def number(key: str, most: float) -> float | None:
        with suppress(ValueError):
            if 0 <= (value := float(metadata(f"general.sampling.{key}"))) <= most:
                return value
        return None

    top_k = number("top_k", 1000)
    return Sampling(number("temp", 5), int(top_k) if top_k else None, number("top_p", 1), number("min_p", 1))
