"""Decides whether a planned call may run: by the mode, a rule, or asking."""

from __future__ import annotations

import shlex
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from localagent.agent.toolbox import NotApprovedError
from localagent.agent.waiting import in_background
from localagent.contracts.messages import Call
from localagent.contracts.protocols import Action, Answer, Approver, Confined, Tool
from localagent.contracts.user import User

if TYPE_CHECKING:
    from localagent.runtime.desk import Desk
    from localagent.store.rules import RuleTable

_MODES = {"edit": ("edits", "all"), "command": ("all",)}
_OUTBOUND = ("send", "unsandboxed")
_DECLINED = "The user declined this, so it was not done. Do not try it again."
_UNTRUSTED = "The model has read text that you did not write, and this call can send data out."
_UNSANDBOXED = "This command is unsandboxed: it can reach all your files and the network."


class Approvals:
    """The toolbox's `Guard`."""

    def __init__(self, desk: Desk, approver: Approver | None) -> None:
        self._desk, self._settings = desk, desk.runtime.settings
        user = desk.runtime.user
        self._person = approver or (_Asking(user) if user.present else None)
        self._unconfined: set[str] = set()
        self._untrusted_before = True
        self._granted: set[tuple[str, str]] = set()

    def planning(self, tool: Tool) -> None:
        if self._desk.guard and not isinstance(tool, Confined):
            self._unconfined.add(tool.spec.name)
            self._desk.guard.unconfined()
        # Even a refusal can quote a file. An outbound call is judged by what came before it.
        self._untrusted_before, self._desk.untrusted = self._desk.untrusted, True

    async def permit(self, call: Call, action: Action) -> None:
        if action.trusted:
            self._desk.untrusted = self._untrusted_before
        action = replace(action, caution=" ".join(filter(None, self._cautions(call, action))))
        if not action.caution and self._standing(action):
            return
        if self._person is None or (self._settings.approve == "none" and action.effect != "read"):
            raise NotApprovedError(_refusal(action, self._settings.approve))
        answer = await self._person.approve(action)
        if not answer:
            raise NotApprovedError(_DECLINED)
        if answer == "session" and not action.caution:
            self._granted.add(_scope(action))
        elif answer == "always" and not action.caution:
            self._rules.add_exact(str(self._desk.workspace.root), action.tool, action.subject)

    def _cautions(self, call: Call, action: Action) -> list[str]:
        guard = self._desk.guard
        return [
            action.caution,
            _UNSANDBOXED * (action.effect == "unsandboxed" and not self._settings.unsandboxed_shell),
            _UNTRUSTED * (action.effect in _OUTBOUND and self._untrusted_before),
            guard.concern(call, action) if guard and call.name in self._unconfined else "",
        ]

    def _standing(self, action: Action) -> bool:
        mode = self._settings.approve
        if action.effect == "read" or mode in _MODES.get(action.effect, ()):
            return True
        if mode == "none":
            return False
        return (
            action.effect == "unsandboxed"  # With no caution, its own setting is on.
            or _scope(action) in self._granted
            or self._ruled(action)
        )

    def _ruled(self, action: Action) -> bool:
        # With no history there is no rule, and no reason to open the vault.
        runtime = self._desk.runtime
        return runtime.folders.database.exists() and self._rules.allows(
            str(self._desk.workspace.root), action.tool, action.subject
        )

    @cached_property
    def _rules(self) -> RuleTable:
        from localagent.store.rules import RuleTable

        return RuleTable(self._desk.runtime.store.database)


def _scope(action: Action) -> tuple[str, str]:
    """What an approval for the session covers: a tool in the workspace, or one place outside it."""
    return action.tool, action.subject if action.effect == "send" else ""


def lasting_choices(action: Action) -> dict[str, str]:
    """What the answers `session` and `always` would allow. Empty where neither is on offer."""
    if action.caution:
        return {}
    tool, subject = _scope(action)
    return {
        "session": f"{f'{tool} to {subject}' if subject else f'any {tool}'} in this session",
        "always": f"always this {tool} in this workspace",
    }


def _refusal(action: Action, mode: str) -> str:
    if action.caution:
        how = "run it again with --approve ask" if mode == "none" else "run it again at a terminal"
        return f"Not run. {action.caution} It needs the user's approval. Tell the user to {how}."
    if action.effect == "send":
        return (
            f"Not run: {action.subject} is not approved. Tell the user to run it again at a terminal, "
            f"or to use `localagent rules add {action.tool} {shlex.quote(action.subject)}`."
        )
    what, mode = ("changes", "edits") if action.effect == "edit" else ("commands", "all")
    return (
        f"Nothing was changed: {what} are not approved in this run. "
        f"Tell the user to run it again with --approve {mode}."
    )


@dataclass(frozen=True)
class _Asking:
    user: User

    async def approve(self, action: Action) -> Answer:
        self.user.tell("\n".join(filter(None, (action.preview, action.caution))))
        lasting = lasting_choices(action)
        options = {"y": "yes", **{answer[0]: meaning for answer, meaning in lasting.items()}}
        key = await in_background(lambda: self.user.choose(f"{action.summary}?", options))
        return "session" if key == "s" else "always" if key == "a" else bool(key)
