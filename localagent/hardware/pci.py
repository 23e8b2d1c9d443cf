"""Whether the machine has a discrete GPU at all, from the bus and not from any driver."""

from collections.abc import Collection
from pathlib import Path

_DISPLAY_CLASS = 0x03
NVIDIA, AMD, INTEL, MICROSOFT = 0x10DE, 0x1002, 0x8086, 0x1414


def has_discrete_gpu(integrated: Collection[str] = (), root: Path = Path("/")) -> bool | None:
    """None where that cannot be told. `integrated` holds the addresses of GPUs known to be integrated."""
    # WSL and some containers pass a GPU through without listing it on the bus.
    if any((root / "dev" / name).exists() for name in ("dxg", "nvidiactl")):
        return None
    verdicts: set[bool | None] = set()
    try:
        for device in (root / "sys/bus/pci/devices").iterdir():
            if _number(device / "class") >> 16 == _DISPLAY_CLASS and device.name not in integrated:
                verdicts.add(_is_discrete(_number(device / "vendor"), device.name))
    except (OSError, ValueError):
        return None
    return True if True in verdicts else None if None in verdicts else False


def _is_discrete(vendor: int, address: str) -> bool | None:
    if vendor == INTEL:
        return not address.startswith("0000:00:")  # Intel's integrated graphics are always on the first bus.
    # The bus does not tell AMD's cards from its integrated graphics. Other vendors make console adapters.
    return {NVIDIA: True, AMD: None, MICROSOFT: None}.get(vendor, False)


def _number(path: Path) -> int:
    return int(path.read_text(encoding="ascii"), 16)
