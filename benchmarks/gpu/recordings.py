"""Replies to the trial and the first three rounds of the usual requests. They are model-written."""

import json
import re
from dataclasses import dataclass

from benchmarks.peers.invoices import ENDING, FIELDS, invoice
from benchmarks.peers.usual import USUAL
from benchmarks.peers.workloads import Ask

_CALLS = (
    (
        ("read_file", {"path": "letters/2026/landlord_reply.txt"}),
        ("search_files", {"text": "boiler service", "folder": "house"}),
        ("move_file", {"source": "scans/scan_0042.pdf", "target": "archive/tax/council_tax.pdf"}),
        (
            "query_table",
            {"path": "money/march.csv", "sql": "SELECT SUM(amount) FROM t WHERE category = 'groceries'"},
        ),
    ),
    (
        ("list_folder", {"path": "photos/iceland/day3"}),
        ("search_files", {"text": "smoked paprika", "folder": "kitchen"}),
        ("move_file", {"source": "drafts/untitled 4.md", "target": "drafts/cover_letter.md"}),
        ("query_table", {"path": "club/members.xlsx", "sql": "SELECT COUNT(*) FROM t WHERE paid = 'no'"}),
    ),
    (
        ("read_file", {"path": "work/handover/on_call_notes.md"}),
        ("search_files", {"text": "notice period", "folder": "contracts"}),
        ("move_file", {"source": "downloads/ticket-88213.pdf", "target": "trips/lisbon/ticket-88213.pdf"}),
        (
            "query_table",
            {"path": "sport/runs.csv", "sql": "SELECT month, AVG(distance_km) FROM t GROUP BY month"},
        ),
    ),
    (
        ("move_file", {"source": "notes/todo_old.txt", "target": "archive/2024/todo_old.txt"}),
        (
            "query_table",
            {"path": "library/loans.csv", "sql": "SELECT COUNT(*) FROM t WHERE status = 'overdue'"},
        ),
    ),
)
_CHANGES = (
    {"stale": "expired", "14": "30"},
    {"14 March": "21 March", "forty": "sixty"},
    {"postgres:15": "postgres:17", "db": "database"},
    {"DEST": "MIRROR"},
)
_PROSE = (
    "The keeper climbed the stairs before dusk, carrying oil in one hand and a clean cloth in the other. "
    "Frost had already formed on the panes, and he rubbed each one until the grey water showed through. "
    "When the wick caught, he wound the clockwork that turned the lens and noted the hour in his log. After "
    "that there was little to do but stay awake. He mended a net, boiled tea, and listened to the wind "
    "testing the door. Twice a steamer passed far out, its lamps rising and sinking, and he watched until "
    "it had cleared the reef.",
    "Bread rises because something alive is breathing inside it. Yeast is a tiny fungus that wakes when it "
    "is warm and wet, and it feeds on the sugars in flour. As it eats, it gives off gas, much as we do. In "
    "a thin batter the bubbles would simply escape, but kneading has made the dough stretchy, so each one "
    "is trapped like air in a balloon. Given an hour or two, thousands of them swell and lift the whole "
    "lump. The oven's heat makes them grow one last time, then sets their walls firm, leaving the holes you "
    "see in a slice.",
    "You smell the market a street before you reach it. Inside, the floor runs with melted ice, and porters "
    "in rubber boots shout for room as they drag crates between the stalls. Nobody seems to stand still. "
    "Mackerel lie in shining rows beside heaps of mussels, while crabs climb slowly over one another in "
    "plastic tubs. Prices change with a nod, and a buyer who hesitates finds the box already sold. At first "
    "it all looks like chaos, but after ten minutes you begin to notice how smoothly everyone steps around "
    "everybody else.",
    "A hive lives on what it saved the summer before. Through the cold months the bees huddle around their "
    "queen, shivering to keep her warm and eating honey a little at a time. When the willows flower, the "
    "first foragers fly out, and she starts laying again.",
)


@dataclass(frozen=True)
class Recording:
    workload: str
    ask: Ask
    reply: str


def _call(name: str, arguments: dict) -> str:
    """In Qwen3.5's dialect."""
    parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
    return f"<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"


def recordings() -> list[Recording]:
    # A real model's warm-up makes a call, and so sets up the grammar before the clock starts.
    found = [Recording("calls", USUAL.warm_tools, _call("read_file", {"path": "readme.txt"}))]
    batches = [*map(USUAL.round, range(3)), USUAL.trial]
    files = [*USUAL.rewrites[:3], USUAL.trial_rewrite]
    for asks, calls, (_, _, text), changes, prose in zip(
        batches, _CALLS, files, _CHANGES, _PROSE, strict=True
    ):
        found += [
            Recording("calls", ask, _call(*call)) for ask, call in zip(asks["calls"], calls, strict=True)
        ]
        for old, new in changes.items():
            text = re.sub(rf"\b{old}\b", new, text)
        found += [Recording("rewrite", *asks["rewrite"], text), Recording("prose", *asks["prose"], prose)]
    one = invoice(0, 1, same_fields=True)
    row = dict(zip(FIELDS, (one.vendor, one.number, one.written_day, f"{one.total:.2f}"), strict=True))
    return [*found, Recording("extract", Ask("", ENDING, 0), json.dumps(row))]
