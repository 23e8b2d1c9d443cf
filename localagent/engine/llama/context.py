"""A llama.cpp context with its sequences and CPU threads, behind typed calls."""

import copy
import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import CFUNCTYPE, c_bool, c_int, c_uint32, c_void_p
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from localagent.contracts.errors import EngineError, RefusedOptionsError
from localagent.contracts.placement import MOST_SEQUENCES, Options
from localagent.contracts.remedies import StartSession
from localagent.engine.decoding.protocols import AbortedError, Floats, Part, State, default_threads
from localagent.engine.llama.buffers import CPU_DEVICE, backend_function, clear_lazily, watching_allocation
from localagent.engine.llama.native import api, captured_log, failure, forget_errors, ggml
from localagent.engine.llama.weights import Weights

BATCH = 512
_ABORTED = 2
_MOST_OUTPUTS = 128
# Below this the CPU's attention leaves its tiled kernel.
_SMALLEST_PIECE = 64
_GATHERS_CELLS = "Flash Attention over K/V rows enabled"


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


@dataclass
class _Passes:
    """What the views of one context know of its passes."""

    count: int = 0
    ends: dict[int, tuple[int, int]] = field(default_factory=dict)
    """Where each sequence's tokens and rows of logits end in the last one."""
    undoable: set[int] = field(default_factory=set)
    """The sequences whose recurrent state can go back.

    A pass of several moves other sequences' state out of its way, without the earlier steps. llama.cpp does
    not note that, and would go back to another sequence's step.
    """


class Context:
    """The view of sequence 0. `views` gives the others, which end when this one is closed."""

    sequence = 0

    def __init__(self, weights: Weights, options: Options, *, drafts_for: "Context | None" = None) -> None:
        """With `drafts_for`, it runs the multi-token-prediction head in place of the main layers."""
        longest = 0 if drafts_for else options.longest_draft(recurrent=weights.recurrent)
        self.size = min(options.context, weights.trained_context or options.context)
        self.threads = options.threads or default_threads()
        parameters = api.llama_context_default_params()
        parameters.n_ctx, parameters.n_batch, parameters.n_ubatch = self.size, BATCH, options.micro_batch
        parameters.n_threads = parameters.n_threads_batch = self.threads
        self._sequences = sequences = min(max(options.sequences, 1), MOST_SEQUENCES, self.size)
        # A row of logits takes up to a megabyte of VRAM.
        parameters.n_outputs_max = self._most_rows = min(sequences * (1 + longest), _MOST_OUTPUTS)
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
        with watching_allocation((), clear_lazily), captured_log() as log:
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
        self.smallest_piece = min(_SMALLEST_PIECE, self.batch_limit)
        # Steps can be taken back only within one micro-batch.
        self.widest_pass = min(_MOST_OUTPUTS, self.micro_batch)
        self.skips_other_cells = any(_GATHERS_CELLS in line for line in log)
        self._recurrent = weights.recurrent and not drafts_for
        self._exposes_all, self._passes = False, _Passes()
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
            return Context(weights, options, drafts_for=self)
        except RefusedOptionsError:
            return None  # Not every architecture's layer can be run, and the model works without it.

    def views(self) -> list[Self]:
        views = [self, *(copy.copy(self) for _ in range(1, self._sequences))]
        for sequence, view in enumerate(views):
            view.sequence = sequence
        return views

    @property
    def passes(self) -> int:
        return self._passes.count

    def decode(self, tokens: Sequence[int], start: int, outputs: int, hidden: Floats | None = None) -> Floats:
        """One forward pass. Returns the logits of the last `outputs` tokens, valid until the next."""
        return self.decode_together([Part(self.sequence, tokens, start, outputs, hidden)])[0]

    def decode_together(self, parts: Sequence[Part]) -> list[Floats]:
        total, outputs = sum(len(part.tokens) for part in parts), sum(part.outputs for part in parts)
        # A GPU replays a pass only if the one before had as many tokens and outputs, and rows cost it little.
        even = outputs and total - outputs < self._even_rows
        even = even and total <= (self._even_rows if len(parts) == 1 else self._most_rows)
        passes, end, rows = self._passes, 0, 0
        passes.count, passes.ends = passes.count + 1, {}
        api.llama_batch_ext_clear(self._batch)
        # Recurrent state stays where it is for as long as the order does.
        for part in sorted(parts, key=lambda part: part.sequence):
            wanted = len(part.tokens) if even else part.outputs
            self._add(part, end, wanted)
            end, rows = passes.ends[part.sequence] = end + len(part.tokens), rows + wanted
        if len(parts) > 1:
            passes.undoable.clear()
        self.check_pass(api.llama_process(self.handle, api.LLAMA_PROCESS_TYPE_DECODE, self._batch))
        if total == len(parts) * max(len(part.tokens) for part in parts):
            passes.undoable.update(passes.ends)
        if not outputs:
            return [np.empty((0, self._vocabulary_size), np.float32)] * len(parts)
        logits = _view(api.llama_get_logits(self.handle), rows, self._vocabulary_size)
        return [logits[(last := passes.ends[part.sequence][1]) - part.outputs : last] for part in parts]

    def _add(self, part: Part, offset: int, outputs: int) -> None:
        batch, position = self._batch, api.llama_pos()
        for index, token in enumerate(part.tokens):
            if api.llama_batch_ext_add_token(batch, part.sequence, token) < 0:
                raise EngineError(f"llama.cpp refuses the token {token}. ", StartSession(), ".")
            position.value = part.start + index
            api.llama_batch_ext_set_pos(batch, offset + index, position)
            if part.hidden is not None:
                row = part.hidden[index].ctypes.data_as(ctypes.POINTER(ctypes.c_float))
                api.llama_batch_ext_set_embd_state(batch, offset + index, api.llama_embd(row, 1, self.width))
        end = offset + len(part.tokens)
        for index in range(end - outputs, end):
            api.llama_batch_ext_set_output_logits(batch, index, True)

    def wait(self) -> None:
        api.llama_synchronize(self.handle)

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
        """A copy of this sequence's last hidden rows in the last pass, which a prediction head takes."""
        held = self._passes.ends[self.sequence][0 if self._exposes_all else 1]
        return _view(api.llama_get_embeddings_nextn(self.handle), held, self.width)[-rows:].copy()

    def remove_from(self, position: int) -> bool:
        """Cut the cache. False where recurrent state cannot go back that far; nothing has changed then."""
        if self._recurrent and self.sequence not in self._passes.undoable and 0 < position < self.end:
            return False
        return bool(api.llama_memory_seq_rm(self._memory, self.sequence, position, -1))

    def clear(self) -> None:
        api.llama_memory_seq_rm(self._memory, self.sequence, -1, -1)

    def copy_from(self, sequence: int) -> None:
        api.llama_memory_seq_cp(self._memory, sequence, self.sequence, -1, -1)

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
