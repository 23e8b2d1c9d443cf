"""Reads regular files as text, in the encoding that they were saved with."""

import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from localagent.config.encodings import BOM, likely_encoding, mostly_utf8, own_code_page
from localagent.contracts.errors import ToolError

BLOCK = 1 << 20
_NO_WAITING = getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOFOLLOW", 0)


def open_regular(path: Path, name: str) -> io.BufferedReader:
    """Open the real path `path`. A pipe or a device is refused unopened, since opening one can block."""
    mode = path.stat().st_mode
    if stat.S_ISDIR(mode):
        raise ToolError(f"{name} is a folder. Give the path of a file; list_dir shows them.")
    if not stat.S_ISREG(mode):
        raise ToolError(f"{name} is a pipe, socket or device, which tools cannot use.")
    return open(path, "rb", opener=lambda file, flags: os.open(file, flags | _NO_WAITING))


@contextmanager
def open_text(path: Path, name: str, *, typed_here: bool = False) -> Iterator[TextIO]:
    """Text for reading only: without a BOM, with every line end as LF, and with bad bytes replaced.

    A file that is `typed_here`, unlike data from elsewhere, is most likely in this machine's code page.
    """
    with open_regular(path, name) as file:
        head = file.read(BLOCK)
        encoding = find_encoding(head, name, whole=len(head) < BLOCK)
        if not is_unicode(encoding):
            encoding = "utf-8" if mostly_utf8(head) else (typed_here and own_code_page(head)) or encoding
        file.seek(len(mark) if is_unicode(encoding) and head.startswith(mark := BOM.encode(encoding)) else 0)
        with io.TextIOWrapper(file, encoding, "replace") as text:
            yield text


def is_unicode(encoding: str) -> bool:
    return encoding.startswith("utf")


def find_encoding(data: bytes, name: str, *, whole: bool = True) -> str:
    if encoding := likely_encoding(data, whole=whole):
        return encoding
    raise ToolError(f"{name} is not a text file in a known encoding, and tools handle only text.")
