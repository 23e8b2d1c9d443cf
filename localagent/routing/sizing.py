"""Sizes the ways to run a model, and rules out as many as it can without a dry run."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from localagent.contracts.placement import Facts, Need, Options
from localagent.engine.backends import BACKENDS
from localagent.models.catalog import CatalogEntry

_EIGHT_BIT_SHARE = 34 / 64
"""An 8-bit cache keeps 32 values and their scale in 34 bytes."""

# What a converted model keeps of its 16-bit download.
_CONVERTED_SHARE = {"Q4_0": 0.31, "Q8_0": 0.54}
_COMPUTE_BYTES = 400 << 20
_UNKNOWN_SIZE_SHARE = 0.4
# In the catalog's hybrid models, every fourth layer attends. Their head is one more such layer.
_ATTENTION_INTERVAL = 4


@dataclass(frozen=True)
class Model:
    facts: Callable[[], Facts]
    need: Callable[[Options], Need]
    """For one card. Each answer costs a dry run."""
    can_run: Callable[[Options], bool] = lambda options: True
    """Some models take no 8-bit cache."""


class Sizer:
    """Remembers one decision's dry runs. Each bounds the need of other ways from below."""

    def __init__(self, model: Model) -> None:
        self._model, self.facts = model, model.facts()
        self._needs: dict[Options, Need] = {}
        self._takes_8_bits: bool | None = None

    def need(self, options: Options) -> Need:
        if options not in self._needs:
            self._needs[options] = self._model.need(options)
        return self._needs[options]

    def takes_8_bits(self, options: Options) -> bool:
        """The model decides that, so it is asked once, with options whose need is wanted anyway."""
        if self._takes_8_bits is None:
            self._takes_8_bits = self._model.can_run(options)
        return self._takes_8_bits

    def at_least(self, options: Options) -> Need:
        """No more than `need` would give for a model that has all its layers on the card."""
        bounds = [
            self._scaled(need, sized, options)
            for sized, need in self._needs.items()
            # What the head and the experts in RAM add to the buffers is not known apart from the rest.
            if (sized.devices, sized.gpu_layers) == (options.devices, options.gpu_layers)
            and sized.drafting <= options.drafting
            and sized.sequences <= options.sequences
            and bool(sized.experts_in_ram) <= bool(options.experts_in_ram)
        ]
        return max([Need(self._weights(options), 0, 0), *bounds], key=lambda need: need.total)

    def _weights(self, options: Options) -> int:
        facts = self.facts
        in_ram = sum(facts.expert_bytes[: options.experts_in_ram])
        return facts.layer_bytes + facts.head_bytes * options.drafting - in_ram

    def _scaled(self, need: Need, sized: Options, options: Options) -> Need:
        """A buffer shrinks at most in proportion to each setting that is lowered."""
        context = min(1, options.context / sized.context)
        batch = min(1, options.micro_batch / sized.micro_batch)
        bits = _EIGHT_BIT_SHARE if (sized.cache_type, options.cache_type) == ("f16", "q8_0") else 1
        shorter = sized.drafting and options.short_drafts and not sized.short_drafts
        # The cache is attention's, a sliding window's (which also holds a batch) and the recurrent state.
        cache = min(bits * min(context, batch), 1 / 2 if shorter else 1)
        compute = context * batch * (4 / 24 if shorter else 1)  # The rows of logits in a pass.
        if replace(options, experts_in_ram=sized.experts_in_ram) != sized:
            compute /= 2  # Another graph may be packed into its buffer more tightly.
        return replace(
            need,
            weights_bytes=need.weights_bytes - self._weights(sized) + self._weights(options),
            cache_bytes=int(need.cache_bytes * cache),
            compute_bytes=int(need.compute_bytes * compute),
        )


def sized_by_catalog(known: CatalogEntry) -> Model:
    """A rough stand-in for dry runs, from what the catalog says of a model whose header is not at hand."""
    size = known.size or max(known.vram_gib, 4) * _UNKNOWN_SIZE_SHARE * 2**30
    weights = int(size * (1 if known.file else _CONVERTED_SHARE.get(known.quant, 1)))
    adjustable = BACKENDS[known.format].adjustable
    facts = Facts(
        layers=known.layers,
        trained_context=known.context,
        layer_bytes=weights - known.head_bytes,
        divisible=adjustable,
        head_bytes=known.head_bytes,
        expert_bytes=(known.expert_bytes // known.layers,) * known.layers if known.expert_bytes else (),
        expert_share=known.expert_share or 1.0,
        sliding=known.window_mib > 0,
    )
    return Model(lambda: facts, partial(_need, known, facts), lambda options: adjustable)


def _need(known: CatalogEntry, facts: Facts, options: Options) -> Need:
    share = 1 if options.gpu_layers < 0 else options.gpu_layers / (known.layers + 1)
    weights = facts.layer_bytes + facts.head_bytes * options.drafting
    on_card = int((weights - sum(facts.expert_bytes[: options.experts_in_ram])) * share)
    compute = _COMPUTE_BYTES * (512 + options.micro_batch) // 1024
    return Need(on_card, int(_cache_bytes(known, options) * share), compute, weights - on_card)


def _cache_bytes(known: CatalogEntry, options: Options) -> float:
    attention: float = options.context * known.cache_kib << 10
    if options.drafting and known.head_bytes and known.state_mib:
        attention *= 1 + _ATTENTION_INTERVAL / known.layers
    attention += options.sequences * known.window_mib << 20
    copies = options.sequences * (1 + options.longest_draft(recurrent=True))
    return attention * (1 if options.cache_type == "f16" else _EIGHT_BIT_SHARE) + (
        copies * known.state_mib << 20
    )
