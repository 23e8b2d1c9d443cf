"""A model's speed, as the logged calls of its route show it."""

from typing import NamedTuple

from localagent.contracts.events import Route
from localagent.latency.steps import latency_of, ratio, read_lone_steps
from localagent.store.database import Database

# Every call writes, and few read much.
_STEPS_FOR_READING, _STEPS_FOR_WRITING = 200, 50
_LEAST_READ = 200
"""Tokens. A step that reads fewer times the overhead."""
_ENOUGH_READ, _ENOUGH_WRITTEN = 1000, 50


class Measured(NamedTuple):
    """Tokens a second. None where too few have been timed."""

    reading: float | None
    writing: float | None


def measured_speed(database: Database, route: Route) -> Measured:
    """From recent calls that ran beside no other, did not fail, and met no pause of this process."""
    steps = [s for s in read_lone_steps(database, route, _STEPS_FOR_READING) if not (s.error or s.paused_ms)]
    reads = [
        (read, step.ttft_ms / 1000)
        for step in steps
        if step.ttft_ms and (read := step.prompt_tokens - step.cached_tokens) >= _LEAST_READ
    ]
    latest = steps[:_STEPS_FOR_WRITING]
    written = sum(step.output_tokens for step in latest)
    return Measured(
        ratio(reads) if sum(read for read, _ in reads) >= _ENOUGH_READ else None,
        latency_of(latest).tokens_per_second if written >= _ENOUGH_WRITTEN else None,
    )
