"""Turns the recorded replies into rules: after these tokens at these distances, write that token."""

import random
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from benchmarks.gpu.recordings import recordings

WINDOW = 31
"""How many of the last tokens a rule can see. That reaches from a call's arguments back into the request."""
HEAD_RATES = {"calls": 0.95, "rewrite": 0.95, "prose": 0.75, "extract": 0.95}
"""How often the head is right. Users report about this for code and prose in llama.cpp's PR 22673."""
_TURN = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"


@dataclass(frozen=True)
class Rule:
    after: dict[int, int]
    """Tokens by their distance. The newest is at 0."""
    token: int
    guess: int
    """What the head says in its place."""


def make_rules(encode: Callable[[str], list[int]]) -> list[Rule]:
    """At each place in a reply, exactly one of them holds."""
    chance, places, turn = random.Random(0), {}, encode(_TURN)
    for recording in recordings():
        prompt = encode(f"<|im_start|>user\n{recording.ask.user}{_TURN}")
        reply = encode(f"{recording.reply}<|im_end|>")
        # The system message differs between programs, so no rule may look that far back.
        tokens = [-1] * WINDOW + prompt + reply
        unprompted = [-1] * (len(tokens) - len(turn) - len(reply)) + turn + reply
        written = range(len(tokens) - len(reply), len(tokens))
        missed = chance.sample(written, round(len(reply) * (1 - HEAD_RATES[recording.workload])))
        for at in written:
            token = guess = tokens[at]
            if at in missed:
                guess = chance.choice([other for other in reply[:-1] if other != token])
            # Each program words an extraction its own way, so only its first token goes by the prompt.
            known = unprompted if recording.workload == "extract" and at > written[0] else tokens
            window = tuple(reversed(known[at - WINDOW : at]))
            if places.setdefault(window, (token, guess))[0] != token:
                raise ValueError(f"Two replies part after the same {WINDOW} tokens: {recording.reply!r}")
    windows = np.array(list(places))
    return [Rule(_telling(windows, index), *said) for index, said in enumerate(places.values())]


def _telling(windows: np.ndarray, index: int) -> dict[int, int]:
    """A few tokens that no other window has all of. The fewer they are, the more rounding a rule bears."""
    own, others, after = windows[index], np.delete(windows, index, 0), {}
    distance = 0
    while True:
        after[distance] = int(own[distance])
        if not len(others := others[(others[:, distance] == own[distance]) | (others[:, distance] < 0)]):
            return after
        ruled_out = ((others != own) & (others >= 0) & (own >= 0)).sum(0)
        if not ruled_out.any():
            raise ValueError("Two requests are too short to be told apart.")
        distance = int(ruled_out.argmax())
