"""Runs the jobs that are due, or one that the user names."""

import asyncio
import time
from collections.abc import Callable
from contextlib import aclosing, closing, suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from localagent.contracts.changes import ChangedFile, net_changes
from localagent.contracts.errors import LocalAgentError, UsageError, disk_trouble
from localagent.contracts.events import Done, Event, ToolResult
from localagent.jobs import watching
from localagent.jobs.records import (
    MOST_LISTED,
    BusyError,
    Job,
    JobState,
    JobTable,
    PostponedError,
    Run,
    Tries,
    Waiting,
    check_folder,
)
from localagent.jobs.schedule import Schedule
from localagent.runtime import Runtime

KEPT_RUNS, MOST_WAITING, MOST_TRIES = 20, 100, 3
_PAUSES = (300, 3600)
"""The seconds after a first and a second failure."""
_MOST_ANSWER = 100_000
_CARD_IS_BUSY = "Other programs hold the VRAM that the model needs."


class _Due(NamedTuple):
    key: str
    slot: int | None = None
    file: watching.Version | None = None


def local_now() -> datetime:
    return datetime.now().astimezone()


@dataclass
class Runner:
    runtime: Runtime
    interrupt: asyncio.Event = field(default_factory=asyncio.Event)
    show: Callable[[Event], None] = lambda event: None
    """Gets every event but `Done`."""
    finished: Callable[[Job, Run], None] = lambda job, run: None
    postponed: Callable[[Job, str, bool], None] = lambda job, reason, news: None

    def __post_init__(self) -> None:
        self._table = JobTable(self.runtime)

    async def tick(self) -> None:
        """Jobs take turns, so that a full folder keeps no other waiting. `BusyError` if any runs already."""
        with self._table.alone():
            over: set[int] = set()
            ran = True
            while ran:
                ran = False
                for job in self._table.jobs():
                    if job.id in over or self.interrupt.is_set():
                        continue
                    with suppress(BusyError), self._table.alone(job):
                        ran |= await self._turn(job, over)

    async def run(self, name: str, file: Path | None = None) -> None:
        """As any task, now. A watching job takes `file`, or all that is new or has failed."""
        table = self._table
        with table.alone(), table.alone(job := table.job(name)):
            state = table.state(job)
            if file:
                await self._run(job, state, _named(job, file))
            elif job.cron:
                slot = Schedule(job.cron).due(state.slots, local_now())
                await self._run(job, state, _Due(str(slot), slot))
            else:
                self._waiting(job, state)  # The files of changes that it drops are new again.
                await self._run_new_files(job)

    async def _run_new_files(self, job: Job) -> None:
        tried, patient = set[str](), True
        while not self.interrupt.is_set():
            state = self._table.state(job)
            due = _new_file(job, state, lambda file: file.key not in tried)
            self._table.save_state(job, state)
            if due:
                tried.add(due.key)
                await self._run(job, state, due)
            elif patient and state.watched.arriving.keys() - tried:
                patient = False
                with suppress(TimeoutError):
                    await asyncio.wait_for(self.interrupt.wait(), watching.QUIET_SECONDS + 0.1)
            else:
                return

    async def _turn(self, job: Job, over: set[int]) -> bool:
        """Whether it ran. A job that is to have no further turn in this tick is added to `over`."""
        state = self._table.state(job)
        before, state.postponed = state.postponed, ""
        try:
            if not (due := _due(job, state)):
                self._table.save_state(job, state)
                return False
            over.update([job.id] * bool(job.cron))
            await self._run(job, state, due, unattended=True)
        except PostponedError as error:
            state.postponed = str(error)
            self._table.save_state(job, state)
            self.postponed(job, state.postponed, state.postponed != before)
            over.add(job.id)
            return False
        return True

    async def _run(self, job: Job, state: JobState, due: _Due, *, unattended: bool = False) -> None:
        from localagent.jobs.unattended import JobConversation

        table, started = self._table, time.time()
        file = Path(job.watch, due.file.name).relative_to(job.workspace).as_posix() if due.file else ""
        tries, waiting, conversation = state.tries.get(due.key, Tries()), self._waiting(job, state), None
        if sum(run.fate == "waiting" for run in table.runs(job)) >= MOST_WAITING:
            raise PostponedError(f"The changes of {MOST_WAITING} runs wait. Accept or discard them first.")
        changed: list[ChangedFile] = []
        try:
            if unattended and tries.count >= MOST_TRIES:
                raise LocalAgentError(f"It was cut short {MOST_TRIES} times, and is not started again.")
            with closing(conversation := JobConversation(self.runtime, job, waiting, file)):
                if unattended and conversation.card_is_busy():
                    raise PostponedError(_CARD_IS_BUSY)
                state.tries[due.key], state.postponed = Tries(tries.count + 1), ""
                table.save_state(job, state)
                async with aclosing(conversation.run(conversation.task, self.interrupt)) as events:
                    async for event in events:
                        if isinstance(event, Done):
                            done = event
                        else:
                            self.show(_truthful(event, changed))
        except PostponedError:
            raise
        except (LocalAgentError, OSError) as error:
            done = Done("error", "", None, disk_trouble(error) if isinstance(error, OSError) else str(error))
        run = Run(started, _for_the_record(replace(done, changed=net_changes(changed))), file)
        if conversation and conversation.held.own:
            if done.status in ("error", "cancelled"):
                run.note = "Its changes were dropped."
            else:
                run.held, run.fate = conversation.held.own[:MOST_LISTED], "waiting"
        _account(job, state, due, run, tries)
        left_out = conversation.left_out if conversation else []
        self._store(job, state, run, conversation.waiting if conversation else Waiting(), left_out)
        if conversation and conversation.ruled and run.fate == "waiting":
            self._apply(job, run, conversation.waiting)
        forget_runs(self.runtime, table, job, KEPT_RUNS)
        self.finished(job, run)

    def _waiting(self, job: Job, state: JobState) -> Waiting | None:
        """What the run goes on from. Changes that can no longer be accepted make way, and are made afresh."""
        from localagent.jobs.review import CUT_SHORT, cut_short

        table = self._table
        check_folder(job.workspace)
        if not (waiting := table.waiting(job)) or not waiting.held.overtaken(Path(job.workspace)):
            return waiting
        if cut_short(self.runtime, job, waiting):  # To start afresh would make some of the changes twice.
            raise PostponedError(f"{CUT_SHORT} `localagent jobs review` can make the rest.")
        with table.transaction():
            state.watched.take_again(Path(run.file).name for run in table.settle(job, "outdated"))
            table.save_state(job, state)
        return None

    def _store(self, job: Job, state: JobState, run: Run, waiting: Waiting, left_out: list[str]) -> None:
        table, session = self._table, run.done.session
        if session and (run.held or run.note):
            note = "That was a job, whose changes were not made at once. Read a file before you rely on it."
            self.runtime.add_note(session, note)
        run.note = " ".join([run.note, *left_out]).strip()
        run.messages = len(self.runtime.store.messages(session)) if session else 0
        with table.transaction():
            table.add_run(job, run)
            self.runtime.store.set_aside(session or "", ended=True)
            table.save_state(job, state)
            if run.fate == "waiting":
                waiting.last_run = run.id
                table.save_waiting(job, waiting)
                if not waiting.held.files:  # It has taken back all that the earlier runs did.
                    table.settle(job, "discarded")
                    run.fate = "discarded"

    def _apply(self, job: Job, run: Run, waiting: Waiting) -> None:
        from localagent.jobs.review import make

        if run.done.status != "answered":
            run.note = "Rules allow these changes, but the task did not end well."
        else:
            try:
                make(self.runtime, self._table, job, waiting, "applied")
                run.fate = "applied"
            except (LocalAgentError, OSError) as error:
                run.note = f"Rules allow these changes, but they could not be made. {error}"
        self._table.save_run(run)


def forget_runs(runtime: Runtime, table: JobTable, job: Job, kept: int) -> None:
    """Erase all but the last runs and those that wait, with their sessions, unless the user went on there."""
    runs = [run for run in table.runs(job) if not (kept and run.fate == "waiting")]
    for run in runs[: max(0, len(runs) - kept)]:
        with suppress(LocalAgentError):
            if (session := run.done.session) and len(runtime.store.messages(session)) == run.messages:
                runtime.delete_session(session)
        table.remove_run(run)


def _due(job: Job, state: JobState) -> _Due | None:
    if job.watch:
        return _new_file(job, state, lambda file: _may_try(state.tries.get(file.key)))
    slot = Schedule(job.cron).due(state.slots, local_now())
    state.tries = {key: tries for key, tries in state.tries.items() if key == str(slot)}
    return _Due(str(slot), slot) if slot is not None and _may_try(state.tries.get(str(slot))) else None


def _new_file(job: Job, state: JobState, wanted: Callable[[watching.Version], bool]) -> _Due | None:
    check_folder(job.watch)
    try:
        file = watching.look(Path(job.watch), state.watched, time.time(), wanted)
    except OSError as error:
        raise PostponedError(f"The folder {job.watch} cannot be read: {error.strerror}.") from None
    state.tries = {key: tries for key, tries in state.tries.items() if key in state.watched.arriving}
    return _Due(file.key, file=file) if file else None


def _named(job: Job, file: Path) -> _Due:
    if not job.watch:
        raise UsageError(f"The job {job.name} watches no folder. Leave out --file.")
    if file.absolute().parent.resolve() != Path(job.watch) or not file.is_file():
        raise UsageError(f"{file} is not a file in {job.watch}. Name one that is.")
    version = watching.as_it_is(Path(job.watch), file.name)
    return _Due(version.key, file=version)


def _may_try(tries: Tries | None) -> bool:
    if not tries or tries.failed_at is None:
        return True
    return tries.count < MOST_TRIES and not 0 <= time.time() - tries.failed_at < _PAUSES[tries.count - 1]


def _account(job: Job, state: JobState, due: _Due, run: Run, before: Tries) -> None:
    """Note that the slot or the file is dealt with, or when it is tried again."""
    state.tries.pop(due.key, None)
    if run.done.changed:
        from localagent.jobs.review import note_output

        for file in run.done.changed:
            note_output(job, state, file.path)
    # A command that ran has had its effects, which a second try would repeat.
    new = due.file and all(version.key != due.key for version in state.watched.taken)
    repeatable = not (run.done.changed or run.done.unrecorded) and (new or due.slot is not None)
    if run.done.status == "cancelled" and repeatable:
        state.tries |= {due.key: before} if before.count else {}
    elif run.done.status == "error" and repeatable:
        state.tries[due.key] = Tries(before.count + 1, time.time())
        again = (
            "It is tried again later." if before.count + 1 < MOST_TRIES else "Only `jobs run` tries again."
        )
        run.note = f"{run.note} {again}".lstrip()
    elif due.file:
        state.watched.taken.append(due.file)
        state.watched.arriving.pop(due.key, None)
    elif due.slot is not None:
        Schedule(job.cron).finish(state.slots, due.slot)


def _truthful(event: Event, changed: list[ChangedFile]) -> Event:
    """Only a command changes the disk. Its changes are added to `changed`."""
    if not (isinstance(event, ToolResult) and event.changed):
        return event
    if event.name == "shell":
        changed += event.changed
        return event
    return replace(event, changed=(), display=f"Held back: {event.shown}")


def _for_the_record(done: Done) -> Done:
    cut = "\n[The rest is in the session.]" * (len(done.answer) > _MOST_ANSWER)
    shorter = {name: items[:MOST_LISTED] for name, items in done.receipt_lists().items()}
    return replace(done.naming_session(), answer=done.answer[:_MOST_ANSWER] + cut, **shorter)
