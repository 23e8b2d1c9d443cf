"""A model's weights in memory."""

import ctypes
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from localagent.catalog.header import read_header
from localagent.catalog.reader import open_model
from localagent.contracts.errors import ModelError, UsageError
from localagent.contracts.models import RangeReader, SealedModel
from localagent.contracts.placement import IMAGINED_CARD, Options
from localagent.engines.footprint import experts_of, has_prediction_layer
from localagent.engines.llama.cookie import open_as_file
from localagent.engines.llama.devices import device_array, ram_buffer_type
from localagent.engines.llama.native import api, failure, forget_errors
from localagent.engines.llama.skeleton import Skeleton


class _Override(ctypes.Structure):
    _fields_ = (("pattern", ctypes.c_char_p), ("buffer_type", ctypes.c_void_p))


def layout_of(options: Options) -> Options:
    """The options that decide where weights go. The others can change without loading them again."""
    return Options(
        drafting=options.drafting,
        devices=options.devices,
        shares=options.shares,
        gpu_layers=options.gpu_layers,
        experts_in_ram=options.experts_in_ram,
    )


def load_parameters(options: Options) -> Any:
    parameters = api.llama_model_default_params()
    parameters.load_mode, parameters.lazy_mode = api.LLAMA_LOAD_MODE_NONE, api.LLAMA_LAZY_MODE_OFF
    parameters.n_gpu_layers, parameters.load_mtp = options.gpu_layers, options.drafting
    # The structure holds only the arrays' addresses, so something else must keep them alive.
    parameters.arrays = []
    if options.devices is not None:
        parameters.arrays.append(
            device_array(tuple(name for name in options.devices if name != IMAGINED_CARD))
        )
        parameters.devices = ctypes.addressof(parameters.arrays[-1])
    if options.experts_in_ram:
        pattern = experts_of(options.experts_in_ram).encode()
        parameters.arrays.append((_Override * 2)(_Override(pattern, ram_buffer_type())))
        parameters.tensor_buft_overrides = ctypes.addressof(parameters.arrays[-1])
    if options.shares:
        parameters.tensor_split = (ctypes.c_float * api.llama_max_devices())(*options.shares)
    return parameters


class Weights:
    def __init__(self, handle: Any, name: str, digest: str, parameters: Any = None) -> None:
        self._parameters = parameters  # llama.cpp goes on pointing into them.
        self.handle, self.name, self.digest = handle, name, digest
        self.withheld: dict[str, str] = {}
        """Metadata that llama.cpp was not given."""
        self.trained_context: int = api.llama_model_n_ctx_train(handle)
        self.window: int = api.llama_model_n_swa(handle)
        """How far back the sliding-window layers see; 0 where there are none."""
        self.recurrent: bool = api.llama_model_is_recurrent(handle) or api.llama_model_is_hybrid(handle)
        self.prediction_layers: int = api.llama_model_n_layer_nextn(handle)

    def metadata(self, key: str) -> str:
        if key in self.withheld:
            return self.withheld[key]
        length = api.llama_model_meta_val_str(self.handle, key.encode(), None, 0)
        buffer = ctypes.create_string_buffer(max(length, 0) + 1)
        api.llama_model_meta_val_str(self.handle, key.encode(), buffer, len(buffer))
        return buffer.value.decode(errors="replace")

    def close(self) -> None:
        api.llama_model_free(self.handle)


def load_weights(
    model: SealedModel,
    options: Options | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Weights:
    """Decrypt `model` straight into llama.cpp's buffers. `progress` may raise to give up."""
    opener = partial(open_model, model, read_ahead=not uses_skeleton())
    return read_weights(opener, model.name, model.digest, load_parameters(options or Options()), progress)


def uses_skeleton() -> bool:
    """Only Linux has the cookie, which is quicker. LOCALAGENT_LOADER=skeleton has it load as Windows does."""
    chosen = os.environ.get("LOCALAGENT_LOADER", "").strip()
    if chosen not in ("", "skeleton"):
        raise UsageError(f"LOCALAGENT_LOADER is {chosen!r}. Set it to skeleton, or unset it.")
    return bool(chosen) or sys.platform != "linux"


def read_weights(
    opener: Callable[[], RangeReader],
    name: str,
    digest: str,
    parameters: Any,
    progress: Callable[[int, int], None],
) -> Weights:
    handle = None
    forget_errors()
    reader = opener()
    try:
        skeleton = Skeleton(reader, read_header(reader, name), progress) if uses_skeleton() else None
        if skeleton:
            handle = skeleton.load(parameters)
        else:
            with open_as_file(reader, lambda position: progress(position, reader.size)) as file:
                handle = api.llama_model_load_from_file_ptr(file, parameters)
        if not handle:
            advice = "If memory ran out, choose a smaller model; otherwise get another GGUF of this one."
            raise failure(f"llama.cpp cannot load {name}", advice, ModelError)
        if api.llama_model_has_encoder(handle) or api.llama_model_is_diffusion(handle):
            raise ModelError(f"{name} is an encoder or diffusion model. Choose a chat or instruct model.")
        weights = Weights(handle, name, digest, parameters)
        if skeleton:
            weights.withheld = skeleton.withheld
            if not parameters.no_alloc:
                skeleton.flesh_out(handle, name, opener)
        if weights.prediction_layers and not (
            parameters.load_mtp and has_prediction_layer(read_header(reader))
        ):
            weights.prediction_layers = 0
    except BaseException:
        if handle:
            api.llama_model_free(handle)
        raise
    finally:
        reader.close()
    return weights
