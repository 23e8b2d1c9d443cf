"""Further sequences get only what is left over."""

from contextlib import closing

import pytest
from msgspec.structs import replace

from localagent.contracts.placement import Facts, Need, Options
from localagent.engine.llama.dry_run import DryRun
from localagent.models.catalog import read_catalog
from localagent.routing.ladder import Policy, decide, way_of, with_sequences_in_ram
from localagent.routing.sizing import Model, sized_by_catalog
from tests.support import outlines
from tests.support.cards import GIB, card, machine
from tests.support.runners import sealed

MIB = 1 << 20
ALONE = 6400
"""MiB, for one sequence with nothing given up."""


def model(each=256, dry_runs=None, **facts):
    def need(options):
        (dry_runs if dry_runs is not None else []).append(options)
        cache = options.context * (64 if options.cache_type == "f16" else 34) << 10
        return Need(4 * GIB, cache + (options.sequences - 1) * each * MIB, options.micro_batch * MIB // 2)

    return Model(lambda: Facts(32, 1 << 18, 4 * GIB, **facts), need)


def plan(mib, parallel=0, sized=None, wanted=None, **policy):
    here = machine(card((mib + 512) * MIB, 8 * GIB))
    return decide(sized or model(), here, Policy(wanted or Options(), parallel=parallel, **policy))


@pytest.mark.parametrize("parallel", [0, 5, 64])
def test_sequences_give_way_first_change_nothing_else_and_take_two_more_dry_runs_at_most(parallel):
    counts = []
    for mib in range(3000, 24_000, 97):
        few, many = [], []
        alone, wide = plan(mib, 1, model(dry_runs=few)), plan(mib, parallel, model(dry_runs=many))
        assert (wide.verdict, replace(wide.options, sequences=1)) == (alone.verdict, alone.options)
        assert len(many) <= len(few) + 2
        counts.append(count := wide.options.sequences)
        assert count == 1 if mib < ALONE else wide.need.total <= mib * MIB
        assert ("parallel gives way" in wide.explanation) == (count < parallel)
    assert counts == sorted(counts) and counts[-1] == (parallel or 16)


def test_a_roomy_card_takes_one_dry_run_and_costly_state_gets_fewer():
    assert plan(12_000, sized=model(dry_runs=(dry_runs := []))).options.sequences == 16
    assert len(dry_runs) == 1
    assert [plan(9000, sized=model(each)).options.sequences for each in (8, 400, 1200, 3000)] == [16, 6, 3, 1]
    assert plan(ALONE + 800, 16).explanation.endswith("; parallel gives way from 16 to 4")


def test_sequences_take_no_second_card_and_not_the_projectors_room():
    cards = machine(card(7700 * MIB, device="A"), card(7 * GIB, device="B"))
    options = decide(model(), cards, Policy(Options(), parallel=16)).options
    assert (options.devices, options.sequences) == (("A",), 4)
    options = plan(ALONE + 4000, sized=model(projector_bytes=3 * GIB)).options
    assert (options.projector_on_gpu, options.sequences) == (True, 4)


def test_sequences_alone_give_way_when_vram_first_runs_out():
    sized = model(projector_bytes=GIB)
    first = plan(20_000, sized=sized).options
    second = plan(20_000, sized=sized, ran_out=frozenset({way_of(first)})).options
    assert (first.sequences, first.projector_on_gpu, second) == (16, True, replace(first, sequences=1))


def test_the_default_is_one_where_more_may_harm_and_onnx_never_has_more():
    unknown = [decide(model(), machine(card(None)), Policy(Options(), parallel=n)) for n in (0, 4)]
    eight_bits = [plan(20_000, n, wanted=Options(cache_type="q8_0")) for n in (0, 4)]
    onnx = [plan(20_000, n, model(divisible=False)) for n in (0, 4)]
    assert [found.options.sequences for found in (*unknown, *eight_bits, *onnx)] == [1, 4, 1, 4, 1, 1]


def test_a_sliding_window_gets_one_by_default_only_on_vulkan(standin):
    def count(backend, sliding, parallel=0):
        here = machine(replace(card(20 * GIB), backend=backend))
        return decide(model(sliding=sliding), here, Policy(Options(), parallel=parallel)).options.sequences

    assert (count("vulkan", True), count("vulkan", True, 4)) == (1, 4)
    assert count("vulkan", False) == count("cuda", True) == 16
    assert [DryRun(sealed(standin(kind))).facts.sliding for kind in ("gemma4", "qwen35")] == [True, False]
    known = {entry.name: sized_by_catalog(entry).facts().sliding for entry in read_catalog()}
    assert not known["qwen3.5-9b"] and all(known[name] for name in known if name.startswith("gemma"))


@pytest.mark.parametrize(
    ("gib", "each", "parallel", "count"),
    [(32, 400, 0, 16), (16, 400, 0, 8), (16, 400, 16, 16), (8, 8, 0, 16), (8, 400, 16, 2), (4, 8, 0, 1)],
)
def test_with_no_card_they_stay_within_the_ram(gib, each, parallel, count):
    sized, here = model(each, dry_runs := []), machine(discrete=False, ram=gib * GIB)
    decision = decide(sized, here, Policy(Options(), parallel=parallel))
    assert not dry_runs
    assert with_sequences_in_ram(sized, decision).options.sequences == count


def test_the_catalog_counts_a_hybrids_sequences_as_the_dry_run_does():
    guess = sized_by_catalog(next(known for known in read_catalog() if known.name == "qwen3.5-9b"))
    with closing(DryRun(outlines.qwen35_9b())) as dry_run:
        wide = plan(10_000, sized=Model(lambda: dry_run.facts, dry_run.need), wanted=Options(threads=1))
    assert 2 < wide.options.sequences < 16
    assert guess.need(wide.options).cache_bytes == pytest.approx(wide.need.cache_bytes, rel=0.02)
