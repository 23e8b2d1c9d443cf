"""The sampler's shortcuts give the distribution that the plain definition does."""

import numpy as np
import pytest

from localagent.contracts.errors import EngineError
from localagent.contracts.generation import Sampling
from localagent.engine.decoding.sampler import Sampler

SIZE = 10_007
"""Large enough for the shortcuts, and a multiple of nothing."""
DRAWS = 500


def made_up(seed=0):
    logits = np.random.default_rng(seed).normal(0, 3, SIZE).astype(np.float32)
    logits[-1] = logits.max() - 0.5
    return logits


def reference(logits, sampling):
    """The tokens that can be drawn, likeliest first, and their probabilities."""
    order = np.argsort(-logits, kind="stable")[: sampling.top_k or None]
    chances = np.exp(logits[order].astype(float) / sampling.temperature)
    chances /= chances.sum()
    kept = (chances.cumsum() - chances < (sampling.top_p or 1)) & (
        chances >= (sampling.min_p or 0) * chances[0]
    )
    return order[kept], chances[kept] / chances[kept].sum()


def bitmask(allowed):
    return np.packbits(np.resize(allowed, SIZE + -SIZE % 32), bitorder="little").tobytes()


class Sweep:
    """Evenly spaced draws, so that counts are exact to within one."""

    def __init__(self):
        self.random = iter((np.arange(DRAWS) + 0.5) / DRAWS).__next__


@pytest.mark.parametrize(
    "sampling",
    [
        Sampling(1.0, 20),
        Sampling(0.7, 20, 0.8),
        Sampling(1.0, 64, 0.95),
        Sampling(2.0, 40, min_p=0.3),
        Sampling(1.5, 500, 0.5, 0.01),
        Sampling(1.0, 0, 0.9),
        Sampling(2.0, 0, 1.0, 0.05),
        Sampling(1.0, 0, 1.0),
    ],
    ids=repr,
)
@pytest.mark.parametrize("share", [None, 0.02, 0.8], ids=["free", "few allowed", "most allowed"])
def test_tokens_are_drawn_as_often_as_the_definition_says(sampling, share):
    logits, sampler = made_up(), Sampler(sampling, (), DRAWS)
    allowed = np.random.default_rng(1).random(SIZE) < (share or 1)
    sampler._random, mask = Sweep(), bitmask(allowed)

    drawn = [
        sampler.masked(logits.copy(), mask) if share else sampler.free(logits.copy()) for _ in range(DRAWS)
    ]

    tokens, chances = reference(np.where(allowed, logits, -np.inf), sampling)
    counts = np.bincount(drawn, minlength=SIZE)
    assert counts[tokens].sum() == DRAWS
    assert np.abs(counts[tokens] - chances * DRAWS).max() <= 1


@pytest.mark.parametrize("sampling", [Sampling(0.7, 0, 0.9), Sampling(1.0, 0), Sampling(1.0, 200)], ids=repr)
def test_most_of_the_vocabulary_is_never_sorted(sampling, monkeypatch):
    sizes, argsort = [0], np.argsort
    monkeypatch.setattr(np, "argsort", lambda row, **how: sizes.append(row.size) or argsort(row, **how))
    sampler = Sampler(sampling, (), 2)
    sampler.free(made_up())
    sampler.masked(made_up(), bitmask(True))
    assert max(sizes) < SIZE / 4


@pytest.mark.parametrize(
    "sampling",
    [
        Sampling(0),
        Sampling(1.0, 1),
        *(s for k in (0, 40) for s in (Sampling(1.0, k, 0.0), Sampling(1.0, k, min_p=1))),
    ],
)
def test_each_way_to_ask_for_the_best_token_gives_it_unless_it_is_banned(sampling):
    for seed in range(5):
        best, second = np.argsort(-made_up(seed))[:2]
        assert Sampler(sampling, (), 1).free(made_up(seed)) == best
        assert Sampler(sampling, [best], 1).free(made_up(seed)) == second


def test_a_seed_repeats_its_draws_and_no_seed_does_not():
    def draws(seed):
        sampler = Sampler(Sampling(2.0, 40, seed=seed), (), 30)
        return [sampler.free(made_up()) for _ in range(30)]

    assert draws(0) == draws(0) != draws(1)
    assert draws(None) != draws(None)


@pytest.mark.parametrize(("presence", "frequency"), [(1.5, 0), (0, 0.3), (0.5, 0.25), (-1, 0.5)])
def test_penalties_follow_the_counts_of_earlier_tokens(presence, frequency):
    sampler = Sampler(Sampling(0, presence_penalty=presence, frequency_penalty=frequency), (), 40)
    logits, counts = made_up(), np.zeros(SIZE)
    for _ in range(40):
        token = sampler.free(logits.copy())
        assert token == np.argmax(logits - presence * (counts > 0) - frequency * counts)
        counts[token] += 1


def test_no_penalty_applies_inside_a_grammar():
    sampler, everything = Sampler(Sampling(0, presence_penalty=50), (), 2), bitmask(True)
    assert sampler.free(made_up()) == sampler.masked(made_up(), everything) != sampler.free(made_up())


@pytest.mark.parametrize("sampling", [Sampling(0), Sampling(1, 40), Sampling(1, 0)], ids=repr)
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_logits_that_are_not_numbers_are_an_error(sampling, value):
    with pytest.raises(EngineError, match="not a number"):
        Sampler(sampling, (), 1).free(np.full(SIZE, value, np.float32))
