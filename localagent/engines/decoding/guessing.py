"""Guesses the next tokens from earlier text and the grammar, with the chance that each is right."""

from collections.abc import Sequence

from localagent.engines.decoding.lookup import Lookup
from localagent.engines.decoding.reply import ReplyWriter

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


class Chance:
    """A running rate that forgets slowly."""

    def __init__(self, prior: float) -> None:
        self.value, self._weight = prior, 4.0

    def record(self, hit: bool) -> None:
        self._weight = min(self._weight + 1, 40.0)
        self.value += (hit - self.value) / self._weight


Guess = list[tuple[int, Chance]]
"""Each token's chance holds where those before it were right."""


class Guesser:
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

    def start(self, prompt: Sequence[int]) -> None:
        """Indexing waits for the first guess, which keeps it off the path to the first token."""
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
            # An earlier call that began alike says what may follow.
            alike = [token for token, _ in guess[: len(due)]] == due
            return [(token, self._due) for token in due] + guess[len(due) :] * alike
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
