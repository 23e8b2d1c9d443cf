"""Remembers that the user does not want to be offered a GPU build."""

from contextlib import suppress
from pathlib import Path

import msgspec

from localagent.config.files import write_private
from localagent.engines.builds.kinds import is_from_newer
from localagent.engines.builds.shelf import Shelf

VERSION = 1


def _file(shelf: Shelf) -> Path:
    return shelf.root / "declined.json"


def is_declined(shelf: Shelf) -> bool:
    return _file(shelf).exists()


def set_declined(shelf: Shelf, declined: bool) -> None:
    """A later version's file is left as it is. A disk that cannot be written costs only another question."""
    if is_from_newer(_file(shelf)):
        return
    with suppress(OSError):
        if declined:
            write_private(_file(shelf), msgspec.json.encode({"version": VERSION}))
        else:
            _file(shelf).unlink()
