"""An ONNX model in a session, decrypted only to memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from localagent.catalog.onnx_model import OnnxModel, open_onnx
from localagent.contracts.errors import GpuUnusableError, ModelError
from localagent.contracts.models import SealedModel
from localagent.contracts.placement import Options
from localagent.engines.decoding.cores import default_threads
from localagent.engines.onnx.devices import adapter_of
from localagent.engines.onnx.native import device_of, open_session, reporting
from localagent.engines.onnx.rewriting import detach_files, keep_last_rows, takes_largest
from localagent.engines.onnx.transfers import Uploader, download
from localagent.engines.onnx.vocabulary import Vocabulary

_STEP = 16 << 20
_CHANGING_INPUTS = ("input_ids", "attention_mask", "position_ids")


def layout_of(options: Options) -> Options:
    """The options that belong to the session. The others can change without loading it again."""
    return Options(threads=options.threads, devices=options.devices or ())


class Weights:
    # A sliding window is only a mask here, so the cache can be cut anywhere.
    recurrent, window = False, 0

    def __init__(
        self, source: SealedModel, model: OnnxModel, data: dict[str, memoryview], options: Options
    ) -> None:
        self._source, self.name, self.digest = source, source.name, source.digest
        self.description, self.signature = model.description, model.signature
        self.trained_context = self.description.context
        self.threads = options.threads or default_threads()
        self.vocabulary = Vocabulary(model.files, self.description)
        self._metadata = {
            "general.architecture": self.description.architecture,
            **{f"general.sampling.{key}": str(value) for key, value in self.description.sampling.items()},
            **self.vocabulary.templates,
        }
        positions = self.signature.inputs.get("position_ids")
        self.switches_by_position = bool(positions and takes_largest(model.graph.model, positions[0]))
        """How LongRoPE tells a long sequence. Other graphs go by the width of the mask."""
        self._adapter = adapter_of(options)
        self.on_gpu = self._adapter is not None
        self.device = device_of(self._adapter)
        """Where the session's outputs are allocated."""
        self.session: Any = None
        self.uploader: Uploader | None = None
        """Only a session with graph capture has one."""
        # Other attention has a longer cache in each pass, and a replay needs one shape.
        self._open(model, data, capture=self.signature.grouped_attention)

    def reopen_without_capture(self) -> None:
        self.close()
        with _decrypted(self._source, lambda done, total: None) as (model, data):
            self._open(model, data, capture=False)

    def _open(self, model: OnnxModel, data: dict[str, memoryview], *, capture: bool) -> None:
        detach_files(model.graph, data)
        self.cuts_rows = keep_last_rows(model.graph.model, self.signature.logits)
        graph, adapter = model.graph.model.SerializeToString(), self._adapter
        if adapter is None:
            advice = "If memory ran out, choose a smaller model; otherwise get another build of this one."
            with reporting(f"onnxruntime cannot load {self.name}", advice, ModelError):
                self.session = open_session(graph, data, self.threads, None)
            return
        failure = f"DirectML cannot load {self.name}"
        if capture:
            # onnxruntime refuses to capture a graph that branches, or that computes anything on the CPU.
            with suppress(GpuUnusableError), reporting(failure, "", GpuUnusableError):
                types = dict(pair for key, pair in self.signature.inputs.items() if key in _CHANGING_INPUTS)
                uploader = Uploader(types, adapter)  # First, so that the model's session is the newest.
                self.session = open_session(graph, data, self.threads, adapter, capture=True)
                self.uploader = uploader
                return
        with reporting(failure, "", GpuUnusableError):
            self.session = open_session(graph, data, self.threads, adapter)

    def to_array(self, value: Any) -> NDArray[Any]:
        """The content of a value that the session gave, wherever it is."""
        return download(self.session, value) if self.on_gpu else np.asarray(value.numpy())

    def metadata(self, key: str) -> str:
        """By the keys of a GGUF."""
        return self._metadata.get(key, "")

    def close(self) -> None:
        self.session = self.uploader = None


def load_weights(
    model: SealedModel,
    options: Options | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Weights:
    """`progress` may raise to give up."""
    with _decrypted(model, progress) as (opened, data):
        return Weights(model, opened, data, options or Options())


@contextmanager
def _decrypted(
    model: SealedModel, progress: Callable[[int, int], None]
) -> Iterator[tuple[OnnxModel, dict[str, memoryview]]]:
    """The model, and the content of its data files by name."""
    with open_onnx(model, read_ahead=True) as opened:
        data = {name: np.empty(reader.size, np.uint8).data for name, reader in opened.data.items()}
        done, total = 0, sum(map(len, data.values()))
        for name, buffer in data.items():
            for offset in range(0, len(buffer), _STEP):
                progress(done, total)
                done += opened.data[name].read_into(buffer[offset : offset + _STEP], offset)
        try:
            yield opened, data
        finally:
            data.clear()
