"""What a template's operations would cost, worked out before they run.

Nothing can interrupt one call into C, so an operation is refused unless it is known to end soon. Most take
time and memory in proportion to the weight of their operands. The tables name all that a template may use,
with a function of the same arguments for each that can cost more. The unit is a character.
"""

import re
from collections.abc import Callable, ItemsView, KeysView, Sized, ValuesView
from string import Formatter
from types import BuiltinFunctionType, NoneType
from typing import Any, NoReturn

from jinja2 import TemplateError, Undefined

MOST = 16_000_000
ITEM = 16
"""What an item of a list weighs, apart from its content."""
_MOST_BITS = 4096
_MOST_DEPTH = 256
_COMPARISONS = 64
"""How many characters can be compared in the time that it takes to handle one."""
_LISTS = (list, tuple, range, ItemsView, KeysView, ValuesView)
# `schema['items']` is the dictionary's method where the key is missing, and templates print it.
_SMALL = (NoneType, float, Undefined, BuiltinFunctionType)
_LINE_ENDS = "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"

Cost = Callable[..., int]


def refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def afford(cost: int) -> None:
    if cost > MOST:
        refuse("it builds a value that is too large")


def check_result(value: Any) -> None:
    if isinstance(value, str):
        afford(len(value))
    elif isinstance(value, int):
        afford(_bits(value.bit_length()))


def weigh(value: Any) -> int:
    """About the length of `value` in print. A part that it holds twice counts twice."""
    if isinstance(value, str):
        return len(value)
    weight, level = 0, [value]
    for _ in range(_MOST_DEPTH):
        inner: list[Any] = []
        for item in level:
            if isinstance(item, str):
                # Inside a list one character may print as ten, each of four bytes.
                weight += len(item) * (1 if item.isascii() else 4)
            elif isinstance(item, dict):
                afford(weight := weight + 2 * ITEM * len(item))
                inner += item
                inner += item.values()
            elif isinstance(item, int):
                weight += item.bit_length() // 3
            elif isinstance(item, _SMALL):
                continue
            elif isinstance(item, _LISTS):
                afford(weight := weight + ITEM * len(item))
                inner += item
            else:
                refuse(f"it uses a {type(item).__name__} as data")
        if not (level := inner):
            afford(weight)
            return weight
    refuse("it builds a value that nests too deeply")


def _bits(count: int) -> int:
    return MOST * count // _MOST_BITS


def _length(value: Any) -> int:
    return len(value) if isinstance(value, Sized) else 0


def _number(value: Any) -> int:
    return abs(value) if isinstance(value, int) else 0


def _itemwise(*arguments: Any, **keywords: Any) -> int:
    """Text is taken apart, and each part becomes an object."""
    return ITEM * sum(map(_length, (*arguments, *keywords.values())))


def _padded(*arguments: Any, **keywords: Any) -> int:
    return sum(map(_number, (*arguments, *keywords.values())))


def _grouped(*arguments: Any, **keywords: Any) -> int:
    return _itemwise(*arguments) + ITEM * _padded(*arguments, **keywords)


def _sorted(value: Any, reverse: Any = False, case_sensitive: Any = False, attribute: Any = "") -> int:
    return max(_itemwise(value, attribute), weigh(value) * (str(attribute).count(",") + 1))


def _summed(iterable: Any, attribute: Any = None, start: Any = 0) -> int:
    """A sum of lists is copied for each of them."""
    copies = _length(iterable) if isinstance(start, Sized) else 0
    return _itemwise(iterable, attribute) + copies * weigh((iterable, start)) // _COMPARISONS


def _joined(value: Any, d: Any = "", attribute: Any = None) -> int:
    return _itemwise(value, attribute) + _length(value) * len(str(d))


def _replaced(s: Any, old: Any, new: Any, count: Any = None) -> int:
    found = str(s).count(str(old))
    return (min(found, count) if isinstance(count, int) and count >= 0 else found) * len(str(new))


def _lines(text: Any, keepends: Any = False) -> int:
    return ITEM * (1 + sum(map(str(text).count, _LINE_ENDS)))


def _indented(s: Any, width: Any = 4, first: Any = False, blank: Any = False) -> int:
    return _lines(s) // ITEM * (ITEM + _number(width) + _length(width))


def _scanned(text: Any, chars: Any = None, *_: Any) -> int:
    """Stripping, and searching backwards, may compare every character with every other."""
    return _length(chars) and len(str(text)) * len(chars) // _COMPARISONS


def _split(text: str, sep: str | None = None, maxsplit: int = -1) -> int:
    parts = text.count(sep) if sep else len(text.split(None, MOST // ITEM + 1))
    return ITEM * (parts if maxsplit < 0 else min(parts, maxsplit))


def _split_backwards(text: str, sep: str | None = None, maxsplit: int = -1) -> int:
    return _split(text, sep, maxsplit) + _scanned(text, sep)


def _rounded(value: Any, precision: Any = 0, method: Any = "") -> int:
    """Jinja multiplies by a power of ten, whatever the value is."""
    return _bits(4 * _number(precision)) if isinstance(value, int | float) else MOST + 1


def _filled(form: str, mark: str, values: Any, width: int = 0) -> int:
    """Any field may print every value, and be as wide as the largest number in the format."""
    afford(_itemwise(form))
    width = max(width, *map(int, re.findall(r"\d+", form)), 0)
    return form.count(mark) * (weigh(values) + width)


def _interpolated(value: Any, *arguments: Any, **keywords: Any) -> int:
    form = str(value)
    return _filled(form, "%", (arguments, keywords), _padded(*arguments) if "*" in form else 0)


def _formatted(form: str, /, *arguments: Any, **keywords: Any) -> int:
    afford(cost := _filled(form, "{", (arguments, keywords)))
    if any("{" in (layout or "") for _, _, layout, _ in Formatter().parse(form)):
        refuse("it computes the layout of a field")
    return cost


def _remainder(value: Any, num: Any = 2) -> int:
    if not isinstance(value, str):
        return 0
    weigh(num)
    return _interpolated(value, *(num if isinstance(num, tuple) else (num,)))


def _hashed(pairs: Any = (), /, **keywords: Any) -> int:
    """Keys can be chosen so that their hashes collide."""
    return 0 if isinstance(pairs, dict) else weigh(pairs) * _length(pairs)


def _added(left: Any, right: Any) -> int:
    """Beside text that is marked as safe, one character may be escaped as five."""
    return (_length(left) + _length(right)) * (5 if isinstance(left, str) else ITEM)


def _subtracted(left: Any, right: Any) -> int:
    """The views of a dictionary subtract as sets."""
    return _hashed(left) + _hashed(right) if isinstance(left, Sized) or isinstance(right, Sized) else 0


def _multiplied(left: Any, right: Any) -> int:
    count, items = (left, right) if isinstance(left, int) else (right, left)
    return _number(count) * _length(items) * (1 if isinstance(items, str) else ITEM)


def _raised(left: Any, right: Any) -> int:
    return _bits(_number(left).bit_length() * _number(right))


def _all(names: str, cost: Cost | None = None) -> dict[str, Cost | None]:
    return dict.fromkeys(names.split(), cost)


OPERATORS: dict[str, Cost] = {"+": _added, "-": _subtracted, "*": _multiplied, "**": _raised, "%": _remainder}

FREE_FILTERS = frozenset({"count", "d", "default", "first", "last", "length"})
"""These take the same short time for any value."""
FILTERS = {
    **_all("abs attr capitalize e escape float forceescape int lower safe string tojson truncate upper"),
    **_all("dictsort items list map max min reverse title unique wordcount", _itemwise),
    **_all("reject rejectattr select selectattr", _itemwise),
    **_all("batch slice", _grouped),
    "center": _padded,
    "format": _interpolated,
    "indent": _indented,
    "join": _joined,
    "trim": _scanned,
    "replace": _replaced,
    "round": _rounded,
    "sort": _sorted,
    "sum": _summed,
}

FREE_TESTS = frozenset(
    {"boolean", "callable", "defined", "escaped", "false", "float", "integer", "iterable", "mapping", "none"}
    | {"number", "sameas", "sequence", "string", "true", "undefined"}
)
TESTS = {
    **_all("!= < <= == > >= eq equalto filter ge greaterthan gt in le lessthan lower lt ne test upper"),
    **_all("divisibleby even odd", _remainder),
}

FUNCTIONS = {
    **_all("capitalize casefold count endswith find index lower partition removeprefix removesuffix"),
    **_all("startswith swapcase title upper isalnum isalpha isascii isdecimal isdigit islower isnumeric"),
    **_all("isspace istitle isupper copy get items keys values changed cycle refuse safe_range Joiner"),
    **_all("center ljust rjust zfill", _padded),
    **_all("lstrip rfind rindex rpartition rstrip strip", _scanned),
    **_all("format format_map", _formatted),
    **_all("dict Namespace", _hashed),
    "replace": _replaced,
    "rsplit": _split_backwards,
    "split": _split,
    "splitlines": _lines,
    "join": lambda separator, items: _joined(items, separator),
    # Python gives up on a date that is 256 times as long as its format.
    "strftime": lambda day, format: 256 * len(format),
}
"""By their names in Python. A method's object is its first argument."""

SHALLOW = frozenset(
    {"attr", "batch", "items", "list", "map", "reject", "rejectattr", "reverse", "select", "selectattr"}
    | {"slice", "changed", "copy", "cycle", "get", "keys", "strftime", "values"}
)
"""Filters and methods that pass on the parts of their first argument unseen, so that it is not weighed."""
HOLDERS = frozenset({"dict", "Namespace"})
"""Functions that only keep their arguments."""
