"""Saves an answer, the conversation or a stored session as a file."""

from __future__ import annotations

import asyncio
import os
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count, groupby
from pathlib import Path
from typing import Any

from localagent.agent.replay import Shown, Typed, Withdrawn, past
from localagent.contracts.errors import LocalAgentError, ToolError, UsageError
from localagent.contracts.events import Done, Reasoning, Route, Step, Text, ToolCall, ToolResult
from localagent.contracts.text import encodable
from localagent.documents.editing.guards import check_closed
from localagent.documents.writing import markdown
from localagent.documents.writing.blocks import Picture
from localagent.documents.writing.word import new_document
from localagent.history import sessions
from localagent.history.store import Session
from localagent.runtime import Runtime
from localagent.tui.base import HostApp
from localagent.tui.dialogs import Prompt
from localagent.tui.entries import Answer, Entry, Note, Receipt, Task, Withdrawal
from localagent.tui.look import short_path, typed_path
from localagent.tui.questions import Choice, Choose, Confirm
from localagent.tui.receipts import plain_lines
from localagent.tui.session import ChatSession, ChatView
from localagent.tui.steps import Card, Steps
from localagent.tui.wording import explained
from localagent.workspace import disk
from localagent.workspace.spelling import fits_windows
from localagent.workspace.workspace import Workspace

_TITLE = "Save"
_ENDINGS = "End it in .docx for Word, or .md for Markdown."
_FORMAT = "As which kind of file? It is not encrypted. JSON is for other programs."
_SUFFIXES = {"w": ".docx", "m": ".md", "j": ".json"}
_CODE = r"^ {0,3}(?P<fence>`{3,}|~{3,})[^`\n]*\n.*?(?:^ {0,3}(?P=fence)|\Z)|(?<![\\`])`[^`\n]+`(?!`)"
_FETCHES = re.compile(rf"(?P<code>{_CODE})|!+(?=\[)|<(?!br ?/?>|https?:)(?=[a-z!?])", re.I | re.M | re.S)
_MARKS = re.compile(r"([\\`*_\[\]<>|#&~])")


async def save(chat: ChatView, session: ChatSession) -> None:
    app, ask = chat.app, chat.app.push_screen_wait
    choices = [Choice("a", "The last answer"), Choice("c", "The conversation"), Choice("n", "Cancel")]
    if (what := await ask(Choose("What should be saved?", choices, title=_TITLE))) not in ("a", "c"):
        return
    log = chat.transcript
    text = _inert(log.last_answer().strip()) if what == "a" else _conversation(log.entries)
    stem = "answer" if what == "a" else "conversation"

    async def write(path: Path, replacing: bool) -> None:
        def work(runtime: Runtime) -> None:
            _write(path, _document(path, text), replacing)
            _pass_on_privacy(runtime, app.runtime, session.files().root, session.thread.session_id, path)

        await session.between_tasks(work)

    if path := await _saved_as(app, stem, ".docx", (".docx", ".md"), write):
        chat.add(Note(f"Saved {short_path(path)}."))


async def export(app: HostApp, session: Session) -> None:
    """A stored session."""
    choices = [Choice("w", "Word"), Choice("m", "Markdown"), Choice("j", "JSON"), Choice("n", "Cancel")]
    if not (suffix := _SUFFIXES.get(await app.push_screen_wait(Choose(_FORMAT, choices, title=_TITLE)))):
        return

    def write(path: Path, replacing: bool) -> None:
        runtime = app.runtime
        if suffix == ".json":
            data = sessions.as_json(runtime.store, session.id).encode()
        else:
            events = past(runtime.store, session).events
            data = _document(path, _conversation(_entries(events)))
        _write(path, data, replacing)
        _pass_on_privacy(runtime, runtime, Path(session.workspace), session.id, path)

    stem = f"conversation {session.date}"
    if path := await _saved_as(app, stem, suffix, (suffix,), lambda *args: asyncio.to_thread(write, *args)):
        app.notify(f"Saved {short_path(path)}.")


async def _saved_as(
    app: HostApp,
    stem: str,
    suffix: str,
    allowed: Sequence[str],
    write: Callable[[Path, bool], Awaitable[None]],
) -> Path | None:
    """Ask for a name until the file is written. `write` is told whether it replaces one."""
    ask, problem = app.push_screen_wait, ""
    names = (f"{stem}{f' {number}' * (number > 1)}{suffix}" for number in count(1))
    typed: str | None = next(name for name in names if not os.path.lexists(app.workspace / name))
    question = f"Under which name? {_ENDINGS * (len(allowed) > 1)}"
    while typed := await ask(Prompt(question, typed or "", title=_TITLE, detail=problem)):
        path, problem = typed_path(typed, app.workspace), ""
        try:
            _check(Workspace(app.workspace, app.runtime.folders.all), path, allowed)
            sure = Confirm(f"{short_path(path)} exists. Replace it for good?", title=_TITLE, yes="Replace")
            if (replacing := os.path.lexists(path)) and not await ask(sure):
                continue
            await write(path, replacing)
        except (LocalAgentError, OSError, ValueError) as error:
            problem = str(error) if isinstance(error, ValueError) else explained(error)
        else:
            return path
    return None


def _check(workspace: Workspace, path: Path, allowed: Sequence[str]) -> None:
    if path.suffix.lower() not in allowed:
        raise UsageError(f"The name must end in {' or '.join(allowed)}.")
    if os.name == "nt" and not fits_windows(path.name):
        raise UsageError(f"{path.name} is not a valid name on Windows.")
    if not path.parent.is_dir():
        raise UsageError(f"There is no folder {short_path(path.parent)}.")
    if path.is_dir():
        raise UsageError(f"{path.name} is a folder.")
    if path in workspace.private or path.resolve() in workspace.private:
        raise UsageError("That is a protected place. Choose another folder.")


def _document(path: Path, text: str) -> bytes:
    word = path.suffix.lower() == ".docx"
    return new_document(markdown.parse(text, _no_picture)) if word else f"{encodable(text)}\n".encode()


def _write(path: Path, data: bytes, replacing: bool) -> None:
    path = path.resolve()
    if replacing:
        check_closed(path, path.name)
    else:
        # One that has appeared since the question is left as it is. JSON has all that the tools returned.
        path.touch(0o600 if path.suffix.lower() == ".json" else 0o666, exist_ok=False)
    try:
        disk.save(path, data)
    except OSError:
        with suppress(OSError):
            if not replacing:
                path.unlink()
        raise


def _pass_on_privacy(runtime: Runtime, saved: Runtime, root: Path, session: str, path: Path) -> None:
    """What comes from a private file stays private, as it would if a tool had written it."""
    runtime.open_gate(saved).guard(root, lambda: session).wrote([path.resolve()])


def _no_picture(name: str) -> Picture:
    raise ToolError("The text names a picture, which cannot go into a Word file. Save it as .md.")


def _entries(events: Iterable[Shown]) -> Iterator[Entry]:
    said = (event for event in events if not isinstance(event, Route | Step | Reasoning))
    for is_calls, run in groupby(said, lambda event: isinstance(event, ToolCall | ToolResult)):
        parts: list[Any] = list(run)
        if is_calls:  # Each call has its result right after it.
            yield Steps(parts=list(map(Card, parts[::2], parts[1::2])))
            continue
        for event in parts:
            match event:
                case Typed(text):
                    yield Task(text)
                case Text(text):
                    yield Answer(text)
                case Withdrawn():
                    yield Withdrawal()
                case Done():
                    yield Receipt(done=event)


def _conversation(entries: Iterable[Entry]) -> str:
    return "\n\n".join(filter(None, _paragraphs(entries)))


def _paragraphs(entries: Iterable[Entry]) -> Iterator[str]:
    for entry in entries:
        match entry:
            case Task(text):
                yield "## You\n\n" + "  \n".join(f"> {_escaped(line)}" for line in text.strip().split("\n"))
            case Steps():
                yield f"*{_escaped(entry.summary()[1])}*"
            case Answer(text):
                yield _inert(text.strip())
            case Withdrawal():
                yield "*The attempt above was withdrawn.*"
            case Receipt(done=done):
                yield "\n".join(f"- {_escaped(line.text)}" for line in plain_lines(done))


def _escaped(text: str) -> str:
    return _MARKS.sub(r"\\\1", text)


def _inert(answer: str) -> str:
    """With pictures as links and HTML as text, since a viewer would fetch what they name."""
    return _FETCHES.sub(lambda found: found["code"] or "&lt;" * (found[0] == "<"), answer)
