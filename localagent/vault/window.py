"""The decrypted segments that a reader holds."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait

from localagent.vault.segments import SEGMENT

Decrypt = Callable[[int, memoryview], memoryview]

_THREADS = 2
# A twenty-fourth of a model holds one or two of its layers, within which llama.cpp reads out of order.
_SHARE, _FEWEST_BUFFERS, _MOST_BUFFERS = 24, 9, 512


class Window:
    """Holds the segment that was asked for last."""

    def __init__(self, decrypt: Decrypt, room: int) -> None:
        self._decrypt, self._buffer = decrypt, memoryview(bytearray(room))
        self._index, self._plain = -1, self._buffer

    def segment(self, index: int) -> memoryview:
        """Valid until the next call."""
        if index != self._index:
            self._index = -1
            self._plain = self._decrypt(index, self._buffer)
            self._index = index
        return self._plain

    def copy(self, index: int, target: memoryview) -> None:
        """Put a whole segment in `target`, with no copy in between."""
        self._decrypt(index, target)

    def close(self) -> None:
        self._plain = self._buffer = memoryview(b"")


class ReadAhead(Window):
    """Has other threads decrypt the segments that follow. Damage is raised only where it is read.

    llama.cpp reads a layer's tensors out of order, so the segments just behind are kept as well.
    """

    def __init__(self, decrypt: Decrypt, last: int) -> None:
        self._decrypt, self._last, self._index, self._ahead = decrypt, last, -1, 0
        self._buffers = min(max(last // _SHARE, _FEWEST_BUFFERS), _MOST_BUFFERS)
        self._pool = ThreadPoolExecutor(_THREADS, "decrypt")
        self._free: list[memoryview] = []
        self._held: dict[int, tuple[Future[memoryview], memoryview]] = {}

    def segment(self, index: int) -> memoryview:
        if index != self._index:
            self._index = -1
            self._schedule(index)
            self._plain = self._held[index][0].result()
            self._index = index
        return self._plain

    def copy(self, index: int, target: memoryview) -> None:
        target[:] = self.segment(index)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._held.clear()
        self._free.clear()
        super().close()

    def _schedule(self, first: int) -> None:
        if first not in self._held:
            # Guesses that no thread has begun must not queue before what is needed now.
            for index in [index for index, (future, _) in self._held.items() if future.cancel()]:
                self._free.append(self._held.pop(index)[1])
            # A seek may be for one small tensor, so the distance ahead has to grow again.
            self._ahead = 0
        self._ahead = min(2 * self._ahead + 1, self._buffers // 2)
        wanted = range(first, min(first + self._ahead, self._last) + 1)
        for index in wanted:
            if index not in self._held:
                buffer = self._spare_buffer(wanted)
                self._held[index] = self._pool.submit(self._decrypt, index, buffer), buffer

    def _spare_buffer(self, wanted: range) -> memoryview:
        if self._free:
            return self._free.pop()
        if len(self._held) < self._buffers:
            return memoryview(bytearray(SEGMENT))
        farthest = max(self._held.keys() - wanted, key=lambda index: abs(index - wanted.start))
        future, buffer = self._held.pop(farthest)
        if not future.cancel():
            wait([future])
        return buffer
