"""LongRoPE graphs that switch by position, as those exported for DirectML do.

Such a graph turns all the positions of a pass in the long way if the last lies past the short context. Keys
that were turned one way cannot be read in the other, so a sequence is read again when its length crosses.
"""

from collections.abc import Sequence

import numpy as np

from localagent.contracts.placement import LONGEST_DRAFT, Options
from localagent.engines.decoding.parts import Floats, State
from localagent.engines.onnx.context import Context
from localagent.engines.onnx.weights import Weights

# A draft that crossed and was rejected would have the sequence read twice for nothing.
_UNDRAFTED = 3 * LONGEST_DRAFT
_TOKEN = np.dtype("<i4")


def new_context(weights: Weights, options: Options) -> Context:
    switches = weights.switches_by_position and 0 < weights.description.short_context < options.context
    return (SwitchingContext if switches else Context)(weights, options)


class SwitchingContext(Context):
    def __init__(self, weights: Weights, options: Options) -> None:
        super().__init__(weights, options)
        self.layout = "by position 1"
        self.prompt_length = 0
        """The length of the prompt in hand. The first batches of a long one are then read in the long way."""
        self._short, self._usual_draft = weights.description.short_context, self.longest_draft
        self._tokens: list[int] = []
        self._long = False

    def is_long(self, length: int) -> bool:
        return length > self._short

    def can_continue(self, held: int, length: int) -> bool:
        """Whether the first `held` keys can serve a sequence of `length`."""
        # On DirectML each further token is a pass of its own, which is long only past the short context.
        out_of_reach = self._long and self.from_start and held < self._short
        return held <= self.end and self.is_long(length) == self._long and not out_of_reach

    def decode(self, tokens: Sequence[int], start: int, outputs: int) -> Floats:
        end = start + len(tokens)
        if 0 < (past := end - self._short) < outputs and not self.is_long(self.prompt_length):
            # The rows before the switch are those that a token at a time would give.
            before = self.decode(tokens[:-past], start, outputs - past)
            return np.concatenate([before, self.decode(tokens[-past:], self._short, past)])
        self._tokens[start:] = tokens
        length = max(end, self.prompt_length)
        if not start or not self.can_continue(start, length):
            start, self.end, self._long = 0, 0, self.is_long(length)
        while end - start > max(self.batch_limit, outputs):
            cut = min(start + self.batch_limit, end - outputs)
            self._read(start, cut, 0)
            start = cut
        self.longest_draft = 0 if 0 <= self._short - end < _UNDRAFTED else self._usual_draft
        return self._read(start, end, outputs)

    def _read(self, start: int, end: int, outputs: int) -> Floats:
        tokens = self._tokens[start:end]
        if self._long == self.is_long(end):
            return super().decode(tokens, start, outputs)
        # One more token with a far position makes the pass a long one. Nothing before it attends to it.
        positions = [*range(start, end), self._short]
        logits = self._pass([*tokens, tokens[-1]], start, outputs + 1, positions)
        self.end = end
        return logits[:outputs]

    def clear(self) -> None:
        super().clear()
        self.prompt_length, self.longest_draft = 0, self._usual_draft

    def state(self, *, partial: bool = False) -> State:
        """The cache, then its tokens, then a byte that is 1 if the keys were turned in the long way."""
        if not (cache := super().state()).size:
            return cache
        tokens = np.array(self._tokens[: self.end], _TOKEN)
        return np.concatenate([cache, tokens.view(np.uint8), np.array([self._long], np.uint8)])

    def set_state(self, state: State, *, partial: bool = False) -> bool:
        token_bytes = self._signature.token_bytes
        length, rest = divmod(state.size, token_bytes + _TOKEN.itemsize)
        if rest != 1 or not super().set_state(state[: length * token_bytes]):
            return False
        self._tokens, self._long = state[length * token_bytes : -1].view(_TOKEN).tolist(), bool(state[-1])
        return True
