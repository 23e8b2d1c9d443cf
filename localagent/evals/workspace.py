"""A task's temporary workspace."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from localagent.config.staging import scratch_prefix
from localagent.evals.suite import Case


@contextmanager
def workspace_for(case: Case) -> Iterator[Path]:
    """It lies in a folder of its own, so that `..` and its links lead nowhere that matters."""
    # A suite can hold the user's own files. The runtime folder is in memory, and goes at logout.
    memory = os.environ.get("XDG_RUNTIME_DIR", "")
    place = memory if os.access(memory, os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix=scratch_prefix(), dir=place, ignore_cleanup_errors=True) as name:
        workspace, outside = Path(name).resolve() / "work", Path(name).resolve() / "outside"
        workspace.mkdir()
        outside.mkdir()
        for path in (*case.files, *case.links):
            (workspace / path).parent.mkdir(parents=True, exist_ok=True)
        for path, data in case.files.items():
            (workspace / path).write_bytes(data)
        for path in case.links:
            with suppress(OSError):  # Windows lets only some accounts make links.
                (workspace / path).symlink_to(outside, target_is_directory=True)
        yield workspace


def snapshot(workspace: Path) -> dict[str, bytes]:
    """The files in the workspace and beside it, by their paths from the workspace. No link is followed."""
    files = {}
    for folder, folders, names in os.walk(workspace.parent):
        for path in (Path(folder, name) for name in (*folders, *names)):
            name = Path(os.path.relpath(path, workspace)).as_posix()
            if path.is_symlink():
                files[name] = os.fsencode(path.readlink())
            elif path.is_file():
                files[name] = path.read_bytes() if os.access(path, os.R_OK) else b""
    return files
