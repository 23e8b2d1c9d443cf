"""A query's result, as the model sees it and as a CSV file."""

import csv
import io
import re
from dataclasses import dataclass, field

from localagent.contracts.profile import LARGEST, ModelProfile
from localagent.documents.tables.cells import figure
from localagent.workspace.cells import short

_ROWS, _WIDTH, _SHOWN_CHARACTERS = 30, 200, 2000
SHOWN_ROWS, CELL_WIDTH = LARGEST.size(_ROWS), LARGEST.count(_WIDTH)
"""The most that any model is shown."""
INTERVAL = re.compile(r"(?:(-?\d+) days? )?(-?)(\d+):(\d\d):(\d\d(?:\.\d+)?)")


@dataclass(frozen=True)
class Result:
    columns: list[tuple[str, str]]
    """The name and SQL type of each. A duration has HOURS, or MINUTES if its column has no seconds."""
    rows: list[tuple[str | None, ...]]
    count: int
    """Of all the rows, including those not fetched."""
    ordered: bool
    """Whether the query asks for an order."""
    notes: list[str] = field(default_factory=list)
    profile: ModelProfile = field(default_factory=ModelProfile)
    """Of the model that is shown it."""
    meant: dict[int, tuple[str, list[str | None]]] = field(default_factory=dict)
    """For each column whose cells are as the file writes them, the SQL type and the text of their values."""

    @property
    def names(self) -> list[str]:
        return [readable(name).replace('"', "") if "(" in name else name for name, _ in self.columns]

    def agrees(self, other: "Result") -> bool:
        ours, theirs = self._texts(), other._texts()
        return self.count == other.count and (
            ours == theirs if self.ordered else sorted(ours) == sorted(theirs)
        )

    def cells(self) -> set[tuple[int, str]]:
        """The distinct cells that say something, with their columns."""
        return {cell for row in self._texts() for cell in enumerate(row) if cell[1] not in ("NULL", "0")}

    def lines(self, shares: int = 1) -> list[str]:
        """The first rows, in the room that is left where that many results are shown together."""
        names = ["result" if len(name) > 60 and "(" in name else short(name) for name in self.names]
        rows = self._texts(self.profile.size(_ROWS))
        if self.count == 1:
            lines = [f"{name}: {cell}" for name, cell in zip(names, rows[0], strict=True)]
        else:
            lines = [" | ".join(row) for row in (names, *rows)] if rows else ["No rows match."]
        kept = _fitting(lines, self.profile.size(_SHOWN_CHARACTERS) // shares)
        if self.count == 1 and len(kept) < len(lines):
            kept.append(f"[{len(kept)} of {len(lines)} columns. Name the ones that you need.]")
        elif self.count > max(1, len(kept) - 1):
            saving = ", or write all with save_as" * (shares == 1)
            kept.append(f"[First {len(kept) - 1} of {self.count} rows. Narrow the query{saving}.]")
        elif self.count > 1 and shares == 1:
            kept.append(f"[{self.count} rows. save_as writes them to a .csv or .xlsx file.]")
        return kept

    def text(self) -> str:
        return "\n".join([*self.lines(), *(f"[{note}]" for note in self.notes)])

    def as_csv(self) -> str:
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(self.names)
        writer.writerows([_saved(*cell) for cell in self._typed(row)] for row in self.rows)
        return text.getvalue()

    def _texts(self, limit: int | None = None) -> list[list[str]]:
        width = self.profile.count(_WIDTH)
        return [[_shown(*cell, width) for cell in self._typed(row)] for row in self.rows[:limit]]

    def _typed(self, row: tuple[str | None, ...]) -> list[tuple[str | None, str]]:
        return [(cell, kind) for cell, (_, kind) in zip(row, self.columns, strict=True)]


def readable(sql: str) -> str:
    """DuckDB's own text for an expression, nearer to what a person would write."""
    sql = re.sub(r"CAST\(([^()]*) AS \w+\)", r"\1", sql.replace("count_star()", "count(*)"))
    return re.sub(r"\(\(([^()]*)\)\)", r"(\1)", sql).replace("main.", "")


def _fitting(lines: list[str], room: int) -> list[str]:
    kept: list[str] = []
    for line in lines:
        if len(kept) > 1 and sum(map(len, kept)) + len(line) > room:
            break
        kept.append(short(line, room // 2))
    return kept


def _shown(cell: str | None, kind: str, width: int) -> str:
    if cell is None:
        return "NULL"
    if kind.startswith("DECIMAL(") and kind.endswith(")") and "." in cell:
        return cell.rstrip("0").rstrip(".")
    return cell.removesuffix(" 00:00:00") if kind == "TIMESTAMP" else short(_saved(cell, kind), width)


def _saved(cell: str | None, kind: str) -> str:
    if cell is None:
        return ""
    if kind in ("HOURS", "MINUTES") and (found := INTERVAL.fullmatch(cell)):
        days, sign, hours, minutes, seconds = found.groups()
        clock = f"{sign}{abs(int(days or 0)) * 24 + int(hours)}:{minutes}"
        return clock if kind == "MINUTES" and seconds == "00" else f"{clock}:{seconds}"
    return figure(float(cell)) if kind in ("DOUBLE", "FLOAT") else cell
