"""Recognises valid calls whose content would ruin a file."""

import json
import re
from pathlib import Path

from localagent.contracts.errors import ToolError

_NOT_TEXT = {
    **dict.fromkeys((".docx", ".pptx", ".odt", ".odp", ".pdf"), ".md"),
    **dict.fromkeys((".xlsx", ".xlsm", ".ods"), ".csv"),
}
_PART = (
    r"(?:code|content|file|text|lines?|document|config\w*|settings|functions?|methods?|rows?|data|entries)"
)
_OMISSION = re.compile(
    rf"\b(?:rest|remainder) of\b.{{0,30}}\b{_PART}\b"
    rf"|\b(?:rest|remaining|existing|other|previous|original|everything else)\b.{{0,40}}"
    r"\b(?:unchanged|the same|as before|as is|omitted|goes? here)\b"
    rf"|(?:\.\.\.|…).{{0,20}}\b(?:remaining|existing|previous|original|unchanged|same as before)\b",
    re.IGNORECASE,
)
_ASIDE = re.compile(r"\s*(?:#|//|/\*|<!--|--|;|\.\.\.|…|[\[(<{])|\W*(?:the )?rest\b.{0,50}$", re.IGNORECASE)
_LARGE_LINES, _LARGE_CHARACTERS = 20, 2000


def check_name(name: str) -> None:
    path = Path(name)
    if instead := _NOT_TEXT.get(path.suffix.lower()):
        raise ToolError(
            f"Tools write only plain text, which a {path.suffix} file is not. "
            f"Write {path.with_suffix(instead).as_posix()} instead, and tell the user."
        )


def check_placeholder(old: str, new: str) -> None:
    """`new` takes the place of `old`."""
    had = set(old.split("\n"))
    lines = new.split("\n")
    if not had - {"", *lines}:
        return
    for line in lines:
        if len(line) < 200 and line not in had and _ASIDE.match(line) and _OMISSION.search(line):
            raise ToolError(
                f'Nothing was saved: "{line.strip()}" would replace the text that it stands for. '
                "Use edit_file with only the lines that change."
            )


def shrinks(old: str, new: str) -> bool:
    large = old.count("\n") >= _LARGE_LINES or len(old) >= _LARGE_CHARACTERS
    return large and len(new) * 2 < len(old)


def syntax_fault(name: str, text: str) -> str:
    """Such as `not valid JSON: ...`. Empty for a valid file, or one of another kind."""
    kind = Path(name).suffix[1:].upper()
    try:
        if kind == "JSON":
            json.loads(text, parse_int=str)
        elif kind == "TOML":
            import tomllib

            tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        return f"not valid {kind}: {error}"
    return ""
