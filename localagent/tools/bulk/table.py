"""Makes one table of all the files' values: dates that sort, amounts that add, and a flag for each doubt."""

from collections import Counter, UserString
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal

from localagent.contracts.protocols import Passage
from localagent.contracts.text import FORMULA_SIGNS, csv_text, encodable, one_line
from localagent.documents.tables.cldr import by_currency
from localagent.tools.bulk.fields import FILE, FLAGS, FOUND_AT, Wanted
from localagent.tools.bulk.job import Outcome
from localagent.tools.bulk.values import Answer, Value

Cell = str | Decimal | date | None

_OPTIONS = {"date": ("dmy", "mdy", "ymd"), "number": (".", ",")}
_ARGUMENTS = {"date": "date_order", "number": "decimal_mark"}
_WORDS = {
    "dmy": "the day first",
    "mdy": "the month first",
    "ymd": "the year first",
    ".": "a decimal point",
    ",": "a decimal comma",
}
_OPEN = {"date": "which part is the day", "number": "whether it has decimals or thousands"}
_CLEAR_MAJORITY, _FEWEST_FILES, _MOST_RIVALS = 3, 2, 4
_GROUPS_WITH_COMMAS = "$£¥₹₩￥円元원"


@dataclass(slots=True)
class Row:
    name: str
    flags: list[str]
    cells: dict[str, Cell] = field(default_factory=dict)
    values: dict[str, Value] = field(default_factory=dict)
    """The value behind each cell that has one."""


class Table:
    def __init__(
        self, fields: Sequence[Wanted], outcomes: Sequence[Outcome[Answer]], given: Mapping[str, str]
    ) -> None:
        """`given` has any `date_order` and `decimal_mark` of the call, for files that show none."""
        self._outcomes, self._given = outcomes, given
        self._habits = [sum((a.habits for a in outcome.in_order), Counter[str]()) for outcome in outcomes]
        self.rows = [Row(outcome.name, list(outcome.gaps)) for outcome in outcomes]
        self.columns: list[str] = []
        self.unsettled: set[str] = set()
        """The arguments that would settle a cell."""
        self.mixed: dict[str, list[str]] = {}
        """The currencies of each field that has several."""
        for wanted in fields:
            self._add(wanted)
        taken = {name.casefold() for name in self.columns}
        for name in self.mixed:
            column = f"{name}_currency"
            while column.casefold() in taken:
                column += "_"
            self._add_currencies(name, column)

    @property
    def header(self) -> list[str]:
        return [FILE, *self.columns, FOUND_AT, FLAGS]

    def lines(self) -> Iterator[list[Cell]]:
        for row in self.rows:
            places = "; ".join(f"{name}: {value.place}" for name, value in row.values.items())
            yield [encodable(row.name), *map(row.cells.get, self.columns), places, "; ".join(row.flags)]

    def as_csv(self) -> str:
        lines = ([_path(str(name)), *map(_written, cells)] for name, *cells in self.lines())
        return csv_text([self.header, *lines])

    def passages(self) -> Iterator[Passage]:
        for row, outcome in zip(self.rows, self._outcomes, strict=True):
            yield from outcome.coverage
            for value in row.values.values():
                place = value.place.coarse
                yield Passage(row.name, value.text, place.page, place.line)

    def _add(self, wanted: Wanted) -> None:
        name = wanted.name
        said = [[a.values[name] for a in o.in_order if name in a.values] for o in self._outcomes]
        kind = "text" if wanted.choices else wanted.type or _kind([v for values in said for v in values if v])
        shown = [_habit(habits, kind) for habits in self._habits]
        others = Counter(filter(None, shown))
        usual = next(iter(others)) if len(others) == 1 and others.total() >= _FEWEST_FILES else ""
        self.columns.append(name)
        for row, outcome, values, own in zip(self.rows, self._outcomes, said, shown, strict=True):
            if not (found := [value for value in values if value]):
                absent = "absent from what was read" if outcome.gaps else "absent"
                absent += ", unless it is in a picture" * bool(outcome.pictures)
                problem = "left empty, since the model's answer is not in the file" if values else absent
                row.flags += [f"{name}: {problem}"] * bool(outcome.answers)
                continue
            read = [(value, *self._cell(value, kind, own, usual)) for value in found]
            votes = Counter(_same(value, cell) for value, cell, _ in read)
            value, cell, doubt = max(read, key=lambda one: (one[0].labelled, votes[_same(*one[:2])]))
            row.cells[name], row.values[name] = cell, value
            rivals = {_same(v, c): f"{one_line(v.text, 60)} ({v.place})" for v, c, _ in reversed(read)}
            del rivals[_same(value, cell)]
            listed = ", ".join([*reversed(rivals.values())][:_MOST_RIVALS]) + ", ..." * (
                len(rivals) > _MOST_RIVALS
            )
            doubts = value.doubt, doubt, f"other parts of the file give {listed}" * bool(rivals)
            row.flags += [f"{name}: {doubt}" for doubt in doubts if doubt]
        signs = {row.values[name].currency for row in self.rows if name in row.values} - {""}
        if kind == "number" and len(currencies := by_currency(signs)) > 1:
            self.mixed[name] = sorted(currencies)

    def _add_currencies(self, name: str, column: str) -> None:
        signs = [row.values[name].currency if name in row.values else "" for row in self.rows]
        known = {sign: code for code, same in by_currency(set(signs) - {""}).items() for sign in same}
        self.columns.insert(self.columns.index(name) + 1, column)
        for row, sign in zip(self.rows, signs, strict=True):
            row.cells[column] = known.get(sign)

    def _cell(self, value: Value, kind: str, own: str, usual: str) -> tuple[Cell, str]:
        """With any doubt. `own` is the habit that the file shows, and `usual` that of all the others."""
        if kind == "text":
            return value.text, ""
        readings: Mapping[str, Cell] = value.days if kind == "date" else value.amounts
        # A spreadsheet would take the digits of an unsettled number for one, and add it.
        as_written = value.text if kind == "date" or not (readings or value.caveat) else None
        if not readings:
            return as_written, f"{value.text}: {value.caveat}" if value.caveat else f"it is no plain {kind}"
        if len(set(readings.values())) == 1:
            return next(iter(readings.values())), value.caveat
        grouped = "." * (
            not {",", "，"}.isdisjoint(value.text) and value.currency[-1:] in set(_GROUPS_WITH_COMMAS)
        )
        for habit in (own, self._given.get(_ARGUMENTS[kind], ""), grouped):
            if habit in readings:
                return readings[habit], value.caveat
        self.unsettled.add(_ARGUMENTS[kind])
        if usual in readings:
            return readings[usual], f"{value.text} is read with {_WORDS[usual]}, as the other files have it"
        return as_written, f"the file does not show {_OPEN[kind]} in {value.text}"


def _kind(values: Sequence[Value]) -> str:
    """Digits alone may be an id, such as 12.345.678, so amounts must show a currency or cents."""
    days = [value for value in values if value.days]
    if min(2 * len(days), 4 * sum(not value.amid for value in days)) >= len(values) > 0:
        return "date"
    amounts = [value for value in values if value.amounts and not value.amid]
    money = any(
        value.currency or all(number.as_tuple().exponent in (-1, -2) for number in value.amounts.values())
        for value in amounts
    )
    whole = all(value.amounts and value.text.lstrip("-").isdecimal() for value in values)
    return "number" if 2 * len(amounts) >= len(values) > 0 and (money or whole) else "text"


def _habit(habits: Counter[str], kind: str) -> str:
    """The order or the mark that a file shows, if it is clear."""
    counts = Counter({option: habits[option] for option in _OPTIONS.get(kind, ())})
    return next((o for o, n in counts.items() if n and n >= _CLEAR_MAJORITY * (counts.total() - n)), "")


def _same(value: Value, cell: Cell) -> object:
    return cell.casefold() if isinstance(cell, str) else value.text if cell is None else cell


def _written(cell: Cell) -> object:
    """A number is no text to `csv_text`, which would mark its minus."""
    return UserString(f"{cell:f}") if isinstance(cell, Decimal) else cell


def _path(name: str) -> object:
    """A name must lead to its file again, so it keeps its spaces, and ./ keeps it from being a formula."""
    name = "./" * (name[0] in f'{FORMULA_SIGNS} "') + name
    return name if ";" in name or not name.isprintable() else UserString(name)
