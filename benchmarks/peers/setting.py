"""What the contenders share, and where the model and llama-server come from."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from llama_cpp.llama_chat_format import Jinja2ChatFormatter

from benchmarks.peers.conversation import logbook
from benchmarks.peers.workloads import Ask, Requests
from localagent.cli.terminal import warn
from localagent.contracts.errors import LocalAgentError
from localagent.engine.builds.compiling import NO_AMX
from localagent.engine.llama.footprint import has_prediction_layer
from localagent.models.gguf.header import Header, read_header
from localagent.models.ranges import PlainFile
from tests.support import downloads

MODEL = "smollm3-3b"
_CMAKE = (
    "-DCMAKE_BUILD_TYPE=Release -DBUILD_SHARED_LIBS=OFF -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_EXAMPLES=OFF "
    f"-DLLAMA_OPENSSL=OFF -DLLAMA_BUILD_UI=OFF -DLLAMA_USE_PREBUILT_UI=OFF {NO_AMX}"
)
BACKENDS = {"cpu": "", "cuda": "-DGGML_CUDA=ON", "vulkan": "-DGGML_VULKAN=ON"}
RESUMED_TOKENS = 32768
_ROOM = 4096
"""Beside the long conversation, for the agent's instructions and tools."""


class BenchmarkError(LocalAgentError):
    """A contender cannot be built, started or asked."""


@dataclass(frozen=True)
class Setting:
    model: Path
    threads: int
    context: int
    backend: str
    scratch: Path
    render: Callable[[Ask], str]
    """The prompt that the GGUF's own chat template makes of a request."""
    requests: Requests
    has_head: bool
    resume_context: int


@dataclass(frozen=True)
class Program:
    command: list[str]
    environment: dict[str, str]

    def run(self, *arguments: object) -> str:
        command = [*self.command, *map(str, arguments)]
        result = subprocess.run(command, env=self.environment, input=b"", capture_output=True)
        if result.returncode:
            tail = (result.stdout + result.stderr)[-1500:].decode(errors="replace")
            raise BenchmarkError(f"`{' '.join(command)}` failed:\n{tail}")
        return result.stdout.decode(errors="replace")


def localagent(home: Path, variables: dict[str, str]) -> Program:
    """The product with a home and a key file of its own, so the user's vault and engine stay untouched."""
    keys = str(home / "keys")
    own = {
        "LOCALAGENT_HOME": str(home / "home"),
        "PYTHON_KEYRING_BACKEND": "keyring.backends.fail.Keyring",
        "LOCALAGENT_ALLOW_KEY_FILE": "1",
        "XDG_CONFIG_HOME": keys,
        "WIN_PD_OVERRIDE_LOCAL_APPDATA": keys,
    }
    personal = ("LOCALAGENT_MODEL", "LOCALAGENT_MODELS_DIR", "LOCALAGENT_PASSPHRASE", "LOCALAGENT_KEEP_ALIVE")
    personal += ("PYTHONDONTWRITEBYTECODE",)  # An installed copy has its bytecode.
    inherited = {name: value for name, value in os.environ.items() if name not in personal}
    return Program([sys.executable, "-m", "localagent"], inherited | own | variables)


def existing_file(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} is not a file")
    return Path(text).absolute()


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return int(text)


def default_model() -> Path:
    def build(path: Path) -> None:
        warn(f"Fetching and converting {MODEL}. This is done once.")
        with tempfile.TemporaryDirectory(dir=path.parent) as home:
            product = localagent(Path(home), {"LOCALAGENT_KEEP_ALIVE": "0"})
            product.run("models", "pull", MODEL)
            product.run("models", "export", MODEL, path)

    return downloads.cached("SmolLM3-3B-Q4_0.gguf", downloads.SMOLLM3, build)


def built_llama_server(backend: str) -> Path:
    source, options = downloads.llama_source(), f"{_CMAKE} {BACKENDS[backend]}".split()
    name = "llama-server.exe" if os.name == "nt" else "llama-server"

    def build(path: Path) -> None:
        if not shutil.which("cmake"):
            raise BenchmarkError(
                "Building llama-server needs cmake. Install it, or give --llama-server PATH."
            )
        warn("Building llama-server from the engine's own source. This takes minutes and is done once.")
        cmake = Program(["cmake"], dict(os.environ))
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            cmake.run("-S", source, "-B", folder, *options)
            cmake.run(
                "--build", folder, "--config", "Release", "--target", "llama-server", "-j", os.cpu_count()
            )
            shutil.copy2(next(Path(folder, "bin").rglob(name)), path)

    return downloads.cached(name, (str(source), options), build)


def prepare(
    model: Path, threads: int, context: int, backend: str, scratch: Path, requests: Requests, resumed: int
) -> Setting:
    """`resumed` is the length of the long conversation, in tokens."""
    with closing(PlainFile(model)) as file:
        header = read_header(file, str(model))
    longest, trained = resumed + _ROOM, header.integer(f"{header.architecture}.context_length")
    if resumed and longest > trained:
        raise BenchmarkError(f"{model} holds {trained} tokens. Keep --resume-tokens {_ROOM} below that.")
    if resumed:
        requests = replace(requests, conversation=logbook(model, resumed))
    render, has_head = _renderer(header, model), has_prediction_layer(header)
    return Setting(model, threads, context, backend, scratch, render, requests, has_head, longest)


def _renderer(header: Header, model: Path) -> Callable[[Ask], str]:
    """The template as it stands, with none of the product's handling. A BOS is left to the tokenizer."""
    source = header.text("tokenizer.chat_template")
    if not source:
        raise BenchmarkError(f"{model} has no chat template. Give --model a chat or instruct model.")
    if "tools" not in source:
        warn("This model's template has no tools, so only localagent's prompts will hold them.")
    formatter = Jinja2ChatFormatter(source, eos_token="", bos_token="")
    return lambda ask: (
        formatter(messages=ask.messages, tools=list(ask.tools) or None, enable_thinking=False).prompt
    )
