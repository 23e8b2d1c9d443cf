"""Requests that run together give what each gives alone, and share what they can."""

import random
from contextlib import contextmanager

import pytest
from msgspec.structs import replace

from localagent.contracts.errors import EngineError, UsageError
from localagent.contracts.events import Progress
from localagent.contracts.generation import Sampling
from localagent.contracts.messages import Message, ReplyTokens
from localagent.engine.decoding.load_costs import LoadCosts
from localagent.engine.decoding.sequence import Feed, TokenSequence, cells_of, checkpoint_bytes, feed_together
from localagent.engine.llama.context import Context
from tests.engine.llama.driving import (
    ask,
    distance,
    emptied,
    fresh_logits,
    is_real,
    on,
    record,
    recording,
    text_of,
    words,
)
from tests.engine.llama.test_separate_head import OPTIONS, running
from tests.support.runners import cache_place, generate, loaded, new_runner, sealed, shared_runner
from tests.support.standins_vision import KIND_FOR, picture, projector

families = on("qwen35-mtp", "gemma4", "hermes")
SYSTEM = Message("system", words(90, "rules"))
SAMPLED = Sampling(temperature=1.0, top_k=20, presence_penalty=0.5, seed=3)
FORM = record(a_long_name_that_is_forced={"enum": ["left", "right"]}, note=text_of(12, minLength=8))


@pytest.fixture
def wide(gguf):
    return emptied(shared_runner(gguf, sequences=4, context=1024))


@pytest.fixture
def fast_card(monkeypatch):
    """Wide passes cost no more than narrow ones, so that there are drafts to take back."""
    monkeypatch.setattr(LoadCosts, "writing", lambda self, tokens: 1000.0)


@pytest.fixture
def passes(monkeypatch):
    """Gains each pass of a main model, as the count of tokens by sequence."""
    seen, decode = [], Context.decode_together

    def noting(context, parts):
        if parts[0].hidden is None:
            seen.append({part.sequence: len(part.tokens) for part in parts})
        return decode(context, parts)

    monkeypatch.setattr(Context, "decode_together", noting)
    return seen


def submit(runner, request, events=None, interrupted=lambda: False):
    return runner.submit(request, ([] if events is None else events).append, interrupted)


def run_until(runner, done):
    for _ in range(5000):
        if done():
            return
        runner.step()
    pytest.fail("the loop makes no progress")


def finish(runner, *tasks):
    run_until(runner, lambda: all(task.ended for task in tasks))
    return [runner.reply(task) for task in tasks]


def together(runner, requests):
    return finish(runner, *(submit(runner, request) for request in requests))


@contextmanager
def checked(runner, tolerance):
    """Gives a list for tasks. Their choices must rest on the logits of a context of their own."""
    with recording() as rows:
        yield (tasks := [])
    reference = Context(runner._weights, replace(runner.options, drafting=False, sequences=1))
    try:
        for task in tasks:
            sequence = TokenSequence(runner._weights, reference)
            sequence.clear()
            # A wrong cache stays wrong, so the last choice and a few others tell.
            for at, logits in list(rows.get(task.reply, {}).items())[::-6][::-1]:
                alone = sequence.feed(task.tokens[len(sequence.tokens) : len(task.prompt.tokens) + at])
                assert distance(logits, alone[0]) < tolerance, (tasks.index(task), at)
    finally:
        reference.close()


def documents(count, length=40, **fields):
    return [ask(SYSTEM, words(length + 3 * at, at), **{"max_tokens": 8} | fields) for at in range(count)]


@on("qwen35-mtp", "gemma4", "hermes", "smollm")
def test_requests_of_every_kind_join_and_leave_and_each_has_its_own_logits(wide, kind, tolerance, fast_card):
    system = Message("system", words(20 if is_real(kind) else 90, "rules"))
    forms = [
        {},
        {"schema": FORM, "max_tokens": 30},
        {"sampling": SAMPLED},
        {"max_tokens": 3},
        {},
        {"think": True},
    ]
    with checked(wide, tolerance) as tasks:
        for at, form in enumerate(forms[: 3 if is_real(kind) else None]):
            tasks.append(submit(wide, ask(system, words(5 + 9 * at, at), **{"max_tokens": 14} | form)))
            wide.step()
        replies = finish(wide, *tasks)
    assert replies[1].message.text.startswith('{"a_long_name_that_is_forced"')


@on("hermes")
def test_a_seed_and_a_stop_string_belong_to_their_own_request(wide, passes):
    requests = [ask("Go.", sampling=replace(SAMPLED, seed=seed), max_tokens=10) for seed in (1, 2, 1)]
    alone = [generate(wide, request).message.text for request in requests]
    requests.append(replace(requests[0], stop=(alone[0][6:9],)))
    passes.clear()
    replies = together(wide, requests)
    assert [reply.message.text for reply in replies] == [*alone, alone[0].partition(alone[0][6:9])[0]]
    assert alone[0] != alone[1] and max(map(len, passes)) == 4


@pytest.mark.parametrize(("kind", "background"), [("qwen35-mtp", True), ("gemma4", False), ("hermes", True)])
def test_a_common_start_is_read_once_though_all_arrive_together(wide, passes, tolerance, background):
    text = words(60, "one document")
    requests = [ask(SYSTEM, f"{text} {words(9, at)}", background=background) for at in range(6)]
    with checked(wide, tolerance) as tasks:
        tasks += [submit(wide, request) for request in requests]
        first, *others = (reply.usage for reply in finish(wide, *tasks))
        read = sum(sum(one.values()) for one in passes)
    assert first.cached_tokens == 0 and all(usage.cached_tokens > 150 for usage in others)
    assert read == sum(usage.prompt_tokens - usage.cached_tokens for usage in (first, *others))


@on("qwen35", "hermes")
def test_replies_share_their_passes_and_each_counts_its_own(wide, passes, monkeypatch):
    monkeypatch.setattr(LoadCosts, "writing", lambda self, tokens: float(tokens**2))
    replies = together(wide, documents(4, max_tokens=12, measuring=True))
    assert passes[-11:] == [dict.fromkeys(range(4), 1)] * 11
    for reply in replies:
        assert (reply.usage.output_tokens, reply.usage.forward_passes, len(reply.timeline.gaps_ms)) == (
            12,
            11,
            11,
        )


@pytest.mark.parametrize("kind", ["qwen35-mtp", "gemma4"])
def test_the_heads_of_several_replies_guess_together(kind, standin, fast_card):
    model = sealed(standin(kind), standin("gemma4-head") if kind == "gemma4" else None)
    with (
        running(model, replace(OPTIONS, sequences=3), eagerly=False) as runner,
        checked(runner, 0.02) as tasks,
    ):
        tasks += [submit(runner, request) for request in documents(3, max_tokens=24)]
        replies = finish(runner, *tasks)
        guessing = runner.sequence.head._own.passes
    assert sum(reply.usage.forward_passes for reply in replies) < 3 * 24 / 2.2
    assert guessing <= 8 * max(reply.usage.forward_passes for reply in replies) + 8


@pytest.mark.parametrize(("kind", "background"), [("qwen35-mtp", False), ("gemma4", False), ("hermes", True)])
def test_a_full_cache_preempts_and_every_reply_is_whole(gguf, tolerance, background, monkeypatch):
    monkeypatch.setattr("localagent.engine.decoding.scheduler._REPLY_CELLS", 1)
    endless = {"type": "string", "minLength": 9000}
    with new_runner(gguf, sequences=3, context=256) as runner, checked(runner, tolerance) as tasks:
        form = {"schema": endless, "max_tokens": 40, "background": background}
        tasks += [submit(runner, request) for request in documents(3, 30, **form)]
        run_until(runner, lambda: any(task.begun and not task.held and not task.ended for task in tasks))
        replies = finish(runner, *tasks)
    assert [reply.usage.output_tokens for reply in replies] == [40] * 3


@families
def test_one_request_gets_the_whole_context_whatever_the_others_hold(wide, tolerance):
    together(wide, documents(4, 150))
    with checked(wide, tolerance) as tasks:
        tasks += [submit(wide, request) for request in documents(3, 100, background=True)]
        run_until(wide, lambda: tasks[1].begun)
        tasks.append(submit(wide, ask(words(980, "long"), max_tokens=16)))
        assert len(tasks[-1].prompt.tokens) > 980
        finish(wide, *tasks)


@on("qwen35", "hermes")
@pytest.mark.parametrize("sequences", [1, 2])
def test_a_person_goes_before_a_bulk_job_that_has_every_sequence(gguf, sequences, passes, tolerance):
    with new_runner(gguf, sequences=sequences) as runner, checked(runner, tolerance) as tasks:
        tasks += [submit(runner, request) for request in documents(3, background=True, max_tokens=30)]
        run_until(runner, lambda: tasks[sequences - 1].passes)
        written, events = [len(task.tokens) for task in tasks], []
        person = submit(runner, ask("Hello.", max_tokens=5), events)
        finish(runner, person)
        assert [len(task.tokens) for task in tasks] == written and Progress("waiting") not in events
        assert [reply.usage.output_tokens for reply in finish(runner, *tasks)] == [30] * 3


@on("hermes")
def test_a_wide_pass_counts_as_several_towards_a_spill_and_a_pause_as_none(wide, fast_card, passes):
    tasks = [submit(wide, ask(f"{at} " + "go on " * 40, max_tokens=60, background=True)) for at in range(4)]
    run_until(wide, lambda: all(task.begun for task in tasks))
    passes.clear()
    wide.step()
    [first], seconds = passes, tasks[0].pass_seconds
    assert (tasks[0].passes, tasks[0].pass_weight) == (1, max(sum(first.values()) / 32, 1))
    finish(wide, submit(wide, ask("Hello.", max_tokens=3)))
    assert (tasks[0].passes, tasks[0].pass_seconds) == (1, seconds)
    for task in tasks:
        task.interrupted = lambda: True
    finish(wide, *tasks)


@on("hermes")
def test_a_long_prompt_is_read_in_pieces_between_which_others_go_on(wide, passes, monkeypatch):
    monkeypatch.setattr(LoadCosts, "piece", lambda self, least, most: least)
    monkeypatch.setattr("localagent.engine.decoding.scheduler.PIECE_SECONDS", 0)
    talker = submit(wide, ask("Go.", schema={"type": "string", "minLength": 9000}, max_tokens=99))
    run_until(wide, lambda: talker.passes)
    long = submit(wide, ask(words(600)))
    run_until(wide, lambda: long.read > 200)
    assert talker.passes > 2 and max(max(one.values()) for one in passes) <= 80
    wide._scheduler._costs.rate = 1.0
    finish(wide, submit(wide, ask("A short one.")))
    assert not long.begun
    finish(wide, long, talker)


@on("qwen35", "hermes")
@pytest.mark.parametrize(("sequences", "stored"), [(1, False), (3, True)])
def test_a_bulk_job_costs_a_session_no_cache_and_leaves_nothing_on_disk(
    gguf, sequences, stored, tmp_path, monkeypatch
):
    monkeypatch.setattr("localagent.engine.decoding.slots._MOST_PARKED_BYTES", 0)
    first = ask(words(300, "chat"), session="aa", stored=stored)
    with new_runner(gguf, cache_place(tmp_path), sequences=sequences, context=1024) as runner:
        reply = generate(runner, first)
        together(runner, documents(5, 200, background=True, session="bb", max_tokens=2))
        later = replace(first, messages=(*first.messages, reply.message, Message("user", "More.")))
        assert generate(runner, later).usage.cached_tokens >= reply.usage.prompt_tokens - 12
    kept = [path.name.rpartition("-")[0] for path in tmp_path.iterdir() if not path.name.startswith("costs")]
    assert kept == ["session-6161"] * stored


@families
def test_sessions_keep_their_own_sequences_and_only_stored_ones_are_saved(gguf, tmp_path, tolerance):
    place = cache_place(tmp_path)
    requests = [
        replace(r, session=name, stored=name != "c") for r, name in zip(documents(3), "abc", strict=True)
    ]
    with new_runner(gguf, place, sequences=3) as runner:
        replies = together(runner, requests)
    assert len(list(tmp_path.glob("session-*"))) == 2
    with new_runner(gguf, place, sequences=2) as runner, checked(runner, tolerance) as tasks:
        for request, reply in zip(requests, replies, strict=True):
            messages = *request.messages, reply.message, Message("user", "More.")
            tasks.append(submit(runner, replace(request, messages=messages, max_tokens=2)))
        cached = [reply.usage.cached_tokens for reply in finish(runner, *tasks)]
    assert [count > 125 for count in cached] == [True, True, False]


@on("qwen35")
def test_the_checkpoints_of_all_sequences_stay_near_one_limit(gguf, monkeypatch):
    with new_runner(gguf, sequences=8, context=2048) as runner:
        requests = [replace(request, session=str(at)) for at, request in enumerate(documents(14, 9))]
        generate(runner, requests[0])
        size = runner.context.state(partial=True).size
        monkeypatch.setattr("localagent.engine.decoding.slots._MOST_CHECKPOINT_BYTES", 4 * size)
        for group in (*([request] for request in requests[1:6]), requests[6:]):
            together(runner, group)
            assert checkpoint_bytes(slot.sequence for slot in runner.slots) <= 5 * size
        assert generate(runner, requests[5]).usage.cached_tokens > 90


@on("qwen35", "hermes")
def test_a_failure_or_a_cancellation_spares_the_rest(wide, tolerance):
    def broken(event):
        if not isinstance(event, Progress):
            raise KeyError

    unknown = Message("assistant", reply_tokens=ReplyTokens(wide.builder.tokens_key(False), (10**7,)))
    with checked(wide, tolerance) as tasks:
        tasks += [submit(wide, request) for request in documents(2, max_tokens=12)]
        failing = wide.submit(ask("Go.", max_tokens=9), broken, lambda: False)
        stopped = submit(wide, ask("On.", max_tokens=99), interrupted=lambda: tasks[0].passes > 2)
        with pytest.raises(UsageError):
            submit(wide, ask("Go.", schema={"type": "string", "pattern": "("}))
        with pytest.raises(EngineError, match="not in the model's vocabulary"):
            submit(wide, ask("Go.", unknown, "On."))
        assert [reply.usage.output_tokens for reply in finish(wide, *tasks)] == [12, 12]
    assert isinstance(failing.error, KeyError) and finish(wide, stopped)[0].finish == "interrupted"


@on("qwen35")
def test_recurrent_state_that_others_have_moved_is_not_taken_back_to_a_wrong_step(wide, tolerance):
    first, idle, last = (slot.sequence for slot in list(wide.slots)[:3])
    feed_together(
        [Feed(one, range(300 + 9 * at, 304 + 9 * at), 1) for at, one in enumerate((first, idle, last))]
    )
    feed_together([Feed(first, range(400, 404), 1), Feed(last, range(500, 504), 1)])
    idle.rewind(2)
    assert distance(idle.feed([600])[0], fresh_logits(wide, idle.tokens)) < tolerance


@on("qwen35-mtp", "gemma4")
def test_pictures_of_several_requests_reach_their_own_sequences(gguf, kind):
    requests = [ask(SYSTEM, Message("user", (picture(seed), "Look.")), max_tokens=3) for seed in (1, 2, 1)]
    with new_runner(gguf, sequences=3) as runner, recording() as rows:
        runner.attach_projector(sealed(gguf, None, projector(KIND_FOR[kind])))
        tasks = [submit(runner, request) for request in requests]
        finish(runner, *tasks)
        for task in tasks:
            finish(runner, alone := submit(emptied(runner), task.request))
            assert distance(rows[task.reply][0], rows[alone.reply][0]) < 0.05


@on("hermes")
def test_a_backend_that_attends_to_idle_cells_keeps_none_beside_a_request_that_is_alone(wide, monkeypatch):
    assert wide.context.skips_other_cells
    monkeypatch.setattr(wide.context, "skips_other_cells", False)
    together(wide, documents(3))
    assert generate(wide, ask(SYSTEM, "Another.")).usage.cached_tokens > 90
    assert sum(bool(slot.sequence.tokens) for slot in wide.slots) == 1


@on("hermes")
def test_the_count_of_cells_is_llama_cpps_own(gguf):
    def fill(sequence, count):
        if count:
            sequence.feed([300] * count, 0)

    draw, weights = random.Random(1), loaded(gguf)
    context = Context(weights, replace(OPTIONS, context=256, sequences=4))
    sequences = [TokenSequence(weights, view) for view in context.views()]
    for _ in range(120):
        one, other = draw.sample(sequences, 2)
        if draw.random() < 0.4:
            one.share(other, draw.randint(0, len(other.tokens)))
        one.rewind(draw.randint(len(one.tokens) // 2, len(one.tokens)))
        free, held = 256 - cells_of(sequences), len(one.tokens)
        if free > 40 or draw.random() < 0.7:
            fill(one, min(free, draw.randint(1, 90)))
            continue
        with pytest.raises(EngineError):
            one.feed([300] * (free + 1), 0)
        fill(one, free)
        one.rewind(held)
    context.close()


@families
def test_a_random_crowd_in_a_small_cache_has_the_right_logits(gguf, kind, tolerance, fast_card):
    draw, talks = random.Random(kind), [[SYSTEM] for _ in range(3)]
    with new_runner(gguf, sequences=3, context=512) as runner, checked(runner, tolerance) as tasks:
        for at in range(12):
            which = draw.randrange(6)
            said = [
                *(talks[which] if which < 3 else [SYSTEM]),
                Message("user", words(draw.randint(1, 60), at)),
            ]
            form = {"schema": FORM} if draw.random() < 0.3 else {}
            form |= {"session": "ab"[which]} if which < 2 else {"background": which > 3}
            tasks.append(submit(runner, ask(*said, max_tokens=draw.randint(9, 25), **form)))
            if which < 3 and len(said) < 6:
                talks[which] = [*said, Message("assistant", "So.")]
            for _ in range(draw.randint(0, 12)):
                runner.step()
        finish(runner, *tasks)
