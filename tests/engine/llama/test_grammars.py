"""Conformance: whatever the model prefers, a call parses and fits its schema, in every dialect."""

import itertools
import json

import jsonschema
import pytest
from msgspec.structs import replace

from localagent.contracts.errors import UsageError
from localagent.contracts.generation import Sampling
from localagent.contracts.messages import ToolSpec
from localagent.prompt.dialects import gemma4
from localagent.prompt.grammar import build_grammar
from localagent.tools.base import schema_of
from localagent.tools.sheets import EditSheetArguments
from tests.engine.llama.driving import (
    READ,
    ask,
    drive,
    every_dialect,
    every_engine,
    is_real,
    on,
    record,
    text_of,
)
from tests.support.runners import generate

SMALL = {"type": "integer", "minimum": -5, "maximum": 120}
FLAG = {"type": "boolean"}
SCHEMAS = {
    "strings": record(a=text_of(5), b=text_of(4, minLength=2), c=text_of(0)),
    "enums": record(
        a={"enum": ["x", "7", "a b\n", 'q"', None, True]},
        b={"const": {"k": [1, "z"]}},
        c={"enum": [1, 12, [1]]},
    ),
    "markers": record(a={"const": "x</tool_call>y<tool_call|>z<|message|><think><|im_end|>"}),
    "patterns": record(
        a={"type": "string", "pattern": r"^[a-c]{2}/\d{1,3}\w$"},
        b=text_of(6, pattern="ab"),
        c=text_of(3, pattern=r'^["\\\né]+$'),
    ),
    "scalars": record(
        a=SMALL,
        b={"type": "number", "minimum": 0.5, "maximum": 2, "multipleOf": 0.25},
        c=FLAG,
        d={"type": "null"},
    ),
    "unions": record(
        a={"type": ["string", "null"], "maxLength": 3},
        b={"anyOf": [SMALL, {"type": "null"}]},
        c={"oneOf": [text_of(1), {"type": "array", "items": SMALL, "maxItems": 2}]},
        d={"allOf": [text_of(3), {"minLength": 2}]},
    ),
    "nested": record(
        a={"type": "array", "items": text_of(3), "minItems": 1, "maxItems": 3},
        b={"type": "array", "items": record(["y"], x=SMALL, y=text_of(2), Z=FLAG), "maxItems": 2},
        c={"type": "array", "prefixItems": [SMALL, text_of(2)], "items": False, "minItems": 2},
    ),
    "optional": record(["é b"], **{"a": SMALL, "é b": FLAG, "c": text_of(2), "never": False}),
    "references": record(
        a={"$ref": "#/$defs/P"}, b={"type": "array", "maxItems": 2, "items": {"$ref": "#/properties/a"}}
    )
    | {"$defs": {"P": record(x=SMALL, n={"$ref": "#/$defs/N"}), "N": text_of(2)}},
    "recursive": record(v=FLAG, child={"anyOf": [{"type": "null"}, {"$ref": "#"}]}),
    "either": {"anyOf": [{"$ref": "#/$defs/P"}, record(y={"enum": ["7"]})], "$defs": {"P": record(x=SMALL)}},
    "merged": {"allOf": [{"$ref": "#/$defs/A"}, {"$ref": "#/$defs/B/anyOf/0"}]}
    | {
        "$defs": {
            "A": {"properties": {"x": SMALL}, "required": ["x"]},
            "B": {"anyOf": [{"required": ["y"], "properties": {"y": FLAG}}]},
        }
    },
    "nothing": {},
    "empty": {"type": "object", "properties": {}},
}
TOOLS = tuple(ToolSpec(name, "", schema) for name, schema in SCHEMAS.items())
FORCED = ask("Go.", tools=TOOLS, tool_choice="required", parallel_calls=False, max_tokens=500)


def assert_valid(message):
    assert message.calls and not message.content
    for call in message.calls:
        assert not call.error
        jsonschema.validate(call.arguments, SCHEMAS[call.name])


@every_dialect
@pytest.mark.parametrize("name", SCHEMAS)
def test_a_forced_call_fits_its_schema_whatever_the_logits(runner, name):
    for seed in range(6):
        request = replace(FORCED, only_tool=name, sampling=Sampling(temperature=seed // 2, seed=seed))
        writer, message, _ = drive(runner, request, seed=seed)
        assert writer.finish == "stop" and writer.constrained
        assert [call.name for call in message.calls] == [name]
        assert_valid(message)


@every_engine
def test_a_forced_call_from_the_models_own_weights_fits_its_schema(runner, kind):
    tools = TOOLS[:1] if is_real(kind) else TOOLS
    for seed in range(2 if is_real(kind) else 4):
        reply = generate(runner, replace(FORCED, tools=tools, sampling=Sampling(seed=seed)))
        assert reply.finish == "stop"
        assert_valid(reply.message)


@every_dialect
def test_calls_are_parallel_only_where_request_and_dialect_allow_it(runner, kind):
    def counts(parallel):
        request = replace(FORCED, tools=(TOOLS[-4], *TOOLS[-2:]), parallel_calls=parallel)
        messages = [drive(runner, request, seed=seed)[1] for seed in range(1, 16, 2)]
        for message in messages:
            assert_valid(message)
            assert len({call.id for call in message.calls}) == len(message.calls)
        return {len(message.calls) for message in messages}

    assert counts(False) == {1}
    assert (max(counts(True)) > 1) == (kind != "harmony")


@every_dialect
@pytest.mark.parametrize(
    "schema", [SCHEMAS["nested"], SCHEMAS["markers"], SMALL], ids=["nested", "markers", "number"]
)
def test_an_answer_fits_the_requested_schema(runner, schema):
    for seed in range(4):
        writer, message, _ = drive(runner, ask("Go.", schema=schema, max_tokens=300), seed=seed)
        assert writer.finish == "stop"
        jsonschema.validate(json.loads(message.content), schema)


@every_dialect
def test_with_tools_and_a_schema_the_reply_is_a_call_or_such_an_answer(runner):
    request = ask("Go.", tools=(READ,), parallel_calls=False, schema=record(a=FLAG), max_tokens=99)
    messages = [drive(runner, request, seed=seed)[1] for seed in range(16)]
    outcomes = {m.calls[0].name if m.calls else next(iter(json.loads(m.content))) for m in messages}
    assert outcomes == {"read", "a"}


@pytest.mark.parametrize(
    ("kind", "opening"),
    [
        ("qwen35", "Checking.\n<tool_call>"),
        ("qwen35", "Checking.\n<function=strings>"),
        ("qwen35", "Checking.\n<function=strings>\n"),
        ("hermes", "Checking.\n<tool_call>"),
        ("gemma4", "Checking.<|tool_call>"),
        ("smollm", "Checking.\n<tool_call>"),
        ("smollm", "Checking.\n<tool_call>\n"),
        *(
            ("harmony", f"<|channel|>commentary<|message|>Checking.<|end|><|start|>assistant{opener}")
            for opener in (
                " to=functions.",
                "<|channel|>commentary to=functions.",
                "<|channel|>analysis to=functions.",
            )
        ),
    ],
)
def test_the_grammar_takes_hold_when_the_model_opens_a_call_itself(runner, opening):
    for seed in range(4):
        writer, message, _ = drive(runner, replace(FORCED, tool_choice="auto"), [opening], seed=seed)
        assert (writer.finish, writer.constrained, message.content) == ("stop", True, "Checking.")
        assert_valid(replace(message, content=""))


@on("qwen35")
def test_padding_does_not_pass_where_a_marker_may(runner):
    padding = runner.vocabulary.size - 1
    request = ask("Go.", tools=(READ,), parallel_calls=False, schema=record(a=FLAG), max_tokens=99)
    for temperature in (0, 1):
        writer, _, _ = drive(runner, replace(request, sampling=Sampling(temperature, seed=0)), [padding] * 99)
        assert writer.constrained and padding not in writer.tokens


@on("qwen35", "hermes", "gemma4", "harmony")
def test_a_string_argument_may_hold_anything_that_a_file_does(runner):
    content = 'if a<b:\n\tprint("é\\🦉", {1: [2]})  # </b> </function>\n\n'
    tool, dialect = ToolSpec("write", "", record(content={"type": "string"})), runner.builder.template.dialect
    text = dialect.write("write", {"content": content})
    matcher = runner._constraint(replace(FORCED, tools=(tool,))).matcher().deep_copy()
    assert matcher.consume_tokens(runner.vocabulary.encode(text)) and matcher.is_accepting()


native = on("qwen35", "hermes", "gemma4", "harmony")


@pytest.fixture
def takes(runner, monkeypatch):
    """Whether the grammar for `schema` takes a call with these arguments, in this order."""
    monkeypatch.setattr(gemma4, "sorted", lambda keys, key: keys, raising=False)

    def check(schema, arguments, change=lambda text: text):
        request = replace(FORCED, tools=(ToolSpec("f", "", schema),))
        matcher = runner._constraint(request).matcher().deep_copy()
        text = change(runner.builder.template.dialect.write("f", arguments))
        return matcher.consume_tokens(runner.vocabulary.encode(text)) and matcher.is_accepting()

    return check


@every_dialect
def test_edit_sheet_takes_any_address_and_value(takes):
    cells = {"D1": "Sum", "D2:D": '=IF(B2>0,"a",C2)', "'Q 2'!A5": [["x", 1.5, None, True]], "B3": None}
    arguments = {"path": "a.xlsx", "cells": cells, "insert": True}
    assert takes(schema_of(EditSheetArguments), arguments)


@native
def test_arguments_come_in_any_order_each_once_and_with_all_that_are_required(takes):
    values = {"path": "a", "to": "b", "line": 7, "total": True}
    schema = record(["path", "to"], line=SMALL, path=text_of(9), total=FLAG, to={"type": "string"})
    for count in range(5):
        for keys in itertools.permutations(values, count):
            assert takes(schema, {key: values[key] for key in keys}) == ({"path", "to"} <= {*keys}), keys
    for key, value in values.items():
        assert not takes(schema, values | {"TWICE": value}, lambda text, key=key: text.replace("TWICE", key))


@native
def test_nested_keys_come_in_any_order_too(takes):
    schema = record(rows={"type": "array", "items": {"$ref": "#/$defs/row"}})
    schema["$defs"] = {"row": record(["x", "y"], x=SMALL, y=text_of(2), z=FLAG)}
    assert takes(schema, {"rows": [{"z": True, "y": "b", "x": 1}, {"x": 1, "y": "b"}]})
    assert not takes(schema, {"rows": [{"y": "b", "z": True}]})


@native
def test_unlisted_keys_come_anywhere_where_the_schema_allows_them(takes):
    schema = record(a=FLAG) | {"additionalProperties": SMALL}
    assert takes(schema, {"$top": 1, "a": True, "first name": 2})
    assert not takes(schema, {"$top": 1}) and not takes(record(a=FLAG), {"a": True, "b": 1})
    assert not takes(schema, {"a": True, "TWICE": 1}, lambda text: text.replace("TWICE", "a"))


@native
def test_the_grammar_grows_only_in_step_with_the_arguments(runner, takes):
    def schema(count):
        return record([f"k{count - 1}", "k3"], **{f"k{n}": FLAG for n in range(count)})

    def size(count):
        dialect, request = runner.builder.template.dialect, ask(tools=(ToolSpec("f", "", schema(count)),))
        return len(build_grammar(request, dialect, dialect.spelling({})).source)

    assert size(15) < 5000 and size(300) < 25 * size(15)
    assert takes(schema(15), {f"k{n}": True for n in reversed(range(15))})
    assert takes(schema(64), {f"k{n}": True for n in reversed(range(64))})
    assert takes(schema(300), dict.fromkeys(["k40", "k299", "k3", "k0", "k100", "k90", "k298"], True))
    assert not takes(schema(300), {"k3": True, "k100": True})


@on("gemma4")
def test_a_gemma_key_may_stand_between_delimiters(takes):
    def quoted(key):
        return f"{gemma4.QUOTE}{key}{gemma4.QUOTE}"

    schema = record(**{"path": text_of(3), "a:b": {"type": "object"}})
    assert takes(schema, {quoted("path"): "a", quoted("a:b"): {quoted("c:d"): 1, "e": 2}})
    assert not takes(schema, {"path": "a", quoted("path"): "a", quoted("a:b"): {}})
    assert not takes(schema, {"path": "a", "a:b": {}})


@on("qwen35", "hermes", "gemma4")
def test_a_tools_pattern_that_no_grammar_holds_is_left_out(runner):
    tool = ToolSpec("mail", "", record(to=text_of(5, pattern=r"^(?!\.)\w+\b$")))
    [call] = drive(runner, replace(FORCED, tools=(tool,)))[1].calls
    assert not call.error and len(call.arguments["to"]) <= 5


@on("qwen35", "hermes", "gemma4")
@pytest.mark.parametrize(
    "fields",
    [
        {"tools": (ToolSpec("f", "", record(a={"$ref": "#/$defs/missing"})),)},
        {"tools": (ToolSpec("f", "", record(a={"$ref": "#/properties/a"}) | {"required": 1}),)},
        {"tools": (ToolSpec("f", "", record(a={"type": "string", "pattern": "("})),)},
        {"tools": (ToolSpec("f", "", record(a={"type": "text"})),)},
        {"tools": (ToolSpec("f", "", record(a=False)),)},
        {"tools": (ToolSpec("f", "", {"properties": ["a"]}),)},
        {"tools": (READ,), "only_tool": "other"},
        {"tools": (), "tool_choice": "auto", "schema": {"type": "string", "pattern": "(?=a)"}},
    ],
)
def test_a_schema_that_cannot_be_enforced_is_refused(runner, fields):
    with pytest.raises(UsageError, match=r"schema|tool"):
        drive(runner, replace(FORCED, **fields))
