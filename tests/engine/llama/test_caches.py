"""Conformance: whatever is kept of earlier work, the logits are those of a fresh context."""

import itertools

import pytest
from msgspec.structs import replace

from localagent.contracts.errors import ContextOverflowError
from localagent.contracts.events import Progress
from localagent.contracts.messages import Call, Message
from tests.engine.llama.driving import (
    READ,
    ask,
    distance,
    drift,
    every_engine,
    fresh_logits,
    is_real,
    on,
    read,
    record,
    text_of,
    words,
)
from tests.support.runners import cache_place, generate, new_runner
from tests.support.standins import KINDS

ONNX = ("phi-onnx", "optimum-onnx")
standins = on(*KINDS, *ONNX)
SYSTEM = Message("system", words(40, "rules"))
OPENING = 12
"""More tokens than any of the templates needs to hand the turn to the assistant."""


@pytest.fixture
def long(kind):
    """Text longer than the sliding window and, where reading is quick, than a batch."""
    return lambda seed: words(30 if is_real(kind) else 600, seed)


@every_engine
def test_a_cache_of_other_text_is_outside_the_tolerance(runner, tolerance):
    right, wrong = (runner.builder.build(ask(words(20, seed) + " " + words(20))).tokens for seed in (1, 2))
    assert distance(fresh_logits(runner, right), fresh_logits(runner, wrong)) > max(0.1, 2 * tolerance)


@every_engine
def test_a_prompt_that_changes_its_end_or_is_repeated_gives_fresh_logits(runner, tolerance, long):
    start = SYSTEM, long("A"), Message("assistant", "B")
    before, changed = ask(*start, "C"), ask(*start, "D")
    generate(runner, replace(before, max_tokens=10))
    prompt = runner.builder.build(changed)

    cached, error = read(runner, changed)
    assert cached >= prompt.fixed and error < tolerance
    cached, error = read(runner, changed)
    assert cached >= len(prompt.tokens) - OPENING and error < tolerance


@standins
def test_greedy_output_after_a_changed_prompt_is_a_fresh_contexts(runner):
    def output(text):
        return generate(runner, ask(text, max_tokens=6)).message

    fresh = output("A B D")
    runner.sequence.clear()
    assert [output(text) for text in ("A B C", "A B D", "A B D")][1:] == [fresh, fresh]


@standins
@pytest.mark.parametrize("cache_type", ["f16", "q8_0"])
def test_a_checkpoint_far_behind_is_restored(gguf, cache_type, tolerance, long, tmp_path):
    """On the way the sliding window passes over every cell, and the session goes through the disk."""
    first, place = ask(SYSTEM, long("A"), session="aa"), cache_place(tmp_path)
    with new_runner(gguf, place, cache_type=cache_type) as runner:
        length = generate(runner, first).usage.prompt_tokens
        runner.sequence.feed(runner.vocabulary.encode(long("detour")))
    with new_runner(gguf, place, cache_type=cache_type) as runner:
        cached, error = read(runner, ask(*first.messages, Message("assistant", "B"), "C", session="aa"))
    assert cached >= length - OPENING
    assert error < tolerance


@pytest.mark.parametrize(
    ("kind", "checks"), [*itertools.product(KINDS, [0, 25]), ("smollm", 400), *((kind, 1) for kind in ONNX)]
)
def test_a_prompt_that_was_interrupted_is_finished_later(runner, kind, tolerance, long, checks):
    """The check runs at each node of the graph, so the pass stops at its start or after some layers."""
    first = ask(SYSTEM, "A")
    second = ask(*first.messages, Message("assistant", "B"), long("C"))
    length = generate(runner, first).usage.prompt_tokens
    count, batches, whole = itertools.count(), [], int(not is_real(kind))

    reply = generate(runner, second, batches, lambda: len(batches) > whole and next(count) >= checks)

    assert (reply.finish, reply.usage.output_tokens) == ("interrupted", 0)
    cached, error = read(runner, second)
    assert cached >= length - OPENING and error < tolerance


@every_engine
def test_a_new_process_resumes_a_session_from_disk(gguf, kind, tolerance, tmp_path):
    first = ask(
        SYSTEM,
        words({"smollm": 30, "smollm-onnx": 30, "qwen35": 3000}.get(kind, 600)),
        session="aa",
        max_tokens=5,
    )
    with new_runner(gguf, cache_place(tmp_path)) as runner:
        reply = generate(runner, first)
    with new_runner(gguf, cache_place(tmp_path)) as runner:
        cached, error = read(
            runner, replace(first, messages=(*first.messages, reply.message, Message("user", "B")))
        )
        assert cached >= 0.98 * reply.usage.prompt_tokens and error < tolerance

        other = ask(SYSTEM, "Another session.", session="bb")
        cached, error = read(runner, other)
        assert cached >= runner.builder.build(other).fixed > 40 and error < tolerance


def steps(runner, think, keep_ids):
    """Two calls, an answer, a new question, and so on. Yields each step's usage."""
    messages = [SYSTEM, Message("user", words(20, "task"))]
    for turn, calling in enumerate([True, True, False, True, False, False]):
        form = {"tool_choice": "required", "parallel_calls": False}
        form = form if calling else {"tool_choice": "none", "schema": record(answer=text_of(4))}
        reply = generate(
            runner, ask(*messages, tools=(READ,), think=think, think_budget=4, max_tokens=99, **form)
        )
        assert reply.finish == "stop" and reply.message.reply_tokens
        yield reply.usage
        messages.append(reply.message if keep_ids else replace(reply.message, reply_tokens=None))
        text = words(40 if runner.sequence.forgets else 2, turn)
        messages.append(
            Message("tool", text, call_id=reply.message.calls[0].id) if calling else Message("user", text)
        )


@pytest.mark.parametrize(
    ("kind", "think"),
    [*itertools.product(KINDS, [False, True]), *itertools.product(["smollm", "smollm-onnx", *ONNX], [False])],
)
def test_no_step_and_no_new_turn_reads_a_token_twice(runner, tolerance, think):
    for before, after in itertools.pairwise(steps(runner, think, keep_ids=True)):
        assert after.cached_tokens >= before.prompt_tokens
    assert drift(runner) < tolerance


@on("qwen35", "gemma4", "hermes", "harmony")
@pytest.mark.parametrize("think", [False, True])
def test_history_without_ids_is_read_again_only_from_the_turn_that_is_rewritten(runner, tolerance, think):
    usage = list(steps(runner, think, keep_ids=False))
    # A new question, at steps 3 and 5, lets a template rewrite everything since the question before.
    for step, unchanged in {1: 0, 2: 1, 3: 0, 4: 3, 5: 3}.items():
        assert usage[step].cached_tokens >= usage[unchanged].prompt_tokens - OPENING, step
    assert drift(runner) < tolerance


@on("qwen35", "gemma4")
def test_a_template_that_drops_reasoning_does_not_cost_the_long_instructions(runner, tolerance):
    messages, usage = [Message("system", words(3000))], []
    for turn in range(3):
        messages.append(Message("user", words(10, turn)))
        usage.append(generate(runner, ask(*messages, think=True, max_tokens=8)).usage)
        messages.append(Message("assistant", "Done.", reasoning=words(10)))
    assert all(
        step.prompt_tokens > 3000 and step.prompt_tokens - step.cached_tokens < 40 for step in usage[1:]
    )
    assert drift(runner) < tolerance


@on("qwen35", "gemma4")
def test_a_long_task_keeps_the_checkpoint_before_its_first_step(runner, tolerance):
    messages = [SYSTEM, Message("user", words(100))]
    length = generate(runner, ask(*messages)).usage.prompt_tokens
    for step in range(12):
        call = Call(str(step), "read", {"path": "a"})
        messages += [Message("assistant", "", "Why.", (call,)), Message("tool", words(9), call_id=call.id)]
        generate(runner, ask(*messages))
    cached, error = read(runner, ask(*messages[:2], Message("assistant", "Rewritten."), "Next."))
    assert cached >= length - OPENING and error < tolerance


@standins
def test_conversations_without_a_session_take_turns_without_being_read_again(runner, tolerance):
    """All begin with the same words, as the requests of one editor do."""
    conversations = [[SYSTEM, Message("user", f"{words(30)} {words(300, name)}")] for name in "ABC"]
    lengths = [0, 0, 0]
    for which in (0, 1, 0, 1, 2, 0, 1, 2):
        reply = generate(runner, ask(*conversations[which], max_tokens=3))
        assert reply.usage.cached_tokens >= lengths[which] - OPENING
        lengths[which] = reply.usage.prompt_tokens
        conversations[which] += [reply.message, Message("user", words(5))]
    assert drift(runner) < tolerance


@on("qwen35", "gemma4", "hermes", *ONNX)
def test_a_prepared_prefix_is_not_read_again(runner, tolerance):
    request = ask(SYSTEM, "The task.", tools=(READ,))
    task = runner.prepare(request, lambda: False)
    while not task.ended:
        runner.step()
    assert runner.prepare(request, lambda: False) is None
    cached, error = read(runner, request)
    assert cached == runner.builder.build(request).fixed > 40 and error < tolerance


@on("qwen35-mtp", "gemma4", "hermes", *ONNX)
def test_a_reply_may_fill_the_context_to_its_last_token(gguf):
    with new_runner(gguf, context=256) as runner:
        reply = generate(runner, ask(words(190), max_tokens=999))
    assert (reply.finish, reply.usage.prompt_tokens + reply.usage.output_tokens) == ("length", 256)


@on("hermes", "phi-onnx")
def test_a_prompt_that_does_not_fit_is_refused_and_nothing_is_read(gguf):
    request = ask(f"The locker code is 4417\n{words(5000)}\nWhat is the code?", tools=(READ,), max_tokens=64)
    with new_runner(gguf, context=1024) as runner:
        fit, events = runner.measure(request), []
        with pytest.raises(
            ContextOverflowError, match=f"{fit.prompt_tokens:,} tokens.*1,024.*raise --context"
        ):
            generate(runner, request, events)
        assert not runner.sequence.tokens and Progress("writing") not in events
        assert fit.prompt_tokens > runner.measure(replace(request, tools=())).prompt_tokens > 5000
        assert fit.limit == 1024 - 64


@on("qwen35", "gemma4", "hermes")
@pytest.mark.parametrize("stored", [True, False])
def test_a_question_beside_a_session_costs_it_no_cache_and_is_not_kept(runner, tolerance, stored):
    task = [Message("system", words(100)), Message("user", words(400, "task"))]
    aside = [Message("system", words(300, "labels")), Message("user", words(20, "which"))]
    first = generate(runner, ask(*task, session="s", stored=stored))
    question = ask(*aside, session="s", stored=stored, aside=True)
    generate(runner, question)
    assert len(runner.sequence.tokens) <= (fixed := runner.builder.build(question).fixed)
    later = generate(runner, ask(*task, first.message, Message("user", "More."), session="s", stored=stored))
    assert later.usage.cached_tokens >= first.usage.prompt_tokens - OPENING and drift(runner) < tolerance
    assert generate(runner, question).usage.cached_tokens >= fixed
