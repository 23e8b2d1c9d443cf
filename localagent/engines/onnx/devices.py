"""The GPUs on which DirectML really starts. They go by DXGI's index, where 0 is often the integrated one."""

import sys
from collections.abc import Sequence

import numpy as np

from localagent.contracts.placement import Device, Options
from localagent.engines.onnx.native import (
    has_directml,
    has_session,
    open_session,
    said,
    shortened,
    small_graph,
)
from localagent.hardware import dxgi

_PREFIX = "DirectML"


def adapter_of(options: Options) -> int | None:
    """None for the CPU."""
    name = options.devices[0] if options.devices else ""
    return int(name.removeprefix(_PREFIX)) if name.startswith(_PREFIX) else None


def list_adapters() -> tuple[tuple[Device, ...], str]:
    """The GPUs that may be discrete, and the reason if there is none."""
    if sys.platform == "win32":
        if not has_directml():
            return (
                (),
                "this onnxruntime has no DirectML; uninstall it, and install onnxruntime-directml again",
            )
        try:
            return usable(list(dxgi.list_adapters()))
        except OSError as error:
            return (), f"DirectML finds no GPU, since {error}; check the driver"
    return (), "ONNX models use a GPU only through DirectML, on Windows; a GGUF can use one here"


def usable(adapters: Sequence[dxgi.Adapter]) -> tuple[tuple[Device, ...], str]:
    """The largest first, which decides where NVML gives no free memory to go by."""
    devices, reason = [], "DirectML finds no discrete GPU; if there is one, check its driver"
    for index, adapter in sorted(enumerate(adapters), key=lambda pair: -pair[1].dedicated_bytes):
        if dxgi.judge([adapter], ()) is False:
            continue
        if refused := refusal(index):
            reason = f"DirectML does not start on {adapter.description}: {refused}"
        else:
            devices.append(
                Device(f"{_PREFIX}{index}", "directml", adapter.description, total=adapter.dedicated_bytes)
            )
    return tuple(devices), "" if devices else reason


def refusal(adapter: int | None) -> str:
    """Why a graph of one node does not run there, or nothing if it does. None is the CPU."""
    if adapter is not None and has_session(adapter):
        return ""  # It runs a model, whose next pass would crash after another session had come and gone.
    graph = small_graph("Neg", {"x": np.float32}, rank=1)
    try:
        session = open_session(graph, {}, 1, adapter)
        (result,) = session.run(None, {"x": np.ones(1, np.float32)})
    except Exception as error:  # The library's exceptions share no base of their own.
        return shortened(said(error))
    return "" if result[0] == -1 else "it computes nonsense"
