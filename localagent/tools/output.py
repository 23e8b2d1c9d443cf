"""The start and the end of what a command prints, in constant memory."""

import codecs
import re
import sys
from contextlib import suppress
from typing import IO

_KEPT = 16 << 10
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_CODE_PAGES = ["cp1252", "cp866", "cp1251", "cp850", "gb18030", "cp932"]


class Output:
    def __init__(self) -> None:
        self._head = self._tail = b""
        self._size = 0

    def drain(self, pipe: IO[bytes]) -> None:
        with pipe:
            while block := pipe.read(1 << 16):
                self._size += len(block)
                self._head += block[: 2 * _KEPT - len(self._head)]
                self._tail = (self._tail + block)[-_KEPT:]

    def text(self, characters: int) -> str:
        head = tail = _decoded(self._head)
        if self._size > len(self._head):
            tail = _decoded(self._tail.lstrip(bytes(range(0x80, 0xC0))))
        elif len(head) <= characters:
            return head
        head, tail = head[: characters // 2], tail[len(tail) - min(len(tail), characters // 2) :]
        head, tail = head.rpartition("\n")[0] or head, tail.partition("\n")[2] or tail
        return f"{head}\n[The middle of {self._size:,} bytes is left out.]\n{tail}"


def _decoded(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", "replace")
    else:
        # One command can run several programs, each with an encoding of its own.
        lines = [(line, _utf8(line, cut=len(data) == 2 * _KEPT)) for line in data.split(b"\n")]
        others = b"\n".join(line for line, text in lines if text is None)
        legacy = _code_page(others) if others else ""
        text = "\n".join(line.decode(legacy, "replace") if text is None else text for line, text in lines)
    return _COLOUR.sub("", text).replace("\r\n", "\n").replace("\0", "\ufffd").strip("\n\ufeff")


def _utf8(line: bytes, *, cut: bool) -> str | None:
    with suppress(UnicodeDecodeError):
        return codecs.getincrementaldecoder("utf-8")().decode(line, final=not cut)
    return None


def _code_page(sample: bytes) -> str:
    if sys.platform == "win32":
        return "oem"
    from charset_normalizer import from_bytes

    ranked = [
        (round(match.chaos, 2), _CODE_PAGES.index(encoding))
        for match in from_bytes(sample, cp_isolation=_CODE_PAGES)
        for encoding in match.could_be_from_charset
    ]
    return _CODE_PAGES[min(ranked)[1]] if ranked else "utf-8"
