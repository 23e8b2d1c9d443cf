import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from localagent.engines.decoding.costs import PassCosts
from localagent.engines.decoding.drafting import Drafter
from localagent.engines.decoding.lookup import Lookup


def piece(token):
    """Tokens from 1,000 on are the words below them, after a space."""
    return b" " * (token >= 1000) + b"%d" % (token % 1000)


def after(prompt, output):
    lookup = Lookup(piece)
    lookup.start(prompt)
    for token in output:
        lookup.add(token)
    return lookup


def test_the_longest_match_wins_over_the_latest():
    assert after([1, 2, 3, 4, 5, 9, 3, 7, 8], [1, 2, 3]).guess(2) == [4, 5]


def test_a_copy_goes_on_in_its_own_line_after_a_change():
    lines = [token for line in range(20) for token in (100 + line, 1, 2, 3, 4, 200 + line)]
    assert after(lines, [*lines[:14], 99, 3]).guess(2) == [4, 202]


def test_a_word_matches_with_or_without_its_space():
    assert after([7, 1005, 6, 8], [5]).guess(2) == [6, 8]


@given(*[st.lists(st.integers(0, 4), max_size=30)] * 3)
def test_an_index_that_is_cut_back_guesses_as_a_new_one_does(first, second, output):
    reused = after(first, output)
    reused.start(second)
    for token in output:
        reused.add(token)
    assert reused.guess(5) == after(second, output).guess(5)


def simulate(cost, prompt, output):
    """The time that `output` takes where a pass of n tokens costs `cost(n)`, and the passes."""
    drafter = Drafter(Lookup(piece), PassCosts(), None, 23)
    drafter.start(prompt)
    at = spent = passes = 0
    draft = []
    while True:
        for guessed in [*draft, None]:
            drafter.observe(output[at], sampled=True, constrained=False)
            at += 1
            if at == len(output):
                return spent, passes
            if guessed != output[at - 1]:
                break
        draft = drafter.propose(output[at - 1 : at], len(output) - at - 1, None)
        drafter.costs.record(1 + len(draft), cost(1 + len(draft)))
        spent, passes = spent + cost(1 + len(draft)), passes + 1


MACHINES = {
    "gpu": lambda n: 1 + 0.02 * (n - 1),
    "cpu": lambda n: 1 + 0.45 * (n - 1),
    "no gain from batching": lambda n: n,
}
DOCUMENT = list(range(400))
MISLEADING = [(7 * at * at + at // 3) % 23 for at in range(1500)]


@pytest.mark.parametrize("machine", MACHINES)
def test_drafting_does_not_lose_on_text_that_only_looks_repeated(machine):
    output = random.Random(0).choices(range(12), k=1500)
    assert simulate(MACHINES[machine], MISLEADING, output)[0] <= 1.03 * len(output)


def test_drafts_are_as_long_as_the_machine_makes_worthwhile():
    (gpu, gpu_passes), (cpu, cpu_passes), (flat, _) = (
        simulate(cost, DOCUMENT, DOCUMENT) for cost in MACHINES.values()
    )
    assert gpu_passes < cpu_passes
    assert gpu < 0.12 * len(DOCUMENT)
    assert cpu < 0.55 * len(DOCUMENT)
    assert flat <= len(DOCUMENT)


def test_costs_are_kept_for_the_next_process_and_a_damaged_record_is_ignored():
    costs = PassCosts()
    for size, seconds in ((1, 0.1), (4, 0.15), (5, 0.3)):
        costs.record(size, seconds)
    assert PassCosts(costs.dump()).table[4:6] == pytest.approx([1.5, 3.0])
    assert PassCosts(b"[1, ").single == 0


def test_one_slow_pass_does_not_rule_a_size_out_for_good():
    costs = PassCosts()
    for size, seconds in ((1, 0.1), (2, 0.11), (8, 5.0)):
        costs.record(size, seconds)
    assert costs.table[8] >= 8
    for _ in range(3100):
        costs.record(1, 0.1)
    assert costs.table[8] < 3
