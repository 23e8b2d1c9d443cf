"""Finding the product's sealed files among whatever else their folders hold, and setting them aside."""

import os
import time
from pathlib import Path

from localagent.config.files import private_folder, sync_folder
from localagent.config.folders import Folders
from localagent.vault.record import changing, record_path
from localagent.vault.segments import MAGIC
from localagent.vault.staging import settle_locked


def sealed_data(folders: Folders) -> list[Path]:
    """What a new key would leave unreadable."""
    history = (path for path in _history(folders) if path.stat().st_size)
    return [*history, *filter(_holds_blob, [folders.cache / "prompts"]), *_models(folders)]


def belongings(folders: Folders) -> list[Path]:
    """All that a reset moves. The record is last, so that an interrupted reset never ends in a new key."""
    prompts, default = folders.cache / "prompts", folders.models / "default"
    models = _models(folders)
    return [
        *_history(folders),
        *([prompts] if _holds_blob(prompts) else []),
        *([default] if _names_any(default, models) else []),
        *models,
        *filter(Path.exists, [record_path(folders.data)]),
    ]


def set_aside(folders: Folders) -> list[Path]:
    """Move each belonging into a new folder beside it, and return those folders. No key is removed."""
    name = f"set-aside-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
    with changing(folders.data):
        settle_locked(folders)
        paths = belongings(folders)
        for path in paths:
            path.rename(private_folder(path.parent / name) / path.name)
            sync_folder(path.parent)
    return sorted({path.parent / name for path in paths})


def _history(folders: Folders) -> list[Path]:
    return sorted(filter(Path.is_file, folders.data.glob(f"{folders.database.name}*")))


def _models(folders: Folders) -> list[Path]:
    return sorted(filter(_holds_blob, folders.models.glob("*.model")))


def _holds_blob(folder: Path) -> bool:
    return folder.is_dir() and any(map(_is_blob, folder.rglob("*")))


def _is_blob(path: Path) -> bool:
    return _start(path).startswith(MAGIC)


def _names_any(path: Path, models: list[Path]) -> bool:
    return any(os.fsencode(model.stem) in _start(path) for model in models)


def _start(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(256)
