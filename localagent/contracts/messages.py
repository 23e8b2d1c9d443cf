"""Conversation history, in a shape that belongs to no model or provider."""

from typing import Any, Literal

from msgspec import Struct

Json = dict[str, Any]
Role = Literal["system", "user", "assistant", "tool"]
UNLISTED = "Results say when to use this."
"""A tool's argument with this description is accepted, but left out of a local prompt."""


class ToolSpec(Struct, frozen=True):
    name: str
    description: str
    parameters: Json
    """A JSON Schema for the arguments object."""


class Call(Struct, frozen=True, omit_defaults=True):
    id: str
    name: str
    arguments: Json
    error: str = ""
    """Why the model's text is not a valid call. Such a call has no arguments and is never run."""


class Verbatim(Struct, frozen=True):
    """The token ids of a reply as it was generated, so that the next prompt extends the cache."""

    key: str
    """Names the model, template and thinking mode for which the ids hold."""
    tokens: tuple[int, ...]


class Echo(Struct, frozen=True):
    """Fields of a reply that its provider needs back, such as signatures. No other endpoint sees them."""

    endpoint: str
    fields: Json


class Message(Struct, frozen=True, omit_defaults=True):
    role: Role
    content: str = ""
    reasoning: str = ""
    calls: tuple[Call, ...] = ()
    call_id: str = ""
    """In a tool message, the call that it answers."""
    verbatim: Verbatim | None = None
    """Stands in for the fields above where its key matches: drop it when you change them."""
    echo: Echo | None = None
    context: str = ""
    """In a user message, what the agent told the model above `content`. The user did not type it."""
    covers: int = 0
    """Marks `context` as a summary of what was left out among this many of the session's first messages."""
