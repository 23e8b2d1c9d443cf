"""An endpoint as a timed engine, and the trial that `remote test` runs."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from msgspec import Struct
from msgspec.structs import replace

from localagent.contracts.endpoints import Endpoint
from localagent.contracts.errors import LocalAgentError
from localagent.contracts.events import Route, Step
from localagent.contracts.generation import Chunk, Fit, Reply, Request
from localagent.contracts.messages import Message, ToolSpec
from localagent.engines.remote.body import parses_calls
from localagent.engines.remote.engine import RemoteEngine
from localagent.engines.remote.retries import Retries
from localagent.runtime.timing import TimedEngine
from localagent.store.endpoints import EndpointTable, rested
from localagent.store.history import Store

TRIAL = Request(
    (Message("user", "Call the tool ping with the word hello."),),
    (ToolSpec("ping", "Tests the connection.", {"properties": {"word": {"type": "string"}}}),),
    max_tokens=128,
)


class TimedRemote:
    """Announces each attempt with a `Route`, and logs it as a `Step` with what it used, failed or not."""

    def __init__(
        self, endpoint: Endpoint, remote: RemoteEngine, reason: str, log: Callable[[Step, str], None]
    ):
        self._remote, self._route = remote, Route(endpoint.kind, endpoint.name, endpoint.model, reason)
        self._timed = TimedEngine(remote, self._route, lambda step, session: log(self._billed(step), session))

    async def generate(self, request: Request, interrupt: asyncio.Event) -> AsyncGenerator[Chunk, None]:
        yield self._route
        async with aclosing(self._timed.generate(request, interrupt)) as chunks:
            async for chunk in chunks:
                yield self._billed(chunk) if isinstance(chunk, Step) else chunk

    async def measure(self, request: Request) -> Fit:
        return await self._remote.measure(request)

    async def prepare(self, request: Request) -> None:
        await self._remote.prepare(request)

    def _billed(self, step: Step) -> Step:
        spent = self._remote.spent
        return replace(
            step,
            model=self._remote.model,
            prompt_tokens=spent.prompt_tokens,
            cached_tokens=spent.cached_tokens,
            output_tokens=spent.output_tokens,
            cost_usd=spent.cost_usd,
        )


class Trial(Struct, frozen=True):
    name: str
    ok: bool
    ttft_ms: float | None = None
    total_ms: float | None = None
    calls: str | None = None
    """How the tool call came back: `parsed`, `text` or `none`."""
    error: str | None = None


async def try_endpoint(
    endpoint: Endpoint, log: Callable[[Step, str], None], tell: Callable[[str], None]
) -> Trial:
    """Send `TRIAL`. It holds nothing of the user's, so it needs no consent."""
    engine, retries = TimedRemote(endpoint, RemoteEngine(endpoint), "", log), Retries(endpoint)
    while True:
        try:
            chunks = [chunk async for chunk in engine.generate(TRIAL, asyncio.Event())]
            break
        except LocalAgentError as error:
            if (pause := retries.pause(error)) is None:
                return Trial(endpoint.name, False, error=str(error))
            tell(retries.notice(error, pause).text)
            await asyncio.sleep(pause)
    step, reply = chunks[-2:]
    assert isinstance(step, Step) and isinstance(reply, Reply)
    calls = "parsed" if parses_calls(endpoint, [reply.message]) else "text" if reply.message.calls else "none"
    return Trial(endpoint.name, True, step.ttft_ms, step.total_ms, calls)


async def check_endpoint(store: Store, endpoint: Endpoint, tell: Callable[[str], None]) -> Trial:
    """Try it and log the timing. A success forgives its earlier failures."""
    trial = await try_endpoint(endpoint, store.add_step, tell)
    if trial.ok:
        EndpointTable(store.database).update(endpoint.name, rested)
    return trial


def verdict(endpoint: Endpoint, trial: Trial) -> str:
    if not trial.ok:
        return f"{trial.name} failed. {trial.error}"
    calls = {
        "parsed": "Tool calls work.",
        "text": "Tool calls arrive as text, and are read from it.",
        "none": "The model did not call the test tool, so it may not manage tasks.",
    }[trial.calls or "none"]
    if trial.calls == "text" and not endpoint.text_calls:
        calls += (
            f" So that it sees a local model's calls too: `localagent remote edit {trial.name} --text-calls`."
        )
    first = "no token" if trial.ttft_ms is None else f"first token in {trial.ttft_ms:.0f} ms"
    return f"{trial.name} answered: {first}, whole reply in {trial.total_ms:.0f} ms. {calls}"
