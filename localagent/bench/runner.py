"""Runs a script on its paths, and saves each sample as it comes."""

from __future__ import annotations

import asyncio
import os
import platform
import re
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import psutil
from msgspec.structs import replace

from localagent import __version__
from localagent.bench.estimate import Estimate, Speed, speed_of
from localagent.bench.figures import target_of
from localagent.bench.objectives import check_objectives
from localagent.bench.paths import LocalPath, MeasuredPath, open_paths
from localagent.bench.results import Case, Environment, Plan, Run, Sample, Target
from localagent.bench.sampling import Outcome, perform, sample_of
from localagent.bench.saved import SavedRuns
from localagent.bench.script import Script
from localagent.bench.statistics import distribution
from localagent.bench.turns import Ticket, Turn, schedule, take_turn
from localagent.bench.workloads import build_workload
from localagent.config.settings import Settings
from localagent.config.sizes import format_size
from localagent.contracts.errors import LimitError, UsageError, WithheldError, what_is_right
from localagent.contracts.events import Route
from localagent.hardware.nvidia import read_joules, read_nvidia_driver, read_nvml
from localagent.latency.speed import measured_speed
from localagent.net.addresses import is_loopback
from localagent.privacy.files import PrivateFiles
from localagent.remote.records import EndpointTable
from localagent.runtime.paths import LOCAL
from localagent.system.waiting import in_background, run_until_stopped

if TYPE_CHECKING:
    from localagent.runtime.core import Runtime


_SETTINGS = (
    *("context", "threads", "parallel", "cache_type", "drafting", "vram_limit"),
    *("guidance", "power_usd_per_kwh"),
)
_LEAST_TICKS = 20
# A timer on Windows can be 16 ms late on an idle machine.
_LATE_MS = 20 if sys.platform == "win32" else 5


def _read_environment(settings: Settings) -> Environment:
    """Describe the machine that a run is made on. It names no user, host, folder or key."""
    gpus = (
        card.description + (f" ({format_size(card.total)})" if card.total else "") for card in read_nvml()
    )
    return Environment(
        localagent=__version__,
        python=platform.python_version(),
        system=platform.platform(),
        cpu=_cpu(),
        cores=os.cpu_count() or 0,
        ram_bytes=psutil.virtual_memory().total,
        gpus=tuple(gpus),
        driver=read_nvidia_driver().version or None,
        settings={name: getattr(settings, name) for name in _SETTINGS},
    )


def describe(path: MeasuredPath, hourly_usd: float | None) -> Target:
    if isinstance(path, LocalPath):
        route, options = path.route, path.placement.options
        return Target(
            name=path.name,
            path=route.path,
            backend=route.backend,
            model=route.model,
            model_hash=path.model.digest,
            placement=f"{route.reason} (context {options.context:,}, {options.cache_type} cache)",
            parallel=options.sequences,
            hourly_usd=hourly_usd,
        )
    endpoint = path.endpoint
    return Target(
        name=endpoint.name,
        path=endpoint.kind,
        backend=endpoint.name,
        model=endpoint.model,
        host=urlsplit(endpoint.base_url).netloc.rpartition("@")[2],
        loopback=is_loopback(endpoint.base_url),
        input_price=endpoint.input_price,
        output_price=endpoint.output_price,
        hourly_usd=endpoint.hourly_usd if hourly_usd is None else hourly_usd,
    )


def _cpu() -> str:
    with suppress(OSError):
        if found := re.search(
            r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text("utf-8"), re.MULTILINE
        ):
            return found[1]
    return platform.processor() or platform.machine()


@dataclass(frozen=True)
class Progress:
    done: int
    total: int
    failures: int
    case: Case
    seconds_left: float


class Bench:
    def __init__(self, runtime: Runtime, script: Script) -> None:
        """Checks all that can be checked before a request is sent."""
        self._runtime, self._saved = runtime, SavedRuns(runtime.database)
        self._workloads = {w.label: build_workload(w, script.temperature, runtime) for w in script.workloads}
        self._paths = {path.name: path for path in open_paths(runtime, script.paths)}
        self._run = self._new_run(script)
        check_objectives(self._run)
        self._turns = schedule(self._run)
        speeds = {target.name: self._speed(target) for target in self._run.targets}
        self.estimate = Estimate(self._turns, self._run.targets, self._workloads, speeds)
        self.withheld: set[tuple[str, str]] = set()
        """The paths and workloads that the gate kept apart."""
        self._samples: list[Sample] = []
        self._asked = Counter[tuple[str, str]]()
        self._told: set[tuple[str, str]] = set()
        self._delays_ms = defaultdict[Case, list[float]](list)
        self._joules: float | None = None
        self._metering = asyncio.Lock()
        self._origin = 0.0
        self._private = {spec.label: spec.file for spec in script.workloads if self._is_private(spec.file)}

    @property
    def planned(self) -> Run:
        return self._run

    async def run(self, interrupt: asyncio.Event, show: Callable[[Progress], None] = lambda _: None) -> Run:
        """Measure every turn. The result has its samples even after an interruption or the spending cap."""
        self._origin = time.perf_counter()
        self._update(started=datetime.now(UTC))
        done, total, failures = 0, sum(turn.count for turn in self._turns), 0

        def advance(case: Case, by: int) -> None:
            nonlocal done
            done += by
            show(Progress(done, total, failures, case, self.estimate.seconds_left))

        for number, turn in enumerate(self._turns):
            if interrupt.is_set() or self._run.status == "limit":
                break
            if turn.case.workload in self._private and turn.case.target != LOCAL:
                self._withhold(turn.case, f"{self._private[turn.case.workload]} is a private file.")
            if (turn.case.target, turn.case.workload) in self.withheld:
                self.estimate.passed(turn, None)
                total -= turn.count
                continue
            began, known = time.perf_counter(), len(self._samples)
            await self._run_turn(turn, number, interrupt, partial(advance, turn.case, 1))
            self.estimate.passed(turn, time.perf_counter() - began)
            failures += sum(sample.error is not None for sample in self._samples[known:])
        self._note_delays()
        self._note_unsent()
        if not interrupt.is_set() and self._run.status != "limit":
            self._update(status="finished")
        return replace(self._run, samples=tuple(self._samples))

    async def _run_turn(
        self, turn: Turn, number: int, interrupt: asyncio.Event, on_end: Callable[[], None]
    ) -> None:
        case, path = turn.case, self._paths[turn.case.target]
        if isinstance(path, LocalPath):
            if case.phase == "cold":
                await run_until_stopped(interrupt, in_background(path.make_cold))
            await self._energy_used(case)
        first = self._asked[case.target, case.workload]
        self._asked[case.target, case.workload] += turn.count

        async def job(index: int, ticket: Ticket) -> None:
            try:
                outcome = await perform(path, self._workloads[case.workload], case, index, ticket, interrupt)
            except LimitError as error:
                self._note(str(error))
                self._update(status="limit")
            except WithheldError as error:
                self._withhold(case, str(error))
            else:
                ticket.end()
                if outcome:
                    await self._save_sample(outcome, turn, number)

        jobs = [partial(job, first + index) for index in range(turn.count)]
        delays_ms = await take_turn(jobs, case.load, turn.round, interrupt, on_end)
        # The local engine times its own tokens, and is meant to keep the machine busy.
        if turn.measured and not isinstance(path, LocalPath):
            self._delays_ms[case] += delays_ms

    def _withhold(self, case: Case, reason: str) -> None:
        """Leave a workload out on a path. The reason can name a private file, so it is not saved."""
        if (case.target, case.workload) not in self.withheld:
            self.withheld.add((case.target, case.workload))
            self._runtime.user.tell(f"{case.workload} is not sent to {case.target}. {reason}")
            self._note(f"The workload {case.workload} was withheld from {case.target} by the privacy gate.")

    def _is_private(self, file: str) -> bool:
        if not file or self._paths.keys() == {LOCAL}:
            return False
        paths, sources = {Path(file).absolute(), Path(file).resolve()}, self._runtime.open_gate().sources
        # A glob is relative to a workspace, and either of these could be the user's.
        rules = (PrivateFiles(self._runtime, sources, top.resolve()) for top in (Path(), Path(file).parent))
        return any(rule.why(path) for rule in rules for path in paths)

    def _note_unsent(self) -> None:
        for name, workload in self._workloads.items():
            timed = len({sample.item for sample in self._samples if sample.case.workload == name})
            if workload.work.kind == "prompts" and 0 < timed < (count := len(workload.requests)):
                self._note(
                    f"Only {timed} of the {count:,} prompts of {name} were timed. --runs {count} covers all."
                )

    def _note_delays(self) -> None:
        found = {case: distribution(delays) for case, delays in self._delays_ms.items()}
        late = {
            case: d.p95 for case, d in found.items() if d.count >= _LEAST_TICKS and (d.p95 or 0) > _LATE_MS
        }
        if late:
            worst = max(late, key=lambda case: late[case] or 0)
            self._note(
                f"This machine was too busy to read on time in {len(late)} of {len(found)} endpoint cases. "
                f"At worst, in {worst}, their times include {late[worst]:.0f} ms of that (p95)."
            )

    async def _save_sample(self, outcome: Outcome, turn: Turn, number: int) -> None:
        sample, name = sample_of(outcome, turn.case, number, self._origin), turn.case.target
        if sample.error and (name, sample.error) not in self._told:
            self._told.add((name, sample.error))
            self._runtime.user.tell(f"{name} failed: {outcome.watch.failure or sample.error}")
        self._note_engine(name, outcome)
        self._note_temperature(name)
        if turn.measured:
            self._samples.append(sample := replace(sample, joules=await self._energy_used(turn.case)))
            self._saved.add(self._run, sample)

    def _note_engine(self, name: str, outcome: Outcome) -> None:
        """Record the build and the model that answered, which only a reply tells."""
        target, lines, steps = self._target(name), outcome.watch.timelines, outcome.watch.steps
        if not target.engine_build and lines and lines[0].build:
            self._update_target(name, engine_build=lines[0].build)
        for step in steps:
            if not step.error and (step.backend, step.model) != (target.backend, target.model):
                self._note(f"Some requests to {name} were answered by {step.model} on {step.backend}.")

    def _note_temperature(self, name: str) -> None:
        path, target, wanted = self._paths[name], self._target(name), self._run.plan.temperature
        if isinstance(path, LocalPath) or target.own_temperature:
            return
        if (sent := path.sent_temperature(wanted)) != wanted:
            self._update_target(name, own_temperature=True)
            how = "was dropped" if sent is None else "was replaced by that of its extra body"
            self._note(f"For {name}, the temperature of {wanted:g} {how}, so its replies may vary more.")

    async def _energy_used(self, case: Case) -> float | None:
        """The joules since this was last asked."""
        if self._target(case.target).path != "local-gpu":
            return None
        async with self._metering:  # Requests end together, and their readings must stay in order.
            now = await in_background(read_joules)
            before, self._joules = self._joules, now
        return None if now is None or before is None else round(now - before, 3)

    def _target(self, name: str) -> Target:
        return target_of(self._run, name)

    def _note(self, text: str) -> None:
        if text not in self._run.notes:
            self._update(notes=(*self._run.notes, text))

    def _update(self, **fields: object) -> None:
        self._run = replace(self._run, **fields)
        self._saved.put(self._run)

    def _update_target(self, name: str, **fields: object) -> None:
        self._update(targets=tuple(replace(t, **fields) if t.name == name else t for t in self._run.targets))

    def _speed(self, target: Target) -> Speed:
        path = self._paths[target.name]
        files = path.model.files if isinstance(path, LocalPath) else ()
        route = Route(target.path, target.backend, target.model, "")
        measured = measured_speed(self._runtime.database, route)
        return speed_of(target, sum(Path(file.path).stat().st_size for file in files), measured)

    def _new_run(self, script: Script) -> Run:
        endpoints = EndpointTable(self._runtime.database).all()
        for name in script.hourly_usd.keys() - {LOCAL, *(endpoint.name for endpoint in endpoints)}:
            raise UsageError(
                f"hourly_usd has a price for {name!r}, which is no path. {what_is_right(name, self._paths)}"
            )
        return Run(
            id=os.urandom(4).hex(),
            started=datetime.now(UTC),
            environment=_read_environment(self._runtime.settings),
            targets=tuple(describe(path, script.hourly_usd.get(name)) for name, path in self._paths.items()),
            plan=Plan(
                title=script.title,
                workloads=tuple(workload.work for workload in self._workloads.values()),
                loads=script.loads,
                warmup=script.warmup,
                runs=script.runs,
                cold_runs=script.cold_runs,
                temperature=script.temperature,
                objectives=script.objectives,
                script=script.digest,
                tolerance=script.tolerance,
                volume=script.volume,
            ),
        )
