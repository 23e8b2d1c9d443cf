"""Settings. Flags win over LOCALAGENT_ variables, and variables over the TOML file."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from localagent.config.encodings import likely_encoding
from localagent.config.folders import Folders, find_folders
from localagent.config.sizes import parse_size
from localagent.config.syntax import PathText, lost_backslash, parse_toml
from localagent.config.userfiles import load, misnamed
from localagent.contracts.errors import UsageError
from localagent.contracts.names import did_you_mean, what_is_right

Approval = Literal["ask", "none", "edits", "all"]
Size = str | Annotated[int, Meta(ge=0)]
_LISTS = ("private_globs", "mask_patterns", "web_private_hosts")
MAX_FILE_BYTES = 1 << 20


class _UnreadableError(UsageError):
    """Scripts tell a file that cannot be read from a wrong value by the exit code."""

    exit_code = 1


class Settings(Struct, frozen=True):
    model: str = ""
    models_dir: PathText = ""
    context: Annotated[int, Meta(ge=256, le=1 << 21)] = 32768
    threads: Annotated[int, Meta(ge=0, le=512)] = 0
    keep_alive: Annotated[float, Meta(ge=0, le=1e9)] = 300
    cache_type: Literal["f16", "q8_0"] = "f16"
    cache_limit: Size = "8GiB"
    drafting: bool = True
    temperature: Annotated[float, Meta(ge=0, le=5)] | None = None
    think: bool = False
    think_budget: Annotated[int, Meta(ge=0, le=1 << 21)] = 2048
    max_steps: Annotated[int, Meta(ge=1)] = 20
    max_tokens: Annotated[int, Meta(ge=1, le=1 << 21)] = 4096
    max_seconds: Annotated[float, Meta(gt=0, le=1e9)] = 3600
    approve: Approval = "ask"
    guidance: Literal["auto", "on", "off"] = "auto"
    shell_seconds: Annotated[float, Meta(gt=0, le=86400)] = 60
    unsandboxed_shell: bool = False
    web: bool = False
    web_private_hosts: tuple[str, ...] = ()
    undo_limit: Size = "64MiB"
    vram_limit: Size | None = None
    private_globs: tuple[str, ...] = ()
    mask_patterns: tuple[str, ...] = ()
    remote_task_bytes: Size = "256KiB"
    daily_usd: Annotated[float, Meta(ge=0)] = 5.0
    daily_tokens: Annotated[int, Meta(ge=0)] = 2_000_000
    power_usd_per_kwh: Annotated[float, Meta(ge=0)] | None = None
    otel_endpoint: str = ""
    mlflow_uri: str = ""

    def __post_init__(self) -> None:
        for size in (self.cache_limit, self.vram_limit or 0, self.remote_task_bytes, self.undo_limit):
            parse_size(size)

    @property
    def folders(self) -> Folders:
        return find_folders(self.models_dir)


def load_settings(**flags: object) -> Settings:
    """Read the settings. A flag that is None was not given."""
    path = find_folders().settings_file
    given = [(name, value, f"{name} in {path}") for name, value in _read_file(path).items()]
    for name in Settings.__struct_fields__:
        variable = f"LOCALAGENT_{name.upper()}"
        if text := os.environ.get(variable, "").strip():
            given.append((name, _listed(text) if name in _LISTS else text, variable))
    given += [(name, v, f"--{name.replace('_', '-')}") for name, v in flags.items() if v is not None]
    return Settings(**{name: _checked(name, value, source) for name, value, source in given})


def _listed(text: str) -> object:
    """A variable holds a list as JSON, or else as one item."""
    try:
        return msgspec.json.decode(text, type=list[str])
    except msgspec.MsgspecError:
        return [text]


def _checked(name: str, value: object, source: str) -> Any:
    try:
        return getattr(msgspec.convert({name: value}, Settings, strict=False), name)
    except msgspec.ValidationError as error:
        problem = str(error).partition(" - at ")[0].replace("`", "").replace(" | null", "")
        advice = " Change it and try again."
        if problem.startswith("Invalid enum"):
            choices = Settings.__annotations__[name].__args__
            problem, advice = (
                f"Expected one of {', '.join(choices)}",
                did_you_mean(str(value), choices) or advice,
            )
        shown = repr(value) if len(repr(value)) <= 80 else f"{value!r:.80}..."
        raise UsageError(f"{source} cannot be {shown}. {problem[:200]}.{advice}") from None


def _read_file(path: Path) -> dict[str, Any]:
    if not path.exists() and not misnamed(path):
        return {}
    try:
        fields = load(path, "settings in", MAX_FILE_BYTES, parse_toml)
    except UsageError as error:
        raise _UnreadableError(str(error)) from None
    for name, value in fields.items():
        if isinstance(value, dict):
            raise UsageError(
                f"{name[:60]} in {path} is a table, and settings have none. {_flat(name, value)}"
            )
        if name not in Settings.__struct_fields__:
            advice = what_is_right(name, Settings.__struct_fields__)
            raise UsageError(f"{name[:60]} in {path} is not a setting. {advice}")
        if name in _LISTS and isinstance(value, str):
            value = fields[name] = [value]
        if advice := _misread(name, "".join(map(str, value if isinstance(value, list) else [value])), path):
            raise UsageError(f"{name} in {path} cannot be used: {advice}")
    return fields


def _misread(name: str, text: str, path: Path) -> str:
    """A glob that is read otherwise than it was meant matches nothing, and so protects nothing."""
    guessed = name in ("private_globs", "mask_patterns") and not text.isascii() and sys.platform != "win32"
    if guessed and not (likely_encoding(path.read_bytes()) or "").startswith("utf"):
        return "its letters depend on a guess at the file's code page. Save the file as UTF-8."
    return "" if name == "mask_patterns" else lost_backslash(text)


def _flat(name: str, table: dict[str, Any]) -> str:
    first = next(iter(table), "")
    if not first or first in Settings.__struct_fields__:
        return f"Remove the line [{name[:60]}]."
    return what_is_right(f"{name}_{first}", Settings.__struct_fields__)
