"""What a backend supplies to the decode loop, and how many processor cores it takes."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol, Self

import numpy as np
import psutil
from numpy.typing import NDArray

from localagent.contracts.messages import Picture

Floats = NDArray[np.float32]
State = NDArray[np.uint8]


class AbortedError(Exception):
    """The work was given up on request."""


class Weights(Protocol):
    name: str
    digest: str
    trained_context: int
    recurrent: bool
    window: int

    def metadata(self, key: str) -> str: ...

    def close(self) -> None: ...


class Part(NamedTuple):
    """One sequence's share of a forward pass."""

    sequence: int
    tokens: Sequence[int]
    start: int
    outputs: int
    """How many of the last tokens' logits are wanted."""
    hidden: Floats | None = None
    """A prediction head's second input: a row for each token."""


class Context(Protocol):
    """One sequence's view of a cache that may hold several."""

    sequence: int
    """Its id in the backend's cache."""
    size: int
    """The cache's cells, for all sequences together. Each holds one token."""
    threads: int
    batch_limit: int
    smallest_piece: int
    """A prompt that is read in smaller pieces than this takes much longer."""
    longest_draft: int
    widest_pass: int
    """The most tokens in a pass that writes several replies."""
    skips_other_cells: bool
    """Whether a pass takes no longer for the cells of sequences that are not in it."""

    @property
    def passes(self) -> int:
        """How many the backend has run."""

    @property
    def oldest(self) -> int: ...

    @property
    def end(self) -> int: ...

    def decode(self, tokens: Sequence[int], start: int, outputs: int) -> Floats: ...

    def decode_together(self, parts: Sequence[Part]) -> list[Floats]:
        """One pass for several sequences. Only if the parts are equally long can each be cut afterwards."""

    def wait(self) -> None:
        """Return once the last pass is over. On a GPU, one without outputs returns at once."""

    def views(self) -> list[Self]:
        """One for each sequence that the cache can hold."""

    def copy_from(self, sequence: int) -> None:
        """Have this empty sequence share all of another's cells."""

    def aborting(self, wanted: Callable[[], bool]) -> AbstractContextManager[None]: ...

    def remove_from(self, position: int) -> bool: ...

    def clear(self) -> None: ...

    def state(self, *, partial: bool = False) -> State: ...

    def set_state(self, state: State, *, partial: bool = False) -> bool: ...


class PredictionHead(Protocol):
    """A model's own layer for guessing the tokens after the next. It counts in positions."""

    def observe(self, tokens: Sequence[int], outputs: int) -> None: ...

    def skip(self, positions: int) -> None:
        """The main model has read a picture's tile."""

    def cut(self, length: int) -> None: ...

    def propose(self, token: int, count: int) -> list[int]: ...

    def propose_together(self, heads: Sequence[Self], tokens: Sequence[int], count: int) -> list[list[int]]:
        """What each of `heads` would propose after its token, in the passes that one would take."""

    def copy_from(self, other: Self) -> None:
        """Take up the state of another sequence's head."""

    def state(self) -> State: ...

    def set_state(self, state: State | None, length: int, /) -> None: ...


class Projector(Protocol):
    """Shows pictures to one context. `pictures` describes their tokens."""

    vram: dict[str, int]
    """The bytes that it holds on each GPU."""

    def show(self, pictures: Iterable[Picture]) -> dict[Picture, list[int]]: ...

    def read(self, token: int, position: int, sequence: int) -> None:
        """Read a tile of the pictures that were last shown."""

    def try_out(self) -> None: ...

    def forget(self) -> None: ...


def default_threads() -> int:
    """One thread for each physical core, since two threads on one core only wait for each other."""
    return min(psutil.cpu_count(logical=False) or 4, len(psutil.Process().cpu_affinity()))


def has_spare_core(threads: int) -> bool:
    return len(psutil.Process().cpu_affinity()) > threads
