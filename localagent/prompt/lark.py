"""Collects the rules of a grammar in llguidance's Lark syntax."""

import json
import re
import time
from typing import Any

from localagent.contracts.errors import UsageError
from localagent.contracts.messages import Json
from localagent.prompt.markers import Spelling

_MOST_CHARACTERS = 16_000_000
_MOST_SECONDS = 5.0
_LOWEST = -9 * 10**18
# With free whitespace the grammar would force almost no token.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": ", "coerce_one_of": True}
_REFERENCE = '"$ref": "#'
# In a schema's pattern these classes are ASCII. The other two would end a pattern in Lark.
_IN_PATTERNS = {
    r"\d": "[0-9]",
    r"\D": "[^0-9]",
    r"\w": "[0-9A-Za-z_]",
    r"\W": "[^0-9A-Za-z_]",
    "/": r"\/",
    "\n": r"\n",
}


class Lark:
    def __init__(self, spelling: Spelling) -> None:
        self.spelling = spelling
        self.text = spelling.lark
        self._lines: list[str] = []
        self._count = self._size = 0
        self._deadline = time.thread_time() + _MOST_SECONDS

    def name(self) -> str:
        self._count += 1
        return f"r{self._count}"

    def rule(self, *alternatives: str, name: str = "") -> str:
        if not alternatives:
            raise ValueError("no value fits it")
        name = name or self.name()
        body = " | ".join(alternative.strip() or '""' for alternative in alternatives)
        self._add(f"{name}: {body}")
        return name

    def json(self, schema: Json, root: Json | None = None, *, lenient: bool = True) -> str:
        """JSON that fits `schema`, a part of `root`. `lenient` passes over keywords that no grammar holds."""
        options = {"x-guidance": _LAYOUT | {"lenient": lenient}}
        schema = _in_range(schema)
        if root is None or _REFERENCE not in json.dumps(schema):
            return self.rule(f"%json {json.dumps(schema | options)}")
        # References start at the root, so it goes along as a definition.
        source = json.dumps(schema | {"$defs": {"root": _in_range(root)}} | options)
        return self.rule(f"%json {source.replace(_REFERENCE, _REFERENCE + '/$defs/root')}")

    def raw(self, terminal: str, end: str) -> str:
        """Unquoted text that matches `terminal`, then `end`."""
        body = f"T{self.name().upper()}"
        self._add(f"{body}: {terminal}")
        if end in self.spelling.tokens:
            return self.rule(f"{body} {self.text(end)}")
        name = self.name()
        self._add(f"{name}[suffix={json.dumps(end)}]: {body}")
        return name

    def source(self) -> str:
        return "\n".join(self._lines) + "\n"

    def _add(self, line: str) -> None:
        """A part of a schema is written out for each reference to it."""
        self._lines.append(line)
        self._size += len(line)
        if self._size > _MOST_CHARACTERS or time.thread_time() > self._deadline:
            raise UsageError("The schemas in the request are too large to be enforced. Simplify them.")


def _in_range(value: Any, key: str = "") -> Any:
    """llguidance overflows its stack on the lowest 64-bit integer, which schemas give as a minimum."""
    if isinstance(value, dict):
        return {name: _in_range(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_in_range(item, key) for item in value]
    if not isinstance(value, int | float) or value >= _LOWEST:
        return value
    if key in ("const", "enum", "maximum", "exclusiveMaximum"):
        raise UsageError(f"A schema's {key} is below {_LOWEST:.0e}, which cannot be enforced. Raise it.")
    return _LOWEST


def literal(text: str) -> str:
    """`text` in ordinary tokens, even where it spells a marker."""
    return json.dumps(text, ensure_ascii=False)


def string_terminal(schema: Json) -> str:
    """The unquoted strings that fit `schema`."""
    if "const" in schema:
        return literal(schema["const"])
    length = f"/(?s:.){{{int(schema.get('minLength', 0))},{schema.get('maxLength', '')}}}/"
    if not (pattern := schema.get("pattern")):
        return length
    # A schema's pattern matches anywhere unless it is anchored.
    before = "" if pattern.startswith("^") else "(?s:.*)"
    after = "" if pattern.endswith("$") and not pattern.endswith(r"\$") else "(?s:.*)"
    inner = pattern[0 if before else 1 : None if after else -1]
    inner = re.sub(r"\\.|[/\n]", lambda found: _IN_PATTERNS.get(found[0], found[0]), inner)
    return f"({length} & /{before}(?:{inner}){after}/)"
