"""Gemma 4's calls: JSON-like, with keys that are usually bare and sorted, and strings between two tokens."""

import json
import re
from collections.abc import Iterator
from typing import Any

from localagent.contracts.messages import Json
from localagent.prompt.dialects.base import Dialect, MalformedCallError, Schemas, Syntax, UnfinishedCallError
from localagent.prompt.lark import Entry, Lark, literal, string_terminal
from localagent.prompt.markers import Spelling, untagged
from localagent.prompt.schemas import ANYTHING, MAX_DEPTH, argument_choices, choices, typed
from localagent.prompt.values import Values

QUOTE = '<|"|>'
_NAME = re.compile(r"\s*call:([^\s{]+)\s*(?=\{)")
_RANGE_END = r":\$?[A-Z]{1,3}\$?[0-9]*"
"""A bare key can be a range of cells, such as D2:D40, since no value begins with a capital."""
_KEY = re.compile(rf"[^:{{}}]*(?:{_RANGE_END}(?=:))?")
_SPACE, _BARE = re.compile(r"\s*"), re.compile(r"[^,}\]]*")


def _write_value(value: Any) -> str:
    if isinstance(value, dict):
        return (
            "{" + ",".join(f"{key}:{_write_value(value[key])}" for key in sorted(value, key=str.lower)) + "}"
        )
    if isinstance(value, list):
        return "[" + ",".join(map(_write_value, value)) + "]"
    return QUOTE + value + QUOTE if isinstance(value, str) else json.dumps(value)


class _Scanner:
    """Every method either advances or raises."""

    def __init__(self, text: str, at: int, quote: str, name: str) -> None:
        self.text, self.at, self.quote, self.name = text, at, quote, name

    def run(self, pattern: re.Pattern[str]) -> str:
        match = pattern.match(self.text, self.at)
        assert match, "each pattern matches the empty string"
        self.at = match.end()
        return match[0]

    def take(self, expected: str) -> bool:
        self.run(_SPACE)
        if self.at == len(self.text):
            raise UnfinishedCallError(self.name)
        found = self.text.startswith(expected, self.at)
        self.at += len(expected) * found
        return found

    def need(self, expected: str) -> None:
        if not self.take(expected):
            raise MalformedCallError(f"expected {expected} at character {self.at}", self.name)

    def string(self) -> str:
        end = self.text.find(self.quote, self.at)
        if end < 0:
            raise UnfinishedCallError(self.name)
        value, self.at = self.text[self.at : end], end + len(self.quote)
        return untagged(value)

    def items(self, end: str) -> Iterator[None]:
        if not self.take(end):
            yield
            while not self.take(end):
                self.need(",")
                yield

    def key(self) -> str:
        key = self.string() if self.take(self.quote) else untagged(self.run(_KEY)).strip()
        self.need(":")
        return key

    def value(self, depth: int = 0) -> Any:
        if depth > MAX_DEPTH:
            raise MalformedCallError(f"values nest more than {MAX_DEPTH} deep", self.name)
        if self.take(self.quote):
            return self.string()
        if self.take("{"):
            return {self.key(): self.value(depth + 1) for _ in self.items("}")}
        if self.take("["):
            return [self.value(depth + 1) for _ in self.items("]")]
        value = typed(untagged(self.run(_BARE)), ANYTHING)
        if isinstance(value, str):
            raise MalformedCallError(f"a string needs {QUOTE} at both ends", self.name)
        return value


def _read(text: str, schemas: Schemas, spelling: Spelling) -> tuple[str, Json]:
    if not (head := _NAME.match(text)):
        raise MalformedCallError("a call starts with call:NAME{")
    name = untagged(head[1])
    scanner = _Scanner(text, head.end(), spelling.stream(QUOTE), name)
    arguments = scanner.value()
    if text[scanner.at :].strip():
        raise MalformedCallError("text follows the arguments", name)
    root = schemas.get(name, {})
    for key, value in arguments.items():
        options = argument_choices(root, key)
        if isinstance(value, str) and all(option["type"] != "string" for option in options):
            # Whether a quoted `true` may switch something on is for the tool to say.
            arguments[key] = value if (read := typed(value, options)) is True else read
    return name, arguments


class _Values(Values):
    comma = ","
    any_key = r"/[^\s:{}<,][^\n:{}<,]{0,63}" + f"({_RANGE_END})?:/"

    def key(self, name: str) -> str:
        return f"{name}:"

    def entry(self, name: str, schema: Any, required: bool) -> Entry:
        entry, quoted = super().entry(name, schema, required), self._quoted(literal(name))
        is_bare = _KEY.fullmatch(name) and name == name.strip()
        return entry._replace(other_key=quoted) if is_bare else entry._replace(key=quoted)

    def other_key(self, names: list[str]) -> str:
        quoted = self._quoted(self.lark.terminal(r"/[^\n<]{1,64}/", unless=names))
        return self.lark.rule(super().other_key(names), quoted)

    def listed(self, schema: Json) -> list[tuple[str, Any, bool]]:
        return sorted(super().listed(schema), key=lambda member: member[0].lower())

    def alternatives(self, schema: Any) -> list[str]:
        return list(map(self._option, choices(schema, self.root)))

    def _option(self, schema: Json) -> str:
        lark, kind = self.lark, schema["type"]
        if kind == "string":
            return f"{lark.text(QUOTE)} {lark.raw(string_terminal(schema), QUOTE)}"
        if "const" in schema:
            return lark.text(_write_value(schema["const"]))
        return self.container(schema) if kind in ("array", "object") else lark.json(schema, self.root)

    def _quoted(self, key: str) -> str:
        quote = self.lark.text(QUOTE)
        return f'{quote} {key} {quote} ":"'


def _rule(lark: Lark, name: str, parameters: Json) -> str:
    values = _Values(lark, parameters)
    return lark.rule(f"{literal(f'call:{name}')} {values.value(values.root)}")


GEMMA4 = Dialect(
    "gemma4",
    Syntax(lambda name, arguments: f"call:{name}{_write_value(arguments)}", _read, _rule, QUOTE, ("call:",)),
    markers=("<|tool_call>", "<tool_call|>", QUOTE, "<|channel>", "<channel|>"),
    call_openers=("<|tool_call>",),
    call_close="<tool_call|>",
    between_calls="",
    think_open="<|channel>thought",
    think_close="<channel|>",
    after_think="",
    calls_stand_alone=True,
)
