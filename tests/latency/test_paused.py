"""A step during which the process stood still seems very fast, and no estimate of speed may use it."""

from localagent.bench.estimate import speed_of
from localagent.bench.results import Target
from localagent.contracts.events import Route, Step
from localagent.latency.speed import Measured, measured_speed
from localagent.runtime import Runtime
from tests.support.steps import insert

NAMES = "cloud", "office", "large"
STEADY = Step(*NAMES, 1100, 100, 101, None, 0, 500, 3000, None, None)
PAUSED = Step(*NAMES, 1100, 100, 101, None, 0, 1, 2, None, None, paused_ms=60_000)


def test_a_models_speed_is_that_of_the_steps_that_were_not_paused():
    with Runtime() as runtime:
        insert(runtime.database, [(100, PAUSED), (200, PAUSED)])
        assert measured_speed(runtime.database, Route(*NAMES, "")) == (None, None)
        insert(runtime.database, [(300, STEADY), (400, PAUSED)])
        assert measured_speed(runtime.database, Route(*NAMES, "")) == (2000, 40)


def test_bench_guesses_only_what_has_not_been_measured():
    target = Target(name="office", path="cloud", backend="office", model="large")
    partly, speed = (speed_of(target, 0, Measured(reading, 40)) for reading in (None, 2000))
    assert (partly.writing, partly.guessed) == (40, True)
    assert (speed.reading, speed.writing, speed.guessed) == (2000, 40, False)
