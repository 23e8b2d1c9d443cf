"""The `Engine` protocol over one endpoint. Each call is exactly one attempt."""

import asyncio
import copy
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from msgspec.structs import replace

from localagent.contracts.endpoints import Endpoint
from localagent.contracts.errors import ContextOverflowError, LocalAgentError
from localagent.contracts.events import Emit, Event, Notice, Route, Step
from localagent.contracts.generation import Fit, Reply, Request, Timeline, Usage, gaps_between
from localagent.contracts.messages import Message
from localagent.contracts.profile import USUAL_CONTEXT, ModelProfile
from localagent.latency.timing import StepLog, timed
from localagent.net.addresses import check_base_url
from localagent.net.http import UnreachableError
from localagent.net.streaming import Incoming, posting, warm_up
from localagent.remote.answer import Answer, ErrorFrame
from localagent.remote.body import request_body
from localagent.remote.credentials import Credentials
from localagent.remote.failures import (
    CutPromptError,
    Fault,
    RefusalError,
    RemoteError,
    larger_context,
    scrubbed,
)
from localagent.remote.sizing import Room, count_request

_HEADERS = {"content-type": "application/json", "accept": "text/event-stream"}
_MAX_ERROR_BYTES = 64 << 10
# How long usage may lag behind the finish reason.
_USAGE_SECONDS = 5.0
# A serverless endpoint that takes longer than this to accept a request is starting a worker.
_COLD_SECONDS = 15.0

_Enqueue = Callable[[Event], None]


class _Attempt:
    """One request to an endpoint: its deadlines, its events and what it used.

    A token command, and a long wait for a cold start, are booked as `load_ms`.
    """

    def __init__(self, endpoint: Endpoint, credentials: Credentials, request: Request) -> None:
        self._endpoint, self._credentials, self.request = endpoint, credentials, request
        self.answer = Answer(endpoint, request)
        self._load_ms = 0.0
        self._connect_ms: float | None = None
        self._arrivals: list[float] = []

    def timeline(self) -> Timeline | None:
        if not self.request.measuring:
            return None
        return Timeline(gaps_between(self._arrivals), connect_ms=self._connect_ms, build=self.answer.build)

    def usage(self) -> Usage:
        """Estimated where the server gives no counts. An attempt that got no token is taken to be free."""
        answer, endpoint = self.answer, self._endpoint
        prompt = answer.prompt_tokens or (count_request(self.request) if answer.deltas else 0)
        output, cost = answer.output_tokens, answer.cost_usd
        if (priced := endpoint.cost(prompt, output)) is not None:
            cost = round(priced, 9)
        return Usage(prompt, min(answer.cached_tokens, prompt), output, None, self._load_ms, cost)

    async def exchange(self, body: bytes, emit: _Enqueue) -> None:
        endpoint = self._endpoint
        try:
            check_base_url(endpoint.base_url, allow_http=endpoint.allow_http)
            await self._authenticate()
            async with asyncio.timeout(endpoint.first_token_timeout) as deadline:
                await self._post(body, deadline, emit)
        except RemoteError:
            raise
        except (TimeoutError, LocalAgentError) as error:
            if not self.answer.ended:  # Otherwise only the usage is lost.
                raise self._explain(error) from None

    async def _authenticate(self) -> None:
        if self._credentials.stale:
            start = time.perf_counter()
            await self._credentials.renew()
            self._load_ms += (time.perf_counter() - start) * 1000

    async def _post(self, body: bytes, deadline: asyncio.Timeout, emit: _Enqueue) -> None:
        endpoint, loop, start = self._endpoint, asyncio.get_running_loop(), time.perf_counter()
        url, headers = f"{endpoint.base_url.rstrip('/')}/chat/completions", self._credentials.headers()
        waiting = loop.call_later(_COLD_SECONDS, self._say_waiting, emit)
        try:
            async with posting(url, _HEADERS | headers, body, endpoint.connect_timeout) as incoming:
                self._connect_ms = incoming.connect_ms
                if incoming.status != 200:
                    raise self._refusal(incoming, await incoming.text(_MAX_ERROR_BYTES))
                if endpoint.cold_start and (waited := time.perf_counter() - start) >= _COLD_SECONDS:
                    self._load_ms += waited * 1000
                await self._read(incoming, deadline, emit)
        finally:
            waiting.cancel()

    async def _read(self, incoming: Incoming, deadline: asyncio.Timeout, emit: _Enqueue) -> None:
        answer, loop = self.answer, asyncio.get_running_loop()
        async with aclosing(_whole(incoming) if incoming.is_json else incoming.events()) as events:
            async for name, data in events:
                deltas, ended = answer.deltas, answer.ended
                try:
                    if name == "error":
                        raise ErrorFrame
                    for piece in answer.take(data) if name != "ping" else ():
                        emit(piece)
                except ErrorFrame:
                    raise self._refusal(incoming, data[:_MAX_ERROR_BYTES]) from None
                if answer.deltas > deltas:
                    self._arrivals.append(time.perf_counter())
                if answer.done:
                    return
                if answer.deltas > deltas or answer.ended > ended:
                    gap = self._endpoint.gap_timeout
                    gap = min(gap, _USAGE_SECONDS) if answer.ended else gap
                    # Moving a timer for every chunk costs more than reading the chunk.
                    due, latest = loop.time() + gap, gap / 100
                    if not 0 <= (deadline.when() or 0) - due <= latest:
                        deadline.reschedule(due + latest)

    def _say_waiting(self, emit: _Enqueue) -> None:
        if self._endpoint.cold_start and not self.answer.deltas:
            emit(Notice(f"Waiting for {self._endpoint.name}, which may be starting a worker."))

    def _refusal(self, incoming: Incoming, body: str) -> RefusalError:
        return RefusalError(incoming.status, body, incoming.headers, self._credentials.secrets)

    def _explain(self, error: Exception) -> RemoteError:
        endpoint = self._endpoint
        if not isinstance(error, TimeoutError):
            problem = scrubbed(str(error), self._credentials.secrets)
            if self.answer.deltas:
                return RemoteError(f"The stream was dropped. {problem}.", fault="dropped stream")
            unreachable = isinstance(error, UnreachableError)
            return RemoteError(f"{problem}.", fault="no connection" if unreachable else "bad answer")
        fault: Fault = "stalled stream" if self.answer.deltas else "no first token"
        if self.answer.deltas:
            message = f"The stream stalled for {endpoint.gap_timeout:g} seconds. Raise --gap-timeout"
        else:
            message = (
                f"No token came in {endpoint.first_token_timeout:g} seconds. Raise --first-token-timeout"
            )
        return RemoteError(
            f"{message} with `localagent remote edit`, or check the server.", "lasting", fault=fault
        )


async def _whole(incoming: Incoming) -> AsyncGenerator[tuple[str, str], None]:
    yield "message", await incoming.text()
    yield "message", "[DONE]"


class RemoteEngine:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._credentials = Credentials(endpoint)
        self._room = Room(endpoint.context)
        self._attempt = _Attempt(endpoint, self._credentials, Request(()))
        self._previewed: tuple[Request, int] | None = None
        warm_up()

    def twin(self) -> "RemoteEngine":
        """A copy for a concurrent call. It shares the token and what is known of the context."""
        return copy.copy(self)

    @property
    def spent(self) -> Usage:
        """What the latest attempt used. One that fails in the middle of an answer is billed too."""
        return self._attempt.usage()

    @property
    def model(self) -> str:
        """The model that made the latest attempt."""
        return (self._endpoint.ignores_model and self._attempt.answer.model) or self._endpoint.model

    @property
    def profile(self) -> ModelProfile:
        return ModelProfile.of(self._room.known_context or USUAL_CONTEXT)

    def preview(self, request: Request) -> str:
        """Exactly the body that `generate` sends. It holds no key."""
        self._previewed = request, self._room.output_limit(request)
        return request_body(self._endpoint, *self._previewed)

    def _output_limit(self, request: Request) -> int:
        """As in the preview, even if a concurrent call has since learnt more of the context."""
        previewed, self._previewed = self._previewed, None
        return previewed[1] if previewed and previewed[0] is request else self._room.output_limit(request)

    def check_fit(self, request: Request) -> None:
        fit = self._room.fit(request)
        if fit.prompt_tokens > fit.limit:
            raise ContextOverflowError(
                f"The prompt has about {fit.prompt_tokens:,} tokens, and {self._endpoint.name} has room for "
                f"{fit.limit:,}. {larger_context(self._endpoint.name)}, or start a new session."
            )

    async def measure(self, request: Request) -> Fit:
        return self._room.fit(request)

    async def prepare(self, request: Request) -> None:
        """Does nothing, since nothing may be sent ahead of a request."""

    async def generate(self, request: Request, emit: Emit, stop: asyncio.Event) -> Reply:
        attempt = self._attempt = _Attempt(self._endpoint, self._credentials, request)
        self.check_fit(request)
        queue: asyncio.Queue[Event | None] = asyncio.Queue()
        # The exchange has a task of its own, so that its deadlines never fire inside the consumer.
        tasks = [asyncio.create_task(work) for work in (self._run(attempt, queue.put_nowait), stop.wait())]
        for task in tasks:
            task.add_done_callback(lambda _: queue.put_nowait(None))
        try:
            while not stop.is_set() and (event := await queue.get()) is not None:
                await emit(event)
        finally:
            for task in tasks:
                task.cancel()
            reply, _ = await asyncio.gather(*tasks, return_exceptions=True)
        if stop.is_set():
            reply = Reply(attempt.answer.so_far(), "interrupted", attempt.usage())
        if isinstance(reply, BaseException):
            raise reply
        assert isinstance(reply, Reply)
        return reply

    async def _run(self, attempt: _Attempt, emit: _Enqueue) -> Reply:
        request, answer, limit = attempt.request, attempt.answer, self._output_limit(attempt.request)
        try:
            await attempt.exchange(request_body(self._endpoint, request, limit).encode(), emit)
        except RefusalError as error:
            phrase = self._endpoint.stop_phrase
            if phrase and error.status == 400 and phrase in error.body.lower():
                return Reply(Message("assistant"), "stop", attempt.usage())
            if answer.deltas:
                error.cause, error.retry_after = "other", None  # Asking again is safe only before a token.
            elif error.may_be_about_pictures and any(message.pictures for message in request.messages):
                error.cause = "picture"
            elif error.cause == "overflow":
                self._room.refused(request, limit, *error.sizes())
            raise
        events, message, finish = answer.finish()
        if (counted := answer.prompt_tokens) and not self._room.took_whole(
            request, counted, answer.maybe_apart
        ):
            raise CutPromptError(self._endpoint.name, count_request(request), counted, self._room.context)
        for event in events:
            emit(event)
        return Reply(message, finish, attempt.usage(), attempt.timeline())


async def timed_attempt(
    endpoint: Endpoint,
    remote: RemoteEngine,
    reason: str,
    log: StepLog,
    request: Request,
    emit: Emit,
    stop: asyncio.Event,
) -> Reply:
    """One attempt at an endpoint. Its `Step` holds what it used, even if it failed."""

    def billed(step: Step) -> Step:
        spent = remote.spent
        return replace(
            step,
            model=remote.model,
            prompt_tokens=spent.prompt_tokens,
            cached_tokens=spent.cached_tokens,
            output_tokens=spent.output_tokens,
            cost_usd=spent.cost_usd,
        )

    route = Route(endpoint.kind, endpoint.name, endpoint.model, reason, endpoint.context or 0)
    return await timed(remote.generate, route, log, request, emit, stop, amend=billed)
