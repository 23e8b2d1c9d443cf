"""A GGUF behind the shared runner."""

from contextlib import ExitStack, closing

from localagent.contracts.placement import Options
from localagent.engines.cache_files import CachePlace
from localagent.engines.decoding import runner
from localagent.engines.decoding.parts import PredictionHead
from localagent.engines.llama.context import Context
from localagent.engines.llama.native import build_id, build_name
from localagent.engines.llama.prediction import LayerHead, SeparateHead
from localagent.engines.llama.weights import Weights


class Runner(runner.Runner):
    def __init__(self, weights: Weights, options: Options, place: CachePlace | None = None) -> None:
        def open_context(parts: ExitStack) -> tuple[Context, PredictionHead | None]:
            context = parts.enter_context(closing(Context(weights, options)))
            if not (own := context.prediction_context(weights, options)):
                return context, None
            parts.callback(own.close)
            return context, (SeparateHead if weights.head else LayerHead)(context, own)

        build = runner.Build(build_name(), build_id())
        assert weights.vocabulary, "a model that is loaded to be run has one"
        super().__init__(weights, weights.vocabulary, options, place, build, open_context)
        has_head = weights.prediction_layers or weights.has_separate_head
        self.lost_head = bool(has_head and self.context.longest_draft and not self.sequence.head)
