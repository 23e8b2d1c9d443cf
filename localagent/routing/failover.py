"""Takes one step to the user's endpoints, best first, until one of them answers."""

from __future__ import annotations

import asyncio
import math
import time
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from localagent.contracts.endpoints import KINDS, Endpoint, workspace_key
from localagent.contracts.errors import ContextOverflowError, LimitError, NoEndpointError, WithheldError
from localagent.contracts.events import Emit, Event, Notice, Route
from localagent.contracts.generation import INTERRUPTED, Fit, Reply, Request
from localagent.contracts.profile import ModelProfile
from localagent.contracts.remedies import Remedy
from localagent.latency.steps import add_step, expected_wait, read_steps
from localagent.remote.records import EndpointTable, clear_failures

if TYPE_CHECKING:
    from localagent.privacy.gate import Gate
    from localagent.remote.engine import RemoteEngine
    from localagent.store.database import Database

_RECENT_SECONDS = 86_400
_RECENT_STEPS = 50
_NO_ENDPOINT = "There is no endpoint. Add one with `localagent remote add`."


class Failover:
    """Sends steps to the endpoints.

    Tools run only on a `Reply`, and a failed attempt returns none, so redoing a step repeats no tool.
    """

    def __init__(self, database: Database, gate: Gate) -> None:
        self._database, self._gate = database, gate
        self._table = EndpointTable(database)
        self._remotes: dict[str, tuple[Endpoint, RemoteEngine]] = {}
        self._last = ""
        self._too_small: list[RemoteEngine] = []

    def available(self) -> bool:
        return bool(self._table.all())

    def expected(self, session: str) -> tuple[Endpoint, bool] | None:
        """The endpoint that the next step would go to, and whether the user is asked first."""
        for endpoint in self._ranked():
            try:
                if endpoint.resting_until <= time.time():
                    return endpoint, self._gate.asks(endpoint, session)
            except WithheldError:
                continue
            except LimitError:
                break
        return None

    def profile(self, endpoint: Endpoint) -> ModelProfile:
        return self._remote(endpoint).profile

    @property
    def last_profile(self) -> ModelProfile | None:
        """Of the endpoint that answered last."""
        return self._remotes[self._last][1].profile if self._last else None

    async def generate(self, request: Request, emit: Emit, stop: asyncio.Event, reason: str) -> Reply:
        from localagent.privacy.consent import StayLocalError
        from localagent.remote.failures import RemoteError, record_failure

        obstacles: list[str | Remedy] = []
        too_small: list[RemoteEngine] = []
        failed, handover = False, ""

        async def report(event: Event) -> None:
            nonlocal handover
            if handover and isinstance(event, Route):
                await emit(Notice(f"{handover} The step is redone on {event.backend}."))
                handover = ""
            await emit(event)

        for endpoint in self._ranked():
            name = endpoint.name
            if (rest := endpoint.resting_until - time.time()) > 0:
                obstacles += (" ", _resting(name, rest))
                continue
            try:
                reply = await self._ask(endpoint, request, report, stop, reason)
                if reply.finish != "interrupted":
                    self._answered(endpoint)
                return reply
            except StayLocalError as error:
                self._gate.keep_local(request.session, "you chose so")
                raise NoEndpointError(str(error)) from None
            except WithheldError as error:
                obstacles += (" ", f"{name}: ", *error.advice)
            except ContextOverflowError as error:
                obstacles += (" ", f"{name}: ", *error.advice)
                too_small.append(self._remote(endpoint))
            except RemoteError as error:
                obstacles += (" ", f"{name}: ", *error.advice)
                failed, handover = True, f"{name} failed. {error}"
                self._table.update(name, partial(record_failure, error=error, strikes=endpoint.strikes))
        if too_small and not failed:
            self._too_small = too_small
            raise ContextOverflowError(*obstacles[1:])
        raise NoEndpointError(*obstacles[1:] or [_NO_ENDPOINT])

    async def measure(self, request: Request) -> Fit:
        """The fit at the roomiest endpoint, among those that the latest overflow names."""
        remotes = self._too_small or [self._remote(endpoint) for endpoint in self._table.all()]
        if not remotes:
            raise NoEndpointError(_NO_ENDPOINT)
        fits = [await remote.measure(remote.profile.describe_tools(request)) for remote in remotes]
        return min(fits, key=lambda fit: fit.prompt_tokens / max(fit.limit, 1))

    async def _ask(
        self, endpoint: Endpoint, request: Request, emit: Emit, stop: asyncio.Event, reason: str
    ) -> Reply:
        """Every attempt passes the gate, so each is checked, audited and counted."""
        from localagent.remote.engine import timed_attempt
        from localagent.remote.failures import CutPromptError, RemoteError, Retries

        remote, retries, shortened = self._remote(endpoint).twin(), Retries(endpoint), False
        send = partial(timed_attempt, endpoint, remote, reason, partial(add_step, self._database))
        while not stop.is_set():
            remote.check_fit(described := remote.profile.describe_tools(request))
            try:
                return await self._gate.generate(
                    endpoint, send, described, emit, stop, reason=reason, preview=remote.preview
                )
            except RemoteError as error:
                if error.cause == "picture":
                    self._gate.withhold_pictures(endpoint)
                    await emit(
                        Notice(f"{endpoint.name} refused a request with a picture, so it gets only text.")
                    )
                    continue
                if isinstance(error, CutPromptError):
                    self._keep_context(endpoint.name, error.context)
                    await emit(Notice(str(error)))
                if error.cause == "overflow":
                    if shortened:
                        raise ContextOverflowError(str(error)) from None
                    shortened = True  # The context is now known, and a shorter reply may fit.
                    continue
                if (pause := retries.pause(error)) is None:
                    raise
                notice = retries.notice(error, pause)
            await emit(notice)
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), pause)
            # The gate then reads the stored consent, which may have been withdrawn in the meantime.
            endpoint = endpoint.without_consent()
        return INTERRUPTED

    def _keep_context(self, name: str, context: int) -> None:
        """A server that cuts prompts gives no refusal to learn from, so later processes must know too."""
        self._table.update(name, lambda old: replace(old, context=context))
        settings, remote = self._remotes[name]
        self._remotes[name] = replace(settings, context=context), remote

    def _ranked(self) -> list[Endpoint]:
        """The order of trial. The last to answer stays first in its kind, since it holds the cache."""
        workspace, since = self._gate.workspace, time.time() - _RECENT_SECONDS

        def rank(endpoint: Endpoint) -> tuple[int, bool, bool, float]:
            steps = read_steps(self._database, backend=endpoint.name, since=since, newest=_RECENT_STEPS)
            agreed = endpoint.consented or (
                workspace is not None and workspace_key(workspace) in endpoint.workspaces
            )
            return KINDS.index(endpoint.kind), endpoint.name != self._last, not agreed, expected_wait(steps)

        return sorted(self._table.all(), key=rank)

    def _answered(self, endpoint: Endpoint) -> None:
        self._last = endpoint.name
        if endpoint.strikes:
            self._table.update(endpoint.name, clear_failures)

    def _remote(self, endpoint: Endpoint) -> RemoteEngine:
        """One engine serves an endpoint until it is edited, and keeps its token and what it has learnt."""
        from localagent.remote.engine import RemoteEngine

        settings = clear_failures(endpoint).without_consent()
        held = self._remotes.get(endpoint.name)
        if not held or held[0] != settings:
            held = self._remotes[endpoint.name] = settings, RemoteEngine(endpoint)
        return held[1]


def _resting(name: str, seconds: float) -> str:
    return (
        f"{name}: It rests for another {math.ceil(seconds)} s after failing. "
        f"`localagent remote test {name}` tries it now."
    )
