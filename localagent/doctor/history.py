"""The check of the history, and its repair."""

import os
import shutil
from contextlib import closing
from itertools import count
from pathlib import Path

from msgspec import Struct

from localagent.config.files import (
    create_private,
    patiently,
    private_folder,
    staging_path,
    sweep,
    sync_folder,
)
from localagent.config.folders import Folders
from localagent.contracts.errors import StoreError, VaultError
from localagent.contracts.user import User
from localagent.doctor.findings import Finding
from localagent.doctor.salvage import copy_readable
from localagent.store.live import without_tasks
from localagent.store.salvage.pages import REMEDY, Pages, find_damage, find_disorder, log_path
from localagent.store.salvage.wal import write_log
from localagent.vault import holders
from localagent.vault.record import current_record
from localagent.vault.unlock_methods import UnlockMethods
from localagent.vault.vault import unlock

SECONDS = 300
_KEPT = "damaged-history"
_DOING = "repair the history"


class Table(Struct, frozen=True):
    name: str
    saved: int
    lost: int
    uncertain: bool
    """More may be lost, or be as it was before its last change."""


class Repair(Struct, frozen=True):
    damage: str
    kept: str
    """The folder that now holds the damaged files."""
    corrected_pages: int
    tables: list[Table]
    notes: list[str]


def check_history(folders: Folders) -> list[Finding]:
    if not folders.database.exists():
        return [Finding("history", "ok", "There is none yet.")]
    try:
        vault = unlock(UnlockMethods(folders, User()))
    except VaultError:
        remedy = (
            "Run `localagent doctor --repair`, which can ask for a passphrase and leaves a whole one alone."
        )
        return [Finding("history", "unknown", "It is in the vault, which is closed.", remedy)]
    with closing(vault):
        damage = _damage(folders.database, vault.key("history"))
    if damage:
        return [Finding("history", "failed", f"{folders.database} is damaged: {damage}.", REMEDY)]
    if kept := sorted(folders.data.glob(f"{_KEPT}-*")):
        summary = f"Every page is whole. A damaged one is still kept in {', '.join(map(str, kept))}."
        return [Finding("history", "warning", summary, "Delete that when you no longer need it.")]
    return [Finding("history", "ok", "Every page is whole.")]


def repair_history(folders: Folders, user: User) -> Repair | None:
    """Replaces a damaged history with what can be read of it. None where it is whole."""
    if not (path := folders.database).exists():
        return None
    with closing(unlock(UnlockMethods(folders, user))) as vault:
        if not _damage(path, key := vault.key("history")):
            return None
    scratch = staging_path(folders.data)
    with without_tasks(folders, _DOING), holders.alone(folders.data, _DOING, holders.WAIT_SECONDS):
        # A rotation or another repair may have been first.
        current_record(folders.data, vault.root)
        if not (damage := _damage(path, key)):
            return None
        sweep(folders.data)  # A repair that was killed has left as much as this one needs.
        try:
            with Pages(path, key, correct=True) as pages:
                salvage = copy_readable(pages, private_folder(scratch) / path.name, key)
            kept = _swap(path, scratch / path.name)
        except OSError as error:
            raise StoreError(
                f"Cannot {_DOING}: {error}. It needs up to twice as much free space as {path} takes, and no "
                "other program may have that file open."
            ) from error
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    tables = [Table(name, one.saved, one.lost, one.uncertain) for name, one in salvage.tables.items()]
    return Repair(damage, str(kept), pages.corrections, tables, salvage.notes)


def _damage(path: Path, key: bytes) -> str:
    return find_damage(path, key) or find_disorder(path, key)


def _swap(path: Path, new: Path) -> Path:
    """Puts `new` in place. After each step, the file and its log together are the old history or the new.

    The old file without its log would pass for a history that lacks the latest changes. So that log first
    gives way to one that holds all of the new history.
    """
    log, new_log = log_path(path), new.with_name("log")
    if logged := log.exists() and log.stat().st_size:
        with new.open("rb") as pages, create_private(new_log) as file:
            write_log(pages, file)
            file.flush()
            os.fsync(file.fileno())
    names = (path.with_name(f"{_KEPT}-{number}") for number in count(1))
    kept = private_folder(next(name for name in names if not name.exists()))
    with new.open("r+b") as file:
        os.fsync(file.fileno())
    for old in filter(Path.exists, (path, log)):
        try:
            os.link(old, kept / old.name)
        except OSError:  # Not every file system has links.
            shutil.copy(old, kept / old.name)
    sync_folder(kept)
    patiently(lambda: path.with_name(f"{path.name}-shm").unlink(missing_ok=True))
    if logged:
        patiently(lambda: new_log.replace(log))
        sync_folder(path.parent)
    patiently(lambda: new.replace(path))
    sync_folder(path.parent)
    patiently(lambda: log.unlink(missing_ok=True))
    return kept
