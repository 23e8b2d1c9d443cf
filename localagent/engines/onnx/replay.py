"""Single tokens on DirectML, as one recorded list of GPU commands in place of hundreds of operator calls.

The first run with a graph id records the list. Later runs with that id ignore their binding and their
options: they read and write the GPU buffers of the first, and inputs in RAM keep the values that they had.
"""

from itertools import count
from typing import Any

from numpy.typing import NDArray

from localagent.engines.onnx.caches import DeviceCache
from localagent.engines.onnx.native import run_options
from localagent.engines.onnx.transfers import Inputs, Uploader, download

# A session never forgets a list, so a new context must not use the id of one whose buffers are gone.
_graph_ids = count(1)


class Replay:
    def __init__(self, session: Any, uploader: Uploader, cache: DeviceCache, logits: str) -> None:
        self._session, self._uploader, self._cache, self._logits = session, uploader, cache, logits
        self._options = run_options(next(_graph_ids))
        self._binding: Any = None
        self._buffers: dict[str, Any] = {}

    @property
    def ready(self) -> bool:
        """False until another pass has allocated the cache."""
        return self._cache.allocated

    def run(self, inputs: Inputs) -> NDArray[Any]:
        """The logits. The shapes must be the same in each call."""
        self._buffers = self._uploader.upload(inputs, self._buffers)
        self._binding = self._binding or self._bind(inputs)
        self._session.run_with_iobinding(self._binding, self._options)
        return download(self._session, self._binding.get_outputs()[0])

    def _bind(self, inputs: Inputs) -> Any:
        """The binding keeps the buffer that its first run allocates for the logits."""
        binding = self._session.io_binding()
        binding.bind_output(self._logits, self._uploader.device)
        self._cache.bind(binding, 0, 1)
        for name, array in inputs.items():
            if name in self._buffers:
                binding.bind_ortvalue_input(name, self._buffers[name])
            else:
                binding.bind_cpu_input(name, array)
        return binding
