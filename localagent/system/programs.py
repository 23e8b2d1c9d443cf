"""Finds the file that a command's name stands for."""

import os
from collections.abc import Mapping
from pathlib import Path


def find_program(command: str, environment: Mapping[str, str], folder: Path) -> Path | None:
    """On Windows, `npx` and `gcloud` are scripts that only PATHEXT finds. A relative path starts at `folder`.

    `shutil.which` would try the current folder first on Windows, and that may be the workspace.
    """
    entries = environment.get("PATH", os.defpath).split(os.pathsep)
    path = (Path(entry.strip('"') if os.name == "nt" else entry) for entry in entries)
    folders = [folder.absolute()] if Path(command).name != command else filter(Path.is_absolute, path)
    endings = [*filter(None, environment.get("PATHEXT", "").lower().split(";")), ""]
    found = (place / f"{command}{ending}" for place in folders for ending in endings)
    return next((file for file in found if os.access(file, os.X_OK) and file.is_file()), None)
