"""A llama.cpp context with one sequence, and its CPU threads, behind typed calls."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import CFUNCTYPE, c_bool, c_int, c_uint32, c_void_p
from typing import Any

import numpy as np

from localagent.contracts.errors import EngineError, RefusedOptionsError
from localagent.contracts.placement import Options
from localagent.contracts.remedies import StartSession
from localagent.engine.decoding.protocols import AbortedError, Floats, State, default_threads
from localagent.engine.llama.buffers import CPU_DEVICE, backend_function, clear_lazily, watching_allocation
from localagent.engine.llama.native import api, failure, forget_errors, ggml
from localagent.engine.llama.weights import Weights

BATCH = 512
_ABORTED = 2
_MOST_OUTPUTS = 128


class _Parameters(ctypes.Structure):
    _fields_ = (
        ("cores", c_bool * 512),
        ("threads", c_int),
        ("priority", c_int),
        ("polling", c_uint32),
        ("strict", c_bool),
        ("paused", c_bool),
    )


class ThreadPool:
    """A lasting pool of CPU threads. Without one, a build with no OpenMP starts new threads in every pass."""

    def __init__(self, threads: int, *, busy: bool) -> None:
        """Unless they are `busy` in every pass, idle threads sleep at once and do not spin."""
        # The CPU backend may be a plug-in, whose functions only the registry knows.
        cpu = ggml("ggml", "ggml_backend_dev_by_type", c_void_p, c_int)(CPU_DEVICE)
        create = CFUNCTYPE(c_void_p, c_void_p)(backend_function(cpu, "ggml_threadpool_new"))
        self._free = CFUNCTYPE(None, c_void_p)(backend_function(cpu, "ggml_threadpool_free"))
        parameters = _Parameters()
        set_defaults = ggml("ggml-base", "ggml_threadpool_params_init", None, c_void_p, c_int)
        set_defaults(ctypes.byref(parameters), threads)
        parameters.polling *= busy
        self._handle: int = create(ctypes.byref(parameters))

    def attach(self, context: int) -> None:
        attach = ggml("llama", "llama_attach_threadpool", None, c_void_p, c_void_p, c_void_p)
        attach(context, self._handle, self._handle)

    def close(self) -> None:
        """Free the threads, once the contexts that use them are closed."""
        self._free(self._handle)


def most_outputs(sequences: int, longest_draft: int) -> int:
    """The rows of logits that one pass may give. Each takes up to a megabyte of VRAM."""
    return max(sequences, min(sequences * (1 + longest_draft), _MOST_OUTPUTS))


class Context:
    def __init__(
        self, weights: Weights, options: Options, *, sequence: int = 0, drafts_for: "Context | None" = None
    ) -> None:
        """`sequence` is its tokens' id in llama.cpp's cache.

        With `drafts_for`, it runs the multi-token-prediction head in place of the main layers.
        """
        self.sequence = sequence
        longest = 0 if drafts_for else options.longest_draft(recurrent=weights.recurrent)
        self.size = min(options.context, weights.trained_context or options.context)
        self.threads = options.threads or default_threads()
        parameters = api.llama_context_default_params()
        parameters.n_ctx, parameters.n_batch, parameters.n_ubatch = self.size, BATCH, options.micro_batch
        parameters.n_threads = parameters.n_threads_batch = self.threads
        sequences = max(options.sequences, sequence + 1)
        parameters.n_outputs_max = most_outputs(sequences, longest)
        parameters.n_rs_seq = longest * weights.recurrent
        # Without a unified cache, llama.cpp would divide the context among the ids.
        parameters.n_seq_max, parameters.kv_unified = sequences, sequences > 1
        parameters.flash_attn_type = api.LLAMA_FLASH_ATTN_TYPE_AUTO
        parameters.type_k = parameters.type_v = getattr(api, f"GGML_TYPE_{options.cache_type.upper()}")
        parameters.swa_full, parameters.no_perf = False, True
        parameters.ctx_type = api.LLAMA_CONTEXT_TYPE_MTP if drafts_for else api.LLAMA_CONTEXT_TYPE_DEFAULT
        if drafts_for and weights.head:
            weights, parameters.ctx_other = weights.head, drafts_for.handle
        forget_errors()
        with watching_allocation((), clear_lazily):
            self.handle: Any = api.llama_init_from_model(weights.handle, parameters)
        if not self.handle:
            raise failure(
                f"A context of {self.size:,} tokens for {weights.name} cannot be created",
                "Try a smaller --context, or another cache_type in the settings.",
                RefusedOptionsError,
            )
        self.batch_limit: int = api.llama_n_batch(self.handle)
        self.micro_batch: int = api.llama_n_ubatch(self.handle)
        self.longest_draft: int = api.llama_n_rs_seq(self.handle) if weights.recurrent else longest
        self._even_rows = 1 + longest if options.devices else 0
        self._rows, self._exposes_all = 0, False
        # The two contexts take turns, and a second pool's idle threads would spin against the first's.
        uses_cpu = not options.devices or options.gpu_layers >= 0 or options.experts_in_ram > 0
        self._owns_pool = not drafts_for
        self._pool: ThreadPool = drafts_for._pool if drafts_for else ThreadPool(self.threads, busy=uses_cpu)
        self._pool.attach(self.handle)
        self._memory = api.llama_get_memory(self.handle)
        self._batch = api.llama_batch_ext_init(self.handle)
        self._vocabulary_size = api.llama_vocab_n_tokens(api.llama_model_get_vocab(weights.handle))
        self.width: int = api.llama_model_n_embd_out(weights.handle)

    def prediction_context(self, weights: Weights, options: Options) -> "Context | None":
        """The context of the model's multi-token-prediction head, if it has one that can draft."""
        if not ((weights.prediction_layers or weights.head) and self.longest_draft):
            return None
        try:
            return Context(weights, options, sequence=self.sequence, drafts_for=self)
        except RefusedOptionsError:
            return None  # Not every architecture's layer can be run, and the model works without it.

    def decode(self, tokens: Sequence[int], start: int, outputs: int, hidden: Floats | None = None) -> Floats:
        """One forward pass. Returns the logits of the last `outputs` tokens, valid until the next."""
        batch, position = self._batch, api.llama_pos()
        api.llama_batch_ext_clear(batch)
        for index, token in enumerate(tokens):
            if api.llama_batch_ext_add_token(batch, self.sequence, token) < 0:
                raise EngineError(
                    f"The token {token} is not in the model's vocabulary. ", StartSession(), "."
                )
            position.value = start + index
            api.llama_batch_ext_set_pos(batch, index, position)
            if hidden is not None:
                row = hidden[index].ctypes.data_as(ctypes.POINTER(ctypes.c_float))
                api.llama_batch_ext_set_embd_state(batch, index, api.llama_embd(row, 1, self.width))
        # A GPU replays a pass only if the one before had as many tokens and outputs, and rows cost it little.
        rows = len(tokens) if outputs and len(tokens) <= self._even_rows else outputs
        for index in range(len(tokens) - rows, len(tokens)):
            api.llama_batch_ext_set_output_logits(batch, index, True)
        self.check_pass(api.llama_process(self.handle, api.LLAMA_PROCESS_TYPE_DECODE, batch))
        if not outputs:
            return np.empty((0, self._vocabulary_size), np.float32)
        self._rows = rows
        return _view(api.llama_get_logits(self.handle), rows, self._vocabulary_size)[-outputs:]

    @staticmethod
    def check_pass(status: int) -> None:
        if status == _ABORTED:
            raise AbortedError
        if status:
            raise failure("The model failed to run", "Try again, with a smaller --context.")

    @contextmanager
    def aborting(self, wanted: Callable[[], bool]) -> Iterator[None]:
        """Lets a long CPU pass end early. The check runs at every graph node: too often for single tokens."""
        callback = api.ggml_abort_callback(lambda _: wanted())
        api.llama_set_abort_callback(self.handle, callback, None)
        try:
            yield
        finally:
            api.llama_set_abort_callback(self.handle, api.ggml_abort_callback(), None)

    def expose_hidden(self, *, outputs_only: bool) -> None:
        self._exposes_all = not outputs_only
        api.llama_set_embeddings_nextn(self.handle, True, outputs_only)

    def hidden(self, rows: int) -> Floats:
        """A copy of the last pass's final hidden rows, which the prediction layer takes as input."""
        held = rows if self._exposes_all else self._rows
        return _view(api.llama_get_embeddings_nextn(self.handle), held, self.width)[-rows:].copy()

    def remove_from(self, position: int) -> bool:
        """Cut the cache. False where recurrent state cannot go back that far; nothing has changed then."""
        return bool(api.llama_memory_seq_rm(self._memory, self.sequence, position, -1))

    def clear(self) -> None:
        api.llama_memory_clear(self._memory, False)

    @property
    def oldest(self) -> int:
        """The first position that every layer still holds."""
        return int(api.llama_memory_seq_pos_min(self._memory, self.sequence))

    @property
    def end(self) -> int:
        return int(api.llama_memory_seq_pos_max(self._memory, self.sequence)) + 1

    def state(self, *, partial: bool = False) -> State:
        """The cache; with `partial`, only the part that cannot be rewound."""
        flags = api.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY * partial
        state = np.empty(api.llama_state_seq_get_size_ext(self.handle, self.sequence, flags), np.uint8)
        size = api.llama_state_seq_get_data_ext(
            self.handle, _address(state), state.size, self.sequence, flags
        )
        return state[:size]

    def set_state(self, state: State, *, partial: bool = False) -> bool:
        flags = api.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY * partial
        return bool(
            api.llama_state_seq_set_data_ext(self.handle, _address(state), state.size, self.sequence, flags)
        )

    def close(self) -> None:
        api.llama_batch_ext_free(self._batch)
        api.llama_free(self.handle)
        if self._owns_pool:
            self._pool.close()


def _view(pointer: Any, rows: int, columns: int) -> Floats:
    data = (ctypes.c_float * (rows * columns)).from_address(ctypes.addressof(pointer.contents))
    return np.ndarray((rows, columns), np.float32, memoryview(data))


def _address(state: State) -> Any:
    return state.ctypes.data_as(ctypes.POINTER(ctypes.c_uint8))
