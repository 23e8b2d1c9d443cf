"""An ONNX model behind the shared runner."""

from collections.abc import Callable
from contextlib import ExitStack

import numpy as np
from msgspec.structs import replace

from localagent.contracts.errors import EngineError, GpuUnusableError, OutOfVramError
from localagent.contracts.events import Progress, Reasoning, Text
from localagent.contracts.generation import Reply, Request
from localagent.contracts.placement import Options
from localagent.engines.cache_files import CachePlace
from localagent.engines.decoding import runner
from localagent.engines.decoding.prefill import Prefill
from localagent.engines.decoding.sequence import TokenSequence
from localagent.engines.onnx.context import Context
from localagent.engines.onnx.native import build_name
from localagent.engines.onnx.weights import Weights
from localagent.prompt.builder import Prompt

# Rounding to 16 bits leaves two ways to the same logits far closer than this.
_LEAST_CORRELATION = 0.98


class Runner(runner.Runner):
    def __init__(self, weights: Weights, options: Options, place: CachePlace | None = None) -> None:
        context = Context(weights, options)
        if weights.on_gpu:
            _prove(context, weights)

        def open_context(parts: ExitStack) -> tuple[Context, None]:
            parts.callback(context.close)
            return context, None

        build = runner.Build(build_name(), f"{build_name()} {context.long_positions}")
        saved_at = None if context.from_start else place
        super().__init__(weights, weights.vocabulary, options, saved_at, build, open_context)
        self.place, self._context = place, context
        if context.from_start:
            self.prefill = _PrefillFromStart(self.sequence, context)

    def generate(self, request: Request, emit: runner.Emit, interrupted: Callable[[], bool]) -> Reply:
        """What the decode loop counts as one pass is one for each token on DirectML."""

        def noting(event: Progress | Text | Reasoning) -> None:
            if isinstance(event, Progress):
                self._context.passes = 0
            emit(event)

        reply = super().generate(request, noting, interrupted)
        passes = self._context.passes if reply.usage.output_tokens else 0
        return replace(reply, usage=replace(reply.usage, forward_passes=passes))


class _PrefillFromStart(Prefill):
    """Where cached tokens can be followed only one at a time, more than a few are quicker read with them."""

    def __init__(self, sequence: TokenSequence, context: Context) -> None:
        super().__init__(sequence, None)
        self._context = context

    def reuse(self, prompt: Prompt, session: str) -> int:
        if self._context.quicker_from_start(super().reuse(prompt, session), len(prompt.tokens)):
            self._sequence.clear()
        return len(self._sequence.tokens)

    def _park(self) -> None:
        """The cache stays on the GPU, which holds one conversation."""


def _prove(context: Context, weights: Weights) -> None:
    """A driver or a graph that mishandles the cache gives fluent nonsense and no error."""
    tokens = weights.vocabulary.encode("One, two, three, four, five,")
    try:
        context.decode(tokens[:1], 0, 0)
        context.decode(tokens[:-1], 0, 0)
        stepped = context.decode(tokens[-1:], len(tokens) - 1, 1)[0]
        whole = context.decode(tokens, 0, 1)[0]
    except OutOfVramError:
        raise
    except EngineError as error:
        raise GpuUnusableError(f"DirectML cannot run {weights.name} ({error})") from None
    context.clear()
    with np.errstate(all="ignore"):
        if not np.corrcoef(stepped, whole)[0, 1] >= _LEAST_CORRELATION:
            raise GpuUnusableError(f"DirectML gives wrong results for {weights.name}.")
