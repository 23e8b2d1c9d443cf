"""Finding and exporting stored sessions."""

import json

import msgspec
from msgspec.structs import asdict, replace

from localagent.contracts.events import Done
from localagent.contracts.messages import Json, Message
from localagent.history.store import Hit, Store
from localagent.latency.steps import read_routed, read_steps

_EXPORT_VERSION = 1


def find_sessions(store: Store, text: str, limit: int) -> list[Hit]:
    """Search the sessions, the most recently used first. With no `text`, all match and have no excerpt."""
    if text.strip():
        return store.search(text, limit)
    return [Hit(session, "user", "") for session in store.sessions(limit)]


def last_answer(store: Store, session: str) -> str:
    said = (m.text for m in reversed(store.messages(session)) if m.role == "assistant")
    return next(filter(None, said), "")


def exported(store: Store, prefix: str) -> dict[str, object]:
    """A session with its messages and steps, as the fields of its JSON export."""
    session = store.session(prefix)
    said, receipts = store.with_receipts(session.id)
    messages = [_exported(message, receipts.get(position)) for position, message in enumerate(said)]
    steps = read_steps(store.database, session.id)
    routes = [
        {
            "position": position,
            "backend": route.backend,
            "reason": route.reason,
            "passed_over": route.passed_over,
        }
        for position, route, _ in read_routed(store.database, session.id)
    ]
    parts = {"messages": messages, "steps": steps, "routes": routes}
    return {"version": _EXPORT_VERSION, **asdict(session), **parts}


def _exported(message: Message, done: Done | None) -> Json:
    """`content` is always text. A message with a picture also has its `parts`."""
    fields: Json = msgspec.to_builtins(replace(message, content=message.text, reply_tokens=None))
    if done:
        fields["receipt"] = done.receipt_lists()
    return fields | ({"parts": message.content} if message.pictures else {})


def as_json(store: Store, session: str) -> str:
    return json.dumps(msgspec.to_builtins(exported(store, session)), indent=2) + "\n"
