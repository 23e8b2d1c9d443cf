"""What localagent itself costs per token: `python -m benchmarks.overhead`.

A whole task runs through the engine's queue, socket, agent loop and JSON output, all in this process, on
the Qwen3.5 stand-in: 151,936 tokens, with that family's default sampling. Only the forward pass is
replaced, by a 300th of a second's wait and prepared logits. The figure is the CPU time of every thread, less
that stand-in's. With --sleep the core goes idle during the wait, and wakes up cold. The last
figure is for 16 clients of the engine at once, without the agent loop.
"""

import argparse
import asyncio
import contextlib
import hashlib
import os
import random
import statistics
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from benchmarks.scratch import scratch_home
from localagent.cli.transcript import JsonTranscript
from localagent.config.files import private_folder
from localagent.config.settings import Settings
from localagent.contracts.events import discard
from localagent.contracts.generation import Request
from localagent.contracts.messages import Message
from localagent.engine.daemon import wire
from localagent.engine.daemon.address import this_build
from localagent.engine.daemon.client import LocalEngine
from localagent.engine.daemon.listener import JobQueue, listening
from localagent.engine.daemon.worker import Worker
from localagent.engine.llama.context import Context
from localagent.prompt.dialects.qwen_xml import QWEN_XML
from localagent.runtime import Runtime
from localagent.runtime.tasks import Conversation
from tests.support.installed import install
from tests.support.standins import standin

TARGET_MS = 0.3
ROUNDS, TOKENS, SETTLING, CLIENTS = 5, 1000, 60, 16
PASS_SECONDS = 1 / 300
# Far enough above the noise that top-p leaves no other token, and no farther.
SCRIPTED_LOGIT = 15


class ScriptedPass:
    """Stands in for `Context.decode_together`, and reads the clock near both ends of the script."""

    def __init__(self, script, size, wait):
        self.wait = wait
        self.script, self.starts, self.written, self.own, self.marks = script, {}, {}, 0.0, []
        self.noise = np.random.default_rng(0).normal(0, 2, size).astype(np.float32)
        self.rows = np.empty((128, size), np.float32)

    def __call__(self, parts):
        began, used, answers = time.thread_time(), 0, []
        for part in (part for part in parts if part.outputs):
            first = (
                part.start + len(part.tokens) - part.outputs + 1
            )  # The prompt's last pass may hold a draft.
            self.written[part.sequence] = first - self.starts.setdefault(part.sequence, first)
        if any(part.outputs for part in parts):
            if all(SETTLING <= count <= len(self.script) - SETTLING for count in self.written.values()):
                self.marks.append((sum(self.written.values()), time.process_time() - self.own))
            self.wait()
        for part in parts:
            answers.append(self.rows[used : (used := used + part.outputs)])
            for at, row in enumerate(answers[-1], self.written.get(part.sequence, 0)):
                row[:] = self.noise
                row[self.script[min(at, len(self.script) - 1)]] = SCRIPTED_LOGIT
        self.own += time.thread_time() - began
        return answers

    @property
    def milliseconds_per_token(self):
        (first, began), (last, ended) = self.marks[0], self.marks[-1]
        wanted = (len(self.script) - 2 * SETTLING) * len(self.written)
        assert last - first > 0.8 * wanted, "the reply left its script"
        return 1000 * (ended - began) / (last - first)


def spinning():
    """A wait that keeps the core busy and leaves the GIL free, as CUDA's and Vulkan's do."""
    start = time.perf_counter()
    hashlib.pbkdf2_hmac("sha256", b"", b"", 200_000)
    rounds = int(200_000 * PASS_SECONDS / (time.perf_counter() - start))
    return lambda: hashlib.pbkdf2_hmac("sha256", b"", b"", rounds)


def words(vocabulary, count, seed):
    """Common words in no order, so that no draft is right and every token pays for a whole pass."""
    pool = [
        text
        for token in range(300, 6000)
        if (text := vocabulary.piece(token))[1:].isalpha() and text[0] == 32
    ]
    return b"".join(random.Random(seed).choices(pool, k=count)).decode()


async def drain(conversation, task):
    transcript = JsonTranscript()
    async for event in conversation.run(task):
        transcript.show(event)


def measure(runtime, vocabulary, workspace, kind, history, seed, wait):
    text = words(vocabulary, TOKENS, seed)
    if kind == "tool call":
        text = QWEN_XML.write("write_file", {"path": "a.txt", "content": text})
    scripted = ScriptedPass([*vocabulary.encode(text), min(vocabulary.ends)], vocabulary.size, wait)
    Context.decode_together = scripted
    with (
        Path(os.devnull).open("w") as sink,
        contextlib.redirect_stdout(sink),
        contextlib.redirect_stderr(sink),
    ):
        asyncio.run(drain(Conversation(runtime, workspace), words(vocabulary, history - 700, -seed - 1)))
    return scripted.milliseconds_per_token


async def measure_clients(engine, vocabulary, seed, wait):
    script = [*vocabulary.encode(words(vocabulary, TOKENS // 4, seed)), min(vocabulary.ends)]
    Context.decode_together = scripted = ScriptedPass(script, vocabulary.size, wait)
    requests = (Request((Message("user", words(vocabulary, 300, -at - 1)),)) for at in range(CLIENTS))
    await asyncio.gather(*(engine.generate(request, discard, asyncio.Event()) for request in requests))
    return scripted.milliseconds_per_token


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sleep", action="store_true")
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    arguments = parser.parse_args()
    wait = (lambda: time.sleep(PASS_SECONDS)) if arguments.sleep else spinning()
    with scratch_home(), tempfile.TemporaryDirectory() as workspace:
        model = install(standin("qwen35"))
        jobs, worker = JobQueue(), Worker(Path(workspace, "log"))

        def status():
            return wire.Status(os.getpid(), "", worker.placement, None, len(jobs), 0, 0)

        with (
            Runtime(Settings(context=40960, max_steps=1, cache_limit=0)) as runtime,
            listening(private_folder(runtime.folders.engine), this_build(), jobs, status),
        ):
            threading.Thread(target=worker.serve, args=(jobs,), daemon=True).start()
            runtime.check_model(model)
            cases = [(kind, history) for kind in ("prose", "tool call") for history in (1024, 32768)]
            samples = {case: [] for case in cases}
            for seed in range(arguments.rounds * len(cases)):
                case = cases[seed % len(cases)]
                samples[case].append(
                    measure(runtime, worker.runner.vocabulary, Path(workspace), *case, seed, wait)
                )
            placement = replace(
                worker.placement, options=replace(worker.placement.options, sequences=CLIENTS)
            )
            engine = LocalEngine(runtime.resident, wire.Target(model, placement, None))
            samples[f"{CLIENTS} at once", 300] = [
                asyncio.run(measure_clients(engine, worker.runner.vocabulary, seed, wait))
                for seed in range(arguments.rounds)
            ]
    for (kind, history), times in samples.items():
        middle = statistics.median(times)
        verdict = "met" if middle < TARGET_MS else "MISSED"
        spread = f"{min(times):.3f}-{max(times):.3f}"
        print(f"{kind:10} after {history:5} tokens: {middle:.3f} ms ({spread})  {verdict}")


if __name__ == "__main__":
    main()
