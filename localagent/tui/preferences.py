"""What the app remembers about its look. The file holds no text from any conversation."""

from contextlib import suppress

import msgspec

from localagent.config.files import write_private
from localagent.config.folders import Folders
from localagent.contracts.text import decoded

_VERSION = 1
_MOST_BYTES = 4096


class _Saved(msgspec.Struct):
    version: int
    theme: str


def saved_theme(folders: Folders) -> str:
    """Empty where none was saved. A file that cannot be used is no reason not to start."""
    with suppress(OSError, ValueError, RecursionError), (folders.config / "app.json").open("rb") as file:
        return msgspec.json.decode(decoded(file.read(_MOST_BYTES)), type=_Saved).theme
    return ""


def save_theme(folders: Folders, theme: str) -> None:
    write_private(folders.config / "app.json", msgspec.json.encode(_Saved(_VERSION, theme)))
