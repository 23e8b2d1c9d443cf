"""Gemma 4's prediction head, which is a GGUF of its own."""

from contextlib import closing, contextmanager

import pytest
from msgspec.structs import replace

from localagent.contracts.messages import Message
from localagent.contracts.placement import Options
from localagent.engine.llama.dry_run import DryRun
from localagent.engine.llama.runner import Runner
from localagent.engine.llama.weights import load_weights
from tests.engine.llama.driving import ask, drift, first_slot, words
from tests.engine.llama.test_decode import eager
from tests.support.runners import cache_place, generate, sealed

OPTIONS = Options(2048, threads=1)


@pytest.fixture
def model(standin):
    return sealed(standin("gemma4"), standin("gemma4-head"))


@contextmanager
def running(model, options=OPTIONS, place=None, eagerly=True):
    with closing(load_weights(model, options)) as weights, closing(Runner(weights, options, place)) as runner:
        if eagerly:
            first_slot(runner).drafter = eager(runner)
        yield runner


@pytest.mark.parametrize("cache_type", ["f16", "q8_0"])
def test_the_head_saves_passes_and_changes_no_output(model, cache_type):
    request, options = ask(words(80), max_tokens=40), replace(OPTIONS, cache_type=cache_type)
    with running(model, replace(options, drafting=False)) as runner:
        assert runner.sequence.head is None
        plain = generate(runner, request)
    with running(model, options) as runner:
        runner.warm_up()
        drafted = generate(runner, request)
        assert drafted.usage.output_tokens > 2 * drafted.usage.forward_passes
        if cache_type == "f16":  # An 8-bit cache rounds enough to tip a choice.
            assert drafted.message.content == plain.message.content
            assert drift(runner) < 0.02


def test_the_head_drafts_after_a_resume(model, tmp_path):
    first, answer = words(200), Message("assistant", "So.")
    with running(model, place=cache_place(tmp_path)) as runner:
        generate(runner, ask(first, session="aa", max_tokens=5))
    with running(model, place=cache_place(tmp_path)) as runner:
        usage = generate(runner, ask(first, answer, "On.", session="aa", max_tokens=40)).usage
    assert usage.cached_tokens > 200 and usage.output_tokens > 2 * usage.forward_passes


def test_the_plan_counts_the_heads_weights_and_no_second_cache(model):
    with closing(DryRun(model)) as whole, closing(DryRun(replace(model, head=None))) as alone:
        more, less = whole.need(OPTIONS), alone.need(OPTIONS)
        off = replace(OPTIONS, drafting=False)
        assert whole.need(off) == alone.need(off)
    assert more.weights_bytes > less.weights_bytes and more.compute_bytes > less.compute_bytes
    assert more.cache_bytes == less.cache_bytes
