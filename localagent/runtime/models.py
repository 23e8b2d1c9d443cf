"""Chooses the model for a task."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from localagent.contracts.models import SealedModel
    from localagent.runtime.core import Runtime


def choose_model(runtime: Runtime) -> SealedModel:
    """The model in the settings, else the default, else the best one that this machine can get."""
    if name := runtime.settings.model:
        return runtime.library.get(name).sealed
    if default := runtime.library.default():
        return default.sealed
    from localagent.runtime.first_model import set_up_machine

    return set_up_machine(runtime).sealed
