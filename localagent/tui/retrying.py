"""Tries an edited task again, once the user has said what happens to the changes of the first attempt."""

from __future__ import annotations

from localagent.contracts.errors import LocalAgentError
from localagent.tui.entries import Note, Withdrawal
from localagent.tui.questions import Choice, Choose, Confirm
from localagent.tui.session import ChatSession, ChatView
from localagent.workspace.undo.undo import NothingToUndoError

_TITLE = "Try again"
_EARLIER = (
    "The last task ran before this session was opened, so any change that it made stays. "
    "To take changes back first, cancel and press F9."
)


async def try_again(chat: ChatView, session: ChatSession, task: str) -> None:
    replaced, session.editing = session.editing, ""
    try:
        outcome = await _settle_changes(chat, session)
    except (LocalAgentError, OSError) as error:
        chat.app.show_error(error)
        outcome = None
    if outcome is None:
        session.editing = replaced
        chat.return_to_composer(task)
    else:
        chat.add(Withdrawal(outcome))
        session.submit(task, replacing=replaced)
    chat.show_state()


async def _settle_changes(chat: ChatView, session: ChatSession) -> str | None:
    """Says what became of them. None where the task is not to be tried yet."""
    last, ask = session.thread.last_task, chat.app.push_screen_wait
    try:
        planned = await session.undo(dry_run=True, task=last)
    except NothingToUndoError:
        return "It has no changes to take back."
    if not last:
        agreed = await ask(Confirm(_EARLIER, title=_TITLE, yes=_TITLE, no="Cancel"))
        return "Files stay as they are." if agreed else None
    choices = [Choice("y", "Take them back"), Choice("k", "Keep them"), Choice("n", "Cancel")]
    question = "The last task changed files. Take its changes back first?"
    answer = await ask(Choose(question, choices, title=_TITLE, detail="\n".join(planned.lines())))
    if answer != "y":
        return "Its changes are kept." if answer == "k" else None
    undone = await session.undo(task=last)
    chat.add(Note("\n".join(undone.lines()), "warning" if undone.skipped else "plain"))
    return None if undone.skipped else "Its changes were taken back."
