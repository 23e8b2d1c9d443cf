"""Fits restored settings to this machine, and keeps them clear of those that it has."""

import os
import re
import time
from pathlib import Path

from localagent.config.files import private_folder, write_private
from localagent.config.settings import MAX_FILE_BYTES
from localagent.config.syntax import parse_toml
from localagent.config.userfiles import FileError, read_text

_OF_ONE_MACHINE = ("models_dir", "threads", "vram_limit", "unsandboxed_shell")
_LINE = re.compile(rf"""^(?=[ \t]*["']?(?:{"|".join(_OF_ONE_MACHINE)})["']?[ \t]*=)""", re.MULTILINE)


def fit_settings(staged: Path, config: Path) -> list[str]:
    """Change what is `staged` so that all of it can move into `config`. Returns what the user should know."""
    notes, aside = [], f"from-backup-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
    for path in sorted(staged.iterdir()):
        present = config / path.name
        if _same(path, present):
            path.unlink()
            continue
        problem = f"This machine's {path.name} stays" if os.path.lexists(present) else ""
        if not problem and path.name == "settings.toml":
            try:
                notes += _turn_off(path)
            except FileError:
                problem = "The restored settings cannot be fitted to this machine, so they are not in use"
        if problem:
            path.rename(private_folder(staged / aside) / path.name)
            notes.append(f"{problem}. The backup's is {config / aside / path.name}.")
    return notes


def _same(one: Path, other: Path) -> bool:
    small = all(path.is_file() and path.stat().st_size <= MAX_FILE_BYTES for path in (one, other))
    return small and one.read_bytes() == other.read_bytes()


def _turn_off(path: Path) -> list[str]:
    with path.open("rb") as file:
        text = read_text(file, MAX_FILE_BYTES)
    before, changed = parse_toml(text), _LINE.sub("# ", text)
    if not (names := [name for name in _OF_ONE_MACHINE if name in before]):
        return []
    if parse_toml(changed) != {name: value for name, value in before.items() if name not in names}:
        raise FileError("A comment would change another setting.")
    write_private(path, changed.encode())
    return [f"These settings were for the other machine, and are now comments: {', '.join(names)}."]
