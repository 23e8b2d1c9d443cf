"""Finds out what would keep a prebuilt build from working here, before it is downloaded."""

import platform
import shutil
import sys
from pathlib import Path

from localagent.config.sizes import format_size
from localagent.contracts.errors import EngineError
from localagent.engines.builds.gathering import least_glibc
from localagent.engines.builds.kinds import BuildError, Kind, UnfitError
from localagent.engines.builds.trial import try_module

if sys.platform == "win32":
    RUNTIME = ["msvcp140.dll", "vcruntime140.dll", "vcruntime140_1.dll", "vcomp140.dll"]
    DRIVERS = {"cuda": "nvcuda.dll", "vulkan": "vulkan-1.dll"}
else:
    RUNTIME = ["libstdc++.so.6"]
    DRIVERS = {"cuda": "libcuda.so.1", "vulkan": "libvulkan.so.1"}
_DRIVER_SECONDS = 60
_UNPACKED = 1.5
"""About what the libraries take, for each byte of their wheels."""


def check_processor() -> None:
    from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

    if platform.machine().lower() in ("x86_64", "amd64") and not __cpu_features__["AVX2"]:
        raise UnfitError("this processor lacks AVX2, which prebuilt builds need", compiling_helps=True)


def check_system(kind: Kind) -> None:
    """Loads the system's libraries that such a build needs, and has CUDA's driver count its cards."""
    needs = " ".join([*RUNTIME, DRIVERS.get(kind, "")])
    cuda = DRIVERS["cuda"] if kind == "cuda" else ""
    trial, _ = try_module(f"{__package__}.system_probe", _DRIVER_SECONDS, NEEDS=needs, CUDA_DRIVER=cuda)
    if trial.state != "works":
        silent = "the card's driver does not answer (restart the machine)"
        raise UnfitError(trial.problem if trial.state == "fails" else silent, compiling_helps=False)


def check_glibc(wheel: str) -> None:
    if asked := least_glibc(wheel):
        name, version = platform.libc_ver()
        if name != "glibc" or tuple(map(int, version.split(".")[:2])) < asked:
            here = f"{name} {version}".strip() or "another C library"
            raise BuildError(f"it needs glibc {asked[0]}.{asked[1]}, and this system has {here}")


def check_room(downloads: Path, download_bytes: int) -> None:
    """A full disk is no reason to settle for a smaller and slower build, so this ends the install."""
    kept = sum(path.stat().st_size for path in downloads.glob("*/*"))
    needed = int(download_bytes * _UNPACKED) + max(download_bytes - kept, 0)
    if (free := shutil.disk_usage(downloads.parent).free) < needed:
        raise EngineError(
            f"The build needs about {format_size(needed)} in {downloads.parent} while it installs, and "
            f"{format_size(free)} is free. Make room and try again. Nothing was installed or changed."
        )
