"""The chat completions route: admits a request, runs it, and relays the reply."""

import asyncio
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import msgspec
from msgspec.structs import replace
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from localagent.config.settings import Settings
from localagent.contracts.events import Event, Notice, Progress, Reasoning, Route, Step, Text
from localagent.contracts.generation import Reply, Request
from localagent.contracts.messages import Message, ReplyTokens
from localagent.contracts.protocols import Engine
from localagent.contracts.user import User
from localagent.server.body import read_json
from localagent.server.encoding import KEEP_ALIVE, Encoder, sse_event
from localagent.server.errors import ApiError, explain
from localagent.server.models import Models
from localagent.server.pictures import with_fitted_pictures
from localagent.server.request import Chat, parse_chat
from localagent.system.waiting import in_background

_MOST_REPLIES = 512
MAX_REQUESTS = 64
"""Running or waiting. With `parallel` set above half of that, it is twice the setting."""
KEEP_ALIVE_SECONDS = 15.0
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),
]
# The engine fills it at its own pace, so a client that reads slowly holds up nobody else. None is a tick.
_Outbox = asyncio.Queue[Event | Reply | ApiError | None]


class ReplyTokenCache:
    """Gives a reply its token ids back when a client returns it, so the next prompt extends the cache."""

    def __init__(self) -> None:
        self._known: dict[bytes, ReplyTokens] = {}

    def remember(self, reply: Reply) -> None:
        message = reply.message
        if message.reply_tokens and not any(call.error for call in message.calls):
            self._keep(_key(message), message.reply_tokens)

    def restore(self, request: Request) -> Request:
        """Add the known token ids. A reply that the client changed in any way is read as it was sent."""
        return replace(request, messages=tuple(map(self._restored, request.messages)))

    def _restored(self, message: Message) -> Message:
        if message.role != "assistant" or not (reply_tokens := self._known.get(key := _key(message))):
            return message
        self._keep(key, reply_tokens)
        return replace(message, reply_tokens=reply_tokens)

    def _keep(self, key: bytes, reply_tokens: ReplyTokens) -> None:
        self._known.pop(key, None)
        self._known[key] = reply_tokens
        if len(self._known) > _MOST_REPLIES:
            del self._known[next(iter(self._known))]


def _key(message: Message) -> bytes:
    fields = (message.text, message.reasoning, message.calls)
    return hashlib.sha256(msgspec.json.encode(fields, order="sorted")).digest()


class Completions:
    def __init__(self, models: Models, settings: Settings, user: User) -> None:
        self._models, self._settings, self._user = models, settings, user
        self._reply_tokens = ReplyTokenCache()
        self._interrupts: set[asyncio.Event] = set()

    def interrupt_all(self) -> None:
        for interrupt in self._interrupts:
            interrupt.set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._admitted() as interrupt:
            chat = parse_chat(await read_json(scope, receive), self._settings)
            name, engine = self._models.pick(chat.model)
            outbox = _Outbox()
            watching = asyncio.create_task(_watch(receive, interrupt, outbox))
            generating = asyncio.create_task(self._generate(engine, chat.request, interrupt, outbox))
            try:
                if chat.stream:
                    await _stream(outbox, Encoder(name), chat, send)
                else:
                    response = await _whole(outbox, Encoder(name))
                    await response(scope, receive, send)
            finally:
                watching.cancel()
                interrupt.set()
                await generating

    @contextmanager
    def _admitted(self) -> Iterator[asyncio.Event]:
        if len(self._interrupts) >= (most := max(MAX_REQUESTS, 2 * self._settings.parallel)):
            message = f"{most} requests are running or waiting already. Send fewer at once."
            raise ApiError(429, "too_many_requests", message)
        interrupt = asyncio.Event()
        self._interrupts.add(interrupt)
        try:
            yield interrupt
        finally:
            self._interrupts.remove(interrupt)

    async def _generate(
        self, engine: Engine, request: Request, interrupt: asyncio.Event, outbox: _Outbox
    ) -> None:
        """Put a reply's events in `outbox`, and then a finished `Reply` or an `ApiError`."""

        async def emit(report: Event) -> None:
            if isinstance(report, Notice):
                self._user.tell(report.text)
            outbox.put_nowait(report)

        try:
            if any(message.pictures for message in request.messages):
                request = await in_background(partial(with_fitted_pictures, request))
            reply = await engine.generate(self._reply_tokens.restore(request), emit, interrupt)
            outbox.put_nowait(self._finished(reply))
        except Exception as error:
            outbox.put_nowait(explain(error, self._user))

    def _finished(self, reply: Reply) -> Reply:
        if reply.finish == "interrupted":
            message = "The reply was interrupted because the server is stopping. Send the request again."
            raise ApiError(503, "interrupted", message)
        self._reply_tokens.remember(reply)
        return reply


async def _watch(receive: Receive, interrupt: asyncio.Event, outbox: _Outbox) -> None:
    """Interrupt the reply when the client disconnects, and queue keep-alive ticks meanwhile."""
    while not interrupt.is_set():
        try:
            async with asyncio.timeout(KEEP_ALIVE_SECONDS):
                if (await receive())["type"] == "http.disconnect":
                    interrupt.set()
        except TimeoutError:
            outbox.put_nowait(None)


async def _whole(outbox: _Outbox, encoder: Encoder) -> Response:
    step = None
    while not isinstance(item := await outbox.get(), Reply):
        if isinstance(item, ApiError):
            return item.response
        if isinstance(item, Step):
            step = item
    return Response(encoder.whole(item, step), media_type="application/json")


async def _stream(outbox: _Outbox, encoder: Encoder, chat: Chat, send: Send) -> None:
    """Send the reply as events. The 200 waits until the engine accepts, so a refusal keeps its status."""
    step: Step | None = None
    started, more, said = False, True, False
    while more:
        match await outbox.get():
            case Text() | Reasoning() as chunk:
                data, said = encoder.token(chunk), True
            case Route() if said:
                # Memory ran out, perhaps for another's prompt. The next attempt would repeat what was sent.
                failure = (step and step.error) or "The engine failed."
                data, more = sse_event(ApiError(500, "engine_error", f"{failure} Send it again.").body), False
            case Progress(phase="reading" | "writing") if not started:
                data = b""
            case Reply() as reply:
                data, more = encoder.ending(reply, step, include_usage=chat.include_usage), False
            case ApiError() as error if started:
                data, more = sse_event(error.body), False
            case ApiError() as error:
                raise error
            case None if started:
                data = KEEP_ALIVE
            case Step() as timed:
                step = timed
                continue
            case _:
                continue
        if not started:
            await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
            started = True
        await send({"type": "http.response.body", "body": data, "more_body": more})
