"""Speculative decoding: guesses the next tokens, and decides before each pass how many to verify.

Guesses come from earlier text, the prediction head, a prompt word that an argument began, a call's opening
and the usual order of its arguments.
"""

import copy
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from operator import mul
from statistics import median_low
from typing import NamedTuple

from localagent.engine.decoding.costs import LARGEST, PassCosts
from localagent.engine.decoding.lookup import Lookup
from localagent.engine.decoding.protocols import PredictionHead
from localagent.engine.decoding.reply import ReplyWriter

# The chance that a lookup's next token is right, by the length of its match, until experience says more.
# Prose, arguments, and a copy that goes on after a small change each have their own rates.
_FIRST_GUESS = (
    (0.0, 0.2, 0.35, 0.5, 0.65, 0.8, 0.94),
    (0.0, 0.5, 0.7, 0.8, 0.9, 0.9, 0.94),
    (0.45, 0.8, 0.9, 0.94, 0.94, 0.94, 0.94),
)
_BAND = (0, 1, 2, 3, 4, 4, 5, 5, 5, 5, 5, 5, 6)
# The same for the rest of a word, by how many of its bytes an argument has.
_FIRST_WORD_GUESS = (0.4, 0.7, 0.85)
_SURE_MATCH = 12

_DEEPEST_HEAD = 7
_HEAD_RETRY = 16
MARGIN = 1.03
# Every size has its own kernels to load and its own cost to learn, so long drafts come in steps.
_DRAFTED_SIZES = (*range(2, 9), *range(12, LARGEST + 1, 4))


class Chance:
    """A running acceptance rate that forgets slowly."""

    def __init__(self, prior: float) -> None:
        self.value, self._weight = prior, 4.0

    def record(self, hit: bool) -> None:
        self._weight = min(self._weight + 1, 40.0)
        self.value += (hit - self.value) / self._weight


Guess = list[tuple[int, Chance]]
"""Each token's chance holds where those before it were right."""


class Guesser:
    """Guesses the next tokens from earlier text and the grammar, with the chance that each is right."""

    def __init__(self, lookup: Lookup) -> None:
        self._lookup = lookup
        self._copy_chances = [[Chance(prior) for prior in priors] for priors in _FIRST_GUESS]
        self._word_chances = [Chance(prior) for prior in _FIRST_WORD_GUESS]
        self._in_word, self._due = Chance(0.93), Chance(0.95)
        # That an argument ends with its first word: one like a path or a code, and a plain one.
        self._ends = (Chance(0.85), Chance(0.5))
        self._not_lookups = {*self._word_chances, self._in_word, self._due, *self._ends}
        self._to_score: list[tuple[int, Chance | None]] = []
        self._prompt: Sequence[int] | None = None
        self._first_tokens: list[int] = []

    def sibling(self, lookup: Lookup) -> "Guesser":
        """A guesser for another text, which learns its chances together with this one."""
        other = copy.copy(self)
        other._lookup = lookup
        other.start(())
        return other

    def start(self, prompt: Sequence[int]) -> None:
        """Begin a reply.

        Indexing waits for the first guess, which keeps it off the path to the first token.
        """
        self._prompt, self._first_tokens, self._to_score = prompt, [], []

    def score(self, guess: Guess) -> None:
        """Have another source's guess judged as the tokens come, in place of the last one from here."""
        self._to_score = list(guess)

    def observe(self, token: int, *, sampled: bool, constrained: bool) -> None:
        """Score the guesses that were or would have been made, so that rates stay current at no cost."""
        guessed, chance = self._to_score.pop(0) if self._to_score else (-1, None)
        if chance and sampled:
            chance.record(guessed == token)
        if guessed != token:
            self._to_score = []
        if self._prompt is not None:
            self._first_tokens.append(token)
            return
        lookup = self._lookup
        # Where another guess stood in for the lookup's, the lookup is not judged.
        if sampled and (lookup.match or lookup.resumed) and chance not in self._not_lookups:
            self._copy_chance(lookup.match, constrained).record(lookup.next_token == token)
        lookup.add(token)

    def guess(self, most: int, reply: ReplyWriter | None) -> Guess:
        if self._prompt is not None:
            self._lookup.start(self._prompt)
            for token in self._first_tokens:
                self._lookup.add(token)
            self._prompt = None
        guess = self._in_call(most, reply)[:most] if reply and reply.constrained else self._copy(most, False)
        if reply and guess:
            guess = guess[: len(reply.possible([token for token, _ in guess]))]
        self._to_score = [(token, chance if chance in self._not_lookups else None) for token, chance in guess]
        return guess

    def _copy(self, most: int, constrained: bool) -> Guess:
        match, copied = self._lookup.match, self._lookup.guess(most)
        return [(token, self._copy_chance(match + at, constrained)) for at, token in enumerate(copied)]

    def _in_call(self, most: int, reply: ReplyWriter) -> Guess:
        guess = self._copy(most, True)
        if due := reply.due():
            # An earlier call that began alike says what may follow, or else an earlier argument.
            then = guess[len(due) :]
            if [token for token, _ in guess[: len(due)]] != due:
                match, copied = self._lookup.guess_after(due, max(most - len(due), 0))
                then = [(token, self._copy_chance(match + at, True)) for at, token in enumerate(copied)]
            return [(token, self._due) for token in due] + then
        if not (word := reply.first_word):
            return guess
        # A word after a quote is cut into other tokens than after a space, so it is looked up as text.
        rest = self._lookup.after_word(word) if self._lookup.match < _SURE_MATCH else b""
        if rest and (tokens := reply.continuation(rest)):
            first = self._word_chances[min(len(word), len(self._word_chances)) - 1]
            guess = [(token, self._in_word if at else first) for at, token in enumerate(tokens)]
        if not (end := reply.word_end([token for token, _ in guess])):
            return guess
        kept, ending = end
        plain = (word + reply.text_of([token for token, _ in guess[:kept]])).decode(errors="ignore").isalpha()
        return guess[:kept] + [
            (token, self._due if at else self._ends[plain]) for at, token in enumerate(ending)
        ]

    def _copy_chance(self, match: int, constrained: bool) -> Chance:
        return self._copy_chances[2 if self._lookup.resumed else constrained][
            _BAND[min(match, len(_BAND) - 1)]
        ]


class Plan(NamedTuple):
    """One way to fill the next pass."""

    speed: float
    """Expected tokens for the cost of a one-token pass."""
    cost: float
    length: int
    """Of the draft, with any padding."""
    head_depth: int = 0
    """How many tokens the head guesses; 0 where the lookup does."""


_NO_DRAFT = Plan(MARGIN, 1.0, 0)


class Hysteresis:
    """Puts off a change until doing without it has lost as much as it costs."""

    def __init__(self) -> None:
        self._lost = 0.0

    def choose(self, present: Plan, better: Plan, price: float) -> Plan:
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
    """Chooses the source and length of each draft, for the most expected tokens for their cost.

    A draft has at most `longest` tokens. That is fewer on a recurrent model, which keeps a copy of its state
    for each.
    """

    def __init__(self, lookup: Lookup, costs: PassCosts, head: PredictionHead | None, longest: int) -> None:
        self.costs, self.longest = costs, longest
        self._guesser, self.head = Guesser(lookup), head
        self.observe = self._guesser.observe
        # In prose and in a call: of the head's first guess, and of one that rests on its own guess.
        self._head_chances = [(Chance(0.75), Chance(0.65)) for _ in range(2)]
        # By position. The grammar forces all but the first and the last, which may join the tool's name.
        self._opening_chances = defaultdict(lambda: Chance(0.97), {0: Chance(0.7)})
        self._head_seconds = deque([0.0], maxlen=3)
        self._since_head = 0
        self._warming, self._changing = Hysteresis(), Hysteresis()

    def sibling(self, lookup: Lookup, head: PredictionHead | None) -> "Drafter":
        """A drafter for another sequence. They share what they learn, and none of their text."""
        other = copy.copy(self)
        other._guesser, other.head = self._guesser.sibling(lookup), head
        other.observe = other._guesser.observe
        return other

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
        return padded(opening, certain, min([_NO_DRAFT, *plans], key=fastest_first).length)

    def propose(self, certain: Sequence[int], room: int, reply: ReplyWriter | None) -> list[int]:
        """The tokens worth verifying in the pass that reads `certain`."""
        most = min(self.longest, room, LARGEST - len(certain))
        constrained = bool(reply and reply.constrained)
        self._guesser.score([])
        # A call may have no pass of one token to measure by, and what it copies is nearly sure.
        if most <= 0 or not (self.costs.single or constrained):
            return []
        guess, head_chances = self.offer(certain, most, reply)
        head = self.head if head_chances and self.costs.single else None
        head_chances = head_chances if head else []
        plan = self._choose(len(certain), most, [chance for _, chance in guess], head_chances)
        self._since_head += 1
        if head and plan.head_depth:
            return padded(
                self._ask_head(head, certain[0], head_chances[: plan.head_depth]), certain, plan.length
            )
        if head and not plan.length and self._since_head >= _HEAD_RETRY:
            self._ask_head(head, certain[0], head_chances[:2])
        return padded([token for token, _ in guess], certain, plan.length)

    def offer(
        self, certain: Sequence[int], most: int, reply: ReplyWriter | None
    ) -> tuple[Guess, list[Chance]]:
        """The guess from earlier text, and the chances of those that the head could make."""
        guess = self._guesser.guess(most, reply)
        # The head needs the hidden row of the token before, which forced tokens do not have yet.
        if not self.head or len(certain) > 1:
            return guess, []
        first, later = self._head_chances[bool(reply and reply.constrained)]
        return guess, [first, *[later] * (min(most, _DEEPEST_HEAD) - 1)]

    def score(self, guess: Guess) -> None:
        """Have the head's guess judged as the tokens come."""
        self._guesser.score(guess)

    def _choose(self, certain: int, most: int, lookup: list[Chance], head: list[Chance]) -> Plan:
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
        plans.sort(key=fastest_first)
        best, warm = plans[0], self.costs.warm
        if best.length and certain + best.length not in warm:
            tried = next(plan for plan in plans if not plan.length or certain + plan.length in warm)
            best = self._warming.choose(tried, best, self.costs.novelty)
        same = next((plan for plan in plans if plan.length == kept), best)
        return self._changing.choose(same, best, self.costs.change)

    def _plans(
        self, certain: int, lengths: Iterable[int], lookup: list[Chance], head: list[Chance]
    ) -> Iterator[Plan]:
        table, copied, predicted = self.costs.table, expected(lookup), expected(head)
        making = median_low(self._head_seconds) / self.costs.single if head else 0.0
        for length in lengths:
            # The certain tokens are read in any case, so only what the draft adds is counted against it.
            cost = max(1 + table[certain + length] - table[certain], 0.25)
            yield Plan(copied[min(length, len(lookup))] / cost, cost, length)
            if length <= len(head) + 3 or certain + length == self.costs.last:
                for depth in range(1, min(length, len(head)) + 1):
                    whole = cost + making * depth
                    yield Plan(predicted[depth] / whole, whole, length, depth)

    def _ask_head(self, head: PredictionHead, token: int, chances: list[Chance]) -> list[int]:
        start = time.perf_counter()
        if guesses := head.propose(token, len(chances)):
            self._head_seconds.append((time.perf_counter() - start) / len(guesses))
            self._guesser.score(list(zip(guesses, chances, strict=True)))
        self._since_head = 0
        return guesses


def fastest_first(plan: Plan) -> tuple[float, int]:
    return -plan.speed, plan.length


def padded(guess: Sequence[int], certain: Sequence[int], length: int) -> list[int]:
    """The guess at `length`. Any token will do to fill a pass up to a size that is cheaper."""
    return [*guess, *[certain[-1]] * length][:length]


def expected(chances: list[Chance]) -> list[float]:
    """The tokens that a pass gives, by the length of its draft."""
    return list(accumulate(accumulate((chance.value for chance in chances), mul), initial=1.0))
