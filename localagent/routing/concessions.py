"""What a plan gives up as VRAM shrinks, and in which order."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from msgspec.structs import asdict, replace

from localagent.contracts.placement import Options

ROOMY_CONTEXT, SHORTEST_CONTEXT = 16384, 8192
_SMALL_MICRO_BATCH = 128
_CONTEXT_STEP = 256


@dataclass(frozen=True)
class Rung:
    way: Options
    above: Sequence[Options]
    """From the way that was wanted to this one, but for its experts: one more concession at each step."""

    def take_backs(self) -> Iterator[dict[str, object]]:
        """The changes that undo each concession, the most valuable first."""
        for before, after in reversed(list(pairwise(self.above))):
            changed = {name for name, value in asdict(before).items() if value != getattr(after, name)}
            if changed & {"drafting", "short_drafts"}:
                changed |= {"drafting", "short_drafts"}
            yield {name: getattr(before, name) for name in changed}


def rungs(wanted: Options, least_context: int, movable_layers: int) -> list[Rung]:
    """From the best to the smallest. RAM can hold the experts of `movable_layers`."""
    contexts = _shorter_contexts(wanted.context, least_context)
    # A context with no room to grow is outgrown at every step, which costs more than drafting saves.
    roomy = max(ROOMY_CONTEXT, _with_room(least_context))
    keeping_speed = _conceding(
        wanted,
        {"cache_type": "q8_0"},
        *({"context": context} for context in contexts if context >= roomy),
        {"short_drafts": wanted.drafting},
    )
    losing_speed = _conceding(
        keeping_speed[-1],
        {"drafting": False, "short_drafts": False},
        *({"context": context} for context in contexts if context < roomy),
        {"micro_batch": min(wanted.micro_batch, _SMALL_MICRO_BATCH)},
    )
    ways = keeping_speed + losing_speed[1:]
    on_card = [Rung(way, ways[: at + 1]) for at, way in enumerate(ways)]
    # Once some experts must go to RAM, a layer more of them costs less speed than the later concessions
    # would. Small batches cost most: reading a prompt copies those experts to the card for every batch.
    return on_card + [
        Rung(replace(rung.way, experts_in_ram=layers), rung.above)
        for rung in on_card[len(keeping_speed) - 1 :]
        for layers in range(1, movable_layers + 1)
    ]


def given_up(wanted: Options, way: Options) -> list[str]:
    layers = "1 layer" if way.experts_in_ram == 1 else f"{way.experts_in_ram} layers"
    concessions = (
        (way.cache_type != wanted.cache_type, "an 8-bit cache"),
        (way.context < wanted.context, f"a context of {way.context:,}"),
        (way.short_drafts and not wanted.short_drafts, "shorter drafts"),
        (wanted.drafting and not way.drafting, "no drafting"),
        (way.micro_batch < wanted.micro_batch, "small batches"),
        (way.experts_in_ram > 0, f"the experts of {layers} in RAM"),
    )
    return [label for made, label in concessions if made]


def _conceding(way: Options, *changes: Mapping[str, object]) -> list[Options]:
    ways = [way]
    for change in changes:
        if (smaller := replace(ways[-1], **change)) != ways[-1]:
            ways.append(smaller)
    return ways


def _floor(least: int) -> int:
    return max(SHORTEST_CONTEXT, least + -least % _CONTEXT_STEP)


def _with_room(least: int) -> int:
    return _floor(least) * 5 // 4 // _CONTEXT_STEP * _CONTEXT_STEP


def _shorter_contexts(wanted: int, least: int) -> list[int]:
    """The longest first. None is shorter than the conversation needs."""
    floor = _floor(least)
    contexts = {floor, ROOMY_CONTEXT, *(wanted >> halvings for halvings in range(1, 9))}
    if least:
        contexts.add(_with_room(least))
    return sorted((context for context in contexts if floor <= context < wanted), reverse=True)
