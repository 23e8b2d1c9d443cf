"""One sequence in an ONNX session: its key-value cache, and the calls that the decode loop makes."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from localagent.contracts.placement import Options
from localagent.engine.decoding.protocols import AbortedError, Floats, Part, State
from localagent.engine.onnx.native import Inputs, Uploader, api, download, reporting, run_options
from localagent.engine.onnx.sizing import BATCH
from localagent.engine.onnx.weights import FIRST_ROW, Weights
from localagent.models.onnx.graph import CacheTensor

Arrays = Sequence[NDArray[Any]]
_GROWTH = 512

# A session never forgets a list, so a new context must not use the id of one whose buffers are gone.
# A session never forgets a recorded list, so a new context must not use the id of one whose buffers are gone.
_graph_ids = count(1)

_POLL_SECONDS = 0.02
# About how many tokens of a prompt a GPU reads in the time that one pass takes.
_TOKENS_PER_PASS = 40
# By Microsoft's figures for an RTX 4090, a replayed pass is seven times as quick.
_TOKENS_PER_REPLAY = 6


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
    """A cache of which each pass returns a longer copy, for the next. Any graph can run this way."""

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


class Replay:
    """Single tokens on DirectML, as one recorded list of GPU commands in place of hundreds of calls.

    The first run with a graph id records the list. Later runs with that id ignore their binding and their
    options: they read and write the GPU buffers of the first, and inputs in RAM keep the values that they
    had.
    """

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


class Context:
    sequence = oldest = 0
    widest_pass, skips_other_cells = 1, True

    def __init__(self, weights: Weights, options: Options) -> None:
        self._weights, self._signature = weights, weights.signature
        description, parts = weights.description, weights.signature.cache
        self.size = min(options.context, weights.trained_context)
        self.threads, self.end, self.passes = weights.threads, 0, 0
        self.from_start = weights.on_gpu and self._signature.grouped_attention
        """DirectML's grouped attention takes several tokens in one pass only at the start of a sequence."""
        self.batch_limit = self.size if self.from_start else BATCH
        self.smallest_piece = self.size if self.from_start else BATCH // 2
        drafts = options.drafting and self._signature.every_row and not weights.on_gpu
        self.longest_draft = options.longest_draft(recurrent=False) * drafts
        # Where LongRoPE goes by the mask's width, a wide mask keeps all keys turned in the same way.
        by_width = 0 < description.short_context < self.size and not weights.switches_by_position
        least_width = description.short_context + 1 if by_width else 0
        self.replay: Replay | None = None
        self._cache: GrowingCache | SharedCache | DeviceCache
        if self.from_start:
            self._cache = DeviceCache(parts, weights.device, self.size, least_width)
            if weights.uploader:
                self.replay = Replay(weights.session, weights.uploader, self._cache, self._signature.logits)
        elif description.shares_buffers and self._signature.grouped_attention:
            self._cache = SharedCache(parts, least_width)
        else:
            self._cache, least_width = GrowingCache(parts, weights.device, weights.to_array), 0
            self.size = min(self.size, description.short_context or self.size)
        self.layout = str(bool(least_width))
        """Contexts of one model can take each other's states only if this is equal."""
        self._running = run_options()

    def decode(self, tokens: Sequence[int], start: int, outputs: int) -> Floats:
        """Read `tokens`, and return the logits of the last `outputs`."""
        if self.from_start and start and len(tokens) > 1:
            rows = [self._pass([token], at, 1) for at, token in enumerate(tokens, start)]
            return np.concatenate(rows)[len(rows) - outputs :]
        return self._pass(tokens, start, max(outputs, 1))[:outputs]

    def decode_together(self, parts: Sequence[Part]) -> list[Floats]:
        [only] = parts
        return [self.decode(only.tokens, only.start, only.outputs)]

    def wait(self) -> None:
        """Every pass has ended when it returns."""

    def views(self) -> list[Self]:
        return [self]

    def copy_from(self, sequence: int) -> None:
        raise ValueError("there is only one sequence")

    def quicker_from_start(self, held: int, wanted: int) -> bool:
        """Whether to read a prompt whole, since DirectML adds to a sequence one token at a time."""
        worth = _TOKENS_PER_REPLAY if self.replay else _TOKENS_PER_PASS
        return self.from_start and (wanted - held - 1) * worth > wanted

    def _pass(self, tokens: Sequence[int], start: int, rows: int, positions: Sequence[int] = ()) -> Floats:
        end = start + len(tokens)
        positions = positions or range(start, end)
        if self._running.terminate:  # A replay would not look.
            raise AbortedError
        self.passes += 1
        with reporting("The model failed to run", "Try again, with a smaller --context."):
            logits: NDArray[Any] | None
            if self.replay and self.replay.ready and len(tokens) == 1:
                logits = self.replay.run(self._inputs(tokens, positions, end, self.size, rows))
            else:
                binding = self._weights.session.io_binding()
                binding.bind_output(self._signature.logits)
                width = self._cache.bind(binding, start, end)
                logits = self._run(binding, self._inputs(tokens, positions, end, width, rows), end)
            if logits is not None:
                self.end = end
                return np.array(logits.reshape(-1, logits.shape[-1])[-rows:], np.float32)
        raise AbortedError

    def _inputs(
        self, tokens: Sequence[int], positions: Sequence[int], end: int, width: int, rows: int
    ) -> Inputs:
        mask = np.zeros((1, width), np.int64)
        mask[0, :end] = 1
        given = {
            "input_ids": [tokens],
            "attention_mask": mask,
            "position_ids": [positions],
            "num_logits_to_keep": rows,
        }
        inputs = {name: np.asarray(given[key], kind) for key, (name, kind) in self._signature.inputs.items()}
        if self._weights.cuts_rows:
            inputs[FIRST_ROW] = np.array([-rows], np.int64)
        return inputs

    def _run(self, binding: Any, inputs: Inputs, end: int) -> NDArray[Any] | None:
        """The logits, or None if the pass was aborted."""
        for name, array in inputs.items():
            binding.bind_cpu_input(name, array)
        try:
            self._weights.session.run_with_iobinding(binding, self._running)
        except Exception:
            if self._running.terminate:
                return None
            raise
        logits, *presents = binding.get_outputs()
        self._cache.keep(presents, end)
        return np.asarray(logits.numpy())

    @contextmanager
    def aborting(self, wanted: Callable[[], bool]) -> Iterator[None]:
        """Lets a long pass end between two nodes. What it wrote lies past the end of the sequence."""
        running, over = self._running, threading.Event()

        def watch() -> None:
            while not (running.terminate or over.wait(_POLL_SECONDS)):
                running.terminate = wanted()

        running.terminate = wanted()
        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            over.set()
            watcher.join()
            running.terminate = False

    def remove_from(self, position: int) -> bool:
        self.end = min(self.end, position)
        return True

    def clear(self) -> None:
        self.end = 0

    def state(self, *, partial: bool = False) -> State:
        """Empty where the cache stays on the GPU."""
        if isinstance(self._cache, DeviceCache):
            return np.empty(0, np.uint8)
        return np.concatenate([array.ravel().view(np.uint8) for array in self._cache.read(self.end)])

    def set_state(self, state: State, *, partial: bool = False) -> bool:
        length, rest = divmod(state.size, self._signature.token_bytes)
        if isinstance(self._cache, DeviceCache) or rest or not 0 < length <= self.size:
            return False
        arrays, at = [], 0
        for like in zeros(self._signature.cache, length):
            arrays.append(state[at : at + like.nbytes].view(like.dtype).reshape(like.shape))
            at += like.nbytes
        self._cache.write(arrays)
        self.end = length
        return True

    def close(self) -> None:
        self.replay = None
        del self._cache
