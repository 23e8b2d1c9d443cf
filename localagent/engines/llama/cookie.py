"""Linux's `FILE*` that reads from a Python object, so that llama.cpp loads weights that are in no file."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from localagent.contracts.models import RangeReader

# llama.cpp seeks before every tensor, and glibc then fills the whole buffer again.
_BUFFER_BYTES = 256 << 10
_Read = ctypes.CFUNCTYPE(ctypes.c_ssize_t, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
_Seek = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.POINTER(ctypes.c_int64), ctypes.c_int)


class _Callbacks(ctypes.Structure):
    _fields_ = (("read", _Read), ("write", ctypes.c_void_p), ("seek", _Seek), ("close", ctypes.c_void_p))


class _Stream:
    def __init__(self, reader: RangeReader, on_read: Callable[[int], None]) -> None:
        self.reader, self.on_read = reader, on_read
        self.position = 0
        self.failure: BaseException | None = None

    def read(self, _: object, address: int, count: int) -> int:
        # An exception cannot cross C, so it waits here while the read fails in C's way.
        try:
            target = memoryview((ctypes.c_char * count).from_address(address)).cast("B")
            count = self.reader.read_into(target, self.position)
            self.on_read(self.position + count)
        except BaseException as error:
            self.failure = self.failure or error
            return -1
        self.position += count
        return count

    def seek(self, _: object, offset: Any, whence: int) -> int:
        target = offset[0] + (0, self.position, self.reader.size)[whence]
        if target < 0:
            return -1
        self.position = offset[0] = target
        return 0


@contextmanager
def open_as_file(reader: RangeReader, on_read: Callable[[int], None]) -> Iterator[ctypes.c_void_p]:
    """`on_read` takes the position. What it or `reader` raises is raised again when the block ends."""
    libc = ctypes.CDLL(None)
    libc.fopencookie.restype = ctypes.c_void_p
    libc.fopencookie.argtypes = (ctypes.c_void_p, ctypes.c_char_p, _Callbacks)
    stream, buffer = _Stream(reader, on_read), ctypes.create_string_buffer(_BUFFER_BYTES)
    callbacks = _Callbacks(read=_Read(stream.read), seek=_Seek(stream.seek))
    file = ctypes.c_void_p(libc.fopencookie(None, b"rb", callbacks))
    try:
        libc.setvbuf(file, buffer, 0, ctypes.c_size_t(_BUFFER_BYTES))
        yield file
    finally:
        libc.fclose(file)
    if stream.failure:
        raise stream.failure
