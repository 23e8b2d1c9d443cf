"""An ONNX model behind the shared runner."""

from collections.abc import Callable
from contextlib import ExitStack

from msgspec.structs import replace

from localagent.contracts.events import Progress, Reasoning, Text
from localagent.contracts.generation import Reply, Request
from localagent.contracts.placement import Options
from localagent.engines.cache_files import CachePlace
from localagent.engines.decoding import runner
from localagent.engines.decoding.prefill import Prefill
from localagent.engines.decoding.saved import SavedStates
from localagent.engines.decoding.sequence import TokenSequence
from localagent.engines.onnx.checks import checked_context
from localagent.engines.onnx.context import Context
from localagent.engines.onnx.longrope import SwitchingContext
from localagent.engines.onnx.native import build_name
from localagent.engines.onnx.weights import Weights
from localagent.prompt.builder import Prompt


class Runner(runner.Runner):
    def __init__(self, weights: Weights, options: Options, place: CachePlace | None = None) -> None:
        context = checked_context(weights, options)

        def open_context(parts: ExitStack) -> tuple[Context, None]:
            parts.callback(context.close)
            return context, None

        name = f"{build_name()}, graph capture" if context.replay else build_name()
        build = runner.Build(name, f"{build_name()} {context.layout}")
        saved_at = None if context.from_start else place
        super().__init__(weights, weights.vocabulary, options, saved_at, build, open_context)
        self.place, self._context = place, context
        self.prefill = _Prefill(self.sequence, self._saved, context)

    def warm_up(self) -> None:
        """The check of the context has run it, and DirectML compiles each new length of prompt anew."""

    def generate(self, request: Request, emit: runner.Emit, interrupted: Callable[[], bool]) -> Reply:
        """What the decode loop counts as one pass is one for each token on DirectML."""

        def noting(event: Progress | Text | Reasoning) -> None:
            if isinstance(event, Progress):
                self._context.passes = 0
            emit(event)

        reply = super().generate(request, noting, interrupted)
        passes = self._context.passes if reply.usage.output_tokens else 0
        return replace(reply, usage=replace(reply.usage, forward_passes=passes))


class _Prefill(Prefill):
    """Starts a prompt anew where its cached tokens cannot serve it, or are quicker read with the rest."""

    def __init__(self, sequence: TokenSequence, saved: SavedStates | None, context: Context) -> None:
        super().__init__(sequence, saved)
        self._context = context

    def reuse(self, prompt: Prompt, session: str) -> int:
        context, held, length = self._context, super().reuse(prompt, session), len(prompt.tokens)
        if context.quicker_from_start(held, length):
            self._sequence.clear()
        if isinstance(context, SwitchingContext):
            if not context.can_continue(held, length):
                self._sequence.clear()
            context.prompt_length = length
        return len(self._sequence.tokens)

    def _park(self) -> None:
        """A cache that stays on the GPU holds one conversation."""
        if not self._context.from_start:
            super()._park()

    def _prefix_name(self, saved: SavedStates, prompt: Prompt) -> str:  # type: ignore[override]
        """The prefix of a long prompt has other keys, and must not take the place of a short one's."""
        name, context = super()._prefix_name(saved, prompt), self._context
        long = isinstance(context, SwitchingContext) and context.is_long(len(prompt.tokens))
        return saved.name("prefix-", name) if long else name
