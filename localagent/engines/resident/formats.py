"""Chooses the engine by a model's format. Native code is imported on first use, and only that engine's."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from localagent.contracts.models import Format, Outline, SealedModel
from localagent.contracts.placement import Device, Facts, Need, Options

if TYPE_CHECKING:
    from localagent.engines.cache_files import CachePlace
    from localagent.engines.decoding.parts import Weights
    from localagent.engines.decoding.runner import Runner


class Sizing(Protocol):
    facts: Facts

    @property
    def source(self) -> SealedModel | Outline: ...

    def need(self, options: Options) -> Need: ...

    def close(self) -> None: ...


class Loader(NamedTuple):
    layout_of: Callable[[Options], Options]
    load_weights: Callable[[SealedModel, Options, Callable[[int, int], None]], Weights]
    open_runner: Callable[[Any, Options, CachePlace | None], Runner]
    """Takes what `load_weights` gave."""


def loader(format: Format) -> Loader:
    if format == "onnx":
        from localagent.engines.onnx import runner as onnx_runner
        from localagent.engines.onnx import weights as onnx_weights

        return Loader(onnx_weights.layout_of, onnx_weights.load_weights, onnx_runner.Runner)
    from localagent.engines.llama import runner, weights

    return Loader(weights.layout_of, weights.load_weights, runner.Runner)


def size_up(source: SealedModel | Outline) -> Sizing:
    if isinstance(source, SealedModel) and source.format == "onnx":
        from localagent.engines.onnx.sizing import Estimate

        return Estimate(source)
    from localagent.engines.llama.dry_run import DryRun

    return DryRun(source)


def list_devices(format: Format) -> tuple[tuple[Device, ...], str]:
    """The GPUs that the engine can use, and the reason if it has none and knows why."""
    if format == "onnx":
        from localagent.engines.onnx.devices import list_adapters

        return list_adapters()
    from localagent.engines.llama import devices

    return devices.list_devices(), ""
