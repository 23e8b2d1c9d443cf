"""Takes a build's libraries out of wheels and folders. No path inside an archive is ever used as a path."""

import os
import platform
import re
import shutil
import sys
import zipfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from localagent.engines.builds.kinds import BuildError
from localagent.engines.builds.linking import Closure, closure, role, shorten_names
from localagent.engines.builds.loading import is_driver

_MAX_LIBRARY_BYTES = 4 << 30
_GLIBC = ("c", "m", "dl", "rt", "pthread", "ld-linux-x86-64", "ld-linux-aarch64")
"""A system's library folder holds these too, and a process cannot have two copies."""
_BAD_ARCHIVE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, UnicodeError)


@dataclass(frozen=True)
class Library:
    file: Path
    member: str = ""
    """Its name inside `file`, where that is a wheel."""


Pool = dict[str, Library]
"""By file name."""


def suits_this_machine(filename: str, project: str, version: str = "") -> bool:
    """Only the libraries are taken, so a wheel's Python tags do not matter."""
    name, _, rest = filename.lower().partition("-")
    if name != project.replace("-", "_") or not rest.endswith(".whl"):
        return False
    if version and re.split("[-+]", rest)[0] != version:
        return False
    system = "win" if sys.platform == "win32" else r"(many)?linux\w*"
    tags = rest.removesuffix(".whl").rpartition("-")[2].split(".")
    return any(re.fullmatch(f"{system}_{re.escape(platform.machine().lower())}", tag) for tag in tags)


def least_glibc(filename: str) -> tuple[int, int] | None:
    """What a wheel's tags ask for. None where they do not say."""
    asked = re.findall(r"manylinux_(\d+)_(\d+)_", filename)
    return min(((int(major), int(minor)) for major, minor in asked), default=None)


def libraries_in(place: Path) -> Pool:
    """Of a wheel, or directly in a folder."""
    if place.is_dir():
        return {path.name: Library(path) for path in place.iterdir() if _wanted(path.name) and path.is_file()}
    try:
        with zipfile.ZipFile(place) as wheel:
            members = [member for member in wheel.infolist() if member.file_size <= _MAX_LIBRARY_BYTES]
    except _BAD_ARCHIVE:
        raise BuildError(f"{place.name} is damaged, or not a wheel") from None
    # A wheel may hold the libraries twice, and those in llama_cpp/lib are the ones that the bindings use.
    members.sort(key=lambda member: member.filename.startswith("llama_cpp/lib/"))
    named = ((member.filename.rpartition("/")[2], member.filename) for member in members)
    return {name: Library(place, member) for name, member in named if _wanted(name)}


def _wanted(name: str) -> bool:
    return role(name) not in ("", *_GLIBC) and not is_driver(name)


def gather(pools: Sequence[Pool], folder: Path, shorter: Callable[[str], str] = str) -> Closure:
    """Copy what llama.cpp's library needs into `folder`. The first pool with a name wins.

    `shorter` renames libraries, both as files and where the copies name each other.
    """
    pool = {shorter(name): library for pool in reversed(pools) for name, library in pool.items()}

    def fetch(name: str) -> Path:
        with (folder / name).open("xb") as copy:
            _copy(pool[name], copy)
            copy.flush()
            os.fsync(copy.fileno())
        if ".so" in name:
            shorten_names(folder / name, shorter)
        return folder / name

    return closure(pool, fetch)


def _copy(library: Library, copy: IO[bytes]) -> None:
    if not library.member:
        with library.file.open("rb") as file:
            return shutil.copyfileobj(file, copy, 1 << 20)
    try:
        with zipfile.ZipFile(library.file) as wheel, wheel.open(library.member) as member:
            return shutil.copyfileobj(member, copy, 1 << 20)
    except _BAD_ARCHIVE:
        raise BuildError(f"{library.file.name} is damaged") from None
