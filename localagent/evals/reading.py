"""Reads the files that users give to an evaluation, and says what is wrong with them."""

import difflib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from localagent.contracts.errors import UsageError
from localagent.contracts.text import decoded

T = TypeVar("T")
_MAX_BYTES = 8 << 20


def parsed(path: Path, parse: Callable[[str], Any], what: str) -> Any:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise ValueError("it is larger than 8 MiB")
        return parse(decoded(data))
    except OSError as error:
        raise UsageError(f"Cannot read the {what} {path}: {error.strerror}. Check the path.") from None
    except UnicodeError:
        raise UsageError(f"The {what} {path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"Cannot read the {what} {path}: {error}. Correct the file.") from None


def converted(value: object, kind: type[T]) -> T:
    """Raises ValueError for a wrong value or an unknown key."""
    _refuse_unknown_names(value, inspect.type_info(kind))
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise ValueError(str(error).replace("`", "").replace(" - at $.", " at ")) from None


def nearest(name: str, known: Iterable[str]) -> str:
    """A hint to follow the mention of an unknown name."""
    return "".join(f" (did you mean {match}?)" for match in difflib.get_close_matches(name, list(known), 1))


def _refuse_unknown_names(value: object, kind: inspect.Type) -> None:
    if isinstance(kind, inspect.UnionType):
        for option in kind.types:
            _refuse_unknown_names(value, option)
    elif isinstance(kind, inspect.LiteralType) and value not in kind.values:
        raise ValueError(f"{value!r} is not one of {', '.join(map(str, kind.values))}")
    elif isinstance(kind, inspect.VarTupleType) and isinstance(value, list):
        for item in value:
            _refuse_unknown_names(item, kind.item_type)
    elif isinstance(kind, inspect.DictType) and isinstance(value, dict):
        for item in value.values():
            _refuse_unknown_names(item, kind.value_type)
    elif isinstance(kind, inspect.StructType) and isinstance(value, dict):
        fields = {field.name: field.type for field in kind.fields}
        for key, item in value.items():
            if key not in fields:
                hint = nearest(key, fields) or f" (the keys here are {', '.join(fields)})"
                raise ValueError(f"{key!r} is not a known key{hint}")
            _refuse_unknown_names(item, fields[key])
