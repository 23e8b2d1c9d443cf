"""The tokens that the model has read in each sequence, and the cells of the cache that they take."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from localagent.engine.decoding.cache import Checkpoint, Snapshot
from localagent.engine.decoding.pictures import positions_of, run_end
from localagent.engine.decoding.protocols import (
    AbortedError,
    Context,
    Floats,
    Part,
    PredictionHead,
    Projector,
    Weights,
)

_MOST_CHECKPOINTS = 8
_SMALLEST_MICRO_BATCH = 128


class Feed(NamedTuple):
    sequence: "TokenSequence"
    tokens: Sequence[int]
    outputs: int


class TokenSequence:
    """The tokens that the model has read, and the ways back to an earlier point.

    Plain attention can be cut anywhere. Recurrent state cannot, and a sliding window has forgotten what it
    would need, so those models go back to a checkpoint.
    """

    def __init__(self, weights: Weights, context: Context, head: PredictionHead | None = None) -> None:
        self.context, self.head = context, head
        self.projector: Projector | None = None
        self.tokens: list[int] = []
        self._end = 0
        """The next token's position, which is less than its index after a picture under M-RoPE."""
        self.forgets = weights.recurrent or weights.window > 0
        self._recurrent, self._window = weights.recurrent, weights.window
        self._checkpoints: list[Checkpoint] = []
        self._runs: list[tuple[int, object]] = [(0, object())]
        """Where each run of cells starts, and a mark that is the same in all sequences that share the run."""
        self._shared = 0
        """How many of the first tokens may be in cells that another sequence holds too."""

    def feed(self, tokens: Sequence[int], outputs: int = 1) -> Floats:
        """Read `tokens`, and return the logits after each of the last `outputs`."""
        while tokens and min(tokens) < 0:
            cut = run_end(tokens, 0, len(tokens))
            if tokens[0] < 0:
                self._feed_tile(tokens[:cut])
            else:
                self.feed(tokens[:cut], 0)
            if not (tokens := tokens[cut:]):
                return np.empty((0, 0), np.float32)
        while len(tokens) > self.context.batch_limit:
            cut = min(self.context.batch_limit, len(tokens) - outputs)
            self.feed(tokens[:cut], 0)
            tokens = tokens[cut:]
        try:
            logits = self.context.decode(tokens, self._end, outputs)
        except AbortedError:
            # A pass that stopped half-way has updated some recurrent layers and not others.
            if self._recurrent or self.context.end != self._end:
                self._return_to_checkpoint(len(self.tokens))
            raise
        self._extend(tokens, outputs)
        return logits

    def share(self, other: "TokenSequence", length: int) -> None:
        """Begin with the first `length` tokens of `other`, in its cells. `length` must be reachable."""
        self.clear()
        points = [point for point in other._checkpoints if point.length <= length]
        # State that is overwritten as a sequence grows cannot be shared, so it comes as a checkpoint.
        copied = self.forgets and not (points and points[-1].length == length)
        present = [Checkpoint(length, other.context.state(partial=True), False)] if copied else []
        self.context.copy_from(other.context.sequence)
        if self.head and other.head:
            self.head.copy_from(other.head)
        self.tokens, self._end, self._checkpoints = list(other.tokens), other._end, points + present
        self._runs, self._shared = list(other._runs), len(other.tokens) + 1
        other._shared = max(other._shared, length)
        if self.forgets or not self.context.remove_from(self._position(length)):
            self._return_to_checkpoint(length)
        else:
            self._cut(length)

    def rewind(self, length: int) -> None:
        """Keep at most `length` tokens: fewer, where the state for that point is gone."""
        if length >= len(self.tokens):
            return
        position = self._position(length)
        window_holds = not self._window or self.context.oldest <= max(0, position - self._window + 1)
        # Recurrent state goes back one token for each position, which is too few across a tile.
        steps_agree = not self._recurrent or self._end - position == len(self.tokens) - length
        if window_holds and steps_agree and self.context.remove_from(position):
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

    def checkpoint(self, *, anchor: bool, most_bytes: int) -> None:
        points = self._checkpoints
        if not self.forgets or not self.tokens or (points and points[-1].length == len(self.tokens)):
            return
        if points and most_bytes <= 0:  # Other sequences have all the room, and only the prefix is kept.
            return
        points.append(Checkpoint(len(self.tokens), self.context.state(partial=True), anchor))
        while len(points) > 3 and (len(points) > _MOST_CHECKPOINTS or checkpoint_bytes([self]) > most_bytes):
            # The first is the fixed prefix. Among the rest the oldest goes, and anchors last.
            del points[min(range(1, len(points) - 1), key=lambda at: points[at].anchor)]

    def snapshot(self) -> Snapshot:
        """The whole state, with the two checkpoints that a next turn may need."""
        points = [point for point in self._checkpoints if point.length < len(self.tokens)]
        anchors = [point for point in points[:-1] if point.anchor]
        head_state = self.head.state() if self.head else None
        return Snapshot(list(self.tokens), self.context.state(), head_state, anchors[-1:] + points[-1:])

    def restore(self, snapshot: Snapshot) -> None:
        """Go on from a snapshot. The sequence is left empty if the engine refuses the state."""
        self.clear()
        end = positions_of(snapshot.tokens)
        if self.context.set_state(snapshot.state) and self.context.end == end:
            self.tokens, self._end, self._checkpoints = list(snapshot.tokens), end, list(snapshot.checkpoints)
            if self.head:
                self.head.set_state(snapshot.head_state, end)
        else:
            self.clear()

    def clear(self) -> None:
        self.context.clear()
        self.tokens, self._end, self._checkpoints = [], 0, []
        self._runs, self._shared = [(0, object())], 0
        if self.head:
            self.head.set_state(None, 0)

    def _extend(self, tokens: Sequence[int], outputs: int) -> None:
        self.tokens += tokens
        self._end += len(tokens)
        if self.head:
            self.head.observe(tokens, outputs)

    def _feed_tile(self, tokens: Sequence[int]) -> None:
        assert self.projector, "only a projector makes such tokens"
        try:
            self.projector.read(tokens[0], self._end, self.context.sequence)
        except AbortedError:
            if self.forgets or not self.context.remove_from(self._end):
                self._return_to_checkpoint(len(self.tokens))
            raise
        self.tokens += tokens
        self._end += positions_of(tokens)
        if self.head:
            self.head.skip(positions_of(tokens))

    def _position(self, length: int) -> int:
        return self._end - positions_of(self.tokens[length:])

    def _return_to_checkpoint(self, length: int) -> None:
        point = next((point for point in reversed(self._checkpoints) if point.length <= length), None)
        if (
            point
            and self.context.set_state(point.state, partial=True)
            and self.context.remove_from(self._position(point.length))
        ):
            self._cut(point.length)
        else:
            self.clear()

    def _cut(self, length: int) -> None:
        self._end = self._position(length)
        del self.tokens[length:]
        if length < self._shared:
            self._runs = [*(run for run in self._runs if run[0] < length), (length, object())]
            self._shared = length
        while self._checkpoints and self._checkpoints[-1].length > length:
            self._checkpoints.pop()
        if self.head:
            self.head.cut(self._end)


def reachable(length: int, held: int, checkpoints: Sequence[int], forgets: bool) -> int:
    if length >= held or not forgets:
        return min(length, held)
    return max((point for point in checkpoints if point <= length), default=0)


def feed_together(feeds: Sequence[Feed]) -> list[Floats]:
    """Read text into several sequences in one pass, and return the logits for each."""
    if len(feeds) == 1:
        return [feeds[0].sequence.feed(feeds[0].tokens, feeds[0].outputs)]
    parts = [Part(one.context.sequence, tokens, one._end, outputs) for one, tokens, outputs in feeds]
    rows = feeds[0].sequence.context.decode_together(parts)
    for sequence, tokens, outputs in feeds:
        sequence._extend(tokens, outputs)
    return rows


def checkpoint_bytes(sequences: Iterable[TokenSequence]) -> int:
    """A checkpoint that several of them share counts once."""
    return sum({id(point): point.state.size for one in sequences for point in one._checkpoints}.values())


def cells_of(sequences: Collection[TokenSequence]) -> int:
    """The cells that these sequences take together. One that several share counts once."""
    longest: dict[object, int] = {}
    for sequence in sequences:
        end = len(sequence.tokens)
        for start, run in reversed(sequence._runs):
            longest[run], end = max(longest.get(run, 0), end - start), start
    # The sliding layers' cells are never shared, and there are no more of them than of the others.
    return max(sum(longest.values()), sum(min(len(one.tokens), one._window) for one in sequences))
