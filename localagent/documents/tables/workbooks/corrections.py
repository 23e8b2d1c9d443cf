"""Functions that the calculator is given, for the cases in which its own differ from Excel's."""

import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal
from itertools import chain, compress
from typing import Any


def _error(kind: str) -> dict[str, str]:
    return {"type": "Error", "kind": kind}


NOT_SURE = _error("NImpl")
_SAME_ANYWHERE = re.compile(r"\s*(?:[-+]?\d+(?:\.\d+)?%?|\d{4}-\d\d-\d\d|\d\d?:\d\d(?::\d\d)?|\D*)\s*")
_Grid = list[list[Any]]


def _each(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The same function, which also takes an array."""
    return lambda given: (
        [list(map(function, row)) for row in given] if type(given) is list else function(given)
    )


def _comparable(value: Any) -> Any:
    """Excel compares 15 digits of a number, and text in any script without its case."""
    if type(value) is float:
        return value if value.is_integer() else float(f"{value:.15g}")
    return (
        unicodedata.normalize("NFD", value.lower()) if type(value) is str and not value.isascii() else value
    )


def _as_text(value: Any) -> Any:
    """The library would write 0.30000000000000004."""
    if type(value) not in (int, float):
        return value
    if value and not 1e-9 <= abs(value) < 1e20:
        return NOT_SURE
    return f"{Decimal(f'{value + 0.0:.15g}'):f}"


def _cased(change: Callable[[str], str]) -> Callable[[Any], Any]:
    def changed(value: Any) -> Any:
        if isinstance(value, dict):
            return value
        text = "" if value is None else str(value).upper() if type(value) is bool else value
        # Excel changes a letter only into one other, so ß stays.
        parts = re.split("(ß)", text) if change is str.upper else [text]
        return "".join(part if parts[1:] and part == "ß" else change(part) for part in parts)

    return _each(changed)


def _snapped(result: Any, first: Any) -> Any:
    """Excel makes a formula's last sum 0 if only the noise of binary fractions is left of it."""
    return 0.0 if type(result) is type(first) is float and abs(result) < abs(first) * 2**-49 else result


def _unambiguous(value: Any) -> Any:
    """What `1/2/2024` or `1,500` is worth depends on the user's locale."""
    return NOT_SURE if type(value) is str and not _SAME_ANYWHERE.fullmatch(value) else value


def _grid(given: Any) -> _Grid:
    return given if type(given) is list else [[given]]


def _filtered(array: Any, wanted: Any, *otherwise: Any) -> Any:
    """The library filters only rows."""
    rows, tests = _grid(array), _grid(wanted)
    keep = [test for row in tests for test in row]
    if odd := [test for test in keep if isinstance(test, dict | str)]:
        return odd[0] if isinstance(odd[0], dict) else _error("Value")
    if (len(tests), len(keep)) == (len(rows), len(rows)):
        kept = list(compress(rows, keep))
    elif (len(tests), len(keep)) == (1, len(rows[0])):
        kept = [list(compress(row, keep)) for row in rows]
    else:
        return _error("Value")
    return kept if any(keep) else otherwise[0] if otherwise else _error("Calc")


def _last_up_to(wanted: Any, array: Any) -> Any:
    """The place that LOOKUP(2, 1/(...)) finds. The library's search stops at the errors in such an array."""
    rows = _grid(array)
    items = [(place, item) for place, item in enumerate(chain(*rows), 1) if type(item) is float]
    if type(wanted) is not float or min(len(rows), len(rows[0])) > 1:
        return NOT_SURE
    below = [place for place, item in items if item <= wanted]
    if len(below) < len(items) and items != sorted(items, key=lambda pair: pair[1]):
        return NOT_SURE
    return below[-1] if below else _error("Na")


def _sortable(array: Any) -> Any:
    """The order of accents and signs is that of the user's locale."""
    texts = (item for item in chain(*_grid(array)) if type(item) is str)
    return array if all(re.fullmatch("[A-Za-z0-9 ]*", text) for text in texts) else NOT_SURE


def lifted(scratch: Callable[[], Any]) -> Callable[..., Any]:
    """Applies a function to each item of its arrays, where the library would use only the first."""

    def apply(name: str, *arguments: Any) -> Any:
        grids = list(map(_grid, arguments))
        heights, widths = {len(grid) for grid in grids}, {len(grid[0]) for grid in grids}
        if len(heights - {1}) > 1 or len(widths - {1}) > 1:
            return NOT_SURE
        height, width = max(heights), max(widths)
        rows = [
            [grid[row % len(grid)][column % len(grid[0])] for grid in grids]
            for row in range(height)
            for column in range(width)
        ]
        call = f"={name}({','.join(f'{chr(66 + place)}{{0}}' for place in range(len(grids)))})"
        book = scratch()
        book.set_values_batch("S", 1, 2, rows)
        book.set_formulas_batch("S", 1, 1, [[call.format(row)] for row in range(1, len(rows) + 1)])
        book.evaluate_all()
        values = [book.get_value("S", row, 1) for row in range(1, len(rows) + 1)]
        return [values[start : start + width] for start in range(0, len(values), width)]

    return apply


CORRECTIONS: dict[str, Callable[..., Any]] = {
    "OUR_COMPARABLE": _each(_comparable),
    "OUR_TEXT": _each(_as_text),
    "OUR_NUMBER": _each(lambda value: value if type(value) in (int, float, dict) else 0.0),
    "OUR_UNAMBIGUOUS": _each(_unambiguous),
    "OUR_SNAPPED": _snapped,
    "OUR_FILTER": _filtered,
    "OUR_LAST_UP_TO": _last_up_to,
    "OUR_SORTABLE": _sortable,
    # In a range that is not sorted, the library finds nothing where Excel finds something.
    "OUR_FOUND": lambda value: NOT_SURE if type(value) is dict and value["kind"] == "Na" else value,
    "OUR_LOWER": _cased(str.lower),
    "OUR_UPPER": _cased(str.upper),
    "OUR_PROPER": _cased(str.title),
}
