"""Decides whether a planned call may run: by the mode, a rule, or asking."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

from localagent.contracts.messages import Call
from localagent.contracts.protocols import Action, Answer, Approver, Result, Subject, Tool
from localagent.contracts.user import User
from localagent.system.waiting import in_background
from localagent.tools.context import ToolContext
from localagent.tools.toolbox import NotApprovedError

_MODES = {"edit": ("edits", "all"), "command": ("all",)}
_OUTBOUND = ("send", "unsandboxed")
_DECLINED = "The user declined this, so it was not done. Do not try it again."
_UNTRUSTED = "The model has read text that you did not write, and this call can send data out."
_UNSANDBOXED = "This command is unsandboxed: it can reach all your files and the network."
_TOGETHER = "Code queued these changes. A no leaves all of them unmade."
_MOST_ALONE = 5


class Approvals:
    """The toolbox's `Guard`: lets a call run by the mode, a saved rule or the user's answer."""

    def __init__(self, context: ToolContext, approver: Approver | None) -> None:
        self._context, self._settings = context, context.home.settings
        user = context.home.user
        self._person = approver or (UserApprover(user) if user.present else None)
        self._unconfined: set[str] = set()
        self._untrusted_before = True
        self._granted: set[tuple[str, ...]] = set()

    def planning(self, tool: Tool) -> None:
        if self._context.guard and not tool.traits.confined:
            self._unconfined.add(tool.spec.name)
            self._context.guard.unconfined()
        # Even a refusal can quote a file. An outbound call is judged by what came before it.
        self._untrusted_before, self._context.untrusted = self._context.untrusted, True

    async def permit(self, call: Call, action: Action) -> None:
        if action.trusted:
            self._context.untrusted = self._untrusted_before
        action = replace(action, caution=" ".join(filter(None, self._cautions(call, action))))
        if action.caution or not self._needs_no_question(action):
            await self._ask(action)

    async def permit_all(self, actions: Sequence[Action]) -> None:
        """One question for the lot. What needs a person is asked apart, so as not to be lost among them."""
        careful = [action for action in actions if action.caution]
        usual = [action for action in actions if not (action.caution or self._needs_no_question(action))]
        apart = [[action] for action in careful] if len(careful) <= _MOST_ALONE else [careful]
        for group in filter(None, (*apart, usual)):
            await self._ask(_together(group) if len(actions) > 1 else group[0])

    async def _ask(self, action: Action) -> None:
        if self._person is None or (self._settings.approve == "none" and action.effect != "read"):
            raise NotApprovedError(_refusal(action, self._settings.approve))
        answer = await self._person.approve(action)
        if not answer:
            raise NotApprovedError(_DECLINED)
        if answer == "session" and action.lasting_choices:
            self._granted.add(_scope(action))
        elif answer == "always" and action.lasting_choices:
            self._context.rules.add_exact(str(self._context.workspace.root), action.tool, action.subject)

    def _cautions(self, call: Call, action: Action) -> list[str]:
        guard = self._context.guard
        return [
            action.caution,
            _UNSANDBOXED * (action.effect == "unsandboxed" and not self._settings.unsandboxed_shell),
            _UNTRUSTED * (action.effect in _OUTBOUND and self._untrusted_before),
            guard.concern(call, action) if guard and call.name in self._unconfined else "",
        ]

    def _needs_no_question(self, action: Action) -> bool:
        mode = self._settings.approve
        if action.effect == "read" or mode in _MODES.get(action.effect, ()):
            return True
        if mode == "none" or action.notice:
            return False
        return (
            action.effect == "unsandboxed"  # With no caution, its own setting is on.
            or _scope(action) in self._granted
            or self._context.has_rule(action.tool, action.subject, _subject(action))
        )


def _together(actions: Sequence[Action]) -> Action:
    """Only for a question: every change in a line with its warnings, and then every diff."""
    first, notices = actions[0], [action.notice for action in actions if action.notice]
    if len(actions) == 1:
        return replace(first, notice=" ".join([*notices, _TOGETHER]))
    lines = [" ! ".join(filter(None, (action.summary, action.notice, action.caution))) for action in actions]
    diffs = [f"\n@@@ {action.summary}\n{action.preview}" for action in actions if action.preview]
    return Action(
        "edit",
        f"Make these {len(actions):,} changes",
        lambda: Result(""),
        "\n".join([*lines, *diffs]),
        caution=_first([action.caution for action in actions if action.caution]),
        notice=f"{_first(notices)} {_TOGETHER}".lstrip(),
        tool=first.tool,
    )


def _first(warnings: Sequence[str]) -> str:
    more = len(warnings) - 1
    return "".join(warnings[:1]) + f" The list has {more:,} more such warnings, after a ! each." * (more > 0)


def _subject(action: Action) -> Subject:
    return action.rule.subject if action.rule else "path"


def _scope(action: Action) -> tuple[str, ...]:
    """What an approval for the session covers: one tool on one file or host, or else the same call."""
    by_subject = action.effect == "edit" or _subject(action) == "host"
    return action.tool, action.effect, action.subject, "" if by_subject else action.preview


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
class UserApprover:
    user: User

    async def approve(self, action: Action) -> Answer:
        key = await in_background(lambda: self.ask(action))
        return "session" if key == "s" else "always" if key == "a" else bool(key)

    def ask(self, action: Action) -> str:
        """Asks, and offers a long preview in pages, since a terminal keeps only so many lines."""
        options = {"y": "yes", **{answer[0]: meaning for answer, meaning in action.lasting_choices.items()}}
        pages = _pages(action.preview)
        if len(pages) > 1:
            options["v"] = f"view the text above from its start, in {len(pages):,} pages"
        warnings = [text for text in (action.notice, action.caution) if text]
        self.user.tell("\n".join(filter(None, (action.preview, *warnings))))
        while (key := self.user.choose(f"{action.summary}?", options)) == "v":
            for number, page in enumerate(pages, 1):
                self.user.tell(page)
                more = f"Page {number:,} of {len(pages):,}. Show the next?"
                if number == len(pages) or not self.user.confirm(more, default=True):
                    break
            for warning in warnings:
                self.user.tell(warning)
        return key


def _pages(text: str) -> list[str]:
    import shutil

    columns, height = shutil.get_terminal_size()
    height, rows = max(height - 2, 1), []
    for line in text.expandtabs().split("\n"):
        width = max(columns if line.isascii() else columns // 2, 1)  # Some letters take two columns.
        rows += [line[start : start + width] for start in range(0, len(line) or 1, width)]
    return ["\n".join(rows[start : start + height]) for start in range(0, len(rows), height)]
