"""Ranges of cells, and the references to them in a formula's text. Rows and columns count from 0."""

import re
from collections.abc import Iterator
from itertools import product
from operator import itemgetter
from typing import NamedTuple

from localagent.documents.tables.rows import Place, column_of, letters

LAST_ROW, LAST_COLUMN = (1 << 20) - 1, (1 << 14) - 1

_COLUMN, _ROW = r"\$?(?:[A-W][A-Z]{2}|X[A-E][A-Z]|XF[A-D]|[A-Z]{1,2})", r"\$?[1-9][0-9]{0,6}"
_CELLS = rf"{_COLUMN}{_ROW}(?::{_COLUMN}{_ROW})?|{_COLUMN}:{_COLUMN}|{_ROW}:{_ROW}"
_CORNER = re.compile(r"(?:(\$?)([A-Za-z]+))?(?:(\$?)([0-9]+))?")
_WORD = r"[\w.\\?\u00a1-\U0010ffff]"
TOKEN = re.compile(
    r'"(?:[^"]|"")*+"'
    rf"|(?P<sheet>(?:'(?:[^']|'')++'|(?:\[[^]]++\])?(?!{_COLUMN}{_ROW}:)(?:{_WORD}++(?::{_WORD}++)?)?)!)?"
    r"(?:#(?:N/A|[A-Z_/0]+[!?])"
    rf"|(?P<cells>{_CELLS})(?!{_WORD}|[(\[!])(?P<spill>#)?"
    r"|[0-9.]++(?:E[-+]?[0-9]+)?"
    rf"|(?P<table>{_WORD}*+)(?P<columns>\[(?:'.|[^][']|\[(?:'.|[^]['])*+\])*+\])"
    rf"|(?P<name>{_WORD}++)(?P<call>\()?)",
    re.IGNORECASE | re.ASCII,
)
"""An operand, or the name of a function. Text, numbers and errors match too, so that they are passed over."""


class Area(NamedTuple):
    top: int
    left: int
    bottom: int
    right: int

    def __str__(self) -> str:
        first, last = address(self.top, self.left), address(self.bottom, self.right)
        return first if first == last else f"{first}:{last}"

    @property
    def size(self) -> int:
        return (self.bottom - self.top + 1) * (self.right - self.left + 1)

    @property
    def rows(self) -> range:
        return range(self.top, self.bottom + 1)

    @property
    def columns(self) -> range:
        return range(self.left, self.right + 1)

    def places(self) -> Iterator[Place]:
        return product(self.rows, self.columns)

    def holds(self, row: int, column: int) -> bool:
        return self.top <= row <= self.bottom and self.left <= column <= self.right

    def meets(self, other: "Area") -> bool:
        down = self.top <= other.bottom and other.top <= self.bottom
        return down and self.left <= other.right and other.left <= self.right

    def joined(self, other: "Area") -> "Area":
        return Area(*map(min, self[:2], other[:2]), *map(max, self[2:], other[2:]))


WHOLE_SHEET = Area(0, 0, LAST_ROW, LAST_COLUMN)


def address(row: int, column: int) -> str:
    return f"{letters(column)}{row + 1}"


def area_of(text: str) -> Area | None:
    """The cells of a text such as `B2`, `$B$2:C9` or `B:C`."""
    if not re.fullmatch(_CELLS, text, re.IGNORECASE):
        return None
    area = Reference.parse(text).area
    return area if area.bottom <= LAST_ROW else None


def sheet_prefix(title: str) -> str:
    """What stands before a reference to that sheet."""
    plain = re.fullmatch(r"(?i)(?![a-z]{1,3}\d+$|[rc\d]+$|true$|false$)[a-z_][a-z\d_]*", title)
    return f"{title}!" if plain else "'" + title.replace("'", "''") + "'!"


def title_in(prefix: str) -> str:
    """The reverse of `sheet_prefix`."""
    title = prefix.removesuffix("!")
    return title[1:-1].replace("''", "'") if title[:1] == title[-1:] == "'" else title


class Reference(NamedTuple):
    sheet: str
    """The prefix as it is written, if there is one."""
    area: Area
    fixed: tuple[bool, bool, bool, bool]
    """Whether each edge of `area` stays when the formula is copied."""
    is_range: bool
    has_rows: bool
    has_columns: bool

    @classmethod
    def parse(cls, cells: str, sheet: str = "") -> "Reference":
        corners = [found.groups("") for part in cells.split(":") if (found := _CORNER.fullmatch(part))]
        ends = corners[0], corners[-1]
        rows = sorted(((int(row) - 1, bool(sign)) for _, _, sign, row in ends if row), key=itemgetter(0))
        columns = sorted(
            ((column_of(name), bool(sign)) for sign, name, _, _ in ends if name), key=itemgetter(0)
        )
        (top, fixed_top), (bottom, fixed_bottom) = rows or ((0, True), (LAST_ROW, True))
        (left, fixed_left), (right, fixed_right) = columns or ((0, True), (LAST_COLUMN, True))
        fixed = fixed_top, fixed_left, fixed_bottom, fixed_right
        return cls(sheet, Area(top, left, bottom, right), fixed, len(corners) > 1, bool(rows), bool(columns))

    def __str__(self) -> str:
        return self.template(0).format(self.area.top + 1, self.area.bottom + 1)

    def template(self, across: int) -> str:
        """Its text that many columns to the right, with `{}` for the number of each row."""
        corners = []
        for edge in (1, 3)[: 1 + self.is_range]:
            column = letters(max(0, min(self.area[edge] + across * (not self.fixed[edge]), LAST_COLUMN)))
            row = f"{'$' * self.fixed[edge - 1]}{{}}" * self.has_rows
            corners.append(f"{'$' * self.fixed[edge]}{column}" * self.has_columns + row)
        return _literal(self.sheet) + ":".join(corners)

    def flips(self, down: int, across: int) -> bool:
        (top, left, bottom, right), fixed = self.area, self.fixed
        return top - bottom > down * (fixed[0] - fixed[2]) or left - right > across * (fixed[1] - fixed[3])

    def moved(self, down: int, across: int) -> Area:
        top, left, bottom, right = self.area
        fixed_top, fixed_left, fixed_bottom, fixed_right = self.fixed
        top, bottom = top if fixed_top else top + down, bottom if fixed_bottom else bottom + down
        left, right = left if fixed_left else left + across, right if fixed_right else right + across
        if top > bottom or left > right:
            return Area(min(top, bottom), min(left, right), max(top, bottom), max(left, right))
        return Area(top, left, bottom, right)


class Formula:
    """A formula without its `=`, and its copies in other cells. Cells that hold copies share one object."""

    __slots__ = ("_half_fixed", "_pieces", "_rows", "_templates", "column", "references", "row", "text")

    def __init__(self, text: str, row: int, column: int) -> None:
        self.text, self.row, self.column = text, row, column
        self.references: list[Reference] = []
        self._pieces: list[str] = []
        self._rows: list[tuple[int, bool]] = []
        self._templates: dict[int, str] = {}
        done = 0
        for token in TOKEN.finditer(text):
            if token["cells"]:
                self.references.append(reference := Reference.parse(token["cells"], token["sheet"] or ""))
                self._pieces.append(text[done : token.start()])
                edges = (0, 2)[: reference.has_rows * (1 + reference.is_range)]
                self._rows += [(reference.area[edge] + 1, reference.fixed[edge]) for edge in edges]
                done = token.end("cells")
        self._pieces.append(text[done:])
        self._half_fixed = [each for each in self.references if each.fixed[:2] != each.fixed[2:]]

    @property
    def reads_own_row(self) -> bool:
        """Whether it is of the kind that is filled down a table."""
        cells = (each for each in self.references if not each.sheet and not each.fixed[2])
        return any(each.area.bottom == self.row for each in cells)

    def at(self, row: int, column: int) -> str:
        """Its text when it is copied to that cell."""
        if row == self.row and column == self.column:
            return self.text
        if (template := self._templates.get(column)) is None:
            moved = [*(reference.template(column - self.column) for reference in self.references), ""]
            template = "".join(
                _literal(piece) + cells for piece, cells in zip(self._pieces, moved, strict=True)
            )
            self._templates[column] = template
        down = row - self.row
        text = template.format(
            *[number if fixed else min(number + down, LAST_ROW + 1) for number, fixed in self._rows]
        )
        # The loose end of a range such as B2:B$4 can pass the fixed one.
        if self._half_fixed and any(each.flips(down, column - self.column) for each in self._half_fixed):
            return TOKEN.sub(_in_order, text)
        return text


def _in_order(token: re.Match[str]) -> str:
    cells = token["cells"] or ""
    return str(Reference.parse(cells, token["sheet"] or "")) if ":" in cells else token[0]


def _literal(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")
