"""What else a user can do when a model does not fit the card: take a smaller one, or wait."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from localagent.catalog.known import Known, read_catalog
from localagent.contracts.errors import LocalAgentError
from localagent.contracts.models import SealedModel
from localagent.contracts.placement import Facts, Machine, Need, Options
from localagent.routing.ladder import Decision, Model, decide, usable
from localagent.runtime.planner import Planner, policy_of

if TYPE_CHECKING:
    from localagent.runtime.core import Runtime

_POLL_SECONDS = 2.0
# What a converted model keeps of its 16-bit download.
_CONVERTED_SHARE = {"Q4_0": 0.31, "Q8_0": 0.54}
_COMPUTE_BYTES = 400 << 20
_UNKNOWN_SIZE_SHARE = 0.4


def sized_by_catalog(known: Known) -> Model:
    """A rough stand-in for a dry run, from the size of the download alone."""
    size = known.size or max(known.vram_gib, 4) * _UNKNOWN_SIZE_SHARE * 2**30
    weights = int(size * (1 if known.file else _CONVERTED_SHARE.get(known.quant, 1)))

    def need(options: Options) -> Need:
        share = 1 if options.gpu_layers < 0 else options.gpu_layers / 33
        cache = options.context * known.cache_kib * 1024 * (1 if options.cache_type == "f16" else 0.53)
        compute = _COMPUTE_BYTES * (512 + options.micro_batch) // 1024
        return Need(int(weights * share), int(cache * share), compute, int(weights * (1 - share)))

    is_gguf = known.format == "gguf"
    facts = Facts(layers=32, trained_context=known.context, expert_bytes=0, divisible=is_gguf)
    return Model(lambda: facts, need, lambda options: is_gguf)


def catalog_fits(runtime: Runtime, machine: Machine) -> list[tuple[Known, Decision]]:
    """The catalog's models that would fit by their size, the most capable first."""
    catalog = (known for known in read_catalog() if known.format == machine.format)
    decisions = ((known, decide(sized_by_catalog(known), machine, policy_of(runtime))) for known in catalog)
    return [(known, decision) for known, decision in decisions if decision.verdict == "fits"]


def installed_fit(runtime: Runtime, model: SealedModel, machine: Machine, least: int) -> SealedModel | None:
    """The largest other installed model that fits."""
    room = sum(map(usable, machine.cards))
    ready = [
        entry for entry in runtime.library.entries() if entry.state == "ready" and entry.disk_bytes < room
    ]
    for entry in sorted(ready, key=lambda entry: -entry.disk_bytes):
        other = entry.installed().sealed
        try:
            if other != model and Planner(runtime, other).decide(machine, least).verdict == "fits":
                return other
        except LocalAgentError:
            continue  # A model that cannot be sized is no suggestion, and no reason to stop this task.
    return None


def smaller_model(runtime: Runtime, model: SealedModel, machine: Machine, least: int) -> str:
    """Advice on a model that would fit, or nothing."""
    if other := installed_fit(runtime, model, machine, least):
        return f"--model {other.name} would fit"
    names = [known.name for known, _ in catalog_fits(runtime, machine) if known.name != model.name]
    return f"{names[0]} from `localagent models pull` should fit" if names else ""


def offer(
    runtime: Runtime,
    planner: Planner,
    machine: Machine,
    decision: Decision,
    least: int,
    interrupted: Callable[[], bool],
) -> SealedModel | None:
    """The model that the user chose to run here after all, once there is room for it."""
    user, model = runtime.user, planner.model
    other = installed_fit(runtime, model, machine, least)
    emptied = replace(machine, cards=tuple(replace(card, free=card.total) for card in machine.cards))
    worth_waiting = planner.decide(emptied, least).verdict == "fits"
    if other or worth_waiting:
        user.tell(f"VRAM is insufficient for {model.name}: {decision.reason}.")
    if other and user.confirm(f"Use {other.name}, which is installed and fits?", default=True):
        return other
    if worth_waiting and not interrupted() and user.confirm("Wait until other programs free the card?"):
        user.tell("Waiting for the card. Ctrl-C gives up.")
        while not interrupted() and planner.decide(least=least).verdict == "insufficient":
            time.sleep(_POLL_SECONDS)
        return model
    return None
