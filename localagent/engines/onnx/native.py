"""onnxruntime itself: loading it, its sessions, and what its failures mean."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from localagent.contracts.errors import EngineError, LocalAgentError, OutOfVramError
from localagent.engines.onnx.dependencies import why_not_loaded
from localagent.engines.out_of_memory import vram_ran_out

# The library starts its uploader, and stores an identifier, before the call below could stop it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
try:
    import onnxruntime
except (ImportError, OSError) as error:
    raise EngineError(f"onnxruntime cannot be loaded: {why_not_loaded(error)}") from None

api: Any = onnxruntime
api.disable_telemetry_events()
api.set_default_logger_severity(3)

DIRECTML, _CPU = "DmlExecutionProvider", "CPUExecutionProvider"
_LONGEST_MESSAGE = 400
_newest_sessions: WeakValueDictionary[int | None, Any] = WeakValueDictionary()


def build_name() -> str:
    return f"onnxruntime{'-directml' * has_directml()} {api.__version__}"


def has_directml() -> bool:
    return DIRECTML in api.get_available_providers()


def open_session(
    graph: bytes, data: dict[str, Any], threads: int, adapter: int | None, *, capture: bool = False
) -> Any:
    """`data` holds the graph's external files, which are copied. `adapter` is DXGI's index, or None.

    All the sessions of an adapter take working memory from the newest, and crash once that one is closed.
    """
    options = api.SessionOptions()
    options.intra_op_num_threads = threads
    options.execution_mode = api.ExecutionMode.ORT_SEQUENTIAL
    # DirectML allows no memory pattern, and on the CPU one would be kept for every length of pass.
    options.enable_mem_pattern = False
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if capture:
        options.add_session_config_entry("ep.dml.enable_graph_capture", "1")
    if data:
        sizes = [len(buffer) for buffer in data.values()]
        options.add_external_initializers_from_files_in_memory(list(data), list(data.values()), sizes)
    providers = [_CPU] if adapter is None else [(DIRECTML, {"device_id": str(adapter)}), _CPU]
    # Left to itself, the library answers a provider's failure by running on the CPU.
    session = api.InferenceSession(graph, options, providers, enable_fallback=0)
    session._model_bytes = None  # Kept only for that fallback, and as large as the weights that are inline.
    if adapter is not None and DIRECTML not in session.get_providers():
        raise RuntimeError("onnxruntime gave the session its CPU provider only")
    _newest_sessions[adapter] = session
    return session


def device_of(adapter: int | None) -> str:
    """What a binding calls the memory of a session on `adapter`."""
    return "cpu" if adapter is None else "dml"


def has_session(adapter: int) -> bool:
    return adapter in _newest_sessions


def run_options(graph_id: int = -1) -> Any:
    """A session with graph capture records or replays any pass whose id is not -1, and one with no id too."""
    options = api.RunOptions()
    options.add_run_config_entry("gpu_graph_id", str(graph_id))
    return options


def small_graph(operator: str, types: Mapping[str, Any], rank: int) -> bytes:
    """A graph that gives `NAME.out` by one `operator` for each input. `types` has their NumPy types."""
    # Imported after onnxruntime, whose failure to load is the one that gets explained.
    from onnx import helper

    def values(suffix: str) -> list[Any]:
        return [
            helper.make_tensor_value_info(
                name + suffix, helper.np_dtype_to_tensor_dtype(np.dtype(kind)), [None] * rank
            )
            for name, kind in types.items()
        ]

    nodes = [helper.make_node(operator, [name], [f"{name}.out"]) for name in types]
    graph = helper.make_graph(nodes, operator, values(""), values(".out"))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=7)
    return bytes(model.SerializeToString())


def said(error: Exception) -> str:
    """Windows words its part in the local code page, which the library then fails to decode."""
    text = error.object.decode(errors="replace") if isinstance(error, UnicodeDecodeError) else str(error)
    return " ".join(text.split())


def shortened(message: str) -> str:
    """The cause comes last, after source paths and addresses."""
    return (message if len(message) <= _LONGEST_MESSAGE else f"…{message[-_LONGEST_MESSAGE:]}").rstrip(".")


@contextmanager
def reporting(what: str, advice: str, kind: type[LocalAgentError] = EngineError) -> Iterator[None]:
    """The library's exceptions share no base of their own."""
    try:
        yield
    except LocalAgentError:
        raise
    except Exception as error:
        message = said(error)
        if vram_ran_out(message):
            print(message, file=sys.stderr, flush=True)
            kind = OutOfVramError
        raise kind(f"{what}: {shortened(message) or type(error).__name__}. {advice}".rstrip()) from None
