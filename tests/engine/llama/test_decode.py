"""Forced and drafted tokens save passes and change nothing else."""

import random

import numpy as np
import pytest
from msgspec.structs import replace

from localagent.contracts.generation import Request, Sampling
from localagent.contracts.messages import Message, ToolSpec
from localagent.engine.decoding.costs import PassCosts
from localagent.engine.decoding.drafting import Drafter
from localagent.engine.decoding.lookup import Lookup
from localagent.engine.decoding.reply import Constraint, ReplyWriter
from tests.engine.llama.driving import (
    GREEDY,
    READ,
    ask,
    distance,
    drift,
    every_dialect,
    every_engine,
    first_slot,
    is_real,
    on,
    record,
    text_of,
    words,
)
from tests.support.runners import cache_place, generate, new_runner, shared_runner

ROW = record(
    side={"enum": ["left", "right"]}, a_long_name_that_takes_many_tokens_to_spell={"enum": ["x", "y"]}
)
ROWS = {"type": "array", "minItems": 4, "maxItems": 4, "items": ROW}
MARKS = {"type": "string", "pattern": "^([abc] ){10}$"}
TABLE = ToolSpec("table", "Fills.", record(note=text_of(40, minLength=30), rows=ROWS, marks=MARKS))
SAMPLED = Sampling(temperature=1.0, top_k=20, top_p=0.95, presence_penalty=0.5, seed=7)


class FlatCosts(PassCosts):
    """A machine on which a long pass costs no more than a short one, as on a fast card."""

    single, table = 1000.0, (0.0, *[1.0] * 40)

    def record(self, size, seconds):
        pass


class Oracle:
    """A drafter that knows the reply, and is wrong about one token in five."""

    def __init__(self, tokens, longest):
        self.tokens, self.longest, self.costs = tokens, longest, FlatCosts()
        self.at, self.random = 0, random.Random(0)

    def start(self, prompt):
        pass

    def open(self, certain, room, opening):
        return self.propose(certain, room, None)

    def observe(self, token, **_):
        self.at += 1

    def propose(self, certain, room, reply):
        right = self.tokens[self.at : self.at + min(room, self.longest)]
        return [token if self.random.random() < 0.8 else 300 for token in right]


def eager(runner):
    return Drafter(
        Lookup(runner.vocabulary.piece), FlatCosts(), runner.sequence.head, runner.context.longest_draft
    )


@pytest.fixture
def write(runner, monkeypatch):
    """Generates with a drafter. Gives the reply, its tokens, and the logits of those that were sampled."""
    choose = ReplyWriter.choose

    def run(request, drafter, replayed=None):
        tokens, rows = [], {}

        def recording(self, logits):
            if not self.forced:
                logits = replayed[len(tokens)].copy() if replayed else logits
                rows[len(tokens)] = logits.copy()
            tokens.append(choose(self, logits))
            return tokens[-1]

        monkeypatch.setattr(ReplyWriter, "choose", recording)
        monkeypatch.setattr(first_slot(runner), "drafter", drafter)
        return generate(runner, request), tokens, rows

    return run


def assert_same_output(write, request, plain, drafted, tolerance):
    """Equal tokens, unless rounding tips a choice: then a plain decode of the same logits must agree."""
    (_, expected, plain_rows), (_, tokens, rows) = plain, drafted
    shared = next(
        (at for at, pair in enumerate(zip(expected, tokens, strict=False)) if len(set(pair)) > 1), None
    )
    for at in (at for at in rows if shared is None or at <= shared):
        assert distance(rows[at], plain_rows[at]) < tolerance
    assert tokens == (expected if shared is None else write(request, Oracle([], 0), rows)[1])


@pytest.mark.parametrize("sampling", [GREEDY, SAMPLED], ids=["greedy", "sampled"])
@every_engine
def test_drafts_that_are_taken_back_leave_prose_and_cache_as_they_were(
    runner, kind, write, sampling, tolerance
):
    # The reply crosses the end of the sliding window.
    count, topic = (12, "") if is_real(kind) else (30, words(30))
    request = ask(f"Tell a long story. {topic}", sampling=sampling, max_tokens=count)
    plain = write(request, Oracle([], 0))
    oracle = Oracle(plain[1], runner.context.longest_draft)

    drafted = write(request, oracle)

    assert_same_output(write, request, plain, drafted, tolerance)
    assert plain[0].usage.forward_passes == count - 1 > drafted[0].usage.forward_passes
    assert oracle.longest == runner.context.longest_draft
    assert drift(runner) < tolerance


@on("qwen35", "qwen35moe", "qwen35-mtp", "gemma4", "hermes", "harmony", "optimum-onnx")
@pytest.mark.parametrize("sampling", [GREEDY, SAMPLED], ids=["greedy", "sampled"])
def test_drafts_after_forced_tokens_leave_a_call_as_it_was(runner, write, sampling, tolerance):
    request = ask("Go.", tools=(TABLE,), tool_choice="required", parallel_calls=False)
    request = replace(request, sampling=sampling, max_tokens=400)
    plain = write(request, Oracle([], 0))

    for drafter in (eager(runner), Oracle(plain[1], runner.context.longest_draft)):
        drafted = write(request, drafter)
        assert_same_output(write, request, plain, drafted, tolerance)
        assert drafted[0].usage.forward_passes < plain[0].usage.forward_passes
        assert drafter.longest == runner.context.longest_draft, "a draft could not be taken back"
    assert drift(runner) < tolerance


@on("qwen35")
def test_a_model_that_cannot_take_a_draft_back_recovers_and_stops_drafting(
    runner, write, tolerance, monkeypatch
):
    request = ask(words(20), max_tokens=40)
    plain, oracle = write(request, Oracle([], 0)), Oracle([300] * 40, 7)
    remove_from, length = runner.context.remove_from, plain[0].usage.prompt_tokens
    monkeypatch.setattr(runner.context, "remove_from", lambda at: at < length and remove_from(at))
    drafted = write(request, oracle)
    assert_same_output(write, request, plain, drafted, tolerance)
    assert oracle.longest == 0


@every_dialect
def test_forced_tokens_take_no_passes_of_their_own(write):
    tool = replace(
        READ, name="read_the_one_file", parameters=record(the_only_path={"const": "docs/a file.txt"})
    )
    request = ask("Go.", tools=(tool,), tool_choice="required", parallel_calls=False, max_tokens=99)
    reply, _, _ = write(request, Oracle([], 0))
    assert reply.message.calls[0].arguments == {"the_only_path": "docs/a file.txt"}
    assert reply.usage.output_tokens >= 3 * reply.usage.forward_passes


@on("qwen35", "gemma4", "hermes", "harmony")
def test_arguments_in_their_usual_order_take_no_more_passes_than_if_that_were_forced(runner, monkeypatch):
    text, dialect = {"type": "string"}, runner.builder.template.dialect
    tool = ToolSpec("edit", "", record(["path", "old", "new"], path=text, old=text, new=text, all=text))
    request = ask("Edit conf/app.ini now.", tools=(tool,), parallel_calls=False, max_tokens=400)
    choose, free = ReplyWriter.choose, runner._constraint(request)

    def passes(constraint, arguments):
        script = runner.vocabulary.encode(dialect.write("edit", arguments))

        def scripted(self, logits):
            if not self.forced:
                logits = np.zeros_like(logits)
                logits[script[len(self.tokens)]] = 9
            return choose(self, logits)

        monkeypatch.setattr(ReplyWriter, "choose", scripted)
        monkeypatch.setattr(runner, "_constraint", lambda request: constraint)
        monkeypatch.setattr(first_slot(runner), "drafter", eager(runner))
        reply = generate(runner, request)
        assert reply.message.calls[0].arguments == arguments
        return reply.usage.forward_passes

    # A key takes up a draft's room, so a copy that is longer than a draft can take one pass more.
    for old, new in (("port=80", "port=8080"), (words(45), "x y")):
        arguments = {"path": "conf/app.ini", "old": old, "new": new}
        assert passes(free, arguments) <= passes(Constraint(free.usual, free.usual, False), arguments)
    assert passes(free, {"new": "b", "all": "c", "old": "a", "path": "conf/app.ini"})


@on("smollm", "smollm-onnx")
def test_text_that_is_copied_from_the_prompt_takes_few_passes(runner, write):
    text = "The ferry to Lindau leaves at nine, stops twice on the way, and is back before the shops close."
    reply, _, _ = write(ask(f"Repeat this sentence exactly:\n{text}", max_tokens=40), eager(runner))
    assert text[10:] in reply.message.content
    assert reply.usage.output_tokens >= 3 * reply.usage.forward_passes


@on("hermes", "gemma4", "qwen35")
def test_a_draft_in_the_prompts_own_pass_saves_one_and_leaves_no_trace(runner, write, tolerance):
    request = ask(words(700), max_tokens=3)
    plain = write(request, Oracle([], 0))
    for opening, passes in ((plain[1][:2], 0), ([300, 300], 2)):
        drafter = Oracle([], 2)
        drafter.propose = lambda certain, room, reply: []
        drafter.open = lambda certain, room, _, opening=opening: opening[:room]
        drafted = write(request, drafter)
        assert_same_output(write, request, plain, drafted, tolerance)
        assert drafted[0].usage.forward_passes == passes or runner._weights.recurrent
        assert drift(runner) < tolerance


@pytest.mark.parametrize("kind", ["hermes", "qwen35", "gemma4", "harmony"])
@pytest.mark.parametrize("path", ["Übersicht/März_2031.xlsx", "scans/beleg-77.pdf"])
def test_a_word_of_the_prompt_is_drafted_whole_from_its_first_token_in_a_call(standin, kind, path):
    runner = shared_runner(standin(kind))
    dialect, encode = runner.builder.template.dialect, runner.vocabulary.encode
    request = ask(
        f"Öffne {path}, bitte.", tools=(ToolSpec("read", "", record(path=text_of(99))),), max_tokens=99
    )
    reply = ReplyWriter(request, dialect, runner.vocabulary, runner._constraint(request), lambda event: None)
    call, drafter = encode(dialect.write("read", {"path": path})), eager(runner)
    assert len(reply.opening()) > 1 and dialect.write("read", {}).encode().startswith(
        reply.text_of(reply.opening())
    )
    drafter.start(runner.builder.build(request).tokens)
    while not (reply.first_word and not reply.due() and not reply.forced):
        logits = np.zeros(runner.vocabulary.size, np.float32)
        logits[call[len(reply.tokens)]] = 9
        reply.add(reply.choose(logits))
        drafter.observe(reply.tokens[-1], sampled=True, constrained=True)
    drafter.longest = 23
    drafted = reply.first_word + reply.text_of(drafter.propose(reply.tokens[-1:], 23, reply))
    assert drafted.startswith(path.encode()[:18])


@on("qwen35-mtp")
def test_the_prediction_layer_drafts_well_also_after_a_rewind_and_a_resume(gguf, tmp_path, tolerance):
    """Random text repeats nothing, so only the layer can save a pass."""

    def tokens_a_pass(*messages):
        first_slot(runner).drafter = eager(runner)
        usage = generate(runner, ask(*messages, max_tokens=80, session="aa")).usage
        assert usage.cached_tokens >= 600 * (len(messages) > 1)
        return usage.output_tokens / usage.forward_passes

    first, answer = words(600), Message("assistant", "So.")
    with new_runner(gguf, cache_place(tmp_path)) as runner:
        rates = [tokens_a_pass(first), tokens_a_pass(first, answer, "On.")]
    with new_runner(gguf, cache_place(tmp_path)) as runner:
        rates.append(tokens_a_pass(first, answer, "On.", answer, "Further."))
        assert drift(runner) < tolerance
    assert min(rates) > 2.2, "guesses after the first are wrong"


@on("qwen35-mtp")
def test_a_session_saved_without_the_prediction_layer_is_resumed_with_it(gguf, tmp_path, tolerance):
    request = ask(words(100), session="aa", max_tokens=30)
    with new_runner(gguf, cache_place(tmp_path), drafting=False) as runner:
        generate(runner, request)
    with new_runner(gguf, cache_place(tmp_path)) as runner:
        first_slot(runner).drafter = eager(runner)
        usage = generate(runner, request).usage
        assert usage.cached_tokens > 100 and usage.forward_passes < 20
        assert drift(runner) < tolerance


@on("qwen35-mtp", "gemma4", "hermes", "phi-onnx")
def test_an_interrupt_ends_the_reply_at_the_next_pass_and_keeps_the_cache(runner, tolerance, monkeypatch):
    monkeypatch.setattr(first_slot(runner), "drafter", eager(runner))
    events = []
    reply = generate(runner, ask(words(20), max_tokens=999), events, interrupted=lambda: len(events) > 12)
    assert reply.finish == "interrupted" and reply.message.reply_tokens is None
    assert reply.message.content and reply.usage.output_tokens < 40
    assert drift(runner) < tolerance


@pytest.mark.parametrize("kind", ["hermes", "qwen35", "gemma4", "harmony"])
def test_a_copied_path_is_drafted_with_what_closes_it(standin, kind):
    runner = shared_runner(standin(kind))
    dialect, encode = runner.builder.template.dialect, runner.vocabulary.encode
    strings = {"source": {"type": "string"}, "target": {"type": "string"}}
    tool = ToolSpec("move", "", {"type": "object", "properties": strings, "required": list(strings)})
    request = Request((), (tool,), sampling=Sampling(0))
    reply = ReplyWriter(request, dialect, runner.vocabulary, runner._constraint(request), lambda event: None)
    head, _, tail = dialect.write("move", {"source": "scans/b", "target": "PLACE"}).partition("/b")
    for token in encode(head):
        logits = np.zeros(runner.vocabulary.size, np.float32)
        logits[token] = 9
        reply.add(reply.choose(logits))

    kept, ending = reply.word_end(encode("/b into the archive"))
    closing = b"".join(map(runner.vocabulary.piece, ending)).decode()
    assert kept == len(encode("/b"))
    assert closing.startswith(dialect.syntax.string_end)
    assert "target" in closing
    assert tail.startswith(closing)
