"""What a bundle holds, and where things go."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUNDLE, WORK = ROOT / "dist" / "gpu-bundle", ROOT / "dist" / "gpu-work"
ARCHIVES = ("site.tar.xz", "source.tar.xz")


class CheckError(Exception):
    """Names the cause and the next step."""


@dataclass(frozen=True)
class Manifest:
    version: int
    python: str
    sha256: dict[str, str]

    def write(self, bundle: Path) -> None:
        (bundle / "bundle.json").write_text(json.dumps(asdict(self), indent=1), encoding="utf-8")


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_manifest(bundle: Path) -> Manifest:
    """Of a bundle that is whole."""
    remedy = "Make one with `installer/gpu-check bundle` where there is a network, and copy it here."
    try:
        manifest = Manifest(**json.loads((bundle / "bundle.json").read_bytes()))
        whole = manifest.version == 1 and all(sha256_of(bundle / n) == manifest.sha256[n] for n in ARCHIVES)
    except (OSError, ValueError, TypeError, KeyError):
        raise CheckError(f"{bundle} holds no bundle. {remedy}") from None
    if not whole:
        raise CheckError(f"The bundle in {bundle} is damaged, or of another version. {remedy}")
    return manifest
