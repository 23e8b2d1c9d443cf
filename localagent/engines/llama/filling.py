"""Decrypts a model's weights into the tensors that llama.cpp made for them, on several cores.

Each thread takes a run of neighbouring pieces, so that few sealed segments are opened twice. A piece for
plain memory is decrypted in place. One for a GPU is uploaded while the other threads decrypt theirs.
"""

import ctypes
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass
from queue import SimpleQueue

import numpy as np

from localagent.catalog.header import Tensor
from localagent.contracts.models import RangeReader
from localagent.engines.decoding.cores import default_threads
from localagent.engines.llama.buffers import PlacedTensor, staging_memory

PIECE_BYTES = 4 << 20
_RUN_BYTES = 32 << 20
# More would only wait for the memory bus or the card's slot.
_MOST_THREADS = 8


@dataclass(frozen=True)
class _Piece:
    tensor: Tensor
    places: Sequence[PlacedTensor]
    """A tied weight has two."""
    start: int
    size: int


def fill(
    reopen: Callable[[], RangeReader],
    tensors: Sequence[Tensor],
    places: Mapping[str, Sequence[PlacedTensor]],
    progress: Callable[[int, int], None],
) -> None:
    """`places` goes by the tensors' names. `progress` may raise to give up."""
    wanted = [tensor for tensor in tensors if tensor.name in places]
    # The largest go first, so that no thread is left with one of them at the end.
    runs = sorted(_runs(wanted, places), key=lambda run: -max(_RUN_BYTES, *(piece.size for piece in run)))
    gpus = (place.gpu for found in places.values() for place in found if not place.in_plain_memory)
    gpu, uploading = next(filter(None, gpus), None), threading.Lock()
    threads = max(1, min(default_threads(), _MOST_THREADS, len(runs)))
    idle: SimpleQueue[_Lane] = SimpleQueue()

    def carry(run: list[_Piece]) -> int:
        lane = idle.get()
        try:
            return sum(map(lane.carry, run))
        finally:
            idle.put(lane)

    done, total = 0, sum(tensor.size for tensor in wanted)
    progress(done, total)
    with ExitStack() as stack:
        for _ in range(threads):
            staging = staging_memory(gpu, PIECE_BYTES, stack) if gpu else 0
            idle.put(_Lane(stack.enter_context(closing(reopen())), staging, uploading))
        pool = ThreadPoolExecutor(threads, "fill")
        # No thread may still be writing when the caller frees the model.
        stack.callback(pool.shutdown, cancel_futures=True)
        for size in pool.map(carry, runs):
            done += size
            progress(done, total)


def _runs(tensors: Sequence[Tensor], places: Mapping[str, Sequence[PlacedTensor]]) -> Iterator[list[_Piece]]:
    run, size = list[_Piece](), 0
    for tensor in tensors:
        found = places[tensor.name]
        step = PIECE_BYTES if all(place.takes_pieces for place in found) else tensor.size
        for start in range(0, tensor.size, step or 1):
            run.append(_Piece(tensor, found, start, min(step, tensor.size - start)))
            if (size := size + run[-1].size) >= _RUN_BYTES:
                yield run
                run, size = [], 0
    if run:
        yield run


class _Lane:
    """One thread's reader, and its room for a piece that cannot be decrypted in place."""

    def __init__(self, reader: RangeReader, staging: int, uploading: threading.Lock) -> None:
        self._reader, self._staging, self._uploading = reader, staging, uploading
        self._room = np.empty(0, np.uint8)

    def carry(self, piece: _Piece) -> int:
        in_ram = next((place for place in piece.places if place.in_plain_memory), None)
        address = in_ram.data + piece.start if in_ram else self._room_for(piece.size)
        target = memoryview((ctypes.c_char * piece.size).from_address(address))
        self._reader.read_into(target, piece.tensor.offset + piece.start)
        for place in piece.places:
            if place is not in_ram:
                with self._uploading if place.gpu else nullcontext():  # No GPU promises to take two at once.
                    place.write(address, piece.start, piece.size)
        return piece.size

    def _room_for(self, size: int) -> int:
        if self._staging and size <= PIECE_BYTES:
            return self._staging
        # A vocabulary's matrix is far larger than the rest, and its room is not held to the end.
        if not size <= self._room.size <= max(4 * size, _RUN_BYTES):
            self._room = np.empty(0, np.uint8)
            self._room = np.empty(size, np.uint8)
        return int(self._room.ctypes.data)
