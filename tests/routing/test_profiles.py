"""A task's budgets and prompt are those of the model that takes its steps."""

import asyncio

import pytest

from localagent.config.settings import load_settings
from localagent.contracts.events import Route, Step, ToolResult
from localagent.contracts.messages import UNLISTED
from localagent.contracts.placement import Options
from localagent.contracts.profile import ModelProfile
from localagent.engine.daemon import wire
from localagent.engine.daemon.client import EngineClient
from localagent.latency.speed import Measured
from localagent.models.library import Part, Record
from localagent.routing import profiles
from localagent.runtime import Runtime
from localagent.runtime.tasks import Conversation
from tests.support import cards
from tests.support.endpoint import calls, refusal, register, serving
from tests.support.installed import install
from tests.support.steps import insert

NO_GPU = cards.machine(discrete=False)
TEXT = "The parcel is left with the porter.\n" * 700


@pytest.fixture
def runtime(standin, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.txt").write_text(TEXT)
    install(standin("hermes"))
    with Runtime(load_settings(max_tokens=4)) as runtime:
        yield runtime


@pytest.fixture
def local_requests(monkeypatch):
    send, requests = EngineClient.send, []

    def watching(self, job, *rest):
        if isinstance(job, wire.Prepare | wire.Generate):
            requests.append(job.request)
        return send(self, job, *rest)

    monkeypatch.setattr(EngineClient, "send", watching)
    return requests


def run(conversation):
    async def collect():
        return [event async for event in conversation.run("Hello")]

    return asyncio.run(collect())


@pytest.mark.parametrize(
    ("quant", "gigabytes", "guided"),
    [("Q8_0", 0.14, False), ("Q4_0", 1.87, True), ("F16", 6.2, True), ("Q4_K_M", 2.74, False)],
)
def test_guidance_goes_by_parameters_at_any_quantisation(quant, gigabytes, guided):
    record = Record(1, "m", "", "", 0, parts=(Part("", int(gigabytes * 1e9), ""),), quant=quant)
    assert ModelProfile.of(32768, profiles.parameters_of(record)).needs_guidance == guided


def test_the_speed_is_estimated_from_the_place_until_it_is_measured(runtime, monkeypatch):
    monkeypatch.setattr(profiles, "parameters_of", lambda record: 4e9)

    def room(path, backend, **options):
        route = Route(path, backend, "toy", "", 32768)
        placement = wire.Placement("", Options(threads=2, **options), route, True, False, 0, None)
        return profiles.local_profile(runtime, placement).room

    def log(end, path, backend, cached, ms):
        insert(
            runtime.database,
            [(end, Step(path, backend, "toy", 2000, cached, 9, 9, 0, ms, ms + 100, 0, None))],
        )

    assert (room("local-cpu", "cpu"), room("local-gpu", "cuda")) == (6000, 24_000)
    assert room("local-gpu", "cuda", gpu_layers=5) == 6000
    log(100, "local-cpu", "cpu", 0, 10_000)
    log(200, "local-cpu", "cpu", 1990, 9000)
    log(300, "local-gpu", "cuda", 0, 40_000)
    assert (room("local-cpu", "cpu"), room("local-gpu", "cuda")) == (12_000, 6000)
    for end in range(1000, 1300):  # A bulk job, whose steps wait for each other.
        log(end, "local-cpu", "cpu", 0, 60_000)
    assert room("local-cpu", "cpu") == 12_000


@pytest.mark.parametrize(("context", "large"), [(None, True), (4096, False)])
def test_an_endpoint_is_told_every_argument_and_reads_a_file_whole(
    runtime, tmp_path, monkeypatch, context, large
):
    cards.install(monkeypatch, NO_GPU)
    for n in range(80):
        (tmp_path / f"{n}.md").touch()
    with serving(calls(("read_file", {"path": "a.txt"})), "Read.") as server:
        register(runtime, server, context=context)
        [result] = [event for event in run(Conversation(runtime)) if isinstance(event, ToolResult)]
    first = server.requests[0]
    tools = {tool["function"]["name"]: tool["function"]["parameters"] for tool in first.body["tools"]}
    arguments = {name for parameters in tools.values() for name in parameters["properties"]}
    assert ({"line", "page", "regex", "ranked", "start", "sheet", "save_as", "all"} <= arguments) == large
    assert (result.content == TEXT, first.messages[1]["content"].count(".md") == 80) == (large, large)
    assert UNLISTED not in first.text and server.requests[1].body["tools"] == first.body["tools"]


def test_a_step_that_comes_back_to_a_small_model_has_its_prompt_and_sizes(
    runtime, monkeypatch, local_requests
):
    cards.install(monkeypatch, NO_GPU)
    run(Conversation(runtime, local=True))
    with serving(refusal(401)) as server:
        register(runtime, server)
        run(conversation := Conversation(runtime))
    assert len(server.requests) == 1 and local_requests[0].tools == local_requests[-1].tools
    assert local_requests[-1].tools[0].description == "Read a file or document."
    assert conversation._context.profile().room == 6000


def test_a_large_local_model_keeps_one_detailed_prefix_whatever_its_speed(
    runtime, monkeypatch, local_requests
):
    monkeypatch.setattr(profiles, "parameters_of", lambda record: 27e9)
    cards.install(monkeypatch, cards.machine(cards.card(8 * cards.GIB)))
    asyncio.run((conversation := Conversation(runtime)).prepare())
    rooms = []
    for speed in (400, 5):
        monkeypatch.setattr(profiles, "measured_speed", lambda *_, speed=speed: Measured(speed, None))
        run(conversation)
        rooms.append(conversation._context.profile().room)
    assert rooms == [48_000, 6000] and len(local_requests) >= 3
    assert all(request.tools == local_requests[0].tools for request in local_requests)
    assert UNLISTED not in str(local_requests[0].tools)
