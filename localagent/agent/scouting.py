"""Looks at files on a small model's behalf, since it would guess which one to open and believe its guess."""

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from localagent.agent.cues import Cues
from localagent.agent.toolbox import Outcome
from localagent.contracts.messages import Call

Kind = Literal["table", "text", "large"]


@dataclass(frozen=True)
class Scout:
    files: Mapping[str, Kind] = field(default_factory=dict)
    named: Sequence[str] = ()
    """The files that the task names."""
    peek: Callable[[Call], Awaitable[Outcome]] | None = None
    """Runs a read that nobody is shown. None where a search might take long."""

    async def first_calls(self, cues: Cues) -> list[Call]:
        """A task that is about none of the files gets no call, so conversation stays as it is."""
        if self.named:
            return [reading(name) for name in self.named if self.files[name] != "large"]
        if cues.change or not self.peek or not cues.keywords:
            return []
        found = await self.peek(searching(cues))
        lines = [line for line in found.content.splitlines() if not line.startswith("[")]
        best = next((name for line in lines for name in self.files if line.startswith(name)), None)
        if not found.ok or not best or not cues.found_in("\n".join(lines)):
            return []
        if not cues.sums or self.files[best] == "text":
            return [searching(cues)]
        # A few matching rows invite the model to count or add them, and miss the rest.
        return [reading(best)] if self.files[best] == "table" else []


def reading(path: str) -> Call:
    return _call("read_file", path=path)


def searching(cues: Cues) -> Call:
    return _call("search", text=" ".join(cues.keywords[:8]))


def _call(name: str, **arguments: str) -> Call:
    return Call(f"call_{os.urandom(6).hex()}", name, dict(arguments))
