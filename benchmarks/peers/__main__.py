"""Time localagent against its peers, and judge the result against the targets.

Exits with 4 if a target is not met, and with 1 if a contender failed.
"""

import argparse
import platform
import shutil
import tempfile
from pathlib import Path

import psutil

from benchmarks.peers import contenders as programs
from benchmarks.peers.contenders import CONFIGURATIONS, Contender
from benchmarks.peers.contest import Contest
from benchmarks.peers.ending import exit_with
from benchmarks.peers.other import OTHER
from benchmarks.peers.results import Summary, Verdict, judge, summarise
from benchmarks.peers.setting import (
    BACKENDS,
    RESUMED_TOKENS,
    BenchmarkError,
    Setting,
    built_llama_server,
    default_model,
    existing_file,
    positive,
    prepare,
)
from benchmarks.peers.usual import USUAL
from benchmarks.peers.workloads import MOST_ROUNDS, WORKLOADS
from localagent.cli.terminal import say, say_json, say_table, warn
from tests.support import downloads

CONTENDERS = ("localagent", "llama-server", "drafting", "ollama", "llama-cpp-python")
REQUESTS = {"usual": USUAL, "other": OTHER}
_CONDITIONS = ("backend", "threads", "context", "rounds", "requests", "resume_tokens")


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    add = parser.add_argument
    add(
        "--model",
        type=existing_file,
        metavar="GGUF",
        help="default: SmolLM3-3B Q4_0, pulled through localagent",
    )
    add("--threads", type=positive, default=psutil.cpu_count(logical=False) or 1, help="default: the cores")
    add("--context", type=positive, default=8192, help="default: %(default)s")
    add("--backend", choices=BACKENDS, default="cpu", help="what all run on; it picks the targets")
    add("--rounds", type=int, choices=range(1, MOST_ROUNDS + 1), default=3, help="default: %(default)s")
    add("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    add("--workloads", nargs="+", choices=WORKLOADS, help="default: all, but no resume on a CPU")
    add("--resume-tokens", type=positive, metavar="N", help=f"its length (default: {RESUMED_TOKENS})")
    add("--requests", choices=REQUESTS, default="usual", help="tune on the usual, and check with the other")
    add("--drafting", nargs="+", choices=CONFIGURATIONS, help="default: all that the model can run")
    add(
        "--finalists",
        type=positive,
        default=2,
        help="how many of those go on, for each workload (default: 2)",
    )
    add(
        "--llama-server",
        type=existing_file,
        metavar="PATH",
        help="default: built from the engine's own source",
    )
    add("--ollama", type=existing_file, metavar="PATH", help="default: the one on PATH")
    add("--json", action="store_true", help="print JSON, with every answer, in place of the tables")
    options = parser.parse_args()
    resumes = options.backend != "cpu" or options.resume_tokens
    options.workloads = options.workloads or [name for name in WORKLOADS if resumes or name != "resume"]
    options.resume_tokens = (options.resume_tokens or RESUMED_TOKENS) if "resume" in options.workloads else 0
    return options


def _entrants(options: argparse.Namespace, setting: Setting) -> tuple[list[Contender], list[Contender]]:
    """Those that run every workload, and llama-server's drafting configurations."""
    wanted, main, drafting = set(options.contenders), [], []
    if "localagent" in wanted:
        main.append(programs.LocalAgent(setting))
    if wanted & {"llama-server", "drafting"}:
        server = options.llama_server or built_llama_server(setting.backend)
        if "llama-server" in wanted:
            main.append(programs.LlamaServer(setting, server))
        if "drafting" in wanted:
            drafting = programs.drafting(setting, server, options.drafting or CONFIGURATIONS)
    if "ollama" in wanted:
        if ollama := options.ollama or shutil.which("ollama"):
            main.append(programs.Ollama(setting, Path(ollama)))
        else:
            warn("Ollama is left out: it is not on PATH. Install it, or give --ollama PATH.")
    if "llama-cpp-python" in wanted:
        main.append(programs.LlamaClass(setting))
    return main, drafting


def _run(options: argparse.Namespace, setting: Setting) -> Contest:
    contest = Contest(setting.requests)
    main, drafting = _entrants(options, setting)
    for contender in main:
        contest.warm_up(contender)
        if isinstance(contender, programs.LocalAgent):
            if contest.failures:
                raise BenchmarkError("There is nothing to compare without localagent.")
            if (used := contender.backends()) != {setting.backend}:
                raise BenchmarkError(f"localagent runs on {', '.join(used)} here. Give that as --backend.")
    plan = dict.fromkeys(main, options.workloads)
    plan |= contest.finalists(drafting, options.workloads, options.finalists)
    if not plan:
        raise BenchmarkError("No contender is left for these workloads.")
    # The rivals that the targets name run next to localagent, where the machine has had least time to drift.
    order = sorted(plan, key=lambda contender: not contender.name.startswith(("localagent", "llama-server")))
    contest.play({contender: plan[contender] for contender in order}, options.rounds)
    return contest


def _print_tables(summaries: list[Summary], verdicts: list[Verdict]) -> None:
    say_table(
        ("Workload", "Contender", "Median (range)", "localagent's lead", "Prompt", "Output", "Same output"),
        [
            (
                row.workload,
                row.contender,
                f"{row.value} {row.unit}",
                row.lead or "",
                row.prompt_tokens,
                row.output_tokens,
                row.same_output or "",
            )
            for row in summaries
        ],
    )
    if verdicts:
        say("")
        say_table(
            ("Target", "Against", "Needed", "Measured", "Result", ""),
            [(row.target, row.against, row.needed, row.measured, row.status, row.note) for row in verdicts],
        )


def main() -> int:
    options = _options()
    model = options.model or default_model()
    downloads.CACHE.mkdir(parents=True, exist_ok=True)
    # It holds copies of the model, and the system's temporary folder may be in RAM.
    with tempfile.TemporaryDirectory(prefix="peers-", dir=downloads.CACHE) as scratch:
        shared = (options.threads, options.context, options.backend)
        setting = prepare(model, *shared, Path(scratch), REQUESTS[options.requests], options.resume_tokens)
        contest = _run(options, setting)
    summaries = sorted(summarise(contest.samples), key=lambda row: WORKLOADS.index(row.workload))
    verdicts = judge(contest.samples, gpu=options.backend != "cpu")
    conditions = {"model": model.name, "system": platform.platform()}
    conditions |= {name: getattr(options, name) for name in _CONDITIONS}
    if options.json:
        details = {"samples": contest.samples, "trials": contest.trials, "failures": contest.failures}
        say_json(conditions | {"summaries": summaries, "targets": verdicts} | details)
    else:
        say(", ".join(f"{name} {value}" for name, value in conditions.items()), end="\n\n")
        _print_tables(summaries, verdicts)
    if contest.failures:
        warn(f"Failed, and left out: {', '.join(contest.failures)}.")
        return 1
    return 0 if all(verdict.status == "met" for verdict in verdicts) else 4


if __name__ == "__main__":
    exit_with(main)
