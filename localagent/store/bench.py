"""Latency runs, apart from the log of real work. Each sample is written as it comes."""

from localagent.store.database import Database

KEPT_RUNS = 50


class BenchTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def put(self, run: str, head: bytes) -> None:
        """Store or replace all of a run but its samples. A new one may displace the oldest, if not newer."""
        query = self._database.query
        with self._database.transaction():
            query(
                "INSERT INTO bench_runs (id, head) VALUES (?, ?) "
                "ON CONFLICT (id) DO UPDATE SET head = excluded.head",
                run,
                head,
            )
            query(
                "DELETE FROM bench_runs WHERE number <= (SELECT max(number) FROM bench_runs) - ? "
                "AND CAST(head AS TEXT) ->> 'version' <= CAST(? AS TEXT) ->> 'version'",
                KEPT_RUNS,
                head,
            )

    def add_sample(self, run: str, sample: bytes) -> None:
        self._database.query(
            "INSERT INTO bench_samples SELECT number, ? FROM bench_runs WHERE id = ?", sample, run
        )

    def heads(self) -> dict[str, tuple[bytes, int]]:
        """Each run's head and its number of samples, the newest first."""
        rows = self._database.query(
            "SELECT id, head, (SELECT count(*) FROM bench_samples WHERE run = number) "
            "FROM bench_runs ORDER BY number DESC"
        )
        return {run: (head, count) for run, head, count in rows}

    def samples(self, run: str) -> list[bytes]:
        rows = self._database.query(
            "SELECT body FROM bench_samples WHERE run = (SELECT number FROM bench_runs WHERE id = ?) "
            "ORDER BY rowid",
            run,
        )
        return [body for (body,) in rows]
