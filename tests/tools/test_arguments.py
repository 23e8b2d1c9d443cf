"""A tool's arguments are checked as its schema says, and a mistake is worded as for an MCP server's tool."""

import itertools
import json

import pytest
from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

from localagent.contracts.messages import UNLISTED
from localagent.contracts.protocols import MalformedCallError
from localagent.prompt.turns import tool_entry
from localagent.tools.registry import TOOLS
from tests.support.tasks import build

ABSENT = object()
VALUES = (ABSENT, "toy", "\ud800", "2", 2, 2.0, 2.5, -1, 10**30, float("inf"), True, None, [], {"a": 1})


@pytest.fixture
def tools(tmp_path, home):
    (home / "skills/toy").mkdir(parents=True)
    (home / "skills/toy/SKILL.md").write_text("---\ndescription: A toy.\n---\n")
    (home / "mcp.json").write_text(json.dumps({"mcpServers": {"toy": {"command": "never-started"}}}))
    return {tool.name: build(tool, tmp_path) for tool in TOOLS}


def test_a_schema_has_only_types_choices_and_the_mark_of_unlisted_arguments(tools):
    text, page = {"type": "string"}, {"type": "integer", "description": UNLISTED}
    expected = {
        "list_dir": ({"path": text, "start": page}, []),
        "mcp": (
            {"server": text | {"enum": ["toy"]}, "tool": text, "arguments": {"type": "object"}},
            ["server"],
        ),
    }
    for name, (properties, required) in expected.items():
        schema = {"type": "object", "properties": properties, "required": required}
        schema |= {"description": UNLISTED} if name == "mcp" else {}
        assert json.dumps(tools[name].spec.parameters) == json.dumps(schema)


def test_a_large_model_is_told_more_of_every_tool_and_of_each_argument(tools):
    for tool in tools.values():
        brief, detailed = tool.spec, tool.spec.detailed
        entry = tool_entry(detailed)["function"]
        assert entry["description"].startswith(f"{brief.description} ")
        assert [*entry["parameters"]["properties"]] == [*brief.parameters["properties"]]
        for name, part in entry["parameters"]["properties"].items():
            assert 5 < len(part.get("description", "")) < 80, (tool.name, name)


def read_as_meant(given, schema):
    """Which of `VALUES` stand for another."""
    for key, value in given.items():
        kind = schema["properties"].get(key, {}).get("type")
        if (kind, value) == ("integer", "2"):
            yield key, 2
        elif kind == "string" and type(value) is int:
            yield key, str(value)
        elif value is not None or key in schema["required"] or key not in schema["properties"]:
            yield key, value


@pytest.mark.parametrize("name", [tool.name for tool in TOOLS])
def test_a_call_is_judged_as_its_schema_would_judge_it(tools, name):
    schema = tools[name].spec.parameters
    validator = Draft202012Validator({"additionalProperties": False} | schema)
    valid = dict.fromkeys(schema["required"], "toy")
    for pair in itertools.combinations([*schema["properties"], "other", "\ud800"], 2):
        for values in (*itertools.product(VALUES, (ABSENT, None)), *itertools.product((ABSENT,), VALUES)):
            given = valid | dict(zip(pair, values, strict=True))
            given = {key: value for key, value in given.items() if value is not ABSENT}
            meant = dict(read_as_meant(given, schema))
            if error := best_match(validator.iter_errors(meant)):
                with pytest.raises(MalformedCallError) as caught:
                    tools[name].parse(given)
                where = "".join(f"{part}: " for part in error.path)
                # Where there are choices, the tool words the mistake better than the library.
                parts = [schema["properties"][part] for part in error.absolute_path]
                either = any("anyOf" in part or "enum" in part for part in parts)
                assert either or str(caught.value).endswith(f"). {where}{error.message}.")
            else:
                assert meant.items() <= dict(tools[name].parse(given)).items()


def test_a_quoted_value_is_read_as_meant(tools):
    assert tools["read_file"].parse({"path": 2024, "line": "2", "column": None}).model_dump(
        exclude_unset=True
    ) == {"path": "2024", "line": 2}
    assert tools["search"].parse({"text": "true", "regex": "true"}).regex is True
    assert tools["mcp"].parse({"server": "toy", "arguments": '{"a": [1]}'}).arguments == {"a": [1]}


def test_only_a_plain_true_turns_on_a_switch_of_a_tool_that_changes_files(tools):
    switches = [
        (tool, key)
        for tool in tools.values()
        for key, part in tool.spec.parameters["properties"].items()
        if tool.traits.changes != "nothing" and part.get("type") == "boolean"
    ]
    assert {"all", "in_words", "formulas", "skip_unreadable"} <= {key for _, key in switches}
    for tool, key in switches:
        parts = tool.spec.parameters["properties"]
        valid = {name: parts[name].get("enum", ["toy"])[0] for name in tool.spec.parameters["required"]}
        valid |= {name: {} for name in valid if parts[name].get("type") == "object"}
        for off in ("false", "False", None):
            assert getattr(tool.parse(valid | {key: off}), key) is False
        for loose in ("true", "True", "yes", "no", "1", 1, "", [True]):
            with pytest.raises(MalformedCallError, match="not of type 'boolean'"):
                tool.parse(valid | {key: loose})
