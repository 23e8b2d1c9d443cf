"""Drafts and pieces of prompts under load, on the simulated machines of the drafting tests."""

from types import SimpleNamespace

import pytest

from localagent.engine.decoding.costs import PassCosts
from localagent.engine.decoding.drafting import Drafter
from localagent.engine.decoding.joint_drafting import JointDrafter, Offer
from localagent.engine.decoding.load_costs import LoadCosts
from localagent.engine.decoding.lookup import Lookup
from localagent.prompt.builder import shared_length
from tests.engine.test_drafting import MACHINES, Clock, piece, text_of

TOKENS = 1500


def simulate(name, kind, width, most):
    """The tokens that `width` replies have written, and the clock."""
    text, machine, costs = text_of(kind), MACHINES[name], LoadCosts()
    clock, first = Clock(machine, 0), Drafter(Lookup(piece), PassCosts(), None, 23)
    clock.warm_up(23, first.costs)
    costs.record_reading(64, machine.steady(64) / 1000)
    joint, places = JointDrafter(first.costs, costs), [100 * at for at in range(width)]
    drafters = [first.sibling(Lookup(piece), None) for _ in places]
    for drafter, at in zip(drafters, places, strict=True):
        drafter.start([*text.prompt[:2400], *text.output[: at + 1]])
    written = 0
    while written < TOKENS:
        tasks = [
            SimpleNamespace(slot=SimpleNamespace(drafter=one), tokens=[text.output[at]], read=0, reply=None)
            for one, at in zip(drafters, places, strict=True)
        ]
        length, drafts = joint.propose([Offer(task, most) for task in tasks], most)
        assert {len(draft) for draft in drafts} == {length - 1}
        costs.record_writing(width * length, clock.run(width * length))
        for which, draft in enumerate(drafts):
            ahead = text.output[places[which] + 1 :][:length]
            for token in ahead[: shared_length(draft, ahead) + 1]:
                drafters[which].observe(token, sampled=True, constrained=False)
                places[which] += 1
                written += 1
    return written, clock


def gain(name, kind, width):
    (drafted, with_drafts), (plain, without) = (simulate(name, kind, width, most) for most in (8, 1))
    return drafted / with_drafts.now / (plain / without.now)


@pytest.mark.parametrize("width", [4, 16])
@pytest.mark.parametrize("kind", ["prose", "mixed"])
def test_drafts_cost_a_busy_cpu_little(kind, width):
    assert gain("cpu", kind, width) > 0.93


def test_a_card_drafts_for_several_replies_that_copy():
    assert gain("3060", "rewrite", 4) > 1.5


@pytest.mark.parametrize(
    ("fixed", "each", "expected"),
    [(0.005, 0.0001, 512), (0.06, 0.017, 64), (1.5, 0.001, 512), (0.02, 0.001, 128)],
    ids=["card", "cpu", "experts in RAM", "slow card"],
)
def test_a_piece_is_as_long_as_is_quick_unless_short_ones_save_no_time(fixed, each, expected):
    costs = LoadCosts()
    for _ in range(8):
        size = costs.piece(64, 512)
        costs.record_reading(size, fixed + each * size)
    assert size == expected
