"""The parts of this machine on which a model is placed, each opened on first use."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING

from localagent.home import Home

if TYPE_CHECKING:
    from localagent.contracts.models import SealedModel
    from localagent.engine.daemon.client import EngineClient
    from localagent.hardware.machine import Hardware
    from localagent.models.library import Library
    from localagent.privacy.gate import Gate
    from localagent.routing.flights import Flights


class Host(Home, ABC):
    """A home with its models, engine process and hardware: what routing and onboarding need of `Runtime`."""

    @cached_property
    def library(self) -> Library:
        from localagent.models.library import open_library

        return open_library(self)

    @cached_property
    def resident(self) -> EngineClient:
        from localagent.engine.daemon.client import EngineClient

        client = EngineClient(self.folders.engine, self.settings.keep_alive, self.user.tell)
        self.cleanup.callback(client.close)
        return client

    @cached_property
    def flights(self) -> Flights:
        from localagent.routing.flights import Flights

        return Flights()

    @cached_property
    def hardware(self) -> Hardware:
        from localagent.hardware.machine import Hardware

        return Hardware()

    @abstractmethod
    def open_gate(self, saved_home: Home | None = None) -> Gate:
        """The privacy gate for one conversation. See `Gate` for `saved_home`."""

    @abstractmethod
    def check_model(self, model: SealedModel) -> None:
        """Load `model` and generate a token, or raise the reason why that cannot be done."""
