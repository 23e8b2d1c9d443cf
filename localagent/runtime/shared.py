"""A runtime for a front end that has several threads."""

from __future__ import annotations

import threading
from functools import cached_property
from typing import TYPE_CHECKING

from localagent.config.settings import Settings
from localagent.contracts.user import User
from localagent.runtime.core import Runtime

if TYPE_CHECKING:
    from localagent.engines.resident.client import EngineClient
    from localagent.store.history import Store
    from localagent.vault.vault import Vault


class SharedRuntime(Runtime):
    """Opens each part once, so that two threads never both ask for the passphrase."""

    def __init__(self, settings: Settings, user: User) -> None:
        super().__init__(settings, user)
        self._unlocking, self._connecting = threading.RLock(), threading.Lock()

    @cached_property
    def vault(self) -> Vault:
        with self._unlocking:
            return super().vault

    @cached_property
    def store(self) -> Store:
        with self._unlocking:
            return super().store

    @cached_property
    def resident(self) -> EngineClient:
        with self._connecting:
            return super().resident
