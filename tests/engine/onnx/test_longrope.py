"""LongRoPE graphs that switch by position. The reference is one whole pass through the unchanged file."""

import json
from contextlib import closing

import numpy as np
import onnx
import pytest
from msgspec.structs import replace
from onnx import TensorProto, helper, numpy_helper

from localagent.contracts.messages import Message
from localagent.engine.decoding.protocols import AbortedError
from localagent.engine.onnx.context import Context, zeros
from localagent.engine.onnx.native import api
from localagent.engine.onnx.runner import Runner
from localagent.engine.onnx.sizing import BATCH
from localagent.engine.onnx.weights import load_weights
from tests.engine.llama.driving import ask, distance, words
from tests.support.directml import ON_GPU
from tests.support.onnx_models import copy_of
from tests.support.runners import cache_place, generate, loaded, sealed

SHORT = 300
ON_CPU = replace(ON_GPU, devices=())
TOKENS = np.random.default_rng(3).integers(300, 40_000, 400).tolist()
CLOSE = 0.1
everywhere = pytest.mark.parametrize("options", [ON_CPU, ON_GPU], ids=["cpu", "directml"])
pytestmark = pytest.mark.usefixtures("smollm_folder", "gpu")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """As onnxruntime-genai exports it: one table for both ways, and a shift of the positions."""
    path = copy_of("phi-onnx", tmp_path_factory.mktemp("longrope") / "copy")
    model = onnx.load(path)
    graph = model.graph
    rotations = [node for node in graph.node if node.op_type == "RotaryEmbedding"]
    for table in (tensor for tensor in graph.initializer if tensor.name in rotations[0].input[2:]):
        rows = numpy_helper.to_array(table)
        both = np.concatenate([rows[:SHORT], rows[np.arange(len(rows)) // 4]])
        table.CopyFrom(numpy_helper.from_array(both, table.name))
    graph.initializer.append(numpy_helper.from_array(np.array(SHORT, np.int64), "short"))
    switch = [
        helper.make_node("ReduceMax", ["position_ids"], ["last"], keepdims=0),
        helper.make_node("GreaterOrEqual", ["last", "short"], ["is_long"]),
        helper.make_node("Cast", ["is_long"], ["factor"], to=TensorProto.INT64),
        helper.make_node("Mul", ["factor", "short"], ["shift"]),
        helper.make_node("Add", ["shift", "position_ids"], ["shifted"]),
    ]
    for node in rotations:
        node.input[1] = "shifted"
    for node in reversed(switch):
        graph.node.insert(0, node)
    onnx.save(model, path)
    (path.parent / "config.json").write_text(json.dumps({"original_max_position_embeddings": SHORT}))
    return path


@pytest.fixture(scope="module")
def whole(path):
    session, cache = api.InferenceSession(path, None, ["CPUExecutionProvider"]), loaded(path).signature.cache

    def last_logits(tokens):
        inputs = dict(zip((part.past for part in cache), zeros(cache, 0), strict=True))
        rows = {"input_ids": tokens, "attention_mask": [1] * len(tokens), "position_ids": range(len(tokens))}
        inputs |= {name: np.array([row], np.int64) for name, row in rows.items()}
        return session.run(["logits"], inputs)[0][0, -1].astype(np.float32)

    return last_logits


def opened(path, options, place=None):
    return closing(Runner(load_weights(sealed(path), options), options, place))


def drift(runner, whole):
    return distance(runner.sequence.feed([300])[0], whole(runner.sequence.tokens))


def test_keys_of_both_kinds_in_one_cache_give_other_logits(path, whole):
    context = Context(loaded(path), ON_CPU)
    context.decode(TOKENS[:SHORT], 0, 0)
    assert (
        distance(context.decode(TOKENS[SHORT : SHORT + 1], SHORT, 1), whole(TOKENS[: SHORT + 1])) > 3 * CLOSE
    )


@everywhere
def test_the_logits_are_right_at_each_step_up_across_the_switch_and_back_down(path, whole, options):
    with opened(path, options) as runner:
        sequence = runner.sequence
        for _ in range(2):
            sequence.rewind(SHORT - 3)
            sequence.feed(TOKENS[len(sequence.tokens) : SHORT - 2])
            for end in range(SHORT - 1, SHORT + 3):
                before = runner.context.passes
                assert distance(sequence.feed(TOKENS[end - 1 : end])[0], whole(TOKENS[:end])) < CLOSE
                assert runner.context.passes - before == 1 or end == SHORT + 1


@everywhere
def test_a_long_sequence_that_is_cut_below_the_switch_can_grow_long_again(path, whole, options):
    with opened(path, options) as runner:
        runner.sequence.feed(TOKENS)
        runner.sequence.rewind(SHORT - 5)
        logits = runner.sequence.feed(TOKENS[:20])[0]
        assert distance(logits, whole(runner.sequence.tokens)) < CLOSE


def test_a_draft_across_the_switch_has_the_rows_of_single_tokens(path, whole):
    with opened(path, ON_CPU) as runner:
        runner.sequence.feed(TOKENS[:100])
        assert runner.sequence.draft_room(1) > 0
        runner.sequence.feed(TOKENS[100 : SHORT - 2])
        assert runner.sequence.draft_room(1) == 0
        rows = runner.sequence.feed(TOKENS[SHORT - 2 : SHORT + 2], outputs=4)
        assert runner.sequence.draft_room(1) > 0
    for end, row in zip(range(SHORT - 1, SHORT + 3), rows, strict=True):
        assert distance(row, whole(TOKENS[:end])) < CLOSE


def test_a_reply_across_the_switch_is_the_same_on_directml_and_goes_on_replaying(path, gpu):
    replies = []
    for options in (ON_CPU, ON_GPU):
        with opened(path, options) as runner:
            spare = SHORT - 5 - runner.measure(ask(words(200))).prompt_tokens
            replies.append(generate(runner, ask(words(200 + spare), max_tokens=12)))
    assert replies[0].message == replies[1].message and replies[1].usage.prompt_tokens == SHORT - 5
    assert [(done.tokens, done.how) for done in gpu.passes[-11:]] == [
        *[(1, "replayed")] * 5,
        (SHORT + 1, "plain"),
        *[(1, "replayed")] * 5,
    ]


@everywhere
def test_prompts_on_either_side_share_no_keys_and_a_long_one_is_read_once(path, whole, options):
    with opened(path, options) as runner:
        for count, reused in ((230, False), (240, True), (280, False), (290, True), (240, False)):
            usage = generate(runner, ask(words(count))).usage
            assert (usage.prompt_tokens > SHORT) == (count > 240)
            assert bool(usage.cached_tokens) == reused
            assert drift(runner, whole) < CLOSE


def test_the_cpu_reads_a_long_prompt_once_and_in_batches(path):
    with opened(path, ON_CPU) as runner:
        before, length = runner.context.passes, generate(runner, ask(words(400))).usage.prompt_tokens
        assert runner.context.passes - before == -(-length // BATCH)


@pytest.mark.parametrize(
    ("first", "second", "reused"), [(230, 240, True), (230, 330, False), (330, 340, True), (330, 230, False)]
)
def test_a_saved_session_serves_only_its_own_side(path, whole, tmp_path, first, second, reused):
    for count in (first, second):
        with opened(path, ON_CPU, cache_place(tmp_path)) as runner:
            cached = generate(runner, ask(words(count), session="aa")).usage.cached_tokens
            assert drift(runner, whole) < CLOSE
    assert bool(cached) == reused


def test_each_side_has_a_saved_prefix_of_its_own(path, whole, tmp_path):
    system, cached = Message("system", words(100, 5)), []
    for count in (330, 20, 340, 30):
        with opened(path, ON_CPU, cache_place(tmp_path)) as runner:
            cached.append(generate(runner, ask(system, words(count, count))).usage.cached_tokens >= 100)
            assert drift(runner, whole) < CLOSE
    assert cached == [False, False, True, True]


@pytest.mark.parametrize(("held", "kept"), [(SHORT, SHORT), (SHORT + 20, SHORT - 20)], ids=["up", "down"])
def test_a_restored_state_can_cross(path, whole, held, kept):
    with opened(path, ON_CPU) as runner:
        runner.sequence.feed(TOKENS[:held])
        runner.sequence.rewind(kept)
        snapshot = runner.sequence.snapshot()
    with opened(path, ON_CPU) as runner:
        assert not runner.context.set_state(snapshot.state[:-1])
        runner.sequence.restore(snapshot)
        assert runner.sequence.tokens == TOKENS[:kept] and drift(runner, whole) < CLOSE


@everywhere
def test_an_interrupted_crossing_leaves_no_keys_in_use(path, whole, options):
    with opened(path, options) as runner:
        runner.sequence.feed(TOKENS[: SHORT - 1])
        with pytest.raises(AbortedError), runner.context.aborting(lambda: True):
            runner.sequence.feed(TOKENS[:20])
        assert runner.sequence.tokens == []
        runner.sequence.feed(TOKENS[:20])
        assert drift(runner, whole) < CLOSE
