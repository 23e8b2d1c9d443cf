"""An ONNX model in a session, decrypted only to memory."""

from collections.abc import Callable

import numpy as np

from localagent.catalog.onnx_model import OnnxModel, open_onnx
from localagent.contracts.errors import GpuUnusableError, ModelError
from localagent.contracts.models import SealedModel
from localagent.contracts.placement import Options
from localagent.engines.decoding.cores import default_threads
from localagent.engines.onnx.devices import adapter_of
from localagent.engines.onnx.native import open_session, reporting
from localagent.engines.onnx.rewriting import detach_files, keep_last_rows
from localagent.engines.onnx.vocabulary import Vocabulary

_STEP = 16 << 20


def layout_of(options: Options) -> Options:
    """The options that belong to the session. The others can change without loading it again."""
    return Options(threads=options.threads, devices=options.devices or ())


class Weights:
    # A sliding window is only a mask here, so the cache can be cut anywhere.
    recurrent, window = False, 0

    def __init__(
        self, model: OnnxModel, name: str, digest: str, options: Options, data: dict[str, memoryview]
    ) -> None:
        self.name, self.digest = name, digest
        self.description, self.signature = model.description, model.signature
        self.trained_context = self.description.context
        self.threads = options.threads or default_threads()
        self.vocabulary = Vocabulary(model.files, self.description)
        self._metadata = {
            "general.architecture": self.description.architecture,
            **{f"general.sampling.{key}": str(value) for key, value in self.description.sampling.items()},
            **self.vocabulary.templates,
        }
        detach_files(model.graph, data)
        self.cuts_rows = keep_last_rows(model.graph.model, self.signature.logits)
        adapter = adapter_of(options)
        self.on_gpu = adapter is not None
        self.device = "dml" if self.on_gpu else "cpu"
        """Where the session's outputs are allocated."""
        advice = "If memory ran out, choose a smaller model; otherwise get another build of this one."
        with (
            reporting(f"DirectML cannot load {name}", "", GpuUnusableError)
            if self.on_gpu
            else reporting(f"onnxruntime cannot load {name}", advice, ModelError)
        ):
            self.session = open_session(model.graph.model.SerializeToString(), data, self.threads, adapter)

    def metadata(self, key: str) -> str:
        """By the keys of a GGUF."""
        return self._metadata.get(key, "")

    def close(self) -> None:
        self.session = None


def load_weights(
    model: SealedModel,
    options: Options | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Weights:
    """`progress` may raise to give up."""
    with open_onnx(model, read_ahead=True) as opened:
        data = {name: np.empty(reader.size, np.uint8).data for name, reader in opened.data.items()}
        done, total = 0, sum(map(len, data.values()))
        for name, buffer in data.items():
            for offset in range(0, len(buffer), _STEP):
                progress(done, total)
                done += opened.data[name].read_into(buffer[offset : offset + _STEP], offset)
        try:
            return Weights(opened, model.name, model.digest, options or Options(), data)
        finally:
            data.clear()
