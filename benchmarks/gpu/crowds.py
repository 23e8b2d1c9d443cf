"""The stage that times many requests at once, against llama-server with as many slots."""

import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.gpu.recordings import recordings
from benchmarks.gpu.stage import Bench
from benchmarks.peers.bulk import CONTEXT, EXTRACTION, Contest, Sizes, judge
from benchmarks.peers.setting import prepare
from benchmarks.peers.usual import USUAL

_REHEARSAL = Sizes(slots=2, clients=(1, 2), tokens=8, documents=2, lines=1)
_METHOD = "The made-up model recites one answer for all invoices, so only the speeds mean anything."


def bulk(bench: Bench) -> dict:
    sizes = replace(_REHEARSAL if bench.backend == "cpu" else Sizes(), rounds=min(bench.rounds, 2))
    contest = Contest(sizes if bench.model else replace(sizes, recited=USUAL.topics[:3]))
    with tempfile.TemporaryDirectory(dir=bench.work) as scratch:
        setting = prepare(bench.gguf, bench.threads, CONTEXT, bench.backend, Path(scratch), USUAL, 0)
        contest.play(setting, bench.binaries / "llama-server")
    replies = [one.reply for one in recordings() if one.workload == "prose"]
    for sample in () if bench.model else contest.samples:
        for text in sample.work.texts if sample.workload != EXTRACTION else ():
            if not (text and any(reply.startswith(text.strip()) for reply in replies)):
                contest.failures[sample.contender] = f"{sample.contender} lost the text: {text!r}"
    verdicts = judge(contest.samples, gpu=bench.backend != "cpu")
    met = all(row.status == "met" for row in verdicts)
    return {
        "status": "failed" if contest.failures else "passed" if met else "missed",
        "lines": [*([] if bench.model else [_METHOD]), *contest.lines(verdicts)],
        "targets": verdicts,
        "samples": contest.samples,
    }
