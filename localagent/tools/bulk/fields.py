"""The fields that `extract` is asked for, each a name or an object."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from localagent.contracts.text import encodable
from localagent.tools.base import Arguments

FILE, FOUND_AT, FLAGS = "file", "found_at", "flags"
MAX_FIELDS, MAX_CHOICES, MAX_NAME, MAX_DESCRIPTION = 50, 200, 100, 1000

Kind = Literal["", "text", "number", "date"]
_KINDS = {"string": "text", "str": "text"} | dict.fromkeys(
    ("amount", "money", "integer", "int", "float", "decimal"), "number"
)


def _one_line(text: str) -> str:
    if not (line := " ".join(encodable(text).split())):
        raise ValueError("it is empty")
    return line


_Name = Annotated[str, Field(max_length=MAX_NAME), AfterValidator(_one_line)]


class Wanted(Arguments):
    name: _Name
    description: str = Field("", max_length=MAX_DESCRIPTION)
    type: Kind = ""
    """Without one, a column whose values are dates or amounts becomes that."""
    choices: list[_Name] = Field([], max_length=MAX_CHOICES)


def _as_object(given: object) -> object:
    if isinstance(given, str):
        name, _, description = given.partition(": ")
        return {"name": name, "description": description}
    if not isinstance(given, dict):
        return given
    given = {"choices" if key == "enum" else key: value for key, value in given.items() if value is not None}
    if (kind := given.get("type")) in ("boolean", "bool"):
        return {"choices": ["yes", "no"]} | given | {"type": ""}
    if kind in ("choice", "choices", "enum") and given.get("choices"):
        return given | {"type": ""}
    return given | {"type": _KINDS.get(kind, kind)} if isinstance(kind, str) else given


def _distinct(fields: list[Wanted]) -> list[Wanted]:
    """The table has a column for the file anyway."""
    if not fields:
        raise ValueError("[] should be non-empty")
    fields = [field for field in fields if field.name.casefold() != FILE]
    names = [FOUND_AT, FLAGS, *(field.name.casefold() for field in fields)]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"the table would have two columns named {twice[0]!r}")
    if not fields:
        raise ValueError('name what to copy out of each file, such as ["date", "total"]')
    return fields


_TEXT = {"type": "string"}
_OBJECT = {
    "type": "object",
    "properties": {
        "name": _TEXT,
        "description": _TEXT,
        "type": {"type": "string", "enum": ["text", "number", "date"]},
        "choices": {"type": "array", "items": _TEXT},
    },
    "required": ["name"],
}
Fields = Annotated[
    list[Annotated[Wanted, BeforeValidator(_as_object)]],
    Field(max_length=MAX_FIELDS),
    AfterValidator(_distinct),
    WithJsonSchema({"type": "array", "items": {"anyOf": [_TEXT, _OBJECT]}, "minItems": 1}),
]
