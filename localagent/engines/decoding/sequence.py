"""The tokens that the model has read, and the ways back to an earlier point.

Plain attention can be cut anywhere. Recurrent state cannot, and a sliding window has forgotten what it
would need, so those models go back to a checkpoint.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from localagent.engines.decoding.parts import AbortedError, Context, Floats, PredictionHead, State, Weights

_MOST_CHECKPOINTS = 8
_SMALLEST_MICRO_BATCH = 128
_MOST_CHECKPOINT_BYTES = 2 << 30


@dataclass(frozen=True)
class Checkpoint:
    length: int
    state: State
    anchor: bool
    """It follows a user's message, which is where templates start to rewrite."""


@dataclass(frozen=True)
class Snapshot:
    tokens: list[int]
    state: State
    head_state: State | None
    checkpoints: list[Checkpoint]

    @property
    def size(self) -> int:
        head = 0 if self.head_state is None else self.head_state.size
        return self.state.size + head + sum(point.state.size for point in self.checkpoints)


class TokenSequence:
    def __init__(self, weights: Weights, context: Context, head: PredictionHead | None = None) -> None:
        self.context, self.head = context, head
        self.tokens: list[int] = []
        self.forgets = weights.recurrent or weights.window > 0
        self._recurrent, self._window = weights.recurrent, weights.window
        self._checkpoints: list[Checkpoint] = []

    def feed(self, tokens: Sequence[int], outputs: int = 1) -> Floats:
        """Read `tokens`, and return the logits after each of the last `outputs`."""
        while len(tokens) > self.context.batch_limit:
            cut = min(self.context.batch_limit, len(tokens) - outputs)
            self.feed(tokens[:cut], 0)
            tokens = tokens[cut:]
        try:
            logits = self.context.decode(tokens, len(self.tokens), outputs)
        except AbortedError:
            # A pass that stopped half-way has updated some recurrent layers and not others.
            if self._recurrent or self.context.end != len(self.tokens):
                self._return_to_checkpoint(len(self.tokens))
            raise
        self.tokens += tokens
        if self.head:
            self.head.observe(tokens, outputs)
        return logits

    def rewind(self, length: int) -> None:
        """Keep at most `length` tokens: fewer, where the state for that point is gone."""
        if length >= len(self.tokens):
            return
        window_holds = not self._window or self.context.oldest <= max(0, length - self._window + 1)
        if window_holds and self.context.remove_from(length):
            self._cut(length)
        else:
            self._return_to_checkpoint(length)

    def draft_room(self, certain: int) -> int:
        """How many tokens may follow `certain` ones in a pass and still be taken back.

        Recurrent state keeps its steps only if they all fit, so nothing of a longer pass can be undone.
        A sliding window may forget what precedes a pass's last micro-batch, and `feed` may split a long pass.
        """
        longest = self.context.longest_draft
        whole = _SMALLEST_MICRO_BATCH if self._window else self.context.batch_limit
        return max(min(longest, (longest + 1 if self._recurrent else whole) - certain), 0)

    def reachable(self, length: int) -> int:
        """How many tokens `rewind(length)` keeps at the least."""
        return reachable(length, len(self.tokens), [p.length for p in self._checkpoints], self.forgets)

    def checkpoint(self, *, anchor: bool) -> None:
        points = self._checkpoints
        if not self.forgets or not self.tokens or (points and points[-1].length == len(self.tokens)):
            return
        points.append(Checkpoint(len(self.tokens), self.context.state(partial=True), anchor))
        while len(points) > 3 and (
            len(points) > _MOST_CHECKPOINTS or sum(p.state.size for p in points) > _MOST_CHECKPOINT_BYTES
        ):
            # The first is the fixed prefix. Among the rest the oldest goes, and anchors last.
            del points[min(range(1, len(points) - 1), key=lambda at: points[at].anchor)]

    def snapshot(self) -> Snapshot:
        """The whole state, with the two checkpoints that a next turn may need."""
        points = [point for point in self._checkpoints if point.length < len(self.tokens)]
        anchors = [point for point in points[:-1] if point.anchor]
        head_state = self.head.state() if self.head else None
        return Snapshot(list(self.tokens), self.context.state(), head_state, anchors[-1:] + points[-1:])

    def restore(self, snapshot: Snapshot) -> None:
        """Leaves the sequence empty if the engine refuses the state."""
        self.clear()
        if self.context.set_state(snapshot.state) and self.context.end == len(snapshot.tokens):
            self.tokens, self._checkpoints = list(snapshot.tokens), list(snapshot.checkpoints)
            if self.head:
                self.head.set_state(snapshot.head_state, len(self.tokens))
        else:
            self.clear()

    def clear(self) -> None:
        self.context.clear()
        self.tokens, self._checkpoints = [], []
        if self.head:
            self.head.set_state(None, 0)

    def _return_to_checkpoint(self, length: int) -> None:
        point = next((point for point in reversed(self._checkpoints) if point.length <= length), None)
        if (
            point
            and self.context.set_state(point.state, partial=True)
            and self.context.remove_from(point.length)
        ):
            self._cut(point.length)
        else:
            self.clear()

    def _cut(self, length: int) -> None:
        del self.tokens[length:]
        while self._checkpoints and self._checkpoints[-1].length > length:
            self._checkpoints.pop()
        if self.head:
            self.head.cut(length)


def reachable(length: int, held: int, checkpoints: Sequence[int], forgets: bool) -> int:
    if length >= held or not forgets:
        return min(length, held)
    return max((point for point in checkpoints if point <= length), default=0)
