"""A script: what to run, how often, and what must hold. Flags are laid over its file."""

import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, get_args

import msgspec
from msgspec import Meta, Struct

from localagent.bench.results import Kind, Load
from localagent.config.shapes import check_keys
from localagent.config.syntax import parse_toml
from localagent.config.userfiles import load
from localagent.contracts.errors import UsageError
from localagent.contracts.names import what_is_right

MAX_IN_FLIGHT = 500
_MAX_FILE_BYTES = 4 << 20
_Few = Meta(max_length=50)
_LISTS = ("paths", "workloads", "concurrency", "rates", "objectives")
_FLAGS = {"paths": "--path", "workloads": "--workload", "rates": "--rate", "objectives": "--slo"}
_ONLY_FOR = {"prompt_tokens": "long", "session": "replay", "prompts": "prompts", "system": "prompts"}


class Wanted(Struct, frozen=True):
    """A workload as a script gives it."""

    kind: Kind
    name: Annotated[str, Meta(pattern=r"^[\w.-]{0,40}\Z")] = ""
    max_tokens: Annotated[int, Meta(ge=1, le=32768)] | None = None
    cache: bool = True
    prompt_tokens: Annotated[int, Meta(ge=64, le=500_000)] = 4096
    session: str = ""
    prompts: tuple[Annotated[str, Meta(pattern=r"\S")], ...] = ()
    system: str = ""

    @property
    def label(self) -> str:
        return self.name or self.kind


class Script(Struct, frozen=True):
    title: Annotated[str, Meta(max_length=200)] = ""
    paths: Annotated[tuple[str, ...], Meta(min_length=1, max_length=50)] = ("local",)
    workloads: Annotated[tuple[Wanted, ...], Meta(min_length=1, max_length=50)] = (Wanted("chat"),)
    warmup: Annotated[int, Meta(ge=0, le=100)] = 1
    runs: Annotated[int, Meta(ge=1, le=10_000)] = 20
    cold_runs: Annotated[int, Meta(ge=0, le=1000)] = 3
    concurrency: Annotated[tuple[Annotated[int, Meta(ge=1, le=MAX_IN_FLIGHT)], ...], _Few] = ()
    rates: Annotated[tuple[Annotated[float, Meta(ge=0.001, le=250)], ...], _Few] = ()
    temperature: Annotated[float, Meta(ge=0, le=5)] = 0.0
    hourly_usd: dict[str, Annotated[float, Meta(ge=0, le=1e6)]] = {}
    objectives: Annotated[tuple[str, ...], Meta(max_length=200)] = ()

    @property
    def loads(self) -> tuple[Load, ...]:
        loads = [*(Load(level) for level in self.concurrency), *(Load(None, rate) for rate in self.rates)]
        return tuple(dict.fromkeys(loads)) or (Load(),)


def read_script(path: Path | None, **flags: Any) -> Script:
    """A flag that is None was not given. `objectives` add to the file's, and the others replace them."""
    fields = load(path, "script", _MAX_FILE_BYTES, parse_toml) if path else {}
    where = f" in {path}"
    check_keys(fields, Script.__struct_fields__, where)
    sources = {name: f"{name}{where}" for name in fields}
    for name in _LISTS:
        if name in fields and not isinstance(fields[name], list):
            fields[name] = [fields[name]]
    given = {name: value for name, value in flags.items() if value is not None}
    if "concurrency" in given or "rates" in given:
        fields |= {"concurrency": [], "rates": []}
    if "objectives" in given:
        given["objectives"] = [*fields.get("objectives", ()), *given["objectives"]]
    fields |= given
    sources |= {name: _FLAGS.get(name) or f"--{name.replace('_', '-')}" for name in given}
    if "workloads" in fields:
        fields["workloads"] = [_workload(item, sources["workloads"]) for item in fields["workloads"]]
    try:
        script = msgspec.convert(fields, Script)
    except msgspec.ValidationError as error:
        raise UsageError(_explain(str(error), sources)) from None
    for label, count in Counter(wanted.label for wanted in script.workloads).items():
        if count > 1:
            raise UsageError(f"{count} workloads are called {label}. Give each a name of its own.")
    return script


def _workload(item: object, source: str) -> object:
    fields = {"kind": item} if isinstance(item, str) else item
    if not isinstance(fields, dict):
        return fields
    for name in fields.keys() & Script.__struct_fields__:
        raise UsageError(
            f"{name} is under {source}, but is for the whole script. Move it above [[workloads]]."
        )
    check_keys(fields, Wanted.__struct_fields__, f" under {source}")
    kind = fields.get("kind") or next((_ONLY_FOR[name] for name in fields if name in _ONLY_FOR), "")
    if kind not in get_args(Kind):
        raise UsageError(
            f"{source} has no kind {str(kind)[:60]!r}. {what_is_right(str(kind), get_args(Kind))}"
        )
    for name in fields.keys() & _ONLY_FOR:
        if _ONLY_FOR[name] != kind:
            raise UsageError(f"{name} under {source} is only for the kind {_ONLY_FOR[name]}. Remove it.")
    if kind == "replay" and not fields.get("session"):
        raise UsageError('A replay needs a session. Give --replay ID, or session = "ID" in a script.')
    if kind == "prompts" and not fields.get("prompts"):
        raise UsageError('The kind prompts needs some. Write prompts = ["..."] under it in a script.')
    if isinstance(fields.get("prompts"), str):
        fields = fields | {"prompts": [fields["prompts"]]}
    return fields | {"kind": kind}


def _explain(message: str, sources: dict[str, str]) -> str:
    problem, _, place = message.replace("`", "").partition(" - at $.")
    names = re.findall(r"[a-z_]+", place)
    if "matching regex" in problem:
        problem = "Expected up to 40 letters, digits or hyphens" if "name" in names else "Expected some text"
    source = " under ".join([*names[1:], sources[names[0]]])
    return f"{source} cannot be used. {problem.replace(' | null', '')}. Change it and try again."
