"""Decides before each pass whether to draft, from which source and how far."""

import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from operator import mul
from statistics import median_low
from typing import NamedTuple

from localagent.engines.decoding.costs import LARGEST, PassCosts
from localagent.engines.decoding.guessing import Chance, Guesser
from localagent.engines.decoding.lookup import Lookup
from localagent.engines.decoding.parts import PredictionHead
from localagent.engines.decoding.reply import ReplyWriter

_DEEPEST_HEAD = 7
_HEAD_RETRY = 16
_MARGIN = 1.03
# Every size has its own kernels to load and its own cost to learn, so long drafts come in steps.
_DRAFTED_SIZES = (*range(2, 9), *range(12, LARGEST + 1, 4))


class _Plan(NamedTuple):
    """One way to fill the next pass."""

    speed: float
    """Expected tokens for the cost of a one-token pass."""
    cost: float
    length: int
    """Of the draft, with any padding."""
    head_depth: int = 0
    """How many tokens the head guesses; 0 where the lookup does."""


_NO_DRAFT = _Plan(_MARGIN, 1.0, 0)


class _Reluctance:
    """Puts off a change until doing without it has lost as much as it costs."""

    def __init__(self) -> None:
        self._lost = 0.0

    def choose(self, present: _Plan, better: _Plan, price: float) -> _Plan:
        if present is better:
            self._lost /= 2
            return present
        self._lost += present.cost * (1 - present.speed / better.speed)
        if self._lost < price:
            return present
        self._lost = 0.0
        return better


def warm_up_sizes(longest: int) -> list[int]:
    """The passes that ready a GPU: the first of each size loads its kernels, and the later ones are timed."""
    sizes = sorted({1, min(longest + 1, 4), longest + 1})
    # More than eight tokens are read with the kernels for prompts.
    return [12] * (longest < 8) + [size for size in sizes for _ in range(2)] + [1] * 3 * bool(longest)


class Drafter:
    def __init__(self, lookup: Lookup, costs: PassCosts, head: PredictionHead | None, longest: int) -> None:
        self.costs, self.longest = costs, longest
        self._guesser, self._head = Guesser(lookup), head
        self.observe = self._guesser.observe
        # In prose and in a call: of the head's first guess, and of one that rests on its own guess.
        self._head_chances = [(Chance(0.75), Chance(0.65)) for _ in range(2)]
        # By position. The grammar forces all but the first and the last, which may join the tool's name.
        self._opening_chances = defaultdict(lambda: Chance(0.97), {0: Chance(0.7)})
        self._head_seconds = deque([0.0], maxlen=3)
        self._since_head = 0
        self._warming, self._changing = _Reluctance(), _Reluctance()

    def start(self, prompt: Sequence[int]) -> None:
        self._guesser.start(prompt)
        self.costs.interrupt()

    def open(self, certain: Sequence[int], room: int, opening: Sequence[int]) -> list[int]:
        """The draft for the pass that reads the prompt's last tokens. `opening` is how a call would begin."""
        guess = [(token, self._opening_chances[at]) for at, token in enumerate(opening)]
        self._guesser.score(guess)
        # Beyond the table, sizes with the same remainder by four differ alike.
        size = min(len(certain), 16 + len(certain) % 4)
        most = min(self.longest, room, LARGEST - size)
        lengths = [drafted - size for drafted in _DRAFTED_SIZES if 0 < drafted - size <= most]
        plans = self._plans(size, lengths, [chance for _, chance in guess], [])
        return _padded(opening, certain, min([_NO_DRAFT, *plans], key=_fastest_first))

    def propose(self, certain: Sequence[int], room: int, reply: ReplyWriter | None) -> list[int]:
        """The tokens worth verifying in the pass that reads `certain`."""
        most = min(self.longest, room, LARGEST - len(certain))
        constrained = bool(reply and reply.constrained)
        self._guesser.score([])
        # A call may have no pass of one token to measure by, and what it copies is nearly sure.
        if most <= 0 or not (self.costs.single or constrained):
            return []
        guess = self._guesser.guess(most, reply)
        # The head needs the hidden row of the token before, which forced tokens do not have yet.
        head = self._head if len(certain) == 1 and self.costs.single else None
        first, later = self._head_chances[constrained]
        head_chances = [first, *[later] * (min(most, _DEEPEST_HEAD) - 1)] if head else []
        plan = self._choose(len(certain), most, [chance for _, chance in guess], head_chances)
        self._since_head += 1
        if head and plan.head_depth:
            return _padded(self._ask_head(head, certain[0], head_chances[: plan.head_depth]), certain, plan)
        if head and not plan.length and self._since_head >= _HEAD_RETRY:
            self._ask_head(head, certain[0], head_chances[:2])
        return _padded([token for token, _ in guess], certain, plan)

    def _choose(self, certain: int, most: int, lookup: list[Chance], head: list[Chance]) -> _Plan:
        """The fastest plan, unless a size that is new, or other than the last, is not yet worth its price."""
        kept = self.costs.last - certain
        if not (lookup or head or kept) and certain == 1:
            return _NO_DRAFT
        lengths = {size - certain for size in _DRAFTED_SIZES if 0 < size - certain <= most}
        if not lookup:  # Padding alone pays only up to the next multiple of four.
            lengths = {length for length in lengths if length <= max(len(head), 3)}
        if 0 < kept <= most:
            lengths.add(kept)
        plans = [_NO_DRAFT, *self._plans(certain, lengths, lookup, head)]
        plans.sort(key=_fastest_first)
        best, warm = plans[0], self.costs.warm
        if best.length and certain + best.length not in warm:
            tried = next(plan for plan in plans if not plan.length or certain + plan.length in warm)
            best = self._warming.choose(tried, best, self.costs.novelty)
        same = next((plan for plan in plans if plan.length == kept), best)
        return self._changing.choose(same, best, self.costs.change)

    def _plans(
        self, certain: int, lengths: Iterable[int], lookup: list[Chance], head: list[Chance]
    ) -> Iterator[_Plan]:
        table, copied, predicted = self.costs.table, _expected(lookup), _expected(head)
        making = median_low(self._head_seconds) / self.costs.single if head else 0.0
        for length in lengths:
            # The certain tokens are read in any case, so only what the draft adds is counted against it.
            cost = max(1 + table[certain + length] - table[certain], 0.25)
            yield _Plan(copied[min(length, len(lookup))] / cost, cost, length)
            if length <= len(head) + 3 or certain + length == self.costs.last:
                for depth in range(1, min(length, len(head)) + 1):
                    whole = cost + making * depth
                    yield _Plan(predicted[depth] / whole, whole, length, depth)

    def _ask_head(self, head: PredictionHead, token: int, chances: list[Chance]) -> list[int]:
        start = time.perf_counter()
        if guesses := head.propose(token, len(chances)):
            self._head_seconds.append((time.perf_counter() - start) / len(guesses))
            self._guesser.score(list(zip(guesses, chances, strict=True)))
        self._since_head = 0
        return guesses


def _fastest_first(plan: _Plan) -> tuple[float, int]:
    return -plan.speed, plan.length


def _padded(guess: Sequence[int], certain: Sequence[int], plan: _Plan) -> list[int]:
    """Any token will do to fill a pass up to a size that is cheaper."""
    return [*guess, *[certain[-1]] * plan.length][: plan.length]


def _expected(chances: list[Chance]) -> list[float]:
    """The tokens that a pass gives, by the length of its draft."""
    return list(accumulate(accumulate((chance.value for chance in chances), mul), initial=1.0))
