"""What the vault's commands start from."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from localagent.cli.terminal import TerminalUser

if TYPE_CHECKING:
    from localagent.vault.ways import Ways

_MAX_LINE_BYTES = 8192


def open_ways() -> Ways:
    from localagent.config.settings import load_settings
    from localagent.vault.ways import Ways

    return Ways(load_settings().folders, TerminalUser())


def read_line() -> str:
    """UTF-8 whatever the code page, less the byte-order mark and line end that a shell may add."""
    line = sys.stdin.buffer.readline(_MAX_LINE_BYTES) if sys.stdin else b""
    return line.decode("utf-8-sig", errors="surrogateescape").rstrip("\r\n")
