"""What the vault's commands start from."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, BinaryIO

from localagent.cli.terminal import TerminalUser

if TYPE_CHECKING:
    from localagent.vault.ways import Ways

_MAX_LINE_BYTES = 8192


def open_ways() -> Ways:
    from localagent.config.settings import load_settings
    from localagent.vault.ways import Ways

    return Ways(load_settings().folders, TerminalUser())


def read_line() -> str:
    """The next line of standard input, or nothing at its end."""
    return next(_lines(sys.stdin.buffer), "") if sys.stdin else ""


@cache
def _lines(stream: BinaryIO) -> Iterator[str]:
    """One reader a stream, since only the first line has the byte-order mark."""
    from localagent.config.userfiles import secret_lines

    return secret_lines(stream, _MAX_LINE_BYTES)
