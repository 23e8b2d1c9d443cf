"""What the menu entry runs."""

import os
import sys
from contextlib import suppress
from pathlib import Path


def workspace() -> Path:
    """Not the home folder, all of which the agent could read, nor Documents, which is often synced."""
    return Path.home() / "localagent-workspace"


def main() -> None:
    from localagent import cli

    try:
        workspace().mkdir(exist_ok=True)
        os.chdir(workspace())
        cli.main()
    except OSError as error:
        print(f"Error: cannot open the workspace: {error}. Move that file away.", file=sys.stderr)
        _hold_window(1)
    except SystemExit as end:
        if end.code not in (None, 0, 130):
            _hold_window(end.code)


def _hold_window(code: str | int | None) -> None:
    """The window closes with the program, and would take the message with it."""
    if sys.stdin and sys.stdin.isatty():
        with suppress(EOFError, KeyboardInterrupt):
            input("Press Enter to close this window.")
    sys.exit(code)


if __name__ == "__main__":
    main()
