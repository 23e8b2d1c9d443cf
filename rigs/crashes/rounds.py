"""One round: start an operation, stop it before a step, do it harm, and see what is left."""

import signal
import time
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field

from localagent.contracts.errors import LocalAgentError
from localagent.runtime import Runtime
from localagent.vault.record import read_record
from rigs.crashes import checks, mounts
from rigs.crashes.checks import require
from rigs.crashes.operations import LIST
from rigs.crashes.processes import Fault, Watch, wait_until
from rigs.crashes.scene import finish
from rigs.crashes.stores import read_stores

# The second instance may need a lock that the stopped one holds. No check depends on how far it gets.
_HEAD_START_SECONDS = 1.0


@dataclass(frozen=True)
class Rehearsal:
    """An operation's run with no fault."""

    steps: list
    states: list
    """The workspace before and after."""
    sessions: dict
    models: dict
    stores: list
    """As `states`, where the scene has stocked them."""
    later_sessions: dict = field(default_factory=dict)
    """Likewise only there."""


@dataclass
class Outcome:
    hit: bool = False
    """The fault met a live operation."""
    errors: tuple = ()
    """The last line of each command that ended with an error."""
    unfinished: bool = False
    staged: bool = False
    """Staging files were there before the next start."""
    spare_key: bool = False
    fault: str = ""


def rehearse(scene, operation, *, check=False):
    """With `check`, what the run leaves is judged as a round's is."""
    scene.restore(operation.start)
    opens, stocked = bool(read_record(scene.folders.data)), scene.drive.exists()
    sessions, models = (scene.sessions(), checks.read_models(scene)) if opens else ({}, {})
    stores = [read_stores()] if opens and stocked else []
    round_ = Round(scene, operation, Rehearsal([], [checks.files_in(scene.work)], sessions, models, stores))
    round_.begin("", 0)
    round_.end()
    require(round_.worked, f"it fails with no fault: {round_.commands[0].output[-900:]}")
    states, stores = (
        [*round_.states, checks.files_in(scene.work)],
        [*stores, read_stores()] if stocked else [],
    )
    rehearsal = Rehearsal(
        round_.victim.steps, states, sessions, models, stores, scene.sessions() if stocked else {}
    )
    if check:
        round_.expect(rehearsal)
        round_.check()
    return rehearsal


class Round:
    def __init__(self, scene, operation, rehearsal):
        self.scene, self.operation = scene, operation
        self.expect(rehearsal)
        self.outcome = Outcome()
        self.commands, self.victim, self._engine, self._codes = [], None, None, {}
        scene.restore(operation.start)
        self.old_key = next((path.name for path in scene.folders.keys.glob("*.key")), "")
        if read_record(scene.folders.data):
            with Runtime() as runtime:
                self.old_history_key = runtime.vault.key("history")
        operation.prepare(scene)

    def expect(self, rehearsal):
        self._rehearsal = rehearsal
        self.states, self.sessions = rehearsal.states, rehearsal.sessions
        self.stores, self.later_sessions = rehearsal.stores, rehearsal.later_sessions

    @property
    def worked(self):
        return bool(self.commands) and all(each.code in self._codes[each] for each in self.commands)

    def begin(self, focus, stop, *, engine=True):
        """Whether the victim now stands before that step. Without `engine`, the command starts one."""
        watch, on_engine = Watch(self.scene.root, focus, stop), self.operation.victim == "engine"
        first = self.operation.command
        if (first.engine or first.embeds) and (engine or on_engine):
            self.victim = self._engine = self.scene.start_engine(first, watch if on_engine else None)
            if self._engine.stopped:
                return True
        command = self.also(first, None if on_engine else watch)
        self.victim = self._engine if on_engine else command
        wait_until(lambda: command.poll() or self.victim.poll(), command)
        return self.victim.poll() and self.victim.stopped

    def also(self, command, watch=None):
        self.commands.append(process := self.scene.start(command, watch))
        self._codes[process] = command.codes
        return process

    def end(self):
        self.victim.send(signal.SIGCONT)
        if not self.commands:  # The engine was stopped while it started.
            self.also(self.operation.command)
        for process in self.commands:
            process.wait()
        if self._engine:
            finish(self._engine)
        self.scene.settle()

    def check(self, go_on=None):
        scene, outcome = self.scene, self.outcome
        failed = (each for each in self.commands if each.code not in self._codes[each] and not each.killed)
        outcome.errors = tuple(each.output.rstrip().rpartition("\n")[2] for each in failed)
        outcome.staged = bool(checks.staging_files(scene, self.states))
        for process in self.commands:
            checks.check_ending(process, self._codes[process])
        checks.check_files(scene, self.states)

        self.operation.get_in(self)
        scene.run(LIST)
        left = checks.staging_files(scene, self.states)
        require(not left, f"staging files outlive the next start: {left}")
        outcome.spare_key = bool(checks.spare_keys(scene))
        if self._rehearsal.models:
            require(checks.read_models(scene).get("base") == "ready", "a finished model is lost")
        checks.check_history(
            scene, self.sessions, self.later_sessions, [each.output for each in self.commands]
        )
        if self.stores:
            checks.check_stores(self.stores)
        checks.check_caches(scene)
        outcome.unfinished = (go_on or self.operation.go_on)(self)
        left = checks.staging_files(scene, self.states)
        require(not left, f"staging files outlive a command that worked: {left}")


@dataclass(frozen=True)
class Moment:
    focus: str
    step: int


def play(scene, operation, rehearsal, moment, harm):
    """`harm` is one of the classes below."""
    with mounts.small_disk(scene.root) if isinstance(harm, FullDisk) else nullcontext():
        round_ = Round(scene, operation, rehearsal)
        try:
            with ExitStack() as lasting:
                round_.outcome.hit = round_.begin(moment.focus, moment.step, engine=not harm.cold)
                if round_.outcome.hit:
                    harm.do(round_, lasting)
                round_.end()
            harm.judge(round_, rehearsal)
        except (Fault, LocalAgentError) as fault:
            round_.outcome.hit, round_.outcome.fault = True, str(fault)
            for process in filter(None, (*round_.commands, round_.victim)):
                process.send(signal.SIGKILL)
        finally:
            scene.settle()
    return round_.outcome


class Harm:
    cold = False
    """The command has to start the engine itself."""

    def judge(self, round_, rehearsal):
        round_.check()


@dataclass(frozen=True)
class Kill(Harm):
    delay: float = 0
    """How long the victim runs on from the step, so that it also dies between steps."""

    def do(self, round_, lasting):
        if self.delay:
            round_.victim.send(signal.SIGCONT)
            time.sleep(self.delay)
        round_.victim.send(signal.SIGKILL)

    def judge(self, round_, rehearsal):
        late = self.delay and len(round_.victim.steps) >= len(rehearsal.steps)
        round_.outcome.hit &= round_.victim.killed and not late
        if round_.outcome.hit:
            round_.check()


@dataclass(frozen=True)
class FullDisk(Harm):
    room: int
    cold: bool = False

    def do(self, round_, lasting):
        lasting.enter_context(mounts.filled(round_.scene.root, self.room))

    def judge(self, round_, rehearsal):
        round_.check()
        require(not round_.outcome.staged, "an error left staging files")


@dataclass(frozen=True)
class ReadOnly(Harm):
    folder: str
    cold: bool = False

    def do(self, round_, lasting):
        (path := round_.scene.root / self.folder).mkdir(0o700, parents=True, exist_ok=True)
        lasting.enter_context(mounts.read_only(path))


@dataclass(frozen=True)
class Second(Harm):
    """Another instance runs while the first stands still, and then both go on."""

    name: str
    command: object
    go_on: object
    states: object = None
    """Gives the further states that the workspace may reach."""
    cold: bool = False

    def __repr__(self):
        return f"Second({self.name!r})"

    def do(self, round_, lasting):
        second = round_.also(self.command)
        wait_until(second.poll, second, _HEAD_START_SECONDS)

    def judge(self, round_, rehearsal):
        if round_.outcome.hit:
            round_.states = [*round_.states, *(self.states(round_) if self.states else ())]
            round_.check(self.go_on)
