"""`localagent undo`."""

from pathlib import Path
from typing import Annotated

import typer

from localagent.cli.terminal import JsonFlag, open_runtime, say, say_json, warn


def undo(
    workspace: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where the task ran. Default: the current folder.")
    ] = None,
    session: Annotated[str, typer.Option(metavar="ID", help="Take back this session's last task.")] = "",
    as_json: JsonFlag = False,
) -> None:
    """Take back the last task's changes."""
    from localagent.runtime.undo import undo as take_back

    with open_runtime() as runtime:
        undone = take_back(
            runtime, workspace, session, say_json if as_json else lambda done: say("\n".join(done.lines()))
        )
    if undone.skipped:
        first = undone.skipped[0]
        warn(f"Error: not everything was taken back. {first.name} was left, since {first.reason}.")
        raise typer.Exit(1)
