"""A GGUF behind the shared runner, and drafting from its multi-token-prediction head.

A head has a context of its own. It takes a token and the main model's hidden row for the position before, and
predicts the token after.
"""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import Self

import numpy as np

from localagent.contracts.models import SealedModel
from localagent.contracts.placement import Options
from localagent.engine.cache_files import CachePlace
from localagent.engine.decoding import decode
from localagent.engine.decoding.protocols import Floats, Part, PredictionHead, State
from localagent.engine.llama.context import Context
from localagent.engine.llama.native import build_id, build_name
from localagent.engine.llama.projector import Projector
from localagent.engine.llama.weights import Weights

# Reading waits until a draft is wanted, so that it takes one pass at most; this bounds the wait.
_LONGEST_BACKLOG = 64


class LayerHead:
    """A further layer in the model's file, as Qwen has. It reads each position into a cache of its own."""

    def __init__(self, main: Context, own: Context) -> None:
        self._main, self._own = main, own
        main.expose_hidden(outputs_only=False)
        own.expose_hidden(outputs_only=True)
        self._restart(0)

    def _restart(self, position: int) -> None:
        self._start = position
        self._tokens: list[int] = []
        # Row i precedes token i, and one more row waits for the next token. After a jump the first is
        # unknown: zeros cost one poor guess, and no guess reaches the output unverified.
        self._rows: Floats = np.zeros((1, self._main.width), np.float32)

    def observe(self, tokens: Sequence[int], outputs: int) -> None:
        """Call after every pass of the main model."""
        if len(self._tokens) >= _LONGEST_BACKLOG:
            self._catch_up([self])
        self._tokens += tokens
        self._rows = np.concatenate((self._rows, self._main.hidden(len(tokens))))

    def skip(self, positions: int) -> None:
        """The layer cannot read a picture. Blanks keep its positions those of the main model."""
        self._tokens += [0] * positions
        self._rows = np.concatenate((self._rows, np.zeros((positions, self._main.width), np.float32)))

    def cut(self, length: int) -> None:
        if length >= self._start:
            kept = length - self._start
            self._tokens, self._rows = self._tokens[:kept], self._rows[: kept + 1]
        else:
            if not self._own.remove_from(length):
                self._own.clear()
            self._restart(length)

    def propose(self, token: int, count: int) -> list[int]:
        """Guess the `count` tokens that follow `token`, which the main model is yet to read."""
        return self.propose_together([self], [token], count)[0]

    def propose_together(self, heads: Sequence[Self], tokens: Sequence[int], count: int) -> list[list[int]]:
        # The layer hands back the hidden rows of a pass's first tokens, and a second guess needs `tokens`'.
        if count > 1 or sum(len(head._tokens) for head in heads) >= _LONGEST_BACKLOG:
            self._catch_up(heads)
        parts = [
            Part(head._own.sequence, [*head._tokens, token], head._start, 1, head._rows)
            for head, token in zip(heads, tokens, strict=True)
        ]
        drafts = [[int(logits.argmax())] for logits in self._own.decode_together(parts)]
        for head in heads:
            head._forget_backlog()
        for depth in range(1, count):
            parts = [
                Part(head._own.sequence, draft[-1:], head._start + depth, 1, head._own.hidden(1))
                for head, draft in zip(heads, drafts, strict=True)
            ]
            for draft, logits in zip(drafts, self._own.decode_together(parts), strict=True):
                draft.append(int(logits.argmax()))
        for head in heads:
            head._own.remove_from(head._start)
        return drafts

    def copy_from(self, other: Self) -> None:
        self._catch_up([other])
        self._own.copy_from(other._own.sequence)
        self._start, self._tokens, self._rows = other._start, [], other._rows

    def state(self) -> State:
        self._catch_up([self])
        return self._own.state()

    def set_state(self, state: State | None, length: int) -> None:
        self._own.clear()
        if state is not None and not (self._own.set_state(state) and self._own.end == length):
            self._own.clear()
        self._restart(length)

    def _catch_up(self, heads: Sequence[Self]) -> None:
        step = self._own.batch_limit
        parts = [
            Part(head._own.sequence, head._tokens[at : at + step], head._start + at, 0, head._rows[at:])
            for head in heads
            for at in range(0, len(head._tokens), step)
        ]
        at_once = 0 < sum(len(part.tokens) for part in parts) <= step
        for batch in [parts] if at_once else [[part] for part in parts]:
            self._own.decode_together(batch)
        for head in heads:
            head._forget_backlog()

    def _forget_backlog(self) -> None:
        self._start, self._tokens, self._rows = self._start + len(self._tokens), [], self._rows[-1:]


class SeparateHead:
    """A small model that attends to the main model's cache, as Gemma 4 has. It stores nothing itself."""

    def __init__(self, main: Context, own: Context) -> None:
        self._main, self._own = main, own
        main.expose_hidden(outputs_only=True)
        own.expose_hidden(outputs_only=True)
        self._end = 0
        self._rows: Floats = np.empty((0, main.width), np.float32)
        """The last pass's, up to `_end`."""

    def observe(self, tokens: Sequence[int], outputs: int) -> None:
        self._end += len(tokens)
        self._rows = self._main.hidden(outputs) if outputs else self._rows[:0]

    def skip(self, positions: int) -> None:
        self._end, self._rows = self._end + positions, self._rows[:0]

    def cut(self, length: int) -> None:
        self._rows, self._end = self._rows[: max(len(self._rows) - (self._end - length), 0)], length

    def propose(self, token: int, count: int) -> list[int]:
        return self.propose_together([self], [token], count)[0]

    def propose_together(self, heads: Sequence[Self], tokens: Sequence[int], count: int) -> list[list[int]]:
        drafts = {head: [token] for head, token in zip(heads, tokens, strict=True)}
        rows = {head: head._rows[-1:] for head in heads if len(head._rows)}
        for _ in range(count if rows else 0):
            # It was trained to make every guess from the same position.
            parts = [Part(head._own.sequence, drafts[head][-1:], head._end, 1, rows[head]) for head in rows]
            for head, logits in zip(rows, self._own.decode_together(parts), strict=True):
                drafts[head].append(int(logits.argmax()))
                rows[head] = head._own.hidden(1)
        return [draft[1:] for draft in drafts.values()]

    def copy_from(self, other: Self) -> None:
        self.set_state(None, other._end)

    def state(self) -> State:
        return np.empty(0, np.uint8)

    def set_state(self, state: State | None, length: int) -> None:
        self._end, self._rows = length, self._rows[:0]


class Runner(decode.Runner):
    context: Context
    _weights: Weights

    def __init__(self, weights: Weights, options: Options, place: CachePlace | None = None) -> None:
        def open_context(parts: ExitStack) -> list[tuple[Context, PredictionHead | None]]:
            context = parts.enter_context(closing(Context(weights, options)))
            if not (own := context.prediction_context(weights, options)):
                return [(view, None) for view in context.views()]
            parts.callback(own.close)
            head = SeparateHead if weights.head else LayerHead
            return [(view, head(view, its)) for view, its in zip(context.views(), own.views(), strict=True)]

        build = decode.BuildIdentity(build_name(), build_id())
        assert weights.vocabulary, "a model that is loaded to be run has one"
        super().__init__(weights, weights.vocabulary, options, place, build, open_context)
        has_head = weights.prediction_layers or weights.has_separate_head
        self.lost_head = bool(has_head and self.context.longest_draft and not self.sequence.head)
        self._projector: Projector | None = None

    def attach_projector(self, model: SealedModel) -> None:
        if self._projector and self._projector.model != model:
            self._projector.close()
            self._projector = None
        if model.projector and not self._projector:
            self._projector = Projector(model, self._weights, self.options, self.context)
        for slot in self.slots:
            slot.sequence.projector = self._projector

    def close(self) -> None:
        if self._projector:
            self._projector.close()
        super().close()
