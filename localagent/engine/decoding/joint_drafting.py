"""Chooses how many tokens each of several replies has in a pass, and drafts to fill that.

All get the same number. Only then does llama.cpp run a recurrent model in one micro-batch, and let each
token attend to its own sequence's cells alone. A reply with more certain tokens keeps the rest for later.
"""

import time
from collections import deque
from collections.abc import Sequence
from statistics import median_low

from localagent.engine.decoding.costs import PassCosts
from localagent.engine.decoding.drafting import MARGIN, Hysteresis, Plan, expected, fastest_first, padded
from localagent.engine.decoding.load_costs import LoadCosts
from localagent.engine.decoding.task import Task

_LENGTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24)


def longest_share(tasks: Sequence[Task], widest: int) -> int:
    """The most tokens that all of `tasks` can have in a pass of at most `widest`."""
    return max(
        min(widest // len(tasks), _LENGTHS[-1], *(t.unread + t.draft_room(t.unread) for t in tasks)), 1
    )


class Offer:
    """What one reply could put in the pass."""

    def __init__(self, task: Task, length: int) -> None:
        self.drafter, self.certain = task.slot.drafter, task.tokens[task.read :]
        most = length - len(self.certain)
        self.guess, self.chances = (
            self.drafter.offer(self.certain, most, task.reply) if most > 0 else ([], [])
        )
        self._copied = expected([chance for _, chance in self.guess])
        self._predicted = expected(self.chances)

    def prefers_head(self, length: int, depth: int) -> bool:
        return bool(self.chances) and self.gain(length, depth) > self.gain(length, 0)

    def gain(self, length: int, depth: int) -> float:
        """How many of `length` tokens are expected to stand, if the head may guess `depth`."""
        if (drafted := length - len(self.certain)) <= 0:
            return length
        copied = self._copied[min(drafted, len(self.guess))]
        return len(self.certain) - 1 + max(copied, self._predicted[min(depth, len(self.chances))])


class JointDrafter:
    def __init__(self, alone: PassCosts, costs: LoadCosts) -> None:
        self._alone, self._costs = alone, costs
        self._head_seconds = deque([0.0], maxlen=3)
        self._changing, self._last = Hysteresis(), (0, 0)

    def interrupt(self) -> None:
        """Call where a pass of another kind has run."""
        self._last = 0, 0

    def propose(self, offers: list[Offer], most: int) -> tuple[int, list[list[int]]]:
        """The tokens for each reply, which are at most `most`, and each one's draft."""
        if most == 1:
            return 1, [[] for _ in offers]
        plan = self._choose(offers, most)
        self._last = len(offers), plan.length
        guesses = {offer: [token for token, _ in offer.guess] for offer in offers}
        if asking := [o for o in offers if plan.head_depth and o.prefers_head(plan.length, plan.head_depth)]:
            guesses |= zip(asking, self._ask_heads(asking, plan.head_depth), strict=True)
        return plan.length, [
            padded(guesses[o], o.certain, max(plan.length - len(o.certain), 0)) for o in offers
        ]

    def _choose(self, offers: list[Offer], most: int) -> Plan:
        """The fastest plan, unless a change of shape is not yet worth its price. Costs are in seconds."""
        width, deepest, plans = len(offers), max(len(offer.chances) for offer in offers), []
        making = median_low(self._head_seconds)
        for length in (length for length in _LENGTHS if length <= most):
            seconds = self._costs.writing(width * length)
            for depth in {0, min(length - 1, deepest)}:
                gain, cost = sum(offer.gain(length, depth) for offer in offers), seconds + making * depth
                plans.append(Plan(gain / cost * (MARGIN if length == 1 else 1), cost, length, depth))
        plans.sort(key=fastest_first)
        same = next((plan for plan in plans if (width, plan.length) == self._last), plans[0])
        return self._changing.choose(same, plans[0], self._alone.change * self._alone.single)

    def _ask_heads(self, offers: list[Offer], depth: int) -> list[list[int]]:
        heads, start = [offer.drafter.head for offer in offers if offer.drafter.head], time.perf_counter()
        guesses = heads[0].propose_together(heads, [offer.certain[0] for offer in offers], depth)
        self._head_seconds.append((time.perf_counter() - start) / depth)
        for offer, tokens in zip(offers, guesses, strict=True):
            offer.drafter.score(list(zip(tokens, offer.chances, strict=False)))
        return guesses
