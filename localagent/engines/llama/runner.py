"""A GGUF behind the shared runner."""

from contextlib import ExitStack

from localagent.contracts.placement import Options
from localagent.engines.cache_files import CachePlace
from localagent.engines.decoding import runner
from localagent.engines.llama.context import Context
from localagent.engines.llama.native import build_id, build_name
from localagent.engines.llama.prediction import PredictionHead
from localagent.engines.llama.vocabulary import Vocabulary
from localagent.engines.llama.weights import Weights


class Runner(runner.Runner):
    def __init__(self, weights: Weights, options: Options, place: CachePlace | None = None) -> None:
        def open_context(parts: ExitStack) -> tuple[Context, PredictionHead | None]:
            context, head = Context(weights, options), None
            parts.callback(context.close)
            if own := context.prediction_context(weights, options):
                head = PredictionHead(context, own)
                parts.callback(head.close)
            return context, head

        build = runner.Build(build_name(), build_id())
        super().__init__(weights, Vocabulary(weights.handle), options, place, build, open_context)
