"""The gate's two questions: may this endpoint be used, and may it have more of the workspace."""

from __future__ import annotations

from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from msgspec.structs import replace

from localagent.agent.waiting import in_background
from localagent.config.sizes import format_size, parse_size
from localagent.contracts.endpoints import Endpoint
from localagent.contracts.errors import WithheldError
from localagent.contracts.user import Departure
from localagent.runtime.gate_tools import Task
from localagent.store.audit import Summary
from localagent.store.endpoints import EndpointTable

if TYPE_CHECKING:
    from localagent.runtime.core import Runtime


class StayLocalError(WithheldError):
    """The user wants no endpoint to get this session, not even one that has consent already."""


def address(endpoint: Endpoint) -> str:
    """The URL without the parts that can hold a credential."""
    url = urlsplit(endpoint.base_url)
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"


class Questions:
    def __init__(self, runtime: Runtime) -> None:
        self._user, self._table = runtime.user, EndpointTable(runtime.store.database)
        self._budget = parse_size(runtime.settings.remote_task_bytes)
        self._declined: set[str] = set()

    def check_consent_is_possible(self, endpoint: Endpoint) -> None:
        if self._consented(endpoint):
            return
        if endpoint.name in self._declined:
            raise WithheldError(f"You declined to send this conversation to {endpoint.name}.")
        if not self._user.present:
            raise WithheldError(
                f"You have not agreed to send anything to {endpoint.name}. Run a task in a terminal to see "
                f"what would be sent, or agree now with `localagent remote consent {endpoint.name}`."
            )

    async def consent(self, endpoint: Endpoint, summary: Summary, body: str) -> None:
        if self._consented(endpoint):
            return
        hidden = ", ".join(f"{count} {kind}" for kind, count in summary.masked.items()) or "nothing"
        place, size = (
            (endpoint.name, endpoint.kind, endpoint.model, summary.url),
            format_size(summary.sent_bytes),
        )
        departure = Departure(*place, summary.reason, body, size, hidden)
        answer = await in_background(lambda: self._user.consent(departure))
        if answer == "local":
            raise StayLocalError("You chose to stay local.")
        if answer != "send":
            self._declined.add(endpoint.name)
            raise WithheldError(f"You declined to send this conversation to {endpoint.name}.")
        # The answer holds for the address that was shown.
        self._table.update(
            endpoint.name,
            lambda now: replace(now, consented=True) if now.base_url == endpoint.base_url else now,
        )

    async def budget(self, task: Task, name: str, more: int) -> None:
        total, allowed = task.sent_bytes.get(name, 0) + more, task.allowed_bytes.get(name, self._budget)
        if total <= allowed:
            return
        problem = (
            f"This task would send {name} {format_size(total)} from the workspace, "
            f"and its budget is {format_size(allowed)}."
        )
        question = f"Send it, and up to {format_size(self._budget)} more?"
        if name in task.over_budget or not self._user.present or not await self._ask(problem, question):
            task.over_budget.add(name)
            raise WithheldError(f"{problem} Raise remote_task_bytes to allow more.")
        task.allowed_bytes[name] = total + self._budget

    def _consented(self, endpoint: Endpoint) -> bool:
        """The caller's copy of the endpoint may be older than the user's answer."""
        now = endpoint if endpoint.consented else self._table.find(endpoint.name)
        return bool(now and now.consented and now.base_url == endpoint.base_url)

    async def _ask(self, text: str, question: str) -> bool:
        def dialog() -> bool:
            self._user.tell(text)
            return self._user.confirm(question)

        return await in_background(dialog)
