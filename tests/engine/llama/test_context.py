"""What a context takes from the machine, and what a warm-up leaves behind."""

import ctypes
from contextlib import closing

import numpy as np
import psutil
import pytest

from localagent.contracts.placement import Options
from localagent.engine.llama import buffers
from localagent.engine.llama import context as threads
from localagent.engine.llama.context import Context
from localagent.engine.llama.dry_run import DryRun
from tests.engine.llama.driving import ask, drift, on, words
from tests.support.runners import generate, loaded, new_runner, sealed


@on("qwen35-mtp")
def test_a_model_and_its_head_share_one_pool_of_threads_that_ends_with_them(gguf, monkeypatch):
    attached, closed = [], []
    attach, close = threads.ThreadPool.attach, threads.ThreadPool.close
    monkeypatch.setattr(threads.ThreadPool, "attach", lambda *args: (attached.append(args[0]), attach(*args)))
    monkeypatch.setattr(threads.ThreadPool, "close", lambda pool: (closed.append(pool), close(pool)))
    with new_runner(gguf, threads=2) as runner:
        generate(runner, ask("Hello", max_tokens=3))
        running = {thread.id for thread in psutil.Process().threads()}
        assert generate(runner, ask("Again", max_tokens=3)).usage.output_tokens == 3
        assert {thread.id for thread in psutil.Process().threads()} <= running
        assert not closed
    assert attached == closed * 2 and len(closed) == 1


@on("qwen35")
def test_short_drafts_halve_the_copies_of_recurrent_state(gguf):
    ways = [Options(256, drafting=False), Options(256, short_drafts=True), Options(256)]
    with closing(DryRun(sealed(gguf))) as dry_run:
        none, short, long = (dry_run.need(options).cache_bytes for options in ways)
    assert (long - none) / (short - none) == pytest.approx(7 / 3, rel=0.1)
    with closing(Context(loaded(gguf), ways[1])) as context:
        context.decode(range(300, 304), 0, 4)
        assert context.longest_draft == 3 and context.remove_from(1)


@pytest.mark.linux("only Linux drops pages on request")
@on("smollm")
def test_a_cache_in_ram_takes_memory_only_as_it_fills(gguf):
    weights, before = loaded(gguf), psutil.Process().memory_info().rss
    with closing(Context(weights, Options(8192, threads=1))):
        assert psutil.Process().memory_info().rss - before < 60 << 20, "the cache has 180 MiB"


@pytest.mark.linux("only Linux drops pages on request")
@pytest.mark.parametrize("size", [64, 5000, 3 << 20])
@pytest.mark.parametrize("value", [0, 7])
def test_a_lazy_clear_reaches_every_byte_of_its_buffer_and_no_other(size, value):
    memory = np.full(size + 8192, 255, np.uint8)
    start = 4096 + -(memory.ctypes.data + 4096) % 64
    wrap = buffers.ggml("ggml-base", "ggml_backend_cpu_buffer_from_ptr", *[ctypes.c_void_p] * 3)
    buffer = wrap(memory.ctypes.data + start, size)
    buffers._clear(buffer, value)
    buffers.ggml("ggml-base", "ggml_backend_buffer_free", None, ctypes.c_void_p)(buffer)
    assert (memory[start : start + size] == value).all() and (memory == 255).sum() == 8192


@on("qwen35-mtp", "gemma4", "hermes")
@pytest.mark.parametrize("drafting", [True, False])
def test_a_warm_up_times_passes_and_changes_no_answer(gguf, drafting, tolerance):
    request = ask(words(20), max_tokens=6)
    with new_runner(gguf, drafting=drafting) as runner:
        expected = generate(runner, request).message.content
    with new_runner(gguf, drafting=drafting) as runner:
        runner.warm_up()
        assert runner.costs.single and not runner.sequence.tokens
        assert generate(runner, request).message.content == expected
        assert drift(runner) < tolerance


@on("qwen35-mtp", "hermes")
def test_rows_that_only_keep_a_gpus_pass_even_are_not_handed_back(gguf, tolerance):
    with closing(Context(loaded(gguf), Options(256, threads=1))) as context:
        context.expose_hidden(outputs_only=True)
        expected = context.decode(range(300, 306), 0, 2).copy()
        context.clear()
        context._even_rows = 8
        assert np.allclose(context.decode(range(300, 306), 0, 2), expected, atol=tolerance)


def test_a_sequence_id_changes_neither_the_logits_nor_the_saved_state(gguf):
    def run(sequence):
        with closing(Context(loaded(gguf), Options(256, threads=1, sequences=1 + sequence))) as first:
            context = first.views()[sequence]
            context.decode([5, 6, 7], 0, 1)
            state = context.state()
            context.clear()
            assert context.set_state(state) and context.end == 3
            return context.decode([8], 3, 1).copy()

    np.testing.assert_allclose(run(1), run(0), atol=1e-4)
