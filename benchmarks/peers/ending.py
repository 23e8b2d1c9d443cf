"""Ends a contest's command with its exit code, or with the cause of its failure."""

import sys
from collections.abc import Callable

from localagent.cli.terminal import warn
from localagent.contracts.errors import LocalAgentError
from tests.support import downloads


def exit_with(main: Callable[[], int]) -> None:
    try:
        sys.exit(main())
    except (LocalAgentError, downloads.UnreachableError) as error:
        warn(f"Error: {error}")
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
