"""The stage that times localagent against llama-server, on the peers' workloads and targets."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from localagent.engines.resident.address import address_file
from localagent.engines.resident.process import HUGE_PAGES
from tests.benchmarks.gpu.recordings import recordings
from tests.benchmarks.gpu.stage import CONTEXT, Bench, require
from tests.benchmarks.peers.contenders import Drafting, LlamaServer, LocalAgent, Piece
from tests.benchmarks.peers.contest import Contest
from tests.benchmarks.peers.results import judge, summarise
from tests.benchmarks.peers.setting import localagent, prepare
from tests.benchmarks.peers.usual import USUAL
from tests.benchmarks.peers.workloads import Ask

_REPLAYED = (
    "The weights are random. localagent replays recorded, model-written replies, and llama-server "
    "writes as many tokens. It cannot be made to replay, so it runs with its defaults and never drafts."
)
WORKLOADS = ("restart", "calls", "rewrite", "prose")
_DRAFTING = ("simple", "simple-4-15", "mod")


class ReplayingAgent(LocalAgent):
    """Starts the replaying engine, which `serve` then finds in place of starting its own."""

    def start(self) -> None:
        address = address_file(self._home / "home" / "engine")
        address.unlink(missing_ok=True)
        environment = localagent(self._home, self._variables).environment | {"OPENBLAS_NUM_THREADS": "1"}
        command = [sys.executable, "-m", f"{__package__}.replaying"]
        self._engine = subprocess.Popen(
            command, env=dict([HUGE_PAGES]) | environment, stdin=subprocess.DEVNULL
        )
        while not address.exists():
            require(self._engine.poll() is None, "The replaying engine did not start. See the log.")
            time.sleep(0.005)
        super().start()


class CountingServer(LlamaServer):
    """Without drafting a token costs the same whatever it is, so only their number has to match."""

    def start(self) -> None:
        super().start()
        self._replies = recordings()

    def ask(self, ask: Ask, since: float | None = None):
        self._prompt, self._count = self.setting.render(ask), ask.max_tokens
        if text := self._replies.get(ask.user):
            (counted,) = self._post("/tokenize", {"content": text})
            # A call ends with its closing marker, and other text with one token more.
            self._count = min(len(counted["tokens"]) + (not ask.tools), ask.max_tokens)
        return super().ask(ask, since)

    def _pieces(self, ask: Ask) -> Iterator[Piece]:
        body = {"prompt": self._prompt, "n_predict": self._count, "ignore_eos": True, "temperature": 0}
        for chunk in self._post("/completion", body | {"stream": True}):
            if chunk["stop"]:
                yield Piece(
                    "", chunk["tokens_evaluated"], chunk["tokens_predicted"], chunk["timings"]["cache_n"]
                )
            else:
                yield Piece("?")


def speed(bench: Bench) -> dict:
    contest, server = Contest(USUAL), bench.binaries / "llama-server"
    with tempfile.TemporaryDirectory(dir=bench.work) as scratch:
        setting = prepare(bench.gguf, bench.threads, CONTEXT, bench.backend, Path(scratch), USUAL, 0)
        kinds = (LocalAgent, LlamaServer) if bench.model else (ReplayingAgent, CountingServer)
        ours, theirs = kinds[0](setting), kinds[1](setting, server)
        for contender in (ours, theirs):
            contest.warm_up(contender)
        require(not contest.failures, "\n".join(contest.failures.values()))
        require(ours.backends() == {bench.backend}, f"localagent did not run on {bench.backend} alone.")
        drafting = [Drafting(setting, server, name) for name in _DRAFTING if bench.model]
        plan = dict.fromkeys((ours, theirs), WORKLOADS) | contest.finalists(drafting, WORKLOADS, 1)
        contest.play(plan, bench.rounds)
    require(not contest.failures, "\n".join(contest.failures.values()))
    if not bench.model:
        _check_replay(contest)
    summaries = sorted(summarise(contest.samples), key=lambda row: WORKLOADS.index(row.workload))
    verdicts = judge(contest.samples, gpu=bench.backend != "cpu")
    lines = [] if bench.model else [_REPLAYED]
    lines += [f"{row.workload}, {row.contender}: {row.value} {row.unit}" for row in summaries]
    for row in verdicts:
        lines.append(f"{row.target}: {row.measured}, needed {row.needed}: {row.status}. {row.note}".strip())
    status = "passed" if all(row.status == "met" for row in verdicts) else "missed"
    return {"status": status, "lines": lines, "summaries": summaries, "targets": verdicts}


def _check_replay(contest: Contest) -> None:
    """A figure for anything but the recorded text would be a figure for nonsense."""
    replies = recordings()
    for sample in contest.samples:
        if sample.contender == LocalAgent.name and sample.workload != "restart":
            for ask, answer in zip(
                USUAL.round(sample.round - 1)[sample.workload], sample.answers, strict=True
            ):
                wanted = replies[ask.user]
                if ask.tools:
                    call = json.loads(wanted.splitlines()[1])
                    wanted = call["name"] + json.dumps(call["arguments"])
                wanted, written = "".join(wanted.split()), "".join(answer.text.split())
                cut = answer.output_tokens == ask.max_tokens
                require(
                    written == wanted[: len(written) if cut else None],
                    f"The replay went astray: {answer.text!r}",
                )
