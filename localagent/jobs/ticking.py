"""What the system's timer does each minute. With nothing due, it only reads the database."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from localagent.config.files import private_folder
from localagent.contracts.errors import VaultError
from localagent.jobs.records import BusyError, Job, JobTable, Run
from localagent.jobs.running import Runner
from localagent.runtime import Runtime
from localagent.system import desktop

_WHERE = "See /jobs in the app, or run: localagent jobs list"
_NOTICES = {
    "waiting": "A job's changes wait for your review.",
    "answered": "A job has finished.",
    "failed": "A job did not finish its task.",
    "postponed": "A job is postponed.",
    "locked": "Jobs are postponed until the vault is unlocked.",
}


async def tick(runtime: Runtime, interrupt: asyncio.Event, tell: Callable[[str], None]) -> None:
    """The runtime's user must be absent, so that nothing asks. `tell` gets names, but no task or answer."""
    notified: set[str] = set()

    def notify(kind: str) -> None:
        if kind not in notified:
            notified.add(kind)
            desktop.notify(f"{_NOTICES[kind]} {_WHERE}")

    def finished(job: Job, run: Run) -> None:
        tell(f"{job.name}: {'its changes wait for review' if run.fate == 'waiting' else run.status_words}")
        # One notice stands until the user has looked, however often the job runs.
        unseen = {_kind(other) for other in table.runs(job) if not other.seen and other.id != run.id}
        if run.status != "cancelled" and _kind(run) not in unseen:
            notify(_kind(run))

    def postponed(job: Job, reason: str, news: bool) -> None:
        tell(f"{job.name}: postponed. {reason}")
        if news:
            notify("postponed")

    if not runtime.folders.database.exists():
        return
    mark = runtime.folders.jobs_locked
    try:
        runtime.vault  # noqa: B018 - opens it
    except VaultError as error:
        tell(f"Jobs are postponed while the vault is locked. {error}")
        if not mark.exists():
            private_folder(mark.parent)
            mark.touch()
            notify("locked")
        return
    mark.unlink(missing_ok=True)
    table = JobTable(runtime)
    with suppress(BusyError):
        await Runner(runtime, interrupt, finished=finished, postponed=postponed).tick()


def _kind(run: Run) -> str:
    return "waiting" if run.fate == "waiting" else "answered" if run.status == "answered" else "failed"
