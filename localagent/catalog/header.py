"""Reads a GGUF's metadata and tensor table, and none of its weights."""

import math
import struct
from dataclasses import dataclass
from typing import Any

from localagent.catalog.ranges import read_range
from localagent.catalog.supported import TENSOR_TYPES
from localagent.contracts.errors import ModelError
from localagent.contracts.models import RangeReader

MAGIC = b"GGUF"
STRING, ARRAY = 8, 9
NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
DEFAULT_ALIGNMENT = 32

# The largest published vocabularies take about 16 MiB and 1.3 million array items.
_MAX_BYTES = 128 << 20
_MAX_ITEMS = 4_000_000
_MAX_KEYS = 4096
_MAX_TENSORS = 65536
_MAX_NAME = 1024
_READ_STEP = 1 << 20
_LENGTH = struct.Struct("<Q")


@dataclass(frozen=True)
class Tensor:
    name: str
    type: str
    shape: tuple[int, ...]
    """In ggml's order: the length of a row comes first."""
    size: int
    """Bytes, without padding."""
    offset: int = 0
    """From the start of the file."""


@dataclass(frozen=True)
class Strings:
    """Stands for an array of strings, such as the vocabulary, which is skipped and not decoded."""

    count: int


@dataclass(frozen=True)
class Header:
    metadata: dict[str, Any]
    encoded: dict[str, memoryview]
    """Each value as the file has it, type included."""
    tensors: tuple[Tensor, ...]
    alignment: int

    @property
    def architecture(self) -> str:
        return self.text("general.architecture")

    def text(self, key: str) -> str:
        value = self.metadata.get(key)
        return value if isinstance(value, str) else ""

    def integer(self, key: str) -> int:
        """0 stands for a count that is missing or makes no sense."""
        value = self.metadata.get(key)
        return value if type(value) is int and 0 <= value < 1 << 32 else 0

    @property
    def end(self) -> int:
        """Where the last tensor ends."""
        return max((tensor.offset + tensor.size for tensor in self.tensors), default=0)


def aligned(offset: int, alignment: int) -> int:
    return offset + -offset % alignment


def read_header(reader: RangeReader, label: str = "The model") -> Header:
    """Parse the header, and check that the file is long enough for every tensor."""
    try:
        header = _Parser(reader).header()
        if header.end > reader.size:
            raise EOFError(f"it has {reader.size:,} of {header.end:,} bytes")
    except EOFError as error:
        raise ModelError(f"{label} is truncated: {error}. Download or copy it again.") from None
    except ValueError as error:
        raise ModelError(f"{label} is not a usable GGUF: {error}. Get another copy of the model.") from None
    return header


class _Parser:
    def __init__(self, reader: RangeReader) -> None:
        self._reader = reader
        self._data = bytearray()
        self._at = 0
        self._items = 0

    def header(self) -> Header:
        if self._take(4) != MAGIC:
            raise ValueError("it does not start with the letters GGUF")
        version = self._number("I")
        if version not in (2, 3):
            raise ValueError(
                "it is big-endian" if version in (2 << 24, 3 << 24) else f"its version is {version}"
            )
        tensor_count, key_count = self._count(_MAX_TENSORS, "tensors"), self._count(_MAX_KEYS, "keys")
        metadata, spans = {}, {}
        for _ in range(key_count):
            key, start = self._string(_MAX_NAME), self._at
            if key in metadata:
                raise ValueError(f"it has the key {key!r} twice")
            metadata[key] = self._value(self._number("I"))
            spans[key] = slice(start, self._at)
        alignment = metadata.get("general.alignment", DEFAULT_ALIGNMENT)
        if not isinstance(alignment, int) or not 0 < alignment <= 1 << 20 or alignment.bit_count() != 1:
            raise ValueError("its alignment is not a power of two up to 1 MiB")
        rows = [self._tensor() for _ in range(tensor_count)]
        if len({row[0] for row in rows}) != len(rows):
            raise ValueError("two of its tensors have the same name")
        expected = 0
        for name, _, _, size, at in rows:
            if at != expected:  # llama.cpp demands this too.
                raise ValueError(f"tensor {name!r} does not start where the one before it ends")
            expected += aligned(size, alignment)
        start = aligned(self._at, alignment)
        tensors = tuple(Tensor(name, kind, shape, size, start + at) for name, kind, shape, size, at in rows)
        view = memoryview(self._data)
        return Header(metadata, {key: view[span] for key, span in spans.items()}, tensors, alignment)

    def _tensor(self) -> tuple[str, str, tuple[int, ...], int, int]:
        name, rank = self._string(_MAX_NAME), self._number("I")
        if rank > 4:
            raise ValueError(f"tensor {name!r} has {rank:,} dimensions")
        shape, number, offset = self._numbers("Q", rank), self._number("I"), self._number("Q")
        if number not in TENSOR_TYPES:
            raise ValueError(f"tensor {name!r} has quantisation type {number}, which this llama.cpp lacks")
        kind, block, block_bytes = TENSOR_TYPES[number]
        if (shape[0] if shape else 1) % block:
            raise ValueError(f"the rows of tensor {name!r} are not whole {kind} blocks")
        return name, kind, shape, math.prod(shape) // block * block_bytes, offset

    def _value(self, kind: int) -> Any:
        if kind in NUMBERS:
            return self._number(NUMBERS[kind])
        if kind == STRING:
            return self._string(_MAX_BYTES)
        if kind != ARRAY:
            raise ValueError(f"it has a value of unknown type {kind}")
        kind, count = self._number("I"), self._count(_MAX_ITEMS, "items in an array")
        self._items += count
        if self._items > _MAX_ITEMS:
            raise ValueError(f"its arrays hold more than {_MAX_ITEMS:,} items")
        if kind in NUMBERS:
            return self._numbers(NUMBERS[kind], count)
        if kind != STRING:
            raise ValueError("it has a nested array" if kind == ARRAY else f"it has an array of type {kind}")
        self._skip_strings(count)
        return Strings(count)

    def _skip_strings(self, count: int) -> None:
        # Nearly all of a header's time goes here, so the loop does one unpack for each string.
        data, at, length = self._data, self._at, _LENGTH.unpack_from
        last = len(data) - 8
        for _ in range(count):
            if at > last:
                self._fill(at + 8)
                last = len(data) - 8
            at += 8 + length(data, at)[0]
        self._fill(at)
        self._at = at

    def _count(self, limit: int, what: str) -> int:
        count: int = self._number("Q")
        if count > limit:
            raise ValueError(f"it claims {count:,} {what}, and the limit is {limit:,}")
        return count

    def _string(self, limit: int) -> str:
        return self._take(self._count(limit, "bytes in a string")).decode(errors="replace")

    def _number(self, code: str) -> Any:
        return self._numbers(code, 1)[0]

    def _numbers(self, code: str, count: int) -> tuple[Any, ...]:
        layout = f"<{count}{code}"
        return struct.unpack(layout, self._take(struct.calcsize(layout)))

    def _take(self, count: int) -> bytearray:
        self._fill(self._at + count)
        self._at += count
        return self._data[self._at - count : self._at]

    def _fill(self, end: int) -> None:
        have = len(self._data)
        if end <= have:
            return
        if end > _MAX_BYTES:
            raise ValueError(f"its header claims more than {_MAX_BYTES >> 20} MiB")
        if end <= self._reader.size:
            self._data += read_range(self._reader, have, max(end - have, _READ_STEP))
        if end > len(self._data):
            raise EOFError("it ends inside its header")
