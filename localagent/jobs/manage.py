"""Adds, lists and removes jobs, and keeps the system's timer in step with them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from localagent.config import timer
from localagent.config.folders import Folders
from localagent.config.settings import read_variables
from localagent.contracts.errors import LocalAgentError, UsageError
from localagent.contracts.remedies import ChooseWorkspace
from localagent.contracts.text import local_time
from localagent.jobs import watching
from localagent.jobs.records import Job, JobState, JobTable, Run
from localagent.jobs.running import MOST_TRIES, forget_runs, local_now
from localagent.jobs.schedule import Schedule, checked_cron
from localagent.runtime import Runtime
from localagent.vault.record import read_record
from localagent.vault.unlock_methods import STORED
from localagent.workspace.workspace import Workspace

MAX_JOBS, MAX_NAME = 200, 64


@dataclass(frozen=True)
class Summary:
    job: Job
    last: Run | None
    waiting: int
    """How many files the changes that wait touch."""
    postponed: str
    arriving: int
    given_up: int
    """How many of the new files have failed each try."""

    @property
    def when(self) -> str:
        return self.job.cron or f"new in {Path(self.job.watch).relative_to(self.job.workspace).as_posix()}/"

    @property
    def next(self) -> datetime | None:
        return Schedule(self.job.cron).following(local_now()) if self.job.cron else None

    @property
    def state(self) -> str:
        parts = (
            f"{_files(self.waiting)} waiting for review" * bool(self.waiting),
            "postponed" * bool(self.postponed),
            f"{_files(self.given_up)} failed" * bool(self.given_up),
            f"{_files(self.arriving)} to take" * bool(self.arriving),
        )
        last = "not run yet" if not self.last else self.last.status_words.removeprefix("waiting")
        return ", ".join(filter(None, (last * (last != "answered" or not any(parts)), *parts)))

    @property
    def last_time(self) -> str:
        return local_time(datetime.fromtimestamp(self.last.started)) if self.last else ""


def _files(count: int) -> str:
    return f"{count:,} file{'s' * (count != 1)}"


def add(
    runtime: Runtime,
    name: str,
    task: str,
    workspace: Path,
    *,
    cron: str | None = None,
    watch: Path | None = None,
    allow: Sequence[str] = (),
    local: bool = False,
    timed: bool = True,
) -> Job:
    from localagent.runtime.tasks import checked_task

    if not (0 < len(name) <= MAX_NAME and name.isprintable() and name == name.strip() and name[0] != "-"):
        raise UsageError(f"A job's name has 1 to {MAX_NAME} printable characters, such as weekly-report.")
    place, state, settings = Workspace(workspace, runtime.folders.all), JobState(), runtime.settings
    folder = _watched_folder(place, watch) if watch else None
    if folder:
        state.watched = watching.start(folder)
    else:
        cron = checked_cron(cron or "", local_now())
        state.slots = Schedule(cron).start(local_now())
    variables = read_variables()
    job = Job(
        name,
        checked_task(task),
        str(place.root),
        cron or "",
        str(folder or ""),
        tuple(map(_rule, allow)),
        local or variables.get("remote", "").lower() == "never",
        timed,
        settings.private_globs if "private_globs" in variables else (),
        settings.mask_patterns if "mask_patterns" in variables else (),
    )
    if len((table := JobTable(runtime)).jobs()) >= MAX_JOBS:
        raise UsageError(f"There can be at most {MAX_JOBS} jobs. Remove one first.")
    job = table.add(job, state)
    try:
        if timed:
            timer.install(runtime.folders)
    except (LocalAgentError, OSError) as error:
        table.remove(job)
        advice = "`localagent jobs add --no-timer` needs none, if something else runs `localagent jobs tick`."
        raise LocalAgentError(f"The job was not added. {error} {advice}") from None
    return job


def _watched_folder(workspace: Workspace, given: Path) -> Path:
    folder = given.resolve()
    if not given.is_absolute() and not (folder.is_dir() and folder.is_relative_to(workspace.root)):
        folder = next(filter(Path.is_dir, [(workspace.root / given).resolve()]), folder)
    if not folder.is_dir():
        raise UsageError(f"There is no folder {given} to watch. Create it, or name another.")
    if not folder.is_relative_to(workspace.root) or folder in workspace.private:
        raise UsageError(
            f"The job could not read {folder}, which is protected or outside {workspace.root}. ",
            ChooseWorkspace("choose a folder that holds it"),
            ".",
        )
    return folder


def _rule(text: str) -> tuple[str, str]:
    from localagent.tools.registry import RULE_SUBJECTS
    from localagent.tools.rules import checked_pattern

    tool, equals, pattern = text.partition("=")
    if not equals:
        raise UsageError(
            f"--allow cannot be {text[:80]!r}. Give TOOL=PATTERN, such as 'write_file=reports/*'."
        )
    return tool, checked_pattern(tool, pattern, RULE_SUBJECTS)


def remove(runtime: Runtime, name: str) -> int:
    """Erase the job and its results. Returns how many files its changes that waited would have touched."""
    table = JobTable(runtime)
    with table.alone(job := table.job(name)):
        waiting = table.waiting_files().get(job.id, 0)
        forget_runs(runtime, table, job, 0)
        table.remove(job)
    with suppress(OSError):
        table.lock_file(job).unlink()
    if not table.jobs():
        timer.remove(runtime.folders, runtime.user.warn)
    return waiting


def summaries(runtime: Runtime) -> list[Summary]:
    table, found = JobTable(runtime), []
    with table.transaction():
        waiting = table.waiting_files()
        for job in table.jobs():
            state, last = table.state(job), next(reversed(table.runs(job)), None)
            arriving = [state.tries.get(key) for key in state.watched.arriving]
            given_up = sum(bool(tries and tries.count >= MOST_TRIES) for tries in arriving)
            found.append(
                Summary(
                    job, last, waiting.get(job.id, 0), state.postponed, len(arriving) - given_up, given_up
                )
            )
    return found


def obstacles(folders: Folders, jobs: Sequence[Job]) -> list[str]:
    """What keeps all of the jobs from running by themselves."""
    found, timed = [], any(job.timer for job in jobs)
    if timed and not timer.is_installed(folders):
        found.append("No timer starts the jobs on this machine. `localagent jobs timer` sets one up.")
    if timed and (record := read_record(folders.data)) and not any(w.kind in STORED for w in record.ways):
        found.append(
            "The vault opens only with its passphrase, which the timer does not have, so every run is "
            "postponed. Add the keyring or the TPM with `localagent vault protect`."
        )
    with suppress(OSError):
        since = local_time(datetime.fromtimestamp(folders.jobs_locked.stat().st_mtime))
        found += [f"Jobs are postponed: since {since}, each tick has found the vault locked."] * bool(jobs)
    return found
