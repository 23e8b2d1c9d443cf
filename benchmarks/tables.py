"""Time and memory of queries over a large CSV: `python -m benchmarks.tables [ROWS]`.

Each figure is of a whole `localagent tool query_table` process, with its children.
The first query fills the cache.
"""

import argparse
from decimal import Decimal

from benchmarks.scratch import scratch_home
from benchmarks.timed_tool import timed_tool

TARGET_MB, TARGET_SECONDS = 500, 2
REGIONS = ["North", "South", "Zürich", "Málaga", "West"]


def cents(row):
    return row * 7919 % 500_000


def plain(row):
    day = f"2024-{row % 12 + 1:02}-{row % 28 + 1:02}"
    amount = f"{cents(row) // 100}.{cents(row) % 100:02}"
    return f"{row},{day},{REGIONS[row % 5]},Customer {row * 31 % 200_003},{row % 9 + 1},{amount}\n"


def european(row):
    day = f"{row % 28 + 1:02}.{row % 12 + 1:02}.2024"
    amount = f"{cents(row) // 100:_},{cents(row) % 100:02} €".replace("_", ".")
    return f"{row};{day};{REGIONS[row % 5]};Customer {row * 31 % 200_003};{row % 9 + 1};{amount}\r\n"


def measure(path, sql):
    return timed_tool("query_table", {"path": path.name, "sql": sql}, path.parent)


def main(rows):
    total = f"{(Decimal(sum(map(cents, range(4, rows, 5)))) / 100).normalize():f}"
    queries = {
        "totals by region": ("SELECT region, sum(amount) FROM t GROUP BY 1", f"West | {total}\n"),
        "top rows, every column": ("SELECT * FROM t ORDER BY id DESC LIMIT 2", f"\n{rows - 1} | 2024-"),
        "one month's largest": (
            "SELECT customer, amount FROM t WHERE month(day) = 1 ORDER BY amount DESC, id LIMIT 1",
            f"customer: Customer {max(range(0, rows, 12), key=cents) * 31 % 200_003}\n",
        ),
        "totals by region, again": ("SELECT region, sum(amount) FROM t GROUP BY 1", f"West | {total}\n"),
    }
    header = "id,day,region,customer,quantity,amount\n"
    forms = {
        "commas, UTF-8": (header, plain, "utf-8"),
        "semicolons, decimal commas, cp1252": (
            "Sales\r\n\r\n" + header.replace(",", ";"),
            european,
            "cp1252",
        ),
    }
    with scratch_home() as folder:
        (folder / "work").mkdir()
        path = folder / "work/sales.csv"
        for form, (top, line, encoding) in forms.items():
            with path.open("w", encoding=encoding, newline="") as file:
                file.write(top)
                file.writelines(map(line, range(rows)))
            for cached, (label, (sql, expected)) in enumerate(queries.items()):
                output, peak, seconds = measure(path, sql)
                verdict = "met" if peak < TARGET_MB and (seconds < TARGET_SECONDS or not cached) else "MISSED"
                verdict = verdict if expected in output else f"MISSED, with a wrong result: {output}"
                size = f"{rows} rows, {path.stat().st_size / 1e6:.0f} MB"
                figures = (
                    f"{peak:.0f} MB in {seconds:.1f} s against {TARGET_MB} MB"
                    + f" and {TARGET_SECONDS} s" * bool(cached)
                )
                print(f"{form} ({size}), {label}: {figures}, {verdict}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="?", type=int, default=5_000_000)
    main(parser.parse_args().rows)
