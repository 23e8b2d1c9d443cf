"""The GPU check's made-up model: its shape, its blocks, and that a real engine makes it recite."""

import json

import gguf
import numpy as np
import pytest

from benchmarks.gpu.kquants import Matrix
from benchmarks.gpu.reciter import SHAPES, Weights, write_reciter
from benchmarks.gpu.recordings import recordings
from benchmarks.gpu.rules import HEAD_RATES, Rule
from benchmarks.gpu.speed import strays
from benchmarks.peers.crowds import SCHEMA
from benchmarks.peers.invoices import invoice
from benchmarks.peers.results import Answer, Sample
from benchmarks.peers.usual import USUAL
from localagent.contracts.generation import Request, Sampling
from localagent.contracts.messages import Message
from tests.support.downloads import cached, llama_source, source_of
from tests.support.runners import generate, new_runner

Kind = gguf.GGMLQuantizationType


@pytest.mark.parametrize("kind", [Kind.Q4_K, Kind.Q6_K], ids=lambda kind: kind.name)
def test_a_matrix_reads_back_exact_where_set_and_with_its_gain_elsewhere(kind):
    random, matrix = np.random.default_rng(5), Matrix(kind, 4200, 512, gain=3)
    rows, columns, picks = (
        random.integers(-1, 2, (20, 40)),
        random.integers(-1, 2, (3, 256)),
        np.arange(4200) % 3,
    )
    matrix.set_columns(columns, 2, picks)
    matrix.set_rows(4090, rows, 0.5)
    data = np.concatenate([chunk.view(np.uint8) for chunk in matrix.chunks(random)])
    values = gguf.dequantize(data, kind)
    assert data.size == matrix.size
    assert np.array_equal(values[4090:4110], np.pad(rows / 2, ((0, 0), (0, 472))))
    assert np.array_equal(values[:4090, :256], 2 * columns[picks[:4090]])
    assert values[:4090, 256:].std() == pytest.approx(3 / 512**0.5, rel=0.02)


def test_the_default_size_is_that_of_the_real_9b():
    tensors = Weights(SHAPES["9b"], [Rule({0: 1}, 2, 2)], 3).tensors
    matrices = {name: tensor for name, tensor in tensors.items() if isinstance(tensor, Matrix)}
    trunk = sum(m.rows * m.columns for name, m in matrices.items() if not name.startswith("blk.32."))
    assert round(trunk / 1e9, 2) == 8.95
    # The published Q4_K_M with a head has 5.87 GB.
    assert sum(matrix.size for matrix in matrices.values()) == pytest.approx(5.87e9, rel=0.03)


def test_every_timed_request_has_a_recording_that_is_not_a_plain_copy():
    replies = {recording.ask.user: recording.reply for recording in recordings()}
    for asks in (USUAL.trial, *map(USUAL.round, range(3))):
        for ask in (*asks["calls"], *asks["rewrite"], *asks["prose"]):
            assert replies[ask.user] not in ask.user


@pytest.mark.parametrize(
    ("text", "tokens", "is_recited"),
    [
        ("The keeper climbed", 100, True),
        ("The keeper climbed", 3, False),
        ("The cat", 100, False),
        ("", 100, False),
    ],
)
def test_only_the_recorded_text_counts_for_speed(text, tokens, is_recited):
    assert strays(Sample("any", "prose", 1, (Answer(text, 1, 1, 9, tokens),))) == (
        [] if is_recited else [text]
    )


@pytest.fixture(scope="module")
def reciter():
    models = llama_source() / "models"
    recipe = models, source_of("benchmarks.gpu.reciter")
    return cached("reciter.gguf", recipe, lambda path: write_reciter(path, "small", models))


@pytest.mark.parametrize("workload", HEAD_RATES)
def test_it_recites_and_its_head_is_right_as_often_as_is_said(reciter, workload):
    recording = [one for one in recordings() if one.workload == workload][-1]
    with new_runner(reciter) as runner:
        prompt = runner.builder.build(Request((Message("user", recording.ask.user),), think=False)).tokens
        reply = [*runner.vocabulary.encode(recording.reply), runner.vocabulary.markers["<|im_end|>"]]
        logits, guesses = [runner.sequence.feed(prompt, outputs=1).copy()], []
        for token in reply[:-1]:
            guesses += runner.sequence.head.propose(token, 1)
            logits.append(runner.sequence.feed([token], outputs=1).copy())
    assert np.isfinite(logits).all() and [row.argmax() for row in logits] == reply
    assert np.equal(guesses, reply[1:]).mean() == pytest.approx(HEAD_RATES[workload], abs=0.03)


def test_it_gives_an_invoices_fields_under_a_schema_however_the_prompt_is_worded(reciter):
    one = invoice(7, 1, same_fields=True)
    asked = (Message("user", "Total: 12. Give the fields."),)
    with new_runner(reciter) as runner:
        reply = generate(runner, Request(asked, schema=SCHEMA, sampling=Sampling(0), max_tokens=80))
    assert one.right(json.loads(reply.message.text)) == 4
