"""Finds a loaded model's weight tensors, which llama.cpp has no call to list, and overwrites them."""

import ctypes
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from ctypes import c_bool, c_int, c_int32, c_int64, c_size_t, c_void_p
from queue import SimpleQueue
from typing import Any

import numpy as np

from localagent.catalog.header import Tensor
from localagent.contracts.models import RangeReader
from localagent.engines.llama.native import api, ggml

_HOLDS_WEIGHTS = 1
_TENSOR_OBJECT = 0
_LANES = 2


class _Tensor(ctypes.Structure):
    """ggml_tensor, as far as its name."""

    _fields_ = (
        ("type", c_int),
        ("buffer", c_void_p),
        ("shape_and_strides", c_int64 * 8),
        ("operation_parameters_and_flags", c_int32 * 18),
        ("sources", c_void_p * 10),
        ("viewed", c_void_p),
        ("view_offset", c_size_t),
        ("data", c_void_p),
        ("name", ctypes.c_char * 64),
    )


class _Object(ctypes.Structure):
    """ggml_object, which stands before each tensor in its arena."""

    _fields_ = (("offset", c_size_t), ("size", c_size_t), ("next", c_void_p), ("type", c_int))


class Finder:
    """One weight in a graph leads to its arena, which lists every weight that has the same kind of buffer."""

    def __init__(self, names: Collection[str], count: int) -> None:
        """`count` is how many tensors llama.cpp loaded. A tied weight may be two of them."""
        self._names, self.count = names, count
        self.found: dict[int, str] = {}

    @property
    def complete(self) -> bool:
        return len(self.found) == self.count

    def probe(self, model: Any, *, prediction: bool) -> None:
        """Watch one token pass through the main layers, or through the multi-token-prediction layer."""
        parameters = api.llama_context_default_params()
        parameters.n_ctx, parameters.n_batch, parameters.n_ubatch, parameters.n_outputs_max = 256, 1, 1, 1
        parameters.n_threads = parameters.n_threads_batch = 1
        parameters.ctx_type = api.LLAMA_CONTEXT_TYPE_MTP if prediction else api.LLAMA_CONTEXT_TYPE_DEFAULT
        parameters.cb_eval = api.ggml_backend_sched_eval_callback(self._see)
        parameters.abort_callback = api.ggml_abort_callback(lambda _: self.complete)
        if not (context := api.llama_init_from_model(model, parameters)):
            return
        batch = api.llama_batch_ext_init(context)
        try:
            api.llama_batch_ext_add_token(batch, 0, 0)
            api.llama_batch_ext_set_pos(batch, 0, api.llama_pos(0))
            api.llama_batch_ext_set_output_logits(batch, 0, True)
            hidden = (ctypes.c_float * api.llama_model_n_embd_out(model))()
            if prediction:
                api.llama_batch_ext_set_embd_state(batch, 0, api.llama_embd(hidden, 1, len(hidden)))
            api.llama_process(context, api.LLAMA_PROCESS_TYPE_DECODE, batch)
        finally:
            api.llama_batch_ext_free(batch)
            api.llama_free(context)

    def _see(self, node: int, _asking: bool, _data: object) -> bool:
        if not self.complete:
            for source in filter(None, _Tensor.from_address(node).sources):
                address = _Tensor.from_address(source).viewed or source
                if address not in self.found and self._is_weight(address):
                    self.found |= {other: _name(other) for other in _arena(address) if self._is_weight(other)}
        return False

    def _is_weight(self, address: int) -> bool:
        buffer = _Tensor.from_address(address).buffer
        usage = ggml("ggml-base", "ggml_backend_buffer_get_usage", c_int, c_void_p)
        return bool(buffer) and usage(buffer) == _HOLDS_WEIGHTS and _name(address) in self._names


def _name(address: int) -> str:
    return str(_Tensor.from_address(address).name.decode(errors="replace"))


def _arena(member: int) -> Iterator[int]:
    start = at = member - _Object.from_address(member - ctypes.sizeof(_Object)).offset
    while at:
        entry = _Object.from_address(at)
        if entry.type == _TENSOR_OBJECT:
            yield start + entry.offset
        at = entry.next


def fill(
    reopen: Callable[[], RangeReader],
    tensors: Sequence[Tensor],
    found: dict[int, str],
    on_read: Callable[[int], None],
) -> None:
    """Decrypt each tensor into its places. While one is repacked or uploaded, another is being read."""
    places: dict[str, list[int]] = {}
    for address, name in found.items():
        places.setdefault(name, []).append(address)
    wanted = sorted((tensor for tensor in tensors if tensor.name in places), key=lambda tensor: tensor.offset)
    idle: SimpleQueue[_Lane] = SimpleQueue()
    uploading = threading.Lock()

    def place(tensor: Tensor) -> int:
        lane = idle.get()
        try:
            lane.carry(tensor, places[tensor.name])
        finally:
            idle.put(lane)
        return tensor.offset + tensor.size

    with ExitStack() as stack:
        for _ in range(_LANES):
            idle.put(_Lane(stack.enter_context(closing(reopen())), uploading))
        pool = ThreadPoolExecutor(_LANES, "fill")
        # No thread may still be writing when the caller frees the model.
        stack.callback(pool.shutdown, cancel_futures=True)
        for end in pool.map(place, wanted):
            on_read(end)


class _Lane:
    """One thread's reader, and its room for a tensor on its way to a buffer that takes only whole ones."""

    def __init__(self, reader: RangeReader, uploading: threading.Lock) -> None:
        self._reader, self._uploading = reader, uploading
        self._room = np.empty(0, np.uint8)

    def carry(self, tensor: Tensor, targets: list[int]) -> None:
        in_ram = next(filter(_is_plain_memory, targets), None)
        if not in_ram and tensor.size > self._room.size:
            self._room = np.empty(tensor.size, np.uint8)
        data = _Tensor.from_address(in_ram).data if in_ram else self._room.ctypes.data
        view = memoryview((ctypes.c_char * tensor.size).from_address(data)).cast("B")
        self._reader.read_into(view, tensor.offset)
        write = ggml("ggml-base", "ggml_backend_tensor_set", None, c_void_p, c_void_p, c_size_t, c_size_t)
        for target in targets:
            if target != in_ram:
                with self._uploading:  # No backend promises to take two at once.
                    write(target, data, 0, tensor.size)


def _is_plain_memory(address: int) -> bool:
    is_host = ggml("ggml-base", "ggml_backend_buffer_is_host", c_bool, c_void_p)
    return bool(is_host(_Tensor.from_address(address).buffer))
