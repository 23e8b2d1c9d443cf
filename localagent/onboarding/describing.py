"""A model in plain words: what it is good for, its speed here and its size. The technical facts are apart."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from localagent.config.sizes import format_size
from localagent.contracts.events import Route
from localagent.home import Home
from localagent.latency.speed import measured_speed
from localagent.latency.steps import read_steps
from localagent.models.catalog import CatalogEntry, read_catalog
from localagent.models.discovery import Found
from localagent.models.library import Entry, Record
from localagent.onboarding.offers import Offer, Suitability

_WORDS_A_TOKEN = 0.75
_RECENT_STEPS = 2000
_BY_BILLIONS = ((1, "testing only"), (6, "simple tasks"), (20, "everyday work"), (float("inf"), "hard work"))
_QUANT = re.compile(r"(?i)(?<![a-z0-9])(?:i?q([1-8])(?:_|\b)|b?fp?(16|32)(?![a-z0-9]))")
_USUAL_BITS = 4.5
_catalog = cache(read_catalog)
_FITS = {
    "fits": "It fits your graphics card.",
    "tight": "It fits, but with compromises.",
    "too large": "It is too large to run well on this machine.",
    "CPU only": "It runs on the processor.",
    "unknown": "Whether it fits is not known.",
}


class Speed(NamedTuple):
    tokens_per_second: float
    measured: bool

    @property
    def words(self) -> str:
        words = self.tokens_per_second * _WORDS_A_TOKEN
        return f"{words:.{0 if words >= 1.5 else 1}f} words"


class Description(NamedTuple):
    good_for: str
    """In a few words, for a table. Empty where nothing is known."""
    use: str
    speed: Speed | None
    here: str
    """How fast it is and how it fits, as far as those are known."""


def measured_speeds(home: Home) -> dict[str, float]:
    """Tokens a second by model, where each last ran on this machine."""
    if not home.folders.database.exists():
        return {}
    steps = read_steps(home.database, newest=_RECENT_STEPS)
    last = {s.model: Route(s.path, s.backend, s.model, "") for s in steps if s.path.startswith("local")}
    rates = {name: measured_speed(home.database, route).writing for name, route in last.items()}
    return {name: rate for name, rate in rates.items() if rate}


def describe(offer: Offer, fit: Suitability | None, measured: Mapping[str, float]) -> Description:
    record, known = _record(offer), _in_catalog(offer)
    good_for = known.good_for if known and known.good_for else _by_size(offer)
    use = f"Judged by its size, it suits {good_for}." * bool(good_for) + (f" {known.remark}" if known else "")
    if record and record.ready:
        use += " It sees pictures." * bool(record.projector)
    elif known:
        use += " It sees pictures." * known.vision
    speed = None
    if offer.ready and offer.name in measured:
        speed = Speed(measured[offer.name], measured=True)
    elif fit and fit.tokens_per_second:
        speed = Speed(fit.tokens_per_second, measured=False)
    here = [_FITS[fit.verdict]] if fit else []
    if speed:
        how = "Measured speed:" if speed.measured else "Estimated speed:"
        here.insert(0, f"{how} about {speed.words} a second.")
    return Description(good_for, use.strip(), speed, " ".join(here))


def technical(offer: Offer, fit: Suitability | None, speed: Speed | None) -> list[tuple[str, str]]:
    """Each fact that is known, with its label."""
    record, known, origin = _record(offer), _in_catalog(offer), offer.origin
    facts = {
        "Source": str(origin.candidate.path) if isinstance(origin, Found) else "",
        "Quantisation": _quant(offer),
    }
    if known:
        facts |= {"Source": f"{known.repo} {known.file}".strip(), "Architecture": known.about}
        facts |= {"Revision": known.revision, "SHA-256": known.sha256, "Licence": known.licence}
    if record:
        facts |= {"Source": record.source, "Architecture": record.architecture, "Revision": record.revision}
        facts |= {"SHA-256": record.sha256 if record.ready else "", "Licence": record.licence}
        facts["Signed by"] = record.signed.name if record.signed else ""
    facts["Layers"] = str((fit and fit.layers) or (known and known.layers) or "")
    if fit:
        facts["Context here"] = f"{fit.context:,} tokens" * bool(fit.context)
        facts |= {"VRAM needed": format_size(fit.need_bytes) if fit.need_bytes else "", "Fit": fit.reason}
    if speed:
        basis = (
            "measured" if speed.measured else "estimated from the card's memory bandwidth, before drafting"
        )
        facts["Speed"] = f"{speed.tokens_per_second:,.1f} tokens a second, {basis}. A token counts as ¾ word."
    return [(label, text) for label, text in facts.items() if text]


def _record(offer: Offer) -> Record | None:
    return offer.origin.record if isinstance(offer.origin, Entry) else None


def _in_catalog(offer: Offer) -> CatalogEntry | None:
    """An installed model is the catalog's by its source, since a user can give it any name."""
    if isinstance(offer.origin, CatalogEntry):
        return offer.origin
    source = record.source if (record := _record(offer)) else ""
    return next(
        (k for k in _catalog() if f"{source}/".startswith(f"{k.repo}/") and source.endswith(k.file)), None
    )


def _quant(offer: Offer) -> str:
    if record := _record(offer):
        return record.quant
    known = _in_catalog(offer)
    name = known.quant or known.file if known else offer.name
    if isinstance(offer.origin, Found):
        name = f"{offer.origin.candidate.path.name} {name}"
    return re.split(r"[-. /]", name[found.start() :])[0].upper() if (found := _QUANT.search(name)) else ""


def _by_size(offer: Offer) -> str:
    """The parameters follow from the bytes and the bits of a weight."""
    record, origin = _record(offer), offer.origin
    if not (offer.ready or isinstance(origin, Found)):
        return ""
    size = sum(part.size for part in record.weights) if record else offer.size or 0
    if isinstance(origin, Found) and origin.candidate.path.is_dir():
        bits = 16.0  # Safetensors.
    elif found := _QUANT.search(_quant(offer)):
        bits = int(found[1]) + 0.5 if found[1] else int(found[2])
    else:
        bits = _USUAL_BITS
    return next(kind for billions, kind in _BY_BILLIONS if size * 8 / bits < billions * 1e9)
