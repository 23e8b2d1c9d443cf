"""A user's folders with a model, a history and a workspace in them, put back afresh for each round."""

import hashlib
import io
import os
import random
import re
import shutil
import signal
import struct
import sys
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

import gguf
import psutil
import pytest

from localagent import cli
from localagent.config.folders import EMBEDDING_ENGINE, find_folders
from localagent.engine.daemon import __main__ as resident
from localagent.engine.daemon.address import read_address, this_build
from localagent.models.catalog import Memory, best_first
from localagent.runtime import Runtime
from rigs.crashes.processes import Fault, Process, end_strays, wait_until
from tests.support.converting import convert_folder
from tests.support.embedding import write_encoder
from tests.support.hub import PROXY_VARIABLES, LoopbackHub, serving
from tests.support.playing import play
from tests.support.standins import standin

REPO = "acme/toy"
PASSPHRASE = "the first passphrase"
_OUTSIDE = ("LOCALAGENT_", "XDG_", "DBUS_", "OLLAMA_", "HF_", "DISPLAY", "TEMP", "TMP", *PROXY_VARIABLES)


class Scene:
    """It takes over this process's variables, so that nothing reaches the developer's own home."""

    def __init__(self, folder):
        self.root, self._kept = folder / "scene", folder / "kept"
        self.work, self.temp = self.root / "work", self.root / "tmp"
        self.drive = self.root / "drive"
        """For the files that commands are given."""
        self.small, self.large = folder / "small.gguf", folder / "large.gguf"
        _write_endless(self.small)
        self.large.write_bytes(_padded(self.small.read_bytes()))
        self.encoder = folder / "encoder.gguf"
        write_encoder(folder / "encoder", "modernbert")
        with self.encoder.open("wb") as file:
            convert_folder(folder / "encoder", file.write, "")
        self.digests = {
            path: hashlib.sha256(path.read_bytes()).hexdigest()
            for path in (self.small, self.large, self.encoder)
        }
        self._set_variables()
        self.folders = find_folders()
        for each in (self.work, self.temp, self.root / "user"):
            each.mkdir(parents=True)
        os.chdir(folder)
        self._servers = []
        os.environ["HF_ENDPOINT"] = self.hub_url = self.serve(_hub(self.large))
        self._build = this_build()

    def close(self):
        end_strays(())

    def settle(self):
        """Afterwards no process of the product is left."""
        end_strays([server.pid for server in self._servers])

    def serve(self, server):
        """Enter `server`, which gives its URL, in a process that lasts as long as the scene."""

        def main():
            with server as url:
                print(url, flush=True)
                threading.Event().wait()

        self._servers.append(process := Process(main))
        wait_until(lambda: "\n" in process.output, process)
        return process.output.strip()

    def keep(self, name):
        shutil.copytree(self.root, self._kept / name, symlinks=True)

    def has(self, name):
        return (self._kept / name).exists()

    def restore(self, name):
        self.settle()
        os.environ["LOCALAGENT_PASSPHRASE"] = PASSPHRASE if name == "passphrase" else ""
        for entry in self.root.iterdir():
            shutil.rmtree(entry)
        shutil.copytree(self._kept / name, self.root, symlinks=True, dirs_exist_ok=True)

    def start(self, command, watch=None):
        def main():
            if command.script:
                play(pytest.MonkeyPatch(), command.script)
            os.chdir(self.work)
            os.environ.update(command.variables)
            if piped := Path(command.piped_file).read_text() if command.piped_file else command.piped:
                sys.stdin = io.TextIOWrapper(io.BytesIO(piped.encode()))
            sys.argv = ["localagent", *map(str, command.arguments)]
            (command.main or cli.main)()

        return Process(main, watch, [(re.compile(seen), typed) for seen, typed in command.keys])

    def start_engine(self, command, watch=None):
        """As a command would, and returns once it listens, stops or ends."""
        folder = self.folders.engine / (EMBEDDING_ENGINE * command.embeds)
        folder.mkdir(0o700, parents=True, exist_ok=True)
        engine = Process(lambda: resident.main(folder, self._build), watch)
        wait_until(lambda: engine.poll() or getattr(read_address(folder), "pid", 0) == engine.pid, engine)
        return engine

    def run(self, command):
        """For a command that must work."""
        engine = self.start_engine(command) if command.engine or command.embeds else None
        process = self.start(command).wait()
        if engine:
            finish(engine)
        if process.code not in command.codes or "Traceback" in process.output:
            words = " ".join(map(str, command.arguments[:2]))
            raise Fault(f"`{words}` then fails with status {process.code}: {process.output[-600:]}")
        return process

    def sessions(self):
        with Runtime() as runtime:
            return {session.id: runtime.store.messages(session.id) for session in runtime.store.sessions()}

    def _set_variables(self):
        for name in [name for name in os.environ if name.startswith(_OUTSIDE)]:
            del os.environ[name]
        os.environ.update(
            HOME=str(self.root / "user"),
            TMPDIR=str(self.temp),
            LOCALAGENT_HOME=str(self.root / "home"),
            PYTHON_KEYRING_BACKEND="keyring.backends.fail.Keyring",
            LOCALAGENT_ALLOW_KEY_FILE="1",
            LOCALAGENT_KEEP_ALIVE="0",
            LOCALAGENT_THREADS="1",
            LOCALAGENT_CONTEXT="4096",
            LOCALAGENT_GUIDANCE="off",
            LOCALAGENT_TEMPERATURE="0",
            LOCALAGENT_MAX_TOKENS="48",
            LOCALAGENT_APPROVE="edits",
            TERM="xterm-256color",
            COLUMNS="100",
            LINES="40",
            # With no card in view, every machine asks the hub for the same first model.
            CUDA_VISIBLE_DEVICES="",
            LOCALAGENT_VRAM_LIMIT="1GiB",
        )
        tempfile.tempdir = str(self.temp)


@contextmanager
def _hub(model):
    hub, first = LoopbackHub(), best_first(Memory(None, psutil.virtual_memory().total))[0]
    hub.style = "mirror"
    hub.publish(REPO, {"toy.gguf": model.read_bytes()})
    hub.publish(first.repo, {first.file: model.read_bytes()})
    with serving(hub.answer) as url:
        yield url


def finish(engine):
    """An engine that got no job would wait for one."""
    engine.send(signal.SIGTERM)
    return engine.wait()


def _write_endless(path):
    """A stand-in that never picks a marker token, so that each turn runs to its limit whatever the prompt."""
    shutil.copyfile(standin("hermes"), path)
    model = gguf.GGUFReader(path, "r+")
    [embedding] = (tensor.data for tensor in model.tensors if tensor.name == "token_embd.weight")
    embedding[
        [kind != gguf.TokenType.NORMAL for kind in model.fields["tokenizer.ggml.token_type"].contents()]
    ] = 0
    model.data.flush()


def _padded(model):
    """The same model with one more key in its header, which makes it several sealed segments long."""
    key, padding = b"general.padding", (3 << 20) - 35
    text = random.Random(0).randbytes(padding).hex()[:padding].encode()
    entry = struct.pack("<Q", len(key)) + key + struct.pack("<IQ", 8, padding) + text
    (count,) = struct.unpack_from("<Q", model, 16)
    return model[:16] + struct.pack("<Q", count + 1) + entry + model[24:]
