"""Paths as people type, paste and drop them."""

import os
from pathlib import Path


def typed_path(text: str, workspace: Path) -> Path:
    """File managers put quotes around a path that is copied or dropped."""
    # Path.expanduser raises for an unknown user.
    return workspace / os.path.expanduser(text.strip().strip("\"'"))  # noqa: PTH111
