"""What one card or several have room for, and how a model is shared out between them."""

from bisect import bisect
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

from msgspec.structs import replace

from localagent.contracts.placement import Card, Facts, Need, Options

_HEADROOM_BYTES, _HEADROOM_SHARE = 512 << 20, 0.05


def usable(card: Card) -> int:
    """What is left after headroom, without which Windows moves pages to RAM and reports nothing."""
    return max(0, (card.free or 0) - max(_HEADROOM_BYTES, int((card.total or 0) * _HEADROOM_SHARE)))


def groups(cards: Sequence[Card], divisible: bool) -> Iterator[Sequence[Card]]:
    """One card is faster than several. A card that gives no figures is tried only when those that do fail."""
    if not divisible:
        yield from ([card] for card in cards)
        return
    known = [card for card in cards if card.free is not None]
    yield from (known[:count] for count in range(1, len(known) + 1))
    if len(known) < len(cards):
        yield cards


def placed(way: Options, cards: Sequence[Card]) -> Options:
    return replace(way, devices=tuple(card.device for card in cards))


def shares_of(cards: Sequence[Card], need: Need, facts: Facts, experts_in_ram: int) -> tuple[int, ...]:
    """Each card's part of the layers, by its room. llama.cpp counts layers, whatever they weigh."""
    if len(cards) == 1 or any(card.free is None for card in cards):
        return ()
    rooms = tuple(max(usable(card) - need.compute_bytes // len(cards), 0) >> 20 for card in cards)
    if not (experts_in_ram and any(rooms)):
        return rooms
    # The first layers, whose experts are in RAM, are far lighter. A head and the output count as layers.
    experts = [0] * experts_in_ram + list(facts.expert_bytes[experts_in_ram:])
    experts += [0, 0] if facts.layers > len(experts) else [0]
    shared_out = need.weights_bytes + need.cache_bytes
    sizes = [own + (shared_out - sum(experts)) / len(experts) for own in experts]
    middles = [end - size / 2 for size, end in zip(sizes, accumulate(sizes), strict=True)]
    ends = [bisect(middles, shared_out * upto / sum(rooms)) for upto in accumulate(rooms)]
    return tuple(end - start for start, end in pairwise([0, *ends]))


def spread(need: Need, cards: Sequence[object]) -> Need:
    """Weights and cache are shared out between cards, but each has a compute buffer."""
    return replace(need, compute_bytes=need.compute_bytes * len(cards))


def room_on(cards: Sequence[Card], limit: int | None) -> float:
    room = sum(float("inf") if card.free is None else usable(card) for card in cards)
    return room if limit is None else min(room, limit)
