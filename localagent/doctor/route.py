"""Asks the router whether a task would run now, and where. It loads, fetches and sends nothing."""

from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from localagent.config.settings import Settings
from localagent.contracts.errors import LocalAgentError, VaultError
from localagent.contracts.events import PassedOver, Route
from localagent.contracts.models import SealedModel
from localagent.contracts.placement import Card
from localagent.contracts.user import User
from localagent.doctor.findings import Finding
from localagent.engine.daemon.address import read_address
from localagent.latency.speed import measured_speed
from localagent.onboarding.model_choice import choose_model
from localagent.onboarding.offers import allowed_downloads
from localagent.remote.records import EndpointTable
from localagent.routing.failover import Failover, passed_over
from localagent.routing.forecast import AtTerminal, forecast
from localagent.routing.router import Router
from localagent.runtime.core import Runtime
from localagent.vault.record import read_record
from localagent.vault.unlock_methods import UnlockMethods
from localagent.vault.vault import unlock

SECONDS = 120
REMEDY = "Run `localagent plan`."
_GET_ONE = "Run `localagent models pull NAME` or `localagent models import PATH`."


class Task(Struct, frozen=True, kw_only=True):
    """What a new task in the current folder would meet."""

    runs: bool | None = None
    """None where the router could not be asked."""
    path: str | None = None
    backend: str | None = None
    model: str | None = None
    model_sha256: str | None = None
    reason: str
    asks: bool = False
    """It goes to the endpoint only after a yes."""
    passed_over: tuple[PassedOver, ...] = ()
    estimated_tokens_per_second: float | None = None
    measured_tokens_per_second: float | None = None
    speed_basis: str | None = None


class Answer(Struct, frozen=True):
    finding: Finding
    task: Task
    cards: tuple[Card, ...] = ()
    """As the engine lists them, where it was asked."""


class _NoModelError(Exception):
    """A task would now fetch a first model."""


def unasked(reason: str, remedy: str) -> Answer:
    return Answer(Finding("route", "unknown", reason, remedy), Task(reason=reason))


def check_route(settings: Settings) -> Answer:
    if not read_address(settings.folders.engine):  # An engine that the check starts ends with it.
        settings = settings.model_copy(update={"keep_alive": 0})
    with Runtime(settings, User()) as runtime:
        # To open the vault or the history would make them, and a task does that.
        if not read_record(runtime.folders.data):
            return _without_model(settings, {}, endpoints=False)
        try:
            runtime.vault = unlock(UnlockMethods(runtime.folders, runtime.user))
        except VaultError:
            remedy = "See the vault's line. With a passphrase, set LOCALAGENT_PASSPHRASE."
            return unasked("The models and endpoints are in the vault, which is closed.", remedy)
        home = runtime if runtime.folders.database.exists() else runtime.with_memory_store()
        home.user = AtTerminal()
        try:
            return _ask(home)
        except LocalAgentError as error:
            named = f" ({settings.reason('model')})" * bool(settings.model)
            return _stopped(f"A task would stop{named}.", str(error))


def _ask(runtime: Runtime) -> Answer:
    def installed() -> SealedModel:
        if not (runtime.settings.model or runtime.library.default()):
            raise _NoModelError
        return choose_model(runtime)

    gate = runtime.open_gate()
    gate.guard(Path(), lambda: "")
    with suppress(_NoModelError):
        router = Router(runtime, gate, installed, new_session="")
        if outlook := router.outlook(""):
            return _placed(runtime, router, outlook.route, asks=outlook.asks)
    Failover(runtime.database, gate, "").expected("", passed := dict[str, str]())
    return _without_model(runtime.settings, passed, endpoints=bool(EndpointTable(runtime.database).all()))


def _without_model(settings: Settings, passed: dict[str, str], *, endpoints: bool) -> Answer:
    if settings.model or not allowed_downloads(settings):
        named = "model" if settings.model else "model_sha256"
        return _stopped(f"No model is installed, and {settings.reason(named)}.", _GET_ONE)
    if not endpoints or (settings.download and not passed):
        summary = "A task would first download a model."
        return Answer(Finding("route", "warning", summary, _GET_ONE), Task(runs=True, reason=summary))
    others = passed_over(passed)
    summary = " ".join(("No model is installed, and no endpoint would take a task.", *map(str, others)))
    return _stopped(summary, _GET_ONE, others)


def _stopped(summary: str, remedy: str, others: tuple[PassedOver, ...] = ()) -> Answer:
    task = Task(runs=False, reason=f"{summary} {remedy}", passed_over=others)
    return Answer(Finding("route", "failed", summary, remedy), task)


def _placed(runtime: Runtime, router: Router, route: Route, *, asks: bool) -> Answer:
    here, measured = route.path.startswith("local"), measured_speed(runtime.database, route).writing
    plan = forecast(runtime) if router.model else None
    estimate = plan.tokens_per_second if plan and here else None
    task = Task(
        runs=True,
        path=route.path,
        backend=route.backend,
        model=route.model,
        model_sha256=router.planner().model.digest if here else None,
        reason=route.reason,
        asks=asks,
        passed_over=route.passed_over,
        estimated_tokens_per_second=estimate and round(estimate, 1),
        measured_tokens_per_second=measured and round(measured, 1),
        speed_basis=plan.speed_basis if plan and here else None,
    )
    rate = measured or estimate
    speed = f", at about {rate:,.{0 if rate >= 10 else 1}f} tokens a second" if rate else ""
    summary = f"A task would run {route.model} on {route.backend} ({route.path}){speed}."
    if asks:
        remedy = f"A script would not get there until you run `localagent remote consent {route.backend}`."
        finding = Finding("route", "warning", f"{summary} You would be asked first.", remedy)
    else:
        finding = Finding("route", "ok", summary)
    return Answer(finding, task, plan.machine.cards if plan else ())
