"""Where the product keeps its files."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from localagent.config.environment import unquoted
from localagent.contracts.errors import UsageError

EMBEDDING_ENGINE = "embedding"
"""Inside the engine's folder, that of a second engine, which runs embedding models on the CPU."""


@dataclass(frozen=True)
class Folders:
    config: Path
    data: Path
    models: Path
    cache: Path
    keys: Path
    """For a key file. It ignores LOCALAGENT_HOME, so that a copy of that folder never holds its own key."""

    @property
    def settings_file(self) -> Path:
        return self.config / "settings.toml"

    @property
    def database(self) -> Path:
        return self.data / "history.db"

    @property
    def engine(self) -> Path:
        """The resident engine's address, lock and log."""
        return self.data / "engine"

    @property
    def jobs_locked(self) -> Path:
        """An empty file, from the first tick that could not open the vault until one can."""
        return self.data / "jobs" / "locked"

    @property
    def prompt_caches(self) -> Path:
        return self.cache / "prompts"

    @property
    def table_caches(self) -> Path:
        return self.cache / "tables"

    @property
    def builds(self) -> Path:
        """The installed builds of llama.cpp."""
        return self.data / "builds"

    @property
    def build_anchors(self) -> Path:
        """Holds a file named for the hash of each installed build's record."""
        return self.keys / "builds"

    @property
    def staging_places(self) -> set[Path]:
        """The fixed folders in which the product stages files."""
        return {
            *self.all,
            self.engine,
            self.engine / EMBEDDING_ENGINE,
            self.prompt_caches,
            self.table_caches,
            self.builds,
            self.build_anchors,
        }

    @property
    def all(self) -> tuple[Path, ...]:
        return (self.config, self.data, self.models, self.cache, self.keys)


def find_folders(models_dir: str = "") -> Folders:
    platform = platformdirs.PlatformDirs("localagent", appauthor=False)
    if home := unquoted(os.environ.get("LOCALAGENT_HOME", "")):
        config = data = _absolute(home, "LOCALAGENT_HOME")
        cache = data / "cache"
    else:
        config, data, cache = platform.user_config_path, platform.user_data_path, platform.user_cache_path
    keys = platformdirs.user_config_path("localagent-keys", appauthor=False)
    models = _absolute(models_dir, "models_dir") if models_dir else data / "models"
    return Folders(config, data, models, cache, keys)


def _absolute(path: str, source: str) -> Path:
    with suppress(RuntimeError, ValueError):  # ~name, where there is no such user.
        if "\0" not in path:
            return Path(path).expanduser().absolute()
    raise UsageError(f"{source} cannot be {path[:80]!r}, which names no folder. Give the folder's full path.")
