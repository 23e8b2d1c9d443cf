"""The native library: its log and the identity of its build."""

import hashlib
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from localagent.config.folders import find_folders
from localagent.contracts.errors import EngineError, LocalAgentError
from localagent.engines.builds.choice import load_best

_build = load_best(find_folders())
api: Any = sys.modules["llama_cpp"]
_LOG_ERROR = 4
_ABORTED_ON_REQUEST = (b"compute_async failed with error 1\n", b"compute status: 1\n")
_errors: deque[str] = deque(maxlen=20)
_listeners: list[list[str]] = []


def _keep_log(level: int, text: bytes, _: object) -> None:
    for lines in _listeners:
        lines.append(text.decode(errors="replace"))
    if level == _LOG_ERROR and not text.endswith(_ABORTED_ON_REQUEST):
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
    # llama_cpp's own ggml module would open the bundled build beside the chosen one.
    function = _build.libraries[library][name]
    function.restype, function.argtypes = result, arguments
    return function


@cache
def build_id() -> str:
    """Changes whenever the libraries might compute or lay out a cache differently."""
    sizes = sorted((path.name, path.stat().st_size) for path in _build.folder.iterdir() if path.is_file())
    facts = (api.__version__, sizes, api.llama_print_system_info())
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def build_name() -> str:
    return f"llama-cpp-python {api.__version__} ({build_id()})"
