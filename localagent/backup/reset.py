"""Resets the vault by setting its files aside. Only the cache of parsed tables is deleted."""

import shutil
from contextlib import closing, suppress
from pathlib import Path

from localagent.config import timer
from localagent.config.folders import Folders
from localagent.contracts.errors import LocalAgentError
from localagent.contracts.user import User
from localagent.engine.daemon.client import stop_engine
from localagent.remote.manage import marker
from localagent.store.live import without_tasks
from localagent.vault import holders
from localagent.vault.contents import Keys, set_aside
from localagent.vault.unlock_methods import UnlockMethods
from localagent.vault.vault import unlock

_RESET = "reset the vault"


def keys_at_hand(folders: Folders) -> Keys | None:
    """The vault's keys if it opens unasked, which tell its models from another vault's."""
    with suppress(LocalAgentError), closing(unlock(UnlockMethods(folders, User()))) as vault:
        return vault.keys
    return None


def reset_vault(folders: Folders, keys: Keys | None, user: User | None = None) -> list[Path]:
    """Set the vault aside, and return the folders that now hold its files."""
    with without_tasks(folders, _RESET), holders.alone(folders.data, _RESET, holders.WAIT_SECONDS):
        # A resident engine holds the old keys, and would go on writing caches under them.
        stop_engine(folders.engine)
        moved = set_aside(folders, keys)
        shutil.rmtree(folders.table_caches, ignore_errors=True)
        for hint in (marker(folders), folders.jobs_locked):
            hint.unlink(missing_ok=True)
    timer.remove(folders, (user or User()).warn)
    return moved
