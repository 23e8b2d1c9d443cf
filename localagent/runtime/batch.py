"""Runs a batch's tasks so that a later run can take up where this one stopped."""

import asyncio
import os
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, closing, contextmanager

from filelock import FileLock, Timeout

from localagent.config.files import private_folder
from localagent.contracts.errors import LocalAgentError, StoreError, UsageError
from localagent.contracts.events import Done, Event
from localagent.runtime.batch_file import BatchFile, Item, refuse
from localagent.runtime.core import Runtime
from localagent.runtime.tasks import MAX_TASK_CHARACTERS, Conversation
from localagent.store.batches import BatchTable, Record

_RESUME = (
    "You were interrupted. The steps above have been done, so do not repeat them. "
    "Do only what is left of the task, and then answer. The task was: "
)
_DELETED = "Its session was deleted, and the answer with it."


class Batch:
    def __init__(self, runtime: Runtime, table: BatchTable, local: bool) -> None:
        self._runtime, self._table, self._local = runtime, table, local

    def finished(self, item: Item) -> Done | None:
        """The result from an earlier run."""
        record = self._table.record(item.key)
        if not record or not record.done:
            return None
        return record.done if record.session else Done(record.done.status, "", None, _DELETED)

    async def run(self, item: Item, interrupt: asyncio.Event) -> AsyncGenerator[Event, None]:
        """A task that is cancelled or meets an error stays unfinished."""
        record = self._table.record(item.key)
        try:
            conversation = self._conversation(item, record)
        except (UsageError, StoreError) as error:
            # These concern one line. Others, such as a missing model, would fail every line alike.
            yield Done("error", "", None, str(error))
            return
        earlier = self._runtime.store.messages(conversation.session.id) if conversation.session else []
        start = record.start if record and record.session else len(earlier)
        acted = any(message.calls for message in earlier[start:])
        task, begun = (_RESUME * acted + item.task)[:MAX_TASK_CHARACTERS], False
        with closing(conversation):
            async with aclosing(conversation.run(task, interrupt)) as events:
                async for event in events:
                    # A call is announced before it runs, so no edit comes before this record.
                    if not begun and conversation.session:
                        self._table.begin(item.key, conversation.session.id, start)
                        begun = True
                    if isinstance(event, Done) and event.status in ("answered", "limit"):
                        self._table.finish(item.key, event)
                    yield event

    def _conversation(self, item: Item, record: Record | None) -> Conversation:
        place = item.place
        session = record.session if record and record.session else place.session
        latest = place.latest and not session
        return Conversation(self._runtime, place.workspace, session=session, latest=latest, local=self._local)


@contextmanager
def open_batch(runtime: Runtime, file: BatchFile, *, local: bool, restart: bool) -> Iterator[Batch]:
    table = BatchTable(runtime.store.database, file.source)
    # The system releases the lock when its process dies.
    lock = FileLock(private_folder(runtime.folders.data / "batches") / f"{table.number}.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise LocalAgentError(
            f"The batch {file.name} is already running. Let it finish, or stop it."
        ) from None
    try:
        batch = Batch(runtime, table, local)
        waiting = (item for item in file.items if restart or not batch.finished(item))
        refuse(file.name, [(item.line, problem) for item in waiting if (problem := _problem(runtime, item))])
        if restart:
            table.forget([item.key for item in file.items])
        yield batch
    finally:
        lock.release()


def _problem(runtime: Runtime, item: Item) -> str:
    place = item.place
    if place.workspace and not os.path.isdir(place.workspace):  # noqa: PTH112 - Path's raises for long names
        return f"The workspace {place.workspace} is not a folder."
    try:
        if place.session:
            runtime.store.session(place.session)
    except StoreError as error:
        return str(error)
    return ""
