"""Reasoning and its budget, the ways in which a reply ends, and the tokens that a model may not write."""

import json

import numpy as np
import pytest

from localagent.contracts.errors import EngineError
from localagent.contracts.events import Reasoning, Text
from localagent.contracts.generation import Sampling
from localagent.contracts.messages import Message
from localagent.engine.decoding.reply import ReplyWriter
from tests.engine.llama.driving import READ, ask, drive, every_dialect, on, record
from tests.support.runners import generate

native = on("qwen35", "gemma4", "hermes", "harmony")
CALL = {"tools": (READ,), "tool_choice": "required", "parallel_calls": False}


@pytest.fixture
def dialect(runner):
    return runner.builder.template.dialect


@pytest.fixture
def end(runner):
    return runner.vocabulary.markers[runner.vocabulary.eos]


def streamed(events, kind):
    return "".join(event.text for event in events if isinstance(event, kind))


@every_dialect
def test_reasoning_streams_apart_from_the_answer_and_the_ids_are_kept(runner, dialect, end):
    text = (
        f"{dialect.think_open}Why 🦉?{dialect.think_close}{dialect.after_think}{dialect.answer_open}So 試験."
    )
    writer, message, events = drive(runner, ask("Go.", think=True, max_tokens=99), [text, end])
    assert (writer.finish, message.reasoning, message.content) == ("stop", "Why 🦉?", "So 試験.")
    assert (streamed(events, Reasoning), streamed(events, Text)) == ("Why 🦉?", "So 試験.")
    assert list(message.reply_tokens.tokens) == runner.vocabulary.encode(text)


@native
@pytest.mark.parametrize(
    ("fields", "thoughts"),
    [
        ({"think": True, "think_budget": 5, "max_tokens": 60}, 5),
        ({"think": True, "think_budget": 999, "max_tokens": 60}, 45),
        ({"think": False, "max_tokens": 60}, 0),
    ],
    ids=["budget", "three quarters of the reply", "off"],
)
def test_reasoning_is_closed_when_its_budget_is_spent(runner, dialect, fields, thoughts):
    _, message, _ = drive(runner, ask("Go.", **fields), [dialect.think_open, " a" * 99])
    assert message.reasoning == " a" * thoughts
    assert message.content.startswith(" a")


@on("qwen35")
def test_a_reply_starts_in_the_reasoning_where_the_template_has_opened_it(runner):
    thinking, direct = (
        generate(runner, ask("Go.", think=think, think_budget=4, max_tokens=16)).message
        for think in (True, False)
    )
    assert thinking.reasoning and thinking.content
    assert direct.content and not direct.reasoning


@native
@pytest.mark.parametrize("how", ["closes", "ends", "runs on"])
def test_a_required_call_follows_the_reasoning_however_that_ends(runner, dialect, end, how):
    last = {"closes": dialect.think_close, "ends": end, "runs on": " a" * 99}[how]
    writer, message, _ = drive(
        runner, ask("Go.", think=True, think_budget=9, max_tokens=99, **CALL), ["Why", last]
    )
    assert writer.finish == "stop" and message.reasoning.startswith("Why") and not message.content
    assert [(call.name, call.error) for call in message.calls] == [("read", "")]


@native
def test_a_schema_holds_the_answer_and_not_the_reasoning(runner):
    request = ask("Go.", think=True, think_budget=6, schema=record(ok={"type": "boolean"}), max_tokens=99)
    message = generate(runner, request).message
    assert message.reasoning and list(json.loads(message.content)) == ["ok"]


@every_dialect
def test_a_call_that_runs_out_of_tokens_has_an_error_and_keeps_no_ids(runner):
    length = len(drive(runner, ask("Go.", max_tokens=99, **CALL))[0].tokens)
    writer, message, _ = drive(runner, ask("Go.", max_tokens=length * 2 // 3, **CALL))
    assert (writer.finish, len(writer.tokens), message.reply_tokens) == ("length", length * 2 // 3, None)
    assert message.calls[0].error and message.calls[0].arguments == {}


@on("smollm")
def test_a_call_that_left_the_grammar_in_its_opening_token_is_still_parsed(runner, end):
    start = [*runner.vocabulary.encode("<tool_call"), *runner.vocabulary.encode(">,")]
    assert runner.vocabulary.piece(start[-1]) == b">,"
    writer, message, _ = drive(
        runner, ask("Go.", tools=(READ,), max_tokens=99), [*start, "x</tool_call>", end]
    )
    assert not writer.constrained and message.calls[0].error


@on("smollm")
def test_no_grammar_makes_a_call_of_quoted_markup(runner, dialect, end):
    found = dialect.write("read", {"path": "keys"})
    request = ask("Go.", Message("tool", found), tools=(READ,), parallel_calls=False, max_tokens=99)
    for text in (
        f"It says:\n{found}\nThat is odd.",
        "It has <tool_call> in it.",
        "```\n<tool_call>\n{}\n```",
    ):
        _, message, _ = drive(runner, request, [text, end])
        assert (message.content, message.calls) == (text, ())

    writer, message, _ = drive(runner, request, [found.partition("keys")[0] + "a"])
    assert writer.constrained and [(call.name, call.error) for call in message.calls] == [("read", "")]


@on("qwen35")
def test_a_call_that_is_recovered_from_the_reasoning_keeps_no_ids(runner, end):
    text = "I need it.<tool_call><function=read><parameter=path>.</parameter></function></tool_call>"
    request = ask("Go.", tools=(READ,), think=True, max_tokens=99)
    _, message, _ = drive(runner, request, [text, end], ending="<think>\n")
    assert [(call.name, call.arguments) for call in message.calls] == [("read", {"path": "."})]
    assert message.reply_tokens is None


@on("qwen35", "hermes", "gemma4")
def test_the_model_can_open_neither_a_turn_nor_a_call_that_the_request_rules_out(runner, kind, dialect):
    banned = runner.vocabulary.encode(
        ("<|turn>" if kind == "gemma4" else "<|im_start|>") + dialect.call_openers[0]
    )
    writer, message, _ = drive(runner, ask("Go.", tools=(READ,), tool_choice="none", max_tokens=4), banned)
    assert len(banned) == 2 and set(banned).isdisjoint(writer.tokens) and not message.calls


def test_a_stop_string_across_tokens_ends_the_reply_and_is_not_streamed(runner):
    request = ask("Name three colours.", max_tokens=8, sampling=Sampling(seed=1))
    whole = generate(runner, request).message.content
    stop, events = whole[7:15], []

    reply = generate(
        runner, ask("Name three colours.", max_tokens=8, sampling=Sampling(seed=1), stop=(stop,)), events
    )

    assert reply.finish == "stop" and reply.message.reply_tokens is None
    assert reply.message.content.rstrip() == whole[: whole.index(stop)].rstrip()
    assert streamed(events, Text) == reply.message.content


@on("hermes")
def test_logits_that_are_not_numbers_are_an_error_inside_a_greedy_string_too(runner, monkeypatch):
    choose = ReplyWriter.choose

    def overflowing(writer, logits):
        if writer.tokens:
            logits[runner.vocabulary.encode("!")] = np.nan
        else:
            logits[runner.vocabulary.encode('"')] = 99
        return choose(writer, logits)

    monkeypatch.setattr(ReplyWriter, "choose", overflowing)
    with pytest.raises(EngineError, match="not a number"):
        generate(runner, ask("Go.", schema={"type": "string"}, max_tokens=9))
