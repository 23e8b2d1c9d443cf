"""The keys and values of the tokens that were read, and how a pass is bound to them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from localagent.catalog.onnx_graph import CacheTensor
from localagent.engines.onnx.native import api

Arrays = Sequence[NDArray[Any]]
_GROWTH = 512


def zeros(parts: Sequence[CacheTensor], length: int) -> Arrays:
    return [np.zeros((1, part.heads, length, part.head_size), part.dtype) for part in parts]


def _values(arrays: Arrays) -> list[Any]:
    """They point into the arrays, and keep them alive."""
    return [api.OrtValue.ortvalue_from_numpy(array) for array in arrays]


def _bind_in_place(binding: Any, parts: Sequence[CacheTensor], values: list[Any]) -> None:
    for part, value in zip(parts, values, strict=True):
        binding.bind_ortvalue_input(part.past, value)
        binding.bind_ortvalue_output(part.present, value)


def _bind_anew(binding: Any, parts: Sequence[CacheTensor], values: list[Any], device: str) -> None:
    for part, value in zip(parts, values, strict=True):
        binding.bind_ortvalue_input(part.past, value)
        binding.bind_output(part.present, device)


class GrowingCache:
    """Each pass returns a longer copy, which the next one takes. Any graph can run this way."""

    def __init__(self, parts: Sequence[CacheTensor], device: str, to_array: Callable[[Any], Any]) -> None:
        self._parts, self._device, self._to_array = parts, device, to_array
        self.write(zeros(parts, 0))

    def bind(self, binding: Any, start: int, end: int) -> int:
        """Returns the width of the attention mask."""
        if start != self._length:
            self.write(self.read(start))
        _bind_anew(binding, self._parts, self._held, self._device)
        return end

    def keep(self, outputs: list[Any], end: int) -> None:
        self._held, self._length = outputs, end

    def read(self, length: int) -> Arrays:
        if not length:
            return zeros(self._parts, 0)
        return [self._to_array(value)[:, :, :length] for value in self._held]

    def write(self, arrays: Arrays) -> None:
        self.keep(_values([array.copy() for array in arrays]), arrays[0].shape[2])


class SharedCache:
    """Buffers in RAM that a pass writes into. They grow in steps, so a short task takes little memory."""

    def __init__(self, parts: Sequence[CacheTensor], least_width: int) -> None:
        self._parts, self._least_width = parts, least_width
        self._capacity, self._arrays = 0, zeros(parts, 0)
        self._held: list[Any] = []

    def bind(self, binding: Any, start: int, end: int) -> int:
        width = max(end, self._least_width)
        if width > self._capacity:
            self._place(self.read(start), width)
        _bind_in_place(binding, self._parts, self._held)
        return width

    def keep(self, outputs: list[Any], end: int) -> None:
        pass

    def read(self, length: int) -> Arrays:
        return [array[:, :, :length] for array in self._arrays]

    def write(self, arrays: Arrays) -> None:
        self._place(arrays, arrays[0].shape[2])

    def _place(self, arrays: Arrays, width: int) -> None:
        capacity = max(self._capacity, width + -width % _GROWTH)
        buffers = zeros(self._parts, capacity) if capacity > self._capacity else self._arrays
        for buffer, array in zip(buffers, arrays, strict=True):
            buffer[:, :, : array.shape[2]] = array
        self._capacity, self._arrays, self._held = capacity, buffers, _values(buffers)


class DeviceCache:
    """Buffers on the GPU for the whole context. DirectML's attention reads only the ones that it writes.

    The first pass has the session allocate them, as wide as its mask. onnxruntime's Python API would put
    them on adapter 0, whichever one the session uses.
    """

    def __init__(self, parts: Sequence[CacheTensor], device: str, capacity: int, least_width: int) -> None:
        self._parts, self._device, self._capacity, self._least_width = parts, device, capacity, least_width
        self._held: list[Any] = []

    @property
    def allocated(self) -> bool:
        return bool(self._held)

    def bind(self, binding: Any, start: int, end: int) -> int:
        if not self._held:
            _bind_anew(binding, self._parts, _values(zeros(self._parts, 1)), self._device)
            return self._capacity
        _bind_in_place(binding, self._parts, self._held)
        # DirectML compiles its kernels again for each new shape, so every single token gets the same one.
        return self._capacity if end - start == 1 else max(end, self._least_width)

    def keep(self, outputs: list[Any], end: int) -> None:
        self._held = self._held or outputs
