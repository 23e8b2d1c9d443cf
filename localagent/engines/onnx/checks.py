"""Opens a context in the quickest way that gives right results on this GPU.

A driver or a graph that mishandles the cache or a replay gives fluent nonsense and no error. The ways are:
replayed passes, the same session with no replay, and a session that was opened without graph capture.
"""

from contextlib import ExitStack, suppress

import numpy as np

from localagent.contracts.errors import EngineError, GpuUnusableError, OutOfVramError
from localagent.contracts.placement import Options
from localagent.engines.decoding.parts import Floats
from localagent.engines.onnx.context import Context
from localagent.engines.onnx.longrope import new_context
from localagent.engines.onnx.weights import Weights

# Rounding to 16 bits leaves two ways to the same logits far closer than this.
_LEAST_CORRELATION = 0.98
# In standard deviations of the logits. A replay runs the same kernels, and a stale input may change little.
_MOST_REPLAY_ERROR = 0.05


def checked_context(weights: Weights, options: Options) -> Context:
    if not weights.on_gpu:
        return new_context(weights, options)
    if weights.uploader:
        with suppress(GpuUnusableError):
            return _open_and_check(weights, options)
        weights.reopen_without_capture()
    return _open_and_check(weights, options)


def _open_and_check(weights: Weights, options: Options) -> Context:
    context = new_context(weights, options)
    with ExitStack() as on_failure:
        on_failure.callback(context.close)
        try:
            right = _check(context, weights.vocabulary.encode("One, two, three, four, five,"))
        except OutOfVramError:
            raise
        except EngineError as error:
            raise GpuUnusableError(f"DirectML cannot run {weights.name} ({error})") from None
        if not right:
            raise GpuUnusableError(f"DirectML gives wrong results for {weights.name}.")
        on_failure.pop_all()
    context.clear()
    return context


def _check(context: Context, tokens: list[int]) -> bool:
    """Whether cached steps agree with a whole pass. Takes the context's replay away if that is wrong."""
    replay = context.replay
    # The first pass allocates the cache and the second is recorded, so what follows has other values.
    for _ in range(2 if replay else 1):
        context.decode(tokens[:1], 0, 0)
    whole = context.decode(tokens, 0, 1)[0]
    replayed = _last_two_steps(context, tokens) if replay else None
    context.replay = None
    stepped = _last_two_steps(context, tokens)
    with np.errstate(all="ignore"):
        if replayed is not None and np.abs(replayed - stepped).max() <= _MOST_REPLAY_ERROR * stepped.std():
            context.replay = replay
        return bool(np.corrcoef(stepped[-1], whole)[0, 1] >= _LEAST_CORRELATION)


def _last_two_steps(context: Context, tokens: list[int]) -> Floats:
    """Other tokens fill their places first, so that a step which writes no keys finds no right ones."""
    context.decode([*tokens[:-2], tokens[0], tokens[0]], 0, 1)
    return np.concatenate([context.decode([tokens[at]], at, 1) for at in range(len(tokens))[-2:]])
