"""How long a run will take and what it may cost, before it starts and as it goes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from localagent.bench.results import Target
from localagent.bench.turns import Turn
from localagent.bench.workloads import Workload
from localagent.latency.speed import Measured
from localagent.remote.sizing import count_request

_AGENT_STEPS = 4
_USUAL_OUTPUT = {"tools": 30, "structured": 25, "agent": 40, "replay": 80}
_NEW_WHEN_WARM = 40


@dataclass(frozen=True)
class Speed:
    reading: float
    """Tokens a second, like `writing`."""
    writing: float
    load_seconds: float = 0.0
    guessed: bool = True


def speed_of(target: Target, model_bytes: int, measured: Measured) -> Speed:
    """A path's speed as it was measured, or else from the model's size and a usual memory bandwidth."""
    if target.path == "local-cpu":
        writing = min(15e9 / model_bytes, 100)
        speed = Speed(3 * writing, writing, 1 + model_bytes / 1e9)
    elif target.path == "local-gpu":
        writing = min(250e9 / model_bytes, 200)
        speed = Speed(30 * writing, writing, 2 + model_bytes / 1e9)
    else:
        speed = Speed(1000, 50)
    reading, writing = measured.reading or speed.reading, measured.writing or speed.writing
    return Speed(reading, writing, speed.load_seconds, guessed=not all(measured))


class Estimate:
    def __init__(
        self,
        turns: Sequence[Turn],
        targets: Sequence[Target],
        workloads: Mapping[str, Workload],
        speeds: Mapping[str, Speed],
    ) -> None:
        self._turns, self._workloads, self._speeds = turns, workloads, speeds
        self._targets = {target.name: target for target in targets}
        self._prompts = {
            name: sum(map(count_request, load.requests)) / len(load.requests)
            for name, load in workloads.items()
        }
        self._left = dict.fromkeys(self._targets, 0.0)
        self._expected, self._taken = dict(self._left), dict(self._left)
        for turn in turns:
            self._left[turn.case.target] += self._seconds(turn)

    def announcement(self) -> str:
        count = sum(turn.count for turn in self._turns)
        guessed = any(speed.guessed for speed in self._speeds.values())
        basis = "at a guess" if guessed else "by earlier timings"
        time = f"about {duration(self.seconds_left)}, {basis}"
        return " ".join(
            [f"{count:,} requests on {', '.join(self._targets)} will take {time}.", *self._costs()]
        )

    @property
    def seconds_left(self) -> float:
        """The time left, with each path's part corrected by how its turns so far met the estimate."""
        return sum(
            max(left, 0) * (self._taken[name] / self._expected[name] if self._expected[name] else 1)
            for name, left in self._left.items()
        )

    def passed(self, turn: Turn, seconds: float | None) -> None:
        """Record that a turn is over. `seconds` is None for one that was left out."""
        name, expected = turn.case.target, self._seconds(turn)
        self._left[name] -= expected
        if seconds is not None:
            self._expected[name] += expected
            self._taken[name] += seconds

    def _seconds(self, turn: Turn) -> float:
        case, work = turn.case, self._workloads[turn.case.workload].work
        speed, prompt = self._speeds[case.target], self._prompts[work.name]
        anew = case.phase == "cold" or not turn.measured or not work.cache
        output = min(work.max_tokens, _USUAL_OUTPUT.get(work.kind, work.max_tokens))
        step = min(prompt, _NEW_WHEN_WARM) / speed.reading + output / speed.writing
        one = (
            anew * prompt / speed.reading
            + step * _steps(work.kind)
            + speed.load_seconds * (case.phase == "cold")
        )
        target = self._targets[case.target]
        lanes: float = case.load.concurrency or turn.count
        if target.host is None:
            # Replies that share a pass also slow it, and on a CPU nearly in proportion.
            lanes = min(lanes, target.parallel or 1) ** (0.7 if target.path == "local-gpu" else 0.3)
        return max(one * turn.count / lanes, turn.count / case.load.rate if case.load.rate else 0)

    def _costs(self) -> list[str]:
        usd, unpriced = 0.0, Counter[str]()
        for turn in self._turns:
            target, work = self._targets[turn.case.target], self._workloads[turn.case.workload].work
            calls = turn.count * _steps(work.kind)
            prompt, output = calls * self._prompts[work.name], calls * work.max_tokens
            if target.input_price is not None and target.output_price is not None:
                usd += (prompt * target.input_price + output * target.output_price) / 1e6
            elif target.host is not None and target.hourly_usd is None:
                unpriced[target.name] += round(prompt + output)
        priced = [f"It may cost up to about ${max(usd, 0.01):,.2f}."] if usd else []
        return priced + [
            f"{name} has no price, and gets up to about {n:,} tokens." for name, n in unpriced.items()
        ]


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(round(seconds), 1)} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def _steps(kind: str) -> int:
    return _AGENT_STEPS if kind == "agent" else 1
