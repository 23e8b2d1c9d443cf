"""Requests for models that talk nonsense, and the references that their results are held against."""

import random
from contextlib import closing, contextmanager
from unittest import mock

import numpy as np
import pytest
from msgspec.structs import replace

from localagent.contracts.generation import Request, Sampling
from localagent.contracts.messages import Message, ToolSpec
from localagent.engine.decoding.reply import ReplyWriter
from localagent.engine.decoding.sampler import with_defaults
from localagent.engine.decoding.sequence import TokenSequence
from tests.support import onnx_models
from tests.support.runners import generate
from tests.support.standins import KINDS

GREEDY = Sampling(temperature=0, presence_penalty=0)
DAY = "2026-10-05"
"""Some templates print the date, and a model's words must not change with the day of the test."""
PROBE = [300, 301]


def on(*kinds):
    return pytest.mark.parametrize("kind", kinds)


every_dialect = on("qwen35", "gemma4", "hermes", "harmony", "smollm", "phi-onnx")
every_engine = on(*KINDS, "smollm", *onnx_models.KINDS)


def is_real(kind):
    """SmolLM is slower than the models with random weights, so it gets shorter texts."""
    return kind.startswith("smollm")


def record(required=None, **properties):
    """An object's schema. Every member is required unless `required` lists some."""
    required = list(properties) if required is None else required
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def text_of(most, **more):
    return {"type": "string", "maxLength": most, **more}


READ = ToolSpec("read", "Reads.", record(path=text_of(4)))


def words(count, seed=0):
    """Text of about `count` tokens in any of the vocabularies."""
    common = "the of and to in is that for it with as was on be by at this have from or one had not but"
    return " ".join(random.Random(seed).choices(common.split(), k=count))


def ask(*messages, **fields):
    """A request in which a plain string is a user's message."""
    messages = tuple(Message("user", m) if isinstance(m, str) else m for m in messages)
    return Request(messages, **{"sampling": GREEDY, "max_tokens": 1, "date": DAY} | fields)


def fresh_logits(runner, tokens):
    """The logits after `tokens`, from a context that has read nothing else."""
    with closing(type(runner.context)(runner._weights, replace(runner.options, drafting=False))) as context:
        return TokenSequence(runner._weights, context).feed(tokens)[0].copy()


def distance(first, second):
    return float(np.abs(first - second).max())


@contextmanager
def recording():
    """Gives a dict that gains, for each reply's writer, the logits of its sampled tokens by their index."""
    rows, choose = {}, ReplyWriter.choose

    def noting(writer, logits):
        if not writer.forced:
            rows.setdefault(writer, {})[len(writer.tokens)] = logits.copy()
        return choose(writer, logits)

    with mock.patch.object(ReplyWriter, "choose", noting):
        yield rows


def first_logits(runner, request):
    """The count of cached tokens, and the logits at the end of the prompt."""
    with recording() as rows:
        reply = generate(runner, replace(request, max_tokens=1))
    [logits] = rows.values()
    return reply.usage.cached_tokens, logits[0]


def read(runner, request):
    """Read a prompt. Gives the cached count and the logits' distance from fresh ones."""
    cached, logits = first_logits(runner, request)
    return cached, distance(logits, fresh_logits(runner, runner.builder.build(request).tokens))


def first_slot(runner):
    return next(iter(runner.slots))


def emptied(runner):
    for slot in runner.slots:
        slot.clear()
    runner.slots._parked.clear()
    return runner


def drift(runner):
    """How far the runner's cache is from that of a fresh context that has read the same tokens."""
    logits = runner.sequence.feed(PROBE)[0]
    return distance(logits, fresh_logits(runner, runner.sequence.tokens))


def drive(runner, request, wishes=(), *, ending="", seed=0):
    """A reply written from made-up logits. Gives the writer, its message and what it streamed.

    At each choice the model's favourite is the next of `wishes`, whose strings are tokenised. Once they run
    out its logits are noise. `ending` is the last of the prompt.
    """
    vocabulary, events, noise = runner.vocabulary, [], np.random.default_rng(seed)
    request = replace(request, sampling=with_defaults(request.sampling, lambda key: "", request.think))
    writer = ReplyWriter(
        request, runner.builder.template.dialect, vocabulary, runner._constraint(request), events.append
    )
    wished = (t for wish in wishes for t in (vocabulary.encode(wish) if isinstance(wish, str) else [wish]))
    pool = noise.random(vocabulary.size + 999, np.float32) * 5
    writer.begin(ending, reason_first=request.think)
    while not writer.finish:
        logits = pool
        if not writer.forced:
            logits = pool[noise.integers(999) :][: vocabulary.size].copy()
            # The first tokens are punctuation and single bytes, which stress a grammar most.
            logits[:600] += seed % 2 * 2
            if (token := next(wished, None)) is not None:
                logits[token] = 99
        writer.add(writer.choose(logits))
    return writer, writer.message("key"), events
