"""The catalog: models known by a short name, and which of them suits a machine."""

import tomllib
from pathlib import Path

import msgspec
from msgspec import Struct

from localagent.contracts.errors import ModelError
from localagent.contracts.models import Format
from localagent.contracts.placement import Memory

_VERSION = 1
# Cards and computers report a little less than the size that they are sold by.
_REPORTED_SHARE = 0.94


class Known(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    repo: str
    about: str
    file: str = ""
    quant: str = ""
    revision: str = ""
    sha256: str = ""
    licence: str = ""
    size: int | None = None
    cache_kib: int = 64
    context: int = 0
    vram_gib: int = 0
    ram_gib: int = 0
    automatic: bool = False

    @property
    def format(self) -> Format:
        return "onnx" if self.file.endswith(".onnx") else "gguf"

    def suits(self, memory: Memory) -> bool:
        gib = _REPORTED_SHARE * 2**30
        return (memory.vram_bytes or 0) >= self.vram_gib * gib and memory.ram_bytes >= self.ram_gib * gib


def read_catalog() -> list[Known]:
    package = Path(__file__).parents[1]
    # A wheel carries the catalog inside the package, and a checkout has it beside the package.
    folder = package / "_models" if (package / "_models").is_dir() else package.parent / "models"
    try:
        table = tomllib.loads((folder / "catalog.toml").read_text(encoding="utf-8"))
        if table.get("version") != _VERSION:
            raise ValueError("it is for another version of localagent")
        return msgspec.convert(table.get("model"), list[Known])
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise ModelError(f"Cannot read the catalog in {folder}: {error}. Install localagent again.") from None


def best_first(memory: Memory) -> list[Known]:
    """The automatic choice for a machine, followed by what to take if that one cannot be had."""
    return [known for known in read_catalog() if known.automatic and known.suits(memory)]
