"""The base of every tool. A new one is a subclass in a file of its own, and an entry in `catalog`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Generic, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from localagent.contracts.errors import ToolError
from localagent.contracts.messages import UNLISTED, Json, ToolSpec
from localagent.contracts.profile import OwnSpec
from localagent.contracts.protocols import Action, MalformedCallError, Traits
from localagent.tools.context import ToolContext

_T = TypeVar("_T")
Unlisted = Annotated[_T, UNLISTED]
"""An optional argument that a small model's prompt leaves out. A result names it when it is needed."""


def _whole(value: object) -> object:
    """Turns 2.0 into 2, since JSON Schema counts it as an integer."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


Integer = Annotated[int, BeforeValidator(_whole)]


class Arguments(BaseModel):
    """A tool's arguments: one model gives both the schema and the checks.

    Each has a short description, which only a large model sees.
    """

    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, defer_build=True)


def one_of(names: Iterable[str], description: str) -> Any:
    """The type of a text argument whose choices are known only at run time."""
    choices: list[Any] = list(names)

    def check(name: str) -> str:
        if name not in choices:
            raise ValueError(f"{name!r} is not one of {choices!r}")
        return name

    return Annotated[
        str, AfterValidator(check), Field(description=description, json_schema_extra={"enum": choices})
    ]


def position(name: str, value: int) -> int:
    """An argument that counts from 1. Models often write 0 for the beginning."""
    if value < 0:
        raise ToolError(f"{name} counts from 1 and cannot be negative.")
    return max(1, value)


def schema_of(model: type[Arguments]) -> Json:
    schema = model.model_json_schema()
    properties = {name: _brief(part) for name, part in schema["properties"].items()}
    definitions = {"$defs": schema["$defs"]} if "$defs" in schema else {}
    return {"type": "object", "properties": properties, "required": schema.get("required", []), **definitions}


def _for_small_models(model: type[Arguments], schema: Json) -> Json:
    """`schema` with no descriptions, other than the mark of what a prompt leaves out."""
    properties = {}
    for name, part in schema["properties"].items():
        mark = {"description": UNLISTED} if UNLISTED in model.model_fields[name].metadata else {}
        properties[name] = _brief({key: part[key] for key in part.keys() - {"description"}} | mark)
    return schema | {"properties": properties}


def _brief(part: Json) -> Json:
    """A property's schema, its type first, without the title, the default or what allows everything."""
    keys = sorted(part.keys() - {"title", "default"}, key=lambda key: (key != "type", key))
    return {key: part[key] for key in keys if (key, part[key]) != ("additionalProperties", True)}


def _mistake(error: ValidationError, given: Json, schema: Json) -> str:
    """One thing for the model to put right: unknown names, else a missing one, else a wrong value."""
    if unknown := [repr(name) for name in sorted(given.keys() - schema["properties"].keys())]:
        verb = "was" if len(unknown) == 1 else "were"
        return f"Additional properties are not allowed ({', '.join(unknown)} {verb} unexpected)"
    if missing := [name for name in schema["required"] if name not in given]:
        return f"{missing[0]!r} is a required property"
    wrong = max(error.errors(), key=lambda each: each["loc"][:1])
    where = "".join(f"{part}: " for part in wrong["loc"])
    part, value = schema["properties"][wrong["loc"][0]] if len(wrong["loc"]) == 1 else {}, wrong["input"]
    if "enum" in part and isinstance(value, str):
        return f"{where}{value!r} is not one of {part['enum']!r}"
    if "enum" in part or (part and wrong["type"].endswith("_type")):
        return f"{where}{value!r} is not of type {part['type']!r}"
    return f"{where}{wrong.get('ctx', {}).get('error', wrong['msg'])}"


_A = TypeVar("_A", bound=Arguments)


class BaseTool(ABC, Generic[_A]):
    """A tool for one conversation. Import heavy things in `plan`, since every run builds each tool."""

    name: ClassVar[str]
    description: ClassVar[str]
    details: ClassVar[str] = ""
    """What a large model is told after the description."""
    listed: ClassVar[bool] = True
    """False leaves it out of a small model's prompt. It can still be called, once something has named it."""
    suffixes: ClassVar[tuple[str, ...]] = ()
    """Of the files beside which a tool that is not listed is offered."""
    arguments: type[_A]
    traits: ClassVar[Traits]
    optional: ClassVar[bool] = False
    """Whether it depends on what the user has set up. Benchmarks leave such a tool out."""
    calls_model: ClassVar[bool] = False
    """Whether it uses `context.model`, which `localagent tool` must then supply."""
    available = True
    """False where it has nothing to offer, so that the model is not told of it."""

    def __init__(self, context: ToolContext) -> None:
        self.context, self.workspace = context, context.workspace

    @cached_property
    def spec(self) -> ToolSpec:
        schema, mark = schema_of(self.arguments), {} if self.listed else {"description": UNLISTED}
        detailed = ToolSpec(self.name, f"{self.description} {self.details}".strip(), schema)
        return OwnSpec(
            self.name, self.description, _for_small_models(self.arguments, schema) | mark, detailed
        )

    @property
    def offer(self) -> str:
        """The line that tells a small model of a tool that is not listed."""
        shown = (name for name, part in self.arguments.model_fields.items() if UNLISTED not in part.metadata)
        return f"[You can also call {self._signature(shown)}: {self.description}]"

    def suits(self, files: Sequence[Path]) -> bool:
        """Whether to make the `offer` where these files are listed or read."""
        return any(file.suffix.lower() in self.suffixes for file in files)

    def _signature(self, names: Iterable[str]) -> str:
        parts = self.arguments.model_fields
        return f"{self.name}({', '.join(name + '?' * (not parts[name].is_required()) for name in names)})"

    def parse(self, given: Json) -> _A:
        from localagent.prompt.loose import as_meant

        schema = self.spec.parameters
        # A switch such as `all` widens a change, so only a plain `true` turns it on.
        given = as_meant(given, schema, switches=self.traits.changes == "nothing")
        try:
            return self.arguments.model_validate(given)
        except ValidationError as error:
            signature, mistake = self._signature(schema["properties"]), _mistake(error, given, schema)
            raise MalformedCallError(f"Wrong arguments for {signature}. {mistake}.") from None

    @abstractmethod
    def plan(self, arguments: _A) -> Action:
        """Check the call and say what it would do, or raise `ToolError`. Nothing may change yet."""
