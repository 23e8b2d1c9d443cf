"""Checks what a user's file holds against a Struct, and names each mistyped key at any depth."""

from collections.abc import Callable, Collection
from functools import cache
from itertools import islice
from typing import TypeVar

import msgspec
from msgspec import inspect

from localagent.config.userfiles import FileError
from localagent.contracts.names import nearest, what_is_right

T = TypeVar("T")
_NEAR_MISS = 0.75
_MOST_COMPARED = 50
_type_info: Callable[[type], inspect.Type] = cache(inspect.type_info)


def converted(value: object, kind: type[T], *, shared: bool = False, strict: bool = True) -> T:
    """With `strict` off, "5" passes for 5. For `shared`, see `check_keys`."""
    _check(value, _type_info(kind), "", shared)
    try:
        return msgspec.convert(value, kind, strict=strict)
    except msgspec.ValidationError as error:
        problem = str(error).replace("`", "").replace(" | null", "").replace(" - at $.", " for ")
        problem = problem.replace(r"str matching regex '\\S'", "some text")
        raise FileError(f"{problem[:300]}. Correct it.") from None


def check_keys(given: Collection[str], known: Collection[str], where: str = "", shared: bool = False) -> None:
    """Other programs keep keys of their own in a `shared` file, so there only a near miss is refused."""
    wanted = [name for name in known if name not in given] if shared else known
    for key in islice((key for key in given if key not in known), _MOST_COMPARED):
        if not shared or (wanted and nearest(key, wanted, _NEAR_MISS)):
            raise FileError(f"{key[:60]!r}{where} is not a known key. {what_is_right(key, wanted)}")


def _check(value: object, kind: inspect.Type, place: str, shared: bool) -> None:
    if isinstance(kind, inspect.UnionType) and value is not None:
        for option in kind.types:
            _check(value, option, place, shared)
    elif isinstance(kind, inspect.LiteralType) and isinstance(value, str) and value not in kind.values:
        advice = what_is_right(value, [str(choice) for choice in kind.values])
        raise FileError(f"{place} cannot be {value[:60]!r}. {advice}")
    elif isinstance(kind, inspect.VarTupleType) and isinstance(value, list):
        for index, item in enumerate(value):
            _check(item, kind.item_type, f"{place}[{index}]", shared)
    elif isinstance(kind, inspect.DictType) and isinstance(value, dict):
        for key, item in value.items():
            _check(item, kind.value_type, f'{place}."{key[:60]}"', shared)
    elif isinstance(kind, inspect.StructType) and isinstance(value, dict):
        fields = {field.encode_name: field.type for field in kind.fields}
        where = place and f" under {place}"
        check_keys(value, fields, where, shared)
        for field in kind.fields:
            if field.required and field.encode_name not in value:
                raise FileError(f"The key {field.encode_name} is missing{where}. Add it.")
        for key in filter(fields.__contains__, value):
            _check(value[key], fields[key], f"{place}.{key}" if place else key, shared)
