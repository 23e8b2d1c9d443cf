"""Copies between RAM and the GPU that a DirectML session runs on, whichever adapter that is.

`OrtValue`'s own `ortvalue_from_numpy`, `update_inplace` and `numpy` go through an allocator that exists only
for adapter 0, which on a laptop is the integrated GPU. So every copy here is made by a session. The sessions
of one adapter share a command queue: a pass waits for an upload, and a download waits for the pass.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from localagent.engines.onnx.native import device_of, open_session, small_graph

Inputs = Mapping[str, NDArray[Any]]


class Uploader:
    """A session that only copies its inputs to its outputs, which may be buffers that the GPU already has."""

    def __init__(self, types: Mapping[str, Any], adapter: int | None) -> None:
        """`types` has the NumPy type of each input, by name. Each is a matrix of any size."""
        self._names, self.device = list(types), device_of(adapter)
        self._session = open_session(small_graph("Identity", types, rank=2), {}, 1, adapter)

    def upload(self, arrays: Inputs, buffers: Mapping[str, Any]) -> dict[str, Any]:
        """Write into `buffers`, or into new ones if it is empty, and return them."""
        binding = self._session.io_binding()
        for name in self._names:
            binding.bind_cpu_input(name, arrays[name])
            if buffers:
                binding.bind_ortvalue_output(f"{name}.out", buffers[name])
            else:
                binding.bind_output(f"{name}.out", self.device)
        self._session.run_with_iobinding(binding)
        return dict(buffers or zip(self._names, binding.get_outputs(), strict=True))


def download(session: Any, value: Any) -> NDArray[Any]:
    """A binding of its own copies `value` alone, where that of a pass would copy the whole cache too."""
    binding = session.io_binding()
    binding.bind_ortvalue_output("value", value)
    return np.asarray(binding.copy_outputs_to_cpu()[0])
