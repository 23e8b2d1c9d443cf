"""The standard streams: which are terminals, and their encodings."""

import io
import os
import sys
from contextlib import suppress
from typing import IO, Any

from localagent.contracts.text import decoded


def is_terminal(stream: IO[Any] | None) -> bool:
    if stream is None or not stream.isatty():
        return False
    if sys.platform == "win32":
        from localagent.system import win32

        # There `isatty` also holds for NUL, where nobody will answer.
        with suppress(io.UnsupportedOperation):
            return win32.is_console(stream.fileno())
    return True


def prepare_output() -> None:
    """No character stops a command. On Windows, pipes and files get UTF-8: the ANSI code page loses text."""
    utf8 = sys.platform == "win32" and not os.environ.get("PYTHONIOENCODING")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8" if utf8 else None, errors="replace")


def piped_text(data: bytes) -> str:
    """What another program sent. Raises UnicodeError where its encoding is unknown."""
    if sys.platform == "win32":
        from localagent.system import win32

        with suppress(UnicodeError):
            return decoded(data)
        return data.decode(win32.console_code_page())
    return decoded(data)
