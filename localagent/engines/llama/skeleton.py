"""Loads a sealed model where llama.cpp reads only real files, as on Windows.

llama.cpp loads a skeleton: a file with the model's shapes and vocabulary, and zeros for weights. The
weights are then decrypted into the tensors that it made, so they reach no file.
"""

import ctypes
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import IO, Any

from localagent.catalog.header import Header, aligned
from localagent.catalog.layout import encode_header
from localagent.contracts.errors import EngineError, ModelError
from localagent.contracts.models import RangeReader
from localagent.engines.llama.native import api, failure
from localagent.engines.llama.tensors import Finder, fill
from localagent.system.sparse import sparse_file

_NEEDED_GENERAL = ("general.architecture", "general.alignment", "general.file_type", "general.tensor_extra")
_DESCRIPTIVE = ("general.", "tokenizer.chat_template", "tokenizer.huggingface.", "quantize.")
# llama.cpp keeps the value that this tensor has while it loads, which here is zero.
_READ_WHILE_LOADING = "per_layer_token_embd.scale"
_STRING_OVERRIDE = 3


class Skeleton:
    def __init__(self, reader: RangeReader, header: Header, progress: Callable[[int, int], None]) -> None:
        self._reader, self._header, self._progress = reader, header, progress
        self._fractions: list[float] = []
        self._failure: BaseException | None = None
        self.withheld = {key: header.text(key) for key in header.metadata if _is_descriptive(key)}
        """What the model says about itself, which llama.cpp does not need and the file does not get."""

    def load(self, parameters: Any) -> Any:
        """The model with zeros for weights, or None where llama.cpp refuses it."""
        header = self._header
        kept = {key: value for key, value in header.encoded.items() if key not in self.withheld}
        start = encode_header(kept, header.tensors, header.alignment)
        length = len(start) + sum(aligned(tensor.size, header.alignment) for tensor in header.tensors)
        parameters.kv_overrides = _name_override(header.text("general.name"))
        try:
            file = sparse_file(start, length)
        except OSError as error:
            raise EngineError(
                f"The temporary file for loading a model cannot be made: {error.strerror}. "
                "Free some space, or set TEMP to a folder on an NTFS disk."
            ) from None
        parameters.progress_callback = api.llama_progress_callback(partial(self._on_tensor, file))
        with file, _c_stream(file) as stream:
            handle = api.llama_model_load_from_file_ptr(stream, parameters)
        if self._failure:
            raise self._failure
        return handle

    def flesh_out(self, handle: Any, name: str, reopen: Callable[[], RangeReader]) -> None:
        """Give the loaded skeleton its weights. A weight that stayed zero would spoil answers unseen."""
        # llama.cpp reports before each tensor, and once more when it has read the whole file.
        count = len(self._fractions) - (self._fractions[-1:] == [1.0])
        finder = Finder({tensor.name for tensor in self._header.tensors}, count)
        finder.probe(handle, prediction=False)
        if not finder.found:
            raise failure(f"{name} does not run", "If memory ran out, choose a smaller model.", ModelError)
        if not finder.complete and api.llama_model_n_layer_nextn(handle):
            finder.probe(handle, prediction=True)
        if not finder.complete or _READ_WHILE_LOADING in finder.found.values():
            raise ModelError(
                f"Not every weight of {name} can be loaded on this system without writing it to a file. "
                "Choose another GGUF of the model, or run it on Linux."
            )
        size = self._reader.size
        fill(reopen, self._header.tensors, finder.found, lambda at: self._progress((size + at) // 2, size))

    def _on_tensor(self, file: IO[bytes], fraction: float, _data: object) -> bool:
        # An exception cannot cross C, so it waits here while the load is given up in C's way.
        self._fractions.append(fraction)
        try:
            _drop_cached(file)
            self._progress(int(min(fraction, 1) * self._reader.size) // 2, self._reader.size)
        except BaseException as error:
            self._failure = error
        return self._failure is None


def _drop_cached(file: IO[bytes]) -> None:
    """Zeros that were read would stay in the page cache, and take as much memory again as the model."""
    if sys.platform == "linux":
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _is_descriptive(key: str) -> bool:
    return key.startswith(_DESCRIPTIVE) and not key.startswith(_NEEDED_GENERAL)


def _name_override(name: str) -> Any:
    """The tokenizer treats some models' markers by the model's name, so that goes through memory."""
    overrides = (api.llama_model_kv_override * 2)()
    overrides[0].tag, overrides[0].key = _STRING_OVERRIDE, b"general.name"
    overrides[0].value.val_str = name.encode()[:127]
    return overrides


@contextmanager
def _c_stream(file: IO[bytes]) -> Iterator[ctypes.c_void_p]:
    """A `FILE*` for an open file. No path crosses into C, so no code page can spoil one."""
    runtime = _c_runtime()
    if sys.platform == "win32":
        from localagent.system import win32

        me, copy = ctypes.c_void_p(-1), ctypes.c_void_p()
        original = win32.handle_of(file.fileno())
        win32.call("kernel32", "DuplicateHandle", me, original, me, ctypes.byref(copy), 0, False, 2)
        descriptor, fdopen = runtime._open_osfhandle(copy, os.O_RDONLY), runtime._fdopen
    else:
        descriptor, fdopen = os.dup(file.fileno()), runtime.fdopen
    fdopen.restype = ctypes.c_void_p
    if not (stream := ctypes.c_void_p(fdopen(descriptor, b"rb"))):
        raise EngineError("The engine has too many files open. End it with `localagent engine stop`.")
    try:
        yield stream
    finally:
        runtime.fclose(stream)


@cache
def _c_runtime() -> Any:
    """A `FILE*` works only in the runtime that made it. MSVC's builds use the UCRT, and MinGW's may not."""
    if sys.platform != "win32":
        return ctypes.CDLL(None)
    library = Path(api.llama_cpp._lib._name).read_bytes()
    return ctypes.CDLL(
        "ucrtbase" if b"api-ms-win-crt-stdio" in library or b"ucrtbase.dll" in library else "msvcrt"
    )
