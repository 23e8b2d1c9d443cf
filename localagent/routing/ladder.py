"""Finds the first way to run a model that fits the cards, or proves that there is none.

Only three things are proof: the numbers, the backend's own out-of-memory report, and a device list with
no discrete GPU. Whatever is unknown stays on the machine.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from localagent.config.sizes import format_size
from localagent.contracts.placement import Card, Facts, Machine, Need, Options

SHORTEST_CONTEXT = 8192
_HEADROOM_BYTES, _HEADROOM_SHARE = 512 << 20, 0.05
_SMALL_MICRO_BATCH = 128
_RAM_SHARE = 0.85
# Typical of an RTX card and of two channels of DDR4. They only size a warning.
_CARD_BANDWIDTH, _RAM_BANDWIDTH = 400e9, 45e9

Verdict = Literal["fits", "unknown", "insufficient"]


@dataclass(frozen=True)
class Model:
    facts: Callable[[], Facts]
    need: Callable[[Options], Need]
    """For one card. Each answer costs a dry run."""
    can_run: Callable[[Options], bool] = lambda options: True
    """Some models take no 8-bit cache."""


@dataclass(frozen=True)
class Policy:
    wanted: Options
    vram_limit: int | None = None
    least_context: int = 0
    """What the conversation needs."""
    ran_out: frozenset[Options] = frozenset()
    """Ways for which the backend reported that VRAM ran out, as `way_of` gives them."""


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    reason: str
    options: Options
    """How to run on this machine. Where VRAM is insufficient, that is the last resort."""
    backend: str
    need: Need | None = None
    """What `options` take; None where nothing depended on it."""
    shortfall: Need | None = None
    """Where VRAM is insufficient, the least that would have had to fit."""
    smallest: Options | None = None
    """The way that `shortfall` is for."""
    slowness: str = ""

    @property
    def explanation(self) -> str:
        """Why, and how, it runs on this machine."""
        return f"{self.reason}, so it runs {self.slowness}" if self.slowness else self.reason

    @property
    def path(self) -> str:
        return "local-cpu" if self.backend == "cpu" else "local-gpu"


def may_leave(decision: Decision, *, stays_local: bool) -> bool:
    return decision.verdict == "insufficient" and not stays_local


def way_of(options: Options) -> Options:
    """`options` without the part that changes with every reading."""
    return replace(options, shares=())


def usable(card: Card) -> int:
    """What is left after headroom, without which Windows moves pages to RAM and reports nothing."""
    return max(0, (card.free or 0) - max(_HEADROOM_BYTES, int((card.total or 0) * _HEADROOM_SHARE)))


def decide(model: Model, machine: Machine, policy: Policy) -> Decision:
    if not machine.cards:
        return without_cards(machine, policy)
    facts = model.facts()
    wanted = replace(policy.wanted, context=min(policy.wanted.context, facts.trained_context or 1 << 30))
    smallest, least = wanted, None
    for way, concession in _ways(model, machine, wanted, policy.least_context):
        for cards in _groups(machine.cards, facts.divisible):
            least = _spread(model, way, cards)
            options = _placed(way, cards, least.compute_bytes // len(cards))
            smallest = smallest if way.experts_in_ram else way
            if way_of(options) in policy.ran_out or least.total > _budget(cards, policy.vram_limit):
                continue
            where = " and ".join(card.description for card in cards)
            if any(card.free is None for card in cards):
                reason = f"the free VRAM of {where} is unknown, so it is tried{concession}"
                return Decision("unknown", reason, options, cards[0].backend, least)
            reason = f"it needs {format_size(least.total)}, and {where} {_offer(cards, policy)}{concession}"
            return Decision("fits", reason, options, cards[0].backend, least)
    assert least, "there is always one way and one group"
    cards = machine.cards if facts.divisible else machine.cards[:1]
    return _insufficient(model, cards, policy, smallest, least)


def without_cards(machine: Machine, policy: Policy) -> Decision:
    on_cpu = replace(policy.wanted, devices=())
    if machine.has_discrete_gpu is False:
        slowness = "on the CPU, which reads prompts tens of times slower than an RTX card"
        slowness += f" ({machine.no_gpu_reason})" * bool(machine.no_gpu_reason)
        return Decision("insufficient", "this machine has no discrete GPU", on_cpu, "cpu", slowness=slowness)
    if machine.no_gpu_reason:
        return Decision("unknown", machine.no_gpu_reason, on_cpu, "cpu", slowness="on the CPU")
    if machine.other_backend and not policy.ran_out and policy.vram_limit is None:
        reason = "the engine finds no discrete GPU, so it tries the integrated one; check the driver"
        return Decision("unknown", reason, policy.wanted, machine.other_backend)
    reason = "the engine finds no GPU to use; if there is one, `localagent doctor` gives the remedy"
    return Decision("unknown", reason, on_cpu, "cpu")


def _ways(
    model: Model, machine: Machine, wanted: Options, least_context: int
) -> Iterator[tuple[Options, str]]:
    """From the best to the smallest, each with what it gives up."""
    floor = min(wanted.context, max(SHORTEST_CONTEXT, least_context + -least_context % 256))
    shorter = {floor, *(wanted.context >> halvings for halvings in range(1, 9))}
    if least_context:  # Some room to grow saves a new context at every step.
        shorter.add(floor * 5 // 4 // 256 * 256)
    experts_fit = 0 < model.facts().expert_bytes <= machine.ram_bytes * _RAM_SHARE
    for experts_in_ram in (0, model.facts().layers) if experts_fit else (0,):
        way = replace(wanted, experts_in_ram=experts_in_ram)
        given_up = ["experts in RAM"] * bool(experts_in_ram)
        yield way, _listed(given_up)
        for smaller, label in (
            ({"drafting": False}, "no drafting"),
            ({"micro_batch": _SMALL_MICRO_BATCH}, "small batches"),
            ({"cache_type": "q8_0"}, "an 8-bit cache"),
        ):
            candidate = replace(way, **smaller)
            if candidate != way and model.can_run(_placed(candidate, machine.cards[:1])):
                way = candidate
                given_up.append(label)
                yield way, _listed(given_up)
        for context in sorted((c for c in shorter if floor <= c < wanted.context), reverse=True):
            yield replace(way, context=context), _listed([*given_up, f"a context of {context:,}"])


def _listed(given_up: list[str]) -> str:
    return f" (with {', '.join(given_up)})" if given_up else ""


def _groups(cards: Sequence[Card], divisible: bool) -> Iterator[Sequence[Card]]:
    """One card is faster than several. A card that gives no figures is tried only when those that do fail."""
    if not divisible:
        yield from ([card] for card in cards)
        return
    known = [card for card in cards if card.free is not None]
    yield from (known[:count] for count in range(1, len(known) + 1))
    if len(known) < len(cards):
        yield cards


def _placed(way: Options, cards: Sequence[Card], compute_bytes: int = 0) -> Options:
    several = len(cards) > 1 and all(card.free is not None for card in cards)
    shares = tuple(max(usable(card) - compute_bytes, 0) >> 20 for card in cards) if several else ()
    return replace(way, devices=tuple(card.device for card in cards), shares=shares)


def _spread(model: Model, way: Options, cards: Sequence[Card]) -> Need:
    """Weights and cache are shared out between cards, but each has a compute buffer."""
    need = model.need(_placed(way, cards[:1]))
    return replace(need, compute_bytes=need.compute_bytes * len(cards))


def _budget(cards: Sequence[Card], limit: int | None) -> float:
    room = sum(float("inf") if card.free is None else usable(card) for card in cards)
    return room if limit is None else min(room, limit)


def _offer(cards: Sequence[Card], policy: Policy) -> str:
    has = "has" if len(cards) == 1 else "have"
    free = sum(card.free or 0 for card in cards)
    if policy.vram_limit is not None and _budget(cards, policy.vram_limit) == policy.vram_limit:
        return f"{has} a limit of {format_size(policy.vram_limit)} set"
    sources = " and ".join(dict.fromkeys(card.source for card in cards))
    return (
        f"{has} {format_size(free)} free by {sources}, {format_size(sum(map(usable, cards)))} after headroom"
    )


def _insufficient(model: Model, cards: Sequence[Card], policy: Policy, way: Options, least: Need) -> Decision:
    """The last resort: as many layers as fit go on the best card, and the rest on the CPU."""
    where = " and ".join(card.description for card in cards)
    if least.total <= _budget(cards, policy.vram_limit):
        reason = f"{where} reported that VRAM ran out, even for {format_size(least.total)}"
        budget = least.total / 2  # The readings have proved wrong.
    else:
        reason = f"it needs at least {format_size(least.total)}, and {where} {_offer(cards, policy)}"
        budget = _budget(cards[:1], policy.vram_limit)
    if any(options.gpu_layers > 0 for options in policy.ran_out):
        budget = 0  # A split is tried once, and then the CPU alone.
    layers, fitting, too_many = model.facts().layers, 0, model.facts().layers + 1
    while too_many - fitting > 1 and model.facts().divisible:
        middle = (fitting + too_many) // 2
        if _spread(model, replace(way, gpu_layers=middle), cards[:1]).total <= budget:
            fitting = middle
        else:
            too_many = middle
    if not fitting:
        slowness = f"on the CPU, at a rough estimate {_CARD_BANDWIDTH / _RAM_BANDWIDTH:.0f} times slower"
        on_cpu = replace(policy.wanted, devices=())
        return Decision("insufficient", reason, on_cpu, "cpu", None, least, way, slowness)
    options = _placed(replace(way, gpu_layers=fitting), cards[:1])
    need = model.need(options)
    in_ram = need.ram_weights_bytes / (need.weights_bytes + need.ram_weights_bytes or 1)
    factor = 1 + in_ram * (_CARD_BANDWIDTH / _RAM_BANDWIDTH - 1)
    slowness = (
        f"with {fitting} of {layers + 1} layers on the GPU, at a rough estimate {factor:.0f} times slower"
    )
    return Decision("insufficient", reason, options, cards[0].backend, need, least, way, slowness)
