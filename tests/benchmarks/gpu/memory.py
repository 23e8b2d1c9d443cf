"""The stages that load the model: sealed against plain, and planned against real VRAM."""

import json
from statistics import median

from localagent.engines.resident.process import HUGE_PAGES
from tests.benchmarks.gpu.stage import CONTEXT, Bench

_LOADS = f"{__package__}.loads"
_LOADERS = {"cookie": ("", 1.25), "skeleton": ("skeleton", 1.8)}
"""Linux's and Windows', each with its LOCALAGENT_LOADER and its target against a plain load."""
_WAYS = {
    "8K context": {},
    "32K context": {"context": 4 * CONTEXT},
    "the ladder's smallest": {"drafting": False, "micro_batch": 128, "cache_type": "q8_0"},
}
_TOLERANCE, _HEADROOM_MIB = 0.02, 512


def sealed(bench: Bench) -> dict:
    loads = {kind: [] for kind in ("plain", *_LOADERS)}
    for _ in range(bench.rounds):
        loads["plain"].append(json.loads(bench.in_new_process(_LOADS, "logits", bench.gguf)))
        for kind, (loader, _) in _LOADERS.items():
            variables = dict([HUGE_PAGES], LOCALAGENT_LOADER=loader)
            loads[kind].append(json.loads(bench.in_new_process(_LOADS, "logits", **variables)))
    seconds = {kind: median(load["seconds"] for load in found) for kind, found in loads.items()}
    wanted = loads["plain"][0]["sha256"]
    equal = {kind: all(x["sound"] and x["sha256"] == wanted for x in found) for kind, found in loads.items()}
    lines = [f"plain: {seconds['plain']:.2f} s; logits {'repeat' if equal['plain'] else 'DO NOT REPEAT'}."]
    quick = {kind: seconds[kind] <= most * seconds["plain"] for kind, (_, most) in _LOADERS.items()}
    for kind, (_, most) in _LOADERS.items():
        lines.append(
            f"{kind}: logits {'equal bit for bit' if equal[kind] else 'DIFFER'}; {seconds[kind]:.2f} s, "
            f"{seconds[kind] / seconds['plain']:.2f}x plain "
            f"(target {most}x: {'met' if quick[kind] else 'missed'})."
        )
    status = "failed" if not all(equal.values()) else "passed" if all(quick.values()) else "missed"
    return {"status": status, "lines": lines, "loads": loads}


def vram(bench: Bench) -> dict:
    """What the card loses beyond the plan must fit in the headroom that the router leaves."""
    ways = {way: json.loads(bench.in_new_process(_LOADS, "hold", json.dumps(f))) for way, f in _WAYS.items()}
    loser, lines = "the process grew by" if bench.backend == "cpu" else "the card lost", []
    for way, found in ways.items():
        planned, allocated, taken = found["planned"], found["allocated"], found["taken"]
        found["met"] = abs(planned - allocated) <= _TOLERANCE * allocated and taken <= planned + _HEADROOM_MIB
        lines.append(
            f"{way}: planned {planned:,.1f} MiB, llama.cpp allocated {allocated:,.1f}, {loser} {taken:,.1f}: "
            f"{'met' if found['met'] else 'missed'}."
        )
    status = "passed" if all(found["met"] for found in ways.values()) else "missed"
    return {"status": status, "lines": lines, "ways": ways}
