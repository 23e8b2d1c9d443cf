"""Turns stored messages back into what a front end showed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from localagent.agent import instructions
from localagent.contracts.events import Done, Reasoning, Route, Step, Text, ToolCall, ToolResult
from localagent.contracts.messages import Call, Message
from localagent.history.store import Session, as_typed
from localagent.latency.steps import Routed, read_routed, read_steps

if TYPE_CHECKING:
    from localagent.history.store import Store

_RECENT_SESSIONS = 50
# Older sessions hold the agent's reminders as the user's own messages.
_REMINDERS = (
    "Your reply was empty. Call a tool or give your answer.",
    "No tool was called. If the task needs that step, call the tool now; otherwise answer.",
)


class Typed(Struct, frozen=True):
    text: str
    added: bool = False
    """To a task that was running."""


class Withdrawn(Struct, frozen=True):
    """The task before it was edited and tried again."""


Shown = Typed | Withdrawn | Route | Step | Reasoning | Text | ToolCall | ToolResult | Done


class Past(NamedTuple):
    session: Session
    events: list[Shown]
    steps: list[Step]


def past(store: Store, session: Session) -> Past:
    messages, receipts = store.with_receipts(session.id)
    events = replay(messages, session.title, read_routed(store.database, session.id), receipts)
    return Past(session, list(events), read_steps(store.database, session.id))


def with_steps(messages: Iterable[Message], steps: Iterable[Routed]) -> Iterator[Message | list[Routed]]:
    """The messages, with the steps that were taken between them."""
    before = defaultdict(list)
    for step in steps:
        before[step.position].append(step)
    for position, message in enumerate(messages):
        if position in before:
            yield before.pop(position)
        yield message
    yield from before.values()


def replay(
    messages: Iterable[Message],
    title: str,
    steps: Iterable[Routed] = (),
    receipts: Mapping[int, Done] | None = None,
) -> Iterator[Shown]:
    """Each call comes with its result right after it, and each step after its route, as in a live task."""
    waiting: dict[str, Call] = {}
    position, due = -1, list[Done]()

    def lost() -> Iterator[Shown]:
        for call in waiting.values():
            yield from _answered(call, instructions.RESULT_LOST, ok=False)

    for message in with_steps(messages, steps):
        if isinstance(message, list):
            yield from (event for routed in message for event in (routed.route, routed.step))
            continue
        # A task's last steps can follow its last message.
        yield from due
        position += 1
        due = [receipts[position]] if receipts and position in receipts else []
        if message.role == "tool":
            if call := waiting.pop(message.call_id, None):
                yield from _answered(call, message.text, ok=message.status == "ok")
            continue
        yield from lost()
        waiting = {call.id: call for call in message.calls if call.name != instructions.FINISH.name}
        if text := _typed(message, title):
            yield Typed(text, message.context == instructions.ADDED)
        elif message.context == instructions.WITHDRAWN:
            yield Withdrawn()
        elif message.role == "assistant":
            if message.reasoning:
                yield Reasoning(message.reasoning)
            if message.text:
                yield Text(message.text)
    yield from lost()
    yield from due


def typed_before(store: Store, most: int = 200) -> list[str]:
    """The latest tasks, each once, the newest last."""
    found: dict[str, None] = {}
    for session in store.sessions(_RECENT_SESSIONS):
        texts = (_typed(message, session.title) for message in reversed(store.messages(session.id)))
        found |= dict.fromkeys(filter(None, texts))
        if len(found) >= most:
            break
    return list(found)[:most][::-1]


def _typed(message: Message, title: str) -> str:
    text = as_typed(message, title).text if message.role == "user" else ""
    return "" if text in _REMINDERS else text


def _answered(call: Call, content: str, *, ok: bool) -> Iterator[Shown]:
    yield ToolCall(call.name, call.arguments, call.id)
    yield ToolResult(call.name, ok, content, call_id=call.id)
