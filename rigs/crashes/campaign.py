"""Draws rounds from a seed, plays them, and counts what they found."""

import itertools
import random
import sys
from collections import Counter, defaultdict
from dataclasses import asdict

from localagent.contracts.errors import LocalAgentError
from rigs.crashes import checks
from rigs.crashes.pairs import pairs
from rigs.crashes.processes import Fault
from rigs.crashes.rounds import FullDisk, Kill, Moment, ReadOnly, play, rehearse

_ROOMS = (0, 4096, 40 << 10, 200 << 10, 2 << 20)
_FOLDERS = ("home", "work", "user", "home/models", ".")
_ENGINES = ("home/engine", "home/cache", "tmp")
_BY_TIME = 0.25
_MOST_MISSES = 50


class Campaign:
    def __init__(self, scene, operations, seed, only=()):
        self._scene, self._operations, self._seed = scene, operations, seed
        self._names = list(only or operations)
        self._rehearsals = {}
        self.counts = defaultdict(lambda: defaultdict(Counter))
        """By kind of fault, then by operation."""
        self.faults = []
        self.errors = Counter()
        """What the commands said when they failed."""

    def kill(self, count):
        def harm(name, dice):
            return Kill(10 ** dice.uniform(-4, -1.5) if dice.random() < _BY_TIME else 0)

        self._play("kills", count, self._in_turn(harm))

    def fill(self, count):
        def harm(name, dice):
            return FullDisk(dice.choice(_ROOMS), cold=dice.random() < 0.25)

        self._play("full disks", count, self._in_turn(harm), from_start=0.4)

    def protect(self, count):
        def harm(name, dice):
            # Most rounds take a folder that the operation, or the engine that it starts, writes in.
            steps, root = self._rehearsal(name).steps, self._scene.root
            used = [folder for folder in _FOLDERS if any(f"{root / folder}/" in step for step in steps)]
            used += _ENGINES if self._operations[name].command.engine else ()
            folder = dice.choice(used if dice.random() < 0.8 else _FOLDERS)
            return ReadOnly(folder, cold=folder in _ENGINES or dice.random() < 0.25)

        self._play("read-only folders", count, self._in_turn(harm), from_start=0.6)

    def double(self, count):
        chosen = [pair for pair in pairs(self._operations) if pair[0] in self._names]
        turns = ((f"{a} + {b.name}", a, lambda *_, b=b: b) for a, b in itertools.cycle(chosen))
        self._play("two instances", count, turns, from_start=0.1)

    def run_the_rest(self):
        """Each operation that no round has met runs to its end, unharmed, and is checked."""
        for name in [name for name in self._names if name not in self._rehearsals]:
            tally = self.counts["unharmed runs"][name]
            tally.update(hit=1, fault=0)
            try:
                self._rehearsal(name, check=True)
            except (Fault, LocalAgentError) as fault:
                tally["fault"] += 1
                self._report(f"{name}, unharmed: {fault}")

    def _in_turn(self, harm):
        """Every operation comes once before any comes twice."""
        weights = {name: self._operations[name].weight for name in self._names}
        order = [name for lap in range(max(weights.values())) for name in weights if weights[name] > lap]
        return ((name, name, harm) for name in itertools.cycle(order))

    def _play(self, kind, count, turns, from_start=0.0):
        for number, (label, name, choose_harm) in enumerate(itertools.islice(turns, count)):
            operation, rehearsal = self._operations[name], self._rehearsal(name)
            for attempt in range(_MOST_MISSES):
                dice = random.Random(f"{self._seed} {kind} {number} {attempt}")
                focus = dice.choice(operation.focuses)
                steps = [step for step in rehearsal.steps if focus in step]
                moment = Moment(focus, 1 if dice.random() < from_start else dice.randint(1, len(steps)))
                harm = choose_harm(name, dice)
                if (outcome := play(self._scene, operation, rehearsal, moment, harm)).hit:
                    break
                self.counts[kind][label]["missed"] += 1
            else:
                raise RuntimeError(f"no round meets a live {name}")
            tally = self.counts[kind][label]
            tally.update({key: int(bool(value)) for key, value in asdict(outcome).items()})
            tally["by_time"] += bool(getattr(harm, "delay", 0))
            self.errors.update(outcome.errors)
            if outcome.fault:
                self._report(f"{kind} {number}, {label}, {moment}, {harm}: {outcome.fault}")

    def _rehearsal(self, name, *, check=False):
        if name not in self._rehearsals:
            self._rehearsals[name] = rehearsal = rehearse(self._scene, self._operations[name], check=check)
            for problem in checks.unsynced(rehearsal.steps):
                self._report(f"{name}: {problem}")
        return self._rehearsals[name]

    def _report(self, fault):
        self.faults.append(fault)
        print(f"FAULT {fault}", file=sys.stderr, flush=True)
