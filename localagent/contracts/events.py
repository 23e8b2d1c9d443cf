"""What a task reports to its front end. `run --json` prints each event as one JSON object.

Where an event's text holds a remedy, `advice` is the same text in parts, for a front end to word.
"""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Literal, Self

from msgspec import Struct, to_builtins
from msgspec.structs import replace

from localagent.contracts.changes import ChangedFile
from localagent.contracts.messages import Json
from localagent.contracts.receipts import Citation, FailedChange, Source
from localagent.contracts.remedies import Advice, ContinueSession, Remedy, if_remedied, worded

Status = Literal["answered", "incomplete", "limit", "cancelled", "error"]
"""An `incomplete` task has an answer, but a change failed or was refused and was not made good."""
_WORST_FIRST: tuple[Status, ...] = ("cancelled", "error", "incomplete", "limit", "answered")
_RECEIPT_FIELDS = ("changed", "failed", "unrecorded", "sources", "citations")


def worst_status(statuses: Iterable[Status]) -> Status:
    """That of several tasks together."""
    return min(statuses, key=_WORST_FIRST.index, default="answered")


class PassedOver(Struct, frozen=True):
    """An endpoint that did not get a step which VRAM could not hold."""

    endpoint: str
    reason: str

    def __str__(self) -> str:
        return f"Passed over {self.endpoint}: {self.reason.rstrip('.')}."


class Route(Struct, frozen=True, tag="route"):
    path: str
    backend: str
    model: str
    reason: str
    context: int = 0
    """The context length in tokens, or 0 where it is not known."""
    advice: Advice = ()
    passed_over: tuple[PassedOver, ...] = ()


class Progress(Struct, frozen=True, tag="progress"):
    """What the engine is doing before its first output token, with which `writing` is sent once.

    `done` of `total` is the share of the model while `loading`, and the prompt's tokens while `reading`.
    While it is `warming` a GPU up, `done` is the seconds that this has taken.
    """

    phase: Literal["waiting", "loading", "warming", "reading", "writing"]
    done: int = 0
    total: int = 0

    @property
    def warming(self) -> str:
        """That phase in words."""
        why = ": at its first start the driver compiles kernels, which can take minutes" * (self.done >= 5)
        return f"Warming up the GPU ({self.done} s){why}"

    def __str__(self) -> str:
        return {
            "waiting": "Waiting for the engine to finish another request",
            "loading": "Loading the model",
            "warming": self.warming,
            "reading": "Reading the task and its files",
            "writing": "Writing",
        }[self.phase]

    @property
    def worth_a_line(self) -> bool:
        """Where no line can be redrawn, a long warm-up is mentioned twice a minute."""
        return self.phase == "warming" and self.done % 30 == 10


class Text(Struct, frozen=True, tag="text"):
    text: str


class Reasoning(Struct, frozen=True, tag="reasoning"):
    text: str


class Notice(Struct, frozen=True, tag="notice"):
    """Something that the user should know, such as old tool output being left out of the prompt."""

    text: str
    advice: Advice = ()

    @classmethod
    def of(cls, *advice: str | Remedy) -> Self:
        return cls(worded(advice), if_remedied(advice))


class ToolCall(Struct, frozen=True, tag="tool_call"):
    name: str
    arguments: Json
    call_id: str = ""
    """The same in its `ToolResult`."""


class ToolProgress(Struct, frozen=True, tag="tool_progress"):
    """How far a call that reads many files or pages has come."""

    name: str
    done: int
    total: int
    unit: str
    """Such as `file` or `page`."""
    seconds_left: int | None = None
    """None until the model has answered once."""

    def __str__(self) -> str:
        left, count = (
            self.seconds_left,
            f"{self.done:,} of {self.total:,} {self.unit}{'s' * (self.total != 1)}",
        )
        if not left:
            return f"{self.name}: {count}"
        return f"{self.name}: {count}, about {f'{left} s' if left < 90 else f'{round(left / 60)} min'} left"


class ToolResult(Struct, frozen=True, tag="tool_result"):
    name: str
    ok: bool
    content: str
    """What the model is given."""
    run_ms: float = 0.0
    """How long the tool worked, without any wait for approval."""
    call_id: str = ""
    display: str | None = None
    """What a person is shown, where that differs from `content`."""
    changed: tuple[ChangedFile, ...] = ()

    @property
    def shown(self) -> str:
        """The text for the screen."""
        return self.content if self.display is None else self.display


class Step(Struct, frozen=True, tag="step"):
    """One model call, failed or not. `ttft_ms` and `total_ms` leave out `load_ms`."""

    path: str
    backend: str
    model: str
    prompt_tokens: int
    cached_tokens: int
    output_tokens: int
    forward_passes: int | None
    load_ms: float
    ttft_ms: float | None
    """None where no token arrived."""
    total_ms: float
    cost_usd: float | None
    error: str | None
    """After a step with an error, the text that it streamed is void if another step follows."""
    suspected_spill: bool = False
    """The GPU ran as slowly as it does when the driver has moved VRAM into system memory."""
    tail_ms: float = 0.0
    """How long an endpoint held its stream open after the last token, at which `total_ms` ends."""
    paused_ms: float = 0.0
    """How long this process stood still in a remote step. What came meanwhile is dated to before it."""


class Done(Struct, frozen=True, tag="done"):
    status: Status
    answer: str
    session: str | None
    """None where the task failed before it had a session."""
    reason: str = ""
    """For a status other than `answered`: the cause and the next step."""
    advice: Advice = ()
    changed: tuple[ChangedFile, ...] = ()
    """What the task's tools changed, whatever its status. With the fields below, it is the task's receipt."""
    failed: tuple[FailedChange, ...] = ()
    unrecorded: tuple[str, ...] = ()
    """The calls to MCP servers and the unsandboxed commands, whose changes `changed` cannot all list."""
    sources: tuple[Source, ...] = ()
    citations: tuple[Citation, ...] = ()
    """Empty where the session has used no tool."""

    @classmethod
    def of(cls, status: Status, answer: str, session: str | None, *advice: str | Remedy) -> Self:
        return cls(status, answer, session, worded(advice), if_remedied(advice))

    def receipt_lists(self) -> dict[str, tuple[object, ...]]:
        """The fields that make up its receipt."""
        return {name: getattr(self, name) for name in _RECEIPT_FIELDS}

    def naming_session(self) -> Self:
        """For a task of a job or a batch, whose session is not the one that `--continue` would take."""

        def words(remedy: Remedy) -> str:
            go_on = f"go on with `localagent run --session {self.session}`"
            return go_on if isinstance(remedy, ContinueSession) else str(remedy)

        return replace(self, reason=worded(self.advice, words) or self.reason, advice=())


Event = Route | Progress | Text | Reasoning | Notice | ToolCall | ToolProgress | ToolResult | Step | Done

Emit = Callable[[Event], Awaitable[None]]
"""Reports an event. It returns once the listener has dealt with it, so work never runs ahead of it."""


async def discard(event: Event) -> None:
    """The `Emit` of a caller that wants only the result."""


def json_fields(event: Event) -> dict[str, Any]:
    """The documented fields of an event, which `advice` is not."""
    return {name: value for name, value in to_builtins(event).items() if name != "advice"}
