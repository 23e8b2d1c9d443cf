"""Sizes the ways to run a model, and rules out as many as it can without a dry run."""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from localagent.contracts.placement import Facts, Need, Options

EIGHT_BIT_SHARE = 34 / 64
"""An 8-bit cache keeps 32 values and their scale in 34 bytes."""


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
        bits = EIGHT_BIT_SHARE if (sized.cache_type, options.cache_type) == ("f16", "q8_0") else 1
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
