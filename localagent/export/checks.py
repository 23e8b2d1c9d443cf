"""What both exports check before anything is sent."""

import re

from localagent.contracts.errors import UsageError
from localagent.net.addresses import check_base_url


def checked_url(url: str, setting: str, example: str) -> str:
    try:
        check_base_url(url, allow_http=True)
    except UsageError:
        raise UsageError(
            f"The setting {setting} must be an http:// or https:// address like {example}, "
            "with no user name, password, ? or #. Change it."
        ) from None
    return url.rstrip("/")


def checked_header(name: str, value: str, variable: str) -> tuple[str, str]:
    """The HTTP library's own refusal would quote the value, which is a secret."""
    name, value = name.strip(), value.strip()
    if not (re.fullmatch(r"[\w-]+", name, re.ASCII) and re.fullmatch(r"[ -~]+", value)):
        raise UsageError(f"{variable} does not make a valid HTTP header. Correct it.")
    return name.lower(), value


def model_label(model: str) -> str:
    """Some servers call a model by its file's path, which can hold a user's name."""
    if re.match(r"[/~.]|\w:/", model) or "\\" in model or model.lower().endswith(".gguf"):
        return re.sub(r"(?i)\.gguf$", "", re.split(r"[/\\]", model.rstrip("/\\"))[-1])
    return model
