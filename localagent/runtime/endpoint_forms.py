"""An endpoint from the fields of a form, through the same checks as `remote add` and `remote edit`."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from localagent.contracts.endpoints import KINDS, Endpoint
from localagent.contracts.errors import UsageError
from localagent.contracts.messages import Json
from localagent.contracts.user import User
from localagent.engines.remote.presets import find_preset
from localagent.engines.remote.setup import Options
from localagent.runtime import remotes

if TYPE_CHECKING:
    from localagent.runtime.core import Runtime


@dataclass(frozen=True)
class Form:
    name: str = ""
    preset: str = ""
    parts: dict[str, str] = field(default_factory=dict)
    base_url: str = ""
    """Ignored with a preset, like `kind`."""
    kind: str = KINDS[0]
    model: str = ""
    key: str = field(default="", repr=False)
    input_price: str = ""
    output_price: str = ""
    allow_http: bool = False
    trusted: bool = False


class _Filled(User):
    """Answers the set-up's one question with the key from the form."""

    def __init__(self, key: str, listener: User) -> None:
        self._key, self._listener = key, listener

    @property
    def present(self) -> bool:
        return True

    def tell(self, text: str) -> None:
        self._listener.tell(text)

    def secret(self, prompt: str) -> str:
        return self._key


def parts_of(preset: str) -> dict[str, str]:
    """The parts of a preset's URL, each with its default."""
    if not preset:
        return {}
    found = find_preset(preset)
    return {name: found.parts.get(name, "") for name in re.findall(r"\{(\w+)\}", found.base_url)}


def form_of(old: Endpoint) -> Form:
    """All but the key, which is never shown."""
    prices = ["" if price is None else repr(price) for price in (old.input_price, old.output_price)]
    return Form(
        old.name,
        "",
        {},
        old.base_url,
        old.kind,
        old.model,
        "",
        prices[0],
        prices[1],
        old.allow_http,
        old.trusted,
    )


def save_form(runtime: Runtime, form: Form, old: Endpoint | None = None) -> Endpoint:
    fields: Json = {
        "model": form.model.strip(),
        "input_price": _price(form.input_price),
        "output_price": _price(form.output_price),
    }
    if not form.preset:
        fields |= {"base_url": form.base_url.strip(), "kind": form.kind}
    # A tick that was only carried over must not pass for one given to a new address.
    for name, ticked in (("allow_http", form.allow_http), ("trusted", form.trusted)):
        if ticked != getattr(old, name, False):
            fields[name] = ticked
    parts = [f"{name}={value}" for name, value in form.parts.items() if value.strip()]
    options = Options(fields=fields, preset=form.preset or None, parts=parts, ask_key=bool(form.key.strip()))
    save = remotes.edit if old else remotes.add
    return save(runtime, form.name.strip(), options, _Filled(form.key, runtime.user))


def _price(text: str) -> float | None:
    try:
        return float(text.strip().removeprefix("$")) if text.strip() else None
    except ValueError:
        raise UsageError("Write a price as a number with a point, like 0.60, or leave it empty.") from None
