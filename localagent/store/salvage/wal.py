"""Reads and writes the write-ahead log. SQLite silently drops all after a bad frame; this reads past it."""

import os
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import BinaryIO

from localagent.store.salvage.cipher import PAGE

_HEADER, _FRAME_HEADER = 32, 24
_MAGIC, _FORMAT = 0x377F0682, 3007000

_IsWhole = Callable[[int, bytes], bool]


@dataclass
class Log:
    frames: list[tuple[int, int]] = field(default_factory=list)
    """The committed ones in order: the number of the page, and where it lies in the log."""
    pages: int = 0
    """The size of the history after the last commit."""
    damaged: bool = False


def read_log(file: BinaryIO, is_whole: _IsWhole, pages: int) -> Log:
    """`pages` is the size of the history's own file."""
    header, log = file.read(_HEADER).ljust(_HEADER, b"\0"), Log()
    big_endian, salt, sums = header[3] == 0x83, header[16:24], header[24:]
    faulty = int.from_bytes(header[:4]) & ~1 != _MAGIC or _checksum(header[:24], bytes(8), big_endian) != sums
    pending: list[tuple[int, int]] = []
    current, unsure = True, faulty
    while len(frame := file.read(_FRAME_HEADER + PAGE)) == _FRAME_HEADER + PAGE:
        head, page = frame[:_FRAME_HEADER], frame[_FRAME_HEADER:]
        number, size = struct.unpack(">II", head[:8])
        if unsure:
            # With a bad header, the first whole frame says which frames are the current ones.
            salt, unsure = head[8:16], not is_whole(number, page)
        chained = _checksum(head[:8] + page, sums, big_endian) == head[16:]
        # A log that has begun again ends in frames of its earlier use, which chain to each other.
        sums, current = head[16:], (chained and current) or head[8:16] == salt
        if current and not chained and not is_whole(number, page):
            number = next(
                (number ^ 1 << bit for bit in range(32) if is_whole(number ^ 1 << bit, page)), number
            )
        pending.append((number, file.tell() - PAGE))
        earlier_fault, faulty = faulty, faulty or not chained or head[8:16] != salt
        if not (current and size and number):
            continue
        # A kill can leave a frame's new header before the page that an earlier use of the log put there.
        others = (other for other in range(1, max(pages, log.pages) + 1) if other != number)
        if not (earlier_fault or chained) and any(is_whole(other, page) for other in others):
            continue
        log.frames += pending
        log.pages, log.damaged, pending = size, faulty, []
    return log


def write_log(history: BinaryIO, log: BinaryIO) -> None:
    """Write every page of `history` as one commit. Beside that log, any file reads as that history."""
    pages, salt = os.fstat(history.fileno()).st_size // PAGE, os.urandom(8)
    header = struct.pack(">IIII8s", _MAGIC, _FORMAT, PAGE, 0, salt)
    log.write(header + (sums := _checksum(header, bytes(8), big_endian=False)))
    for number in range(1, pages + 1):
        head, page = struct.pack(">II", number, pages if number == pages else 0), history.read(PAGE)
        sums = _checksum(head + page, sums, big_endian=False)
        log.write(head + salt + sums + page)


def _checksum(data: bytes, before: bytes, big_endian: bool) -> bytes:
    first, second = struct.unpack(">II", before)
    for one, other in struct.iter_unpack(">II" if big_endian else "<II", data):
        first = (first + one + second) & 0xFFFFFFFF
        second = (second + other + first) & 0xFFFFFFFF
    return struct.pack(">II", first, second)
