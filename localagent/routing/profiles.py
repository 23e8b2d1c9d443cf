"""Finds the size and the speed of a local model where it is placed, for its `ModelProfile`."""

import os
import re
from contextlib import suppress

from localagent.contracts.errors import LocalAgentError
from localagent.contracts.events import Route
from localagent.contracts.profile import ModelProfile
from localagent.engine.daemon.wire import Placement
from localagent.latency.steps import read_lone_steps
from localagent.models.library import Record
from localagent.routing.host import Host
from localagent.store.database import Database

# Prompt tokens a second, times parameters: about an RTX 3060's, and one core's.
_GPU_PACE, _CORE_PACE = 1e13, 1e11
_RECENT_STEPS = 200
_LEAST_READ, _ENOUGH_READ = 200, 1000
"""Tokens. A step that reads fewer times the overhead."""


def parameters_of(model: Record) -> float:
    bits = re.search(r"\d+", model.quant)
    return 8 * sum(part.size for part in model.weights) / (int(bits[0]) + 0.6 if bits else 16)


def local_profile(host: Host, placement: Placement) -> ModelProfile:
    route, options, parameters, speed = placement.route, placement.options, 1.0, None
    with suppress(LocalAgentError):  # A model can be removed while it is loaded.
        parameters = max(parameters, parameters_of(host.library.get(route.model).record))
        speed = _measured_speed(host.database, route)
    on_card = route.path == "local-gpu" and options.gpu_layers < 0
    pace = _GPU_PACE if on_card else _CORE_PACE * (options.threads or max(1, (os.cpu_count() or 2) // 2))
    return ModelProfile.of(route.context or options.context, parameters, speed or pace / parameters)


def _measured_speed(database: Database, route: Route) -> float | None:
    """Prompt tokens a second, in the model's recent steps on that path. A bulk job's would mislead."""
    reads = [
        (read, step.ttft_ms)
        for step in read_lone_steps(database, route, _RECENT_STEPS)
        if step.ttft_ms
        and not step.error
        and (read := step.prompt_tokens - step.cached_tokens) >= _LEAST_READ
    ]
    tokens = sum(read for read, _ in reads)
    return 1000 * tokens / sum(ms for _, ms in reads) if tokens >= _ENOUGH_READ else None
