"""The stages that use the commands as a user does: installing the build, importing a model, and a task."""

import json
import shutil
import subprocess

import gguf

from localagent.config.sizes import format_size
from localagent.engines.builds.random_model import Shape, write_random_model
from tests.benchmarks.gpu.stage import CONTEXT, Bench, require
from tests.support import standins_vocab

# Layers, width, hidden width, heads and KV heads. The first two are those of Llama 3.1 8B and Llama 3.2 3B.
SHAPES = {"8b": (32, 4096, 14336, 32, 8), "3b": (28, 3072, 8192, 24, 8), "small": (2, 128, 256, 2, 1)}
NAME = "checked"


def install(bench: Bench) -> dict:
    shutil.rmtree(bench.work / "user", ignore_errors=True)
    said = bench.product.run("engine", "install", bench.backend, "--from", bench.binaries)
    findings = json.loads(bench.product.run("doctor", "--json"))["findings"]
    seen = [found["summary"] for found in findings if found["check"] in ("gpu", "driver")]
    return {"status": "passed", "lines": [said.strip(), *seen], "doctor": findings}


def model(bench: Bench) -> dict:
    if not bench.model:
        write_model(bench)
    require(bench.gguf.is_file(), f"{bench.gguf} is not a file. Give --model a GGUF.")
    if NAME in bench.product.run("models", "list", "--json"):
        bench.product.run("models", "remove", NAME)
    bench.product.run("models", "import", bench.gguf, "--name", NAME)
    what = (
        bench.gguf.name if bench.model else f"Random Q4_0 weights in the {bench.size} shape, not a real model"
    )
    return {
        "status": "passed",
        "lines": [f"{what}: {format_size(bench.gguf.stat().st_size)}, sealed and loaded."],
    }


def write_model(bench: Bench) -> None:
    """Qwen's vocabulary and Qwen3's chat template make its prompts as long as a real model's."""
    models = bench.work / "source" / "models"
    tokenizer = standins_vocab.hermes(models)
    if bench.size != "small":
        template = "tokenizer.chat_template"
        tokenizer = standins_vocab.qwen35(models) | {template: tokenizer[template]}

    def add_tokenizer(writer: gguf.GGUFWriter) -> None:
        for key, value in tokenizer.items():
            kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key, value, kind)

    shape = Shape(*SHAPES[bench.size], len(tokenizer["tokenizer.ggml.tokens"]), 4 * CONTEXT)
    write_random_model(bench.gguf, shape, add_tokenizer)


def offload(bench: Bench) -> dict:
    product, workspace = bench.product, bench.work / "workspace"
    workspace.mkdir(exist_ok=True)
    plan = json.loads(product.run("plan", "--json"))
    arguments = (
        "run",
        "Say hello.",
        "--json",
        "--max-tokens",
        16,
        "--max-steps",
        1,
        "--workspace",
        workspace,
    )
    # Random weights write until they reach the limit, which is exit code 3.
    ended = subprocess.run(
        [*product.command, *map(str, arguments)], env=product.environment, stdout=subprocess.PIPE
    )
    require(ended.returncode in (0, 3), f"The task ended with status {ended.returncode}. See the log.")
    events = [json.loads(line) for line in ended.stdout.splitlines()]
    step = next((event for event in events if event["type"] == "step"), None)
    require(step and not step["error"], f"The task failed: {events[-1]}")
    require(step["backend"] == bench.backend, f"The task ran on {step['backend']}: {plan['reason']}.")
    lines = [f"A task ran on {step['path']} ({step['backend']}): {plan['reason']}."]
    if bench.backend != "cpu":
        on_card, layers = json.loads(bench.in_new_process(f"{__package__}.loads", "hold", "{}"))["layers"]
        require(on_card == layers, f"Only {on_card} of {layers} layers are on the GPU.")
        lines.append(f"llama.cpp reports {on_card} of {layers} layers on the GPU.")
    return {"status": "passed", "lines": lines, "plan": plan, "step": step}
