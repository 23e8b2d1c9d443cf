"""Decides before each pass whether to draft, from which source and how far."""

import time
from collections.abc import Iterable, Sequence

from localagent.engines.decoding.costs import PassCosts
from localagent.engines.decoding.lookup import Lookup
from localagent.engines.decoding.parts import PredictionHead
from localagent.engines.decoding.reply import ReplyWriter

# The chance that a lookup's next token is right, by the length of its match, until experience says more.
# Arguments copy far more often than prose does, so each has its own rates.
_FIRST_GUESS = ((0.0, 0.2, 0.35, 0.5, 0.65, 0.8, 0.94), (0.0, 0.7, 0.8, 0.85, 0.9, 0.9, 0.94))
_BAND = (0, 1, 2, 3, 4, 4, 5, 5, 5, 5, 5, 5, 6)
_DEEPEST_HEAD = 4
_HEAD_RETRY = 64
_MARGIN = 1.03


class _Chance:
    """A running rate that forgets slowly."""

    def __init__(self, prior: float) -> None:
        self.value, self._weight = prior, 4.0

    def record(self, hit: bool) -> None:
        self._weight = min(self._weight + 1, 40.0)
        self.value += (hit - self.value) / self._weight


class Drafter:
    def __init__(self, lookup: Lookup, costs: PassCosts, head: PredictionHead | None, longest: int) -> None:
        self.costs, self.longest = costs, longest
        self._lookup, self._head = lookup, head
        self._chances = [[_Chance(prior) for prior in priors] for priors in _FIRST_GUESS]
        self._due_chance, self._end_chance, self._head_chance = _Chance(0.9), _Chance(0.8), _Chance(0.7)
        self._head_seconds = 0.0
        self._to_score: list[tuple[int, _Chance | None]] = []
        self._since_head = 0
        self._prompt: Sequence[int] | None = None
        self._first_tokens: list[int] = []

    def start(self, prompt: Sequence[int]) -> None:
        """Indexing waits for the first draft, which keeps it off the path to the first token."""
        self._prompt, self._first_tokens, self._to_score = prompt, [], []

    def observe(self, token: int, *, sampled: bool, constrained: bool) -> None:
        """Score the guesses that were or would have been made, so that rates stay current at no cost."""
        if self._prompt is not None:
            self._first_tokens.append(token)
            return
        lookup = self._lookup
        guessed, chance = self._to_score.pop(0) if self._to_score else (-1, None)
        if chance and sampled:
            chance.record(guessed == token)
        if guessed != token:
            self._to_score = []
        # Where the grammar's guess stood in for the lookup's, the lookup is not judged.
        if sampled and lookup.match and chance not in (self._due_chance, self._end_chance):
            self._chance(lookup.match, constrained).record(lookup.next_token == token)
        lookup.add(token)

    def propose(self, certain: Sequence[int], room: int, constrained: ReplyWriter | None) -> list[int]:
        """The tokens worth verifying in the pass that reads `certain`.

        `constrained` is the reply, while a grammar holds it.
        """
        lookup = self._lookup
        if self._prompt is not None and self.longest:
            lookup.start(self._prompt)
            for token in self._first_tokens:
                lookup.add(token)
            self._prompt = None
        self._to_score = []
        most = min(self.longest, room, len(self.costs.table) - 1 - len(certain))
        # A call may have no pass of one token to measure by, and what it copies is nearly sure.
        if most <= 0 or not (self.costs.single or constrained):
            return []
        guess = self._guess(most, constrained)
        speed, count = self._best(len(certain), (chance.value for _, chance in guess), 0.0)
        own = (self._due_chance, self._end_chance)
        self._to_score = [(token, chance if chance in own else None) for token, chance in guess]
        # The head needs the hidden row of the token before, which forced tokens do not have yet.
        if self._head and len(certain) == 1 and self.costs.single:
            chances = (self._head_chance.value for _ in range(min(most, _DEEPEST_HEAD)))
            head_speed, depth = self._best(1, chances, self._head_seconds / self.costs.single)
            self._since_head += 1
            if head_speed > speed:
                return self._ask_head(self._head, certain[0], depth)
            if self._since_head >= _HEAD_RETRY:
                self._ask_head(self._head, certain[0], 1)
        return [token for token, _ in guess[:count]]

    def _guess(self, most: int, reply: ReplyWriter | None) -> list[tuple[int, _Chance]]:
        if reply and (due := reply.due()):
            return [(token, self._due_chance) for token in due[:most]]
        copied, match = self._lookup.guess(most), self._lookup.match
        kept, ending = (reply and copied and reply.word_end(copied)) or (len(copied), [])
        guess = [(token, self._chance(match + at, bool(reply))) for at, token in enumerate(copied[:kept])]
        guess += [(token, self._due_chance if at else self._end_chance) for at, token in enumerate(ending)]
        return guess[:most]

    def _best(self, certain: int, chances: Iterable[float], making: float) -> tuple[float, int]:
        """The most tokens per unit of cost, and the draft length that gives them. No draft gives 1."""
        table = self.costs.table
        best, expected, reach = (_MARGIN, 0), 1.0, 1.0
        for count, chance in enumerate(chances, 1):
            reach *= chance
            if reach < 0.02:
                break
            expected += reach
            extra = max(table[certain + count] - table[certain], 0.0) + making * count
            if (speed := expected / (1 + extra)) > best[0]:
                best = speed, count
        return best

    def _ask_head(self, head: PredictionHead, token: int, depth: int) -> list[int]:
        start = time.perf_counter()
        guesses = head.propose(token, depth)
        self._to_score = [(guess, self._head_chance) for guess in guesses]
        seconds = (time.perf_counter() - start) / depth
        self._head_seconds = (
            min(seconds, 0.8 * self._head_seconds + 0.2 * seconds) if self._head_seconds else seconds
        )
        self._since_head = 0
        return guesses

    def _chance(self, match: int, constrained: bool) -> _Chance:
        return self._chances[constrained][_BAND[min(match, len(_BAND) - 1)]]
