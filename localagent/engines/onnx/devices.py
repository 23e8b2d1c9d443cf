"""The GPUs on which DirectML really starts. They go by DXGI's index, where 0 is often the integrated one."""

import sys
from functools import cache

from localagent.contracts.placement import Device, Options
from localagent.engines.onnx.native import has_directml, open_session, said, shortened

_PREFIX = "DirectML"


def adapter_of(options: Options) -> int | None:
    """None for the CPU."""
    name = options.devices[0] if options.devices else ""
    return int(name.removeprefix(_PREFIX)) if name.startswith(_PREFIX) else None


def list_adapters() -> tuple[tuple[Device, ...], str]:
    """The discrete GPUs with their memory as it is now, and the reason if there is none."""
    if not has_directml():
        if sys.platform != "win32":
            return (), "ONNX models use a GPU only through DirectML, on Windows; a GGUF uses one here"
        return (), "this onnxruntime has no DirectML; uninstall it, and install onnxruntime-directml again"
    return (), "TODO"


@cache
def _refusal(adapter: int) -> str:
    # Imported after onnxruntime, whose failure to load is the one that gets explained.
    from onnx import TensorProto, helper

    value = helper.make_tensor_value_info
    graph = helper.make_graph(
        [helper.make_node("Neg", ["x"], ["y"])],
        "probe",
        [value("x", TensorProto.FLOAT, [1])],
        [value("y", TensorProto.FLOAT, [1])],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=7)
    try:
        open_session(model.SerializeToString(), {}, 1, adapter)
    except Exception as error:  # The library's exceptions share no base of their own.
        return shortened(said(error))
    return ""
