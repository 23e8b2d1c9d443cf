"""`localagent app`, which is also what `localagent` alone does."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from localagent.contracts.errors import UsageError
from localagent.system.streams import is_terminal


def has_terminal() -> bool:
    """One that the app can draw on."""
    return os.environ.get("TERM") != "dumb" and all(map(is_terminal, (sys.stdin, sys.stdout, sys.stderr)))


def open_app(
    workspace: Annotated[Path | None, Option(help="The folder to work in. Default: the current one.")] = None,
    model: Annotated[str | None, Option(help="An installed model.")] = None,
    session: Annotated[str, Option(help="Go on with this session.")] = "",
    latest: Annotated[bool, Option("--continue", help="Go on with the workspace's last session.")] = False,
    local: Annotated[bool, Option("--local", help="Never leave this machine.")] = False,
    private: Annotated[bool, Option("--private", help="Store nothing, and stay on this machine.")] = False,
    approve: Annotated[
        str | None, Option(metavar="ask|none|edits|all", help="What may change files without a question.")
    ] = None,
) -> None:
    """Open the app. `localagent` alone does the same."""
    if session and latest:
        raise UsageError("--session and --continue each name a session. Give one of them.")
    if private and (session or latest):
        raise UsageError("A private session is always a new one. Leave out --private, or the session.")
    if workspace and not workspace.is_dir():
        raise UsageError(f"The workspace {workspace} is not a folder. Name one that exists with --workspace.")

    from localagent.config.settings import load_settings

    settings = load_settings(model=model, approve=approve)
    if not has_terminal():
        raise UsageError("The app needs a terminal. In a script, use `localagent run TASK`.")

    from localagent.tui.app import Start, make_app
    from localagent.tui.launch import launch

    raise typer.Exit(launch(make_app(settings, Start(workspace, session, latest, local, private))))
