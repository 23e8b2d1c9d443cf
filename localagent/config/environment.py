"""The environment for the product's own helper processes."""

import os
import re

# The engine, a compiler and a driver read too many variables to list, so secrets are known by their names.
_SECRET = re.compile(
    r"(?:^|_)(?:(?:API)?KEYS?|TOKEN|SECRETS?|PASS(?:WORD|WD|PHRASE)?|CREDENTIALS?|AUTH|HEADERS)(?:_|$)"
    r"|_PROXY$|^(?:OLD)?PWD$|^LOCALAGENT_(?:PRIVATE_GLOBS|MASK_PATTERNS|OTEL_ENDPOINT|MLFLOW_URI)$",
    re.IGNORECASE,
)


def without_secrets() -> dict[str, str]:
    """Also without proxies, whose addresses can hold a password, and the workspace's name."""
    return {name: value for name, value in os.environ.items() if not _SECRET.search(name)}
