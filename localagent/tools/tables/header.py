"""Finds the header among a sheet's first rows."""

import re
from collections import Counter
from itertools import pairwise

from localagent.tools.tables.cells import DATE, is_label, is_number, normal
from localagent.tools.tables.sheet import Row

_YEAR = re.compile(r"(19|20)\d\d")


def filled(row: Row) -> int:
    return len(row) - row.count("")


def extent(row: Row) -> int:
    return max((index for index, cell in enumerate(row, 1) if cell), default=0)


def find_header(rows: list[Row]) -> int:
    """The index of the table's first row. Cells are stripped, and some row is not blank."""
    used = [index for index, row in enumerate(rows) if filled(row)]
    counts = Counter(filled(rows[index]) for index in used)
    several = [count for count in counts if count > 1]
    if not several:
        # In a single column, only a blank line sets a title apart.
        apart = [below for above, below in pairwise(used) if below - above > 1]
        titled = len(apart) == 1 and apart[0] in used[:4] and is_label("".join(rows[apart[0]]))
        return apart[0] if titled and apart[0] != used[-1] else used[0]
    usual = max(several, key=lambda count: (counts[count], count))
    wide = [index for index in used if filled(rows[index]) > usual / 2]
    for place, index in enumerate(wide[1:12], 1):
        if _follows_titles(rows, wide[:place], index):
            return index
    return wide[0]


def _follows_titles(rows: list[Row], above: list[int], index: int) -> bool:
    """Whether the rows `above` are lines such as `Account:,1234`, and this one is the header."""
    row, below = rows[index], next(filter(filled, rows[index + 1 :]), [])
    if not below or not all(is_label(cell) or _YEAR.fullmatch(cell) for cell in row if cell):
        return False
    heads_values = any(is_label(name) and _kind(cell) for name, cell in zip(row, below, strict=False))
    gap = not filled(rows[index - 1])
    paired = all(rows[line][0].endswith(":") for line in above)
    if all(filled(rows[line]) < filled(row) for line in above):
        narrower = all(extent(rows[line]) < extent(row) for line in above)
        return paired or (gap and narrower) or (heads_values and (narrower or len(above) == 1))
    return paired or (gap and heads_values and len(above) == 1 and all(map(is_label, filter(None, row))))


def _kind(cell: str) -> str:
    return "date" if DATE.fullmatch(cell) else "number" if is_number(cell) else ""


def is_data(first: Row, second: Row) -> bool:
    """Whether a table has no header: its first row holds numbers and dates just where the second does."""
    values = [cell for cell in first if _kind(cell)]
    if all(_YEAR.fullmatch(cell) for cell in values) or values[:3] == ["1", "2", "3"]:
        return False
    return all(_kind(one) == _kind(other) for one, other in zip(first, second, strict=False) if one and other)


def is_units(first: Row, second: Row) -> bool:
    """Whether the first row below the header holds only units, such as kg above a column of numbers."""
    pairs = [(unit, cell) for unit, cell in zip(first, second, strict=False) if unit and unit != "-"]
    return len(first) > 1 and bool(pairs) and all(is_label(unit) and _kind(cell) for unit, cell in pairs)


def column_names(header: Row, width: int) -> list[str]:
    """Names that differ even without case, as SQL needs."""
    names: dict[str, str] = {}
    for index, cell in enumerate([*header, *[""] * width][:width], 1):
        name = base = " ".join(normal(cell).replace("\ufeff", "").split())[:200] or f"column{index}"
        copy = 1
        while name.casefold() in names:
            copy += 1
            name = f"{base}_{copy}"
        names[name.casefold()] = name
    return list(names.values())
