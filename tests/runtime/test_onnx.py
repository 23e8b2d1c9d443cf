"""An ONNX model through the commands, the planner and the resident engine."""

import asyncio
import json
import sys

import pytest

from localagent.config.settings import load_settings
from localagent.contracts.events import Route, Step
from localagent.contracts.placement import Card, Facts, Need, Options
from localagent.routing.ladder import Policy, decide
from localagent.routing.sizing import Model
from localagent.runtime import Runtime
from localagent.runtime.tasks import Conversation
from tests.support import cards
from tests.support.cards import GIB
from tests.support.endpoint import register, serving
from tests.support.installed import events, install
from tests.support.onnx_models import onnx_model

pytestmark = pytest.mark.usefixtures("smollm_folder")
without_directml = pytest.mark.skipif(sys.platform == "win32", reason="DirectML may really start here")


def test_it_is_imported_planned_and_run_beside_a_gguf_in_one_engine(cli, standin, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOCALAGENT_KEEP_ALIVE", "60")
    try:
        cli("models", "import", onnx_model("phi-onnx").parent)
        cli("models", "import", standin("hermes"), "--name", "other")
        plan = json.loads(cli("plan", "--json", "--vram", "4GiB").stdout)
        (step,) = events(cli("run", "Hello", "--local", "--max-tokens", 4, "--json", expect=None), "step")
    finally:
        cli("engine", "stop")
    assert (plan["path"], plan["backend"]) == ("local-gpu", "directml")
    assert (step["model"], step["error"], step["output_tokens"]) == ("phi-onnx", None, 4)
    assert (step["path"], step["backend"]) == ("local-cpu", "cpu") or sys.platform == "win32"


@without_directml
@pytest.mark.parametrize(
    ("listed", "reason"),
    [
        ((), "only through DirectML"),
        ((Card("DirectML1", "directml", "RTX", 8 * GIB, 8 * GIB, "dxgi"),), "CPU provider only"),
    ],
    ids=["no provider", "a silent fall"],
)
def test_without_directml_it_runs_on_the_cpu_says_why_and_never_leaves(tmp_path, monkeypatch, listed, reason):
    install(onnx_model("phi-onnx"))
    cards.install(monkeypatch, cards.machine(*listed))
    monkeypatch.chdir(tmp_path)

    async def collect():
        return [event async for event in Conversation(runtime).run("Hello")]

    with serving("From afar.") as server, Runtime(load_settings(max_tokens=4)) as runtime:
        register(runtime, server)
        happened = asyncio.run(collect())
        assert server.requests == []
    route = [event for event in happened if isinstance(event, Route)][-1]
    assert [step.path for step in happened if isinstance(step, Step) and not step.error] == ["local-cpu"]
    assert (route.path, route.backend) == ("local-cpu", "cpu")
    assert reason in route.reason and "VRAM" not in route.reason


def test_its_layers_are_never_shared_out():
    def need(options):
        return Need(6 * GIB if options.gpu_layers < 0 else options.gpu_layers, 0, 0)

    model, policy = Model(lambda: Facts(32, 4096, 0, divisible=False), need), Policy(Options())
    small = (cards.card(5 * GIB, device="a"), cards.card(5 * GIB, device="b"))
    decision = decide(model, cards.machine(*small), policy)
    assert (decision.verdict, decision.path, decision.options.devices) == ("insufficient", "local-cpu", ())
    assert decide(model, cards.machine(cards.card(8 * GIB, device="c"), *small), policy).options.devices == (
        "c",
    )
