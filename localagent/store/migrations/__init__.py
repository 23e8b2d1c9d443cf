"""The schema. A file's `user_version` counts the migrations that it has had, so only add to the end."""

from pathlib import Path

MIGRATIONS = tuple(path.read_text("utf-8") for path in sorted(Path(__file__).parent.glob("*.sql")))
