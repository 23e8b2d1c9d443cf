"""The native library: its log and the identity of its build."""

import ctypes
import hashlib
import os
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from localagent.contracts.errors import EngineError, LocalAgentError

try:
    import llama_cpp
except (OSError, RuntimeError, AttributeError) as error:
    raise EngineError(
        f"llama.cpp's library cannot be loaded: {error}. Check LLAMA_CPP_LIB_PATH if it is set, "
        "or install localagent again."
    ) from None

api: Any = llama_cpp
_FOLDER = Path(os.environ.get("LLAMA_CPP_LIB_PATH") or Path(llama_cpp.__file__).parent / "lib")
_LOG_ERROR = 4
_errors: deque[str] = deque(maxlen=20)
_listeners: list[list[str]] = []


def _keep_log(level: int, text: bytes, _: object) -> None:
    for lines in _listeners:
        lines.append(text.decode(errors="replace"))
    if level == _LOG_ERROR:
        _errors.append(text.decode(errors="replace").strip())
        # The process's log also has what the backends print themselves, and outlives an abort.
        print(_errors[-1], file=sys.stderr, flush=True)


_log_callback = api.llama_log_callback(_keep_log)
api.llama_log_set(_log_callback, None)
api.llama_backend_init()


@contextmanager
def captured_log() -> Iterator[list[str]]:
    _listeners.append([])
    try:
        yield _listeners[-1]
    finally:
        _listeners.pop()


def forget_errors() -> None:
    _errors.clear()


def failure(what: str, advice: str, kind: type[LocalAgentError] = EngineError) -> LocalAgentError:
    """An error that quotes what the library has complained of since the last one."""
    lines = list(dict.fromkeys(_errors))
    forget_errors()
    return kind(f"{what}: {'; '.join(lines[:3]) or 'llama.cpp gave no reason'}. {advice}")


@cache
def ggml(library: str, name: str, result: Any, *arguments: Any) -> Any:
    # llama_cpp's own ggml module ignores LLAMA_CPP_LIB_PATH, and would open a second build.
    patterns = (f"lib{library}.so*", f"{library}.dll", f"lib{library}.dll")
    path = next(path for pattern in patterns for path in sorted(_FOLDER.glob(pattern)))
    function = getattr(ctypes.CDLL(str(path)), name)
    function.restype, function.argtypes = result, arguments
    return function


@cache
def build_id() -> str:
    """Changes whenever the libraries might compute or lay out a cache differently."""
    sizes = sorted((path.name, path.stat().st_size) for path in _FOLDER.iterdir() if path.is_file())
    facts = (api.__version__, sizes, api.llama_print_system_info())
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def build_name() -> str:
    return f"llama-cpp-python {api.__version__} ({build_id()})"
