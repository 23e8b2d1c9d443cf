"""Finds the size and the speed of a local model where it is placed, for its `ModelProfile`."""

import os
import re
from contextlib import suppress

from localagent.contracts.errors import LocalAgentError
from localagent.contracts.profile import ModelProfile
from localagent.engine.daemon.wire import Placement
from localagent.latency.speed import measured_speed
from localagent.models.library import Record
from localagent.routing.host import Host

# Prompt tokens a second, times parameters: about an RTX 3060's, and one core's.
_GPU_PACE, _CORE_PACE = 1e13, 1e11


def parameters_of(model: Record) -> float:
    bits = re.search(r"\d+", model.quant)
    return 8 * sum(part.size for part in model.weights) / (int(bits[0]) + 0.6 if bits else 16)


def local_profile(host: Host, placement: Placement) -> ModelProfile:
    route, options, parameters, speed = placement.route, placement.options, 1.0, None
    with suppress(LocalAgentError):  # A model can be removed while it is loaded.
        parameters = max(parameters, parameters_of(host.library.get(route.model).record))
        speed = measured_speed(host.database, route).reading
    on_card = route.path == "local-gpu" and options.gpu_layers < 0
    pace = _GPU_PACE if on_card else _CORE_PACE * (options.threads or max(1, (os.cpu_count() or 2) // 2))
    return ModelProfile.of(route.context or options.context, parameters, speed or pace / parameters)
