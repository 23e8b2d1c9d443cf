"""The two platforms, and files that are fetched by their hash."""

import hashlib
import http.client
import shutil
import subprocess
import sys
import urllib.parse
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PYTHON = "3.12"
OLDEST_GLIBC = 31
"""The minor version that the newest of the locked wheels asks for."""


class BuildError(Exception):
    """Names the cause and the next step."""


@dataclass(frozen=True)
class Target:
    name: str
    conda: str
    tags: tuple[str, ...]
    """Wheel platforms, the best first."""
    markers: Mapping[str, str]
    site: str


_MANYLINUX = (
    *(f"manylinux_2_{minor}_x86_64" for minor in range(OLDEST_GLIBC, 4, -1)),
    "manylinux2014_x86_64",
)
LINUX = Target(
    "linux",
    "linux-64",
    (*_MANYLINUX, "linux_x86_64"),
    {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix", "platform_machine": "x86_64"},
    f"lib/python{PYTHON}/site-packages",
)
WINDOWS = Target(
    "windows",
    "win-64",
    ("win_amd64",),
    {"sys_platform": "win32", "platform_system": "Windows", "os_name": "nt", "platform_machine": "AMD64"},
    "Lib/site-packages",
)
TARGETS = {target.name: target for target in (LINUX, WINDOWS)}


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    path: Path
    sha256: str
    url: str = ""
    """Empty for a file that no registry has, which even the online installer must carry."""


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fetch(url: str, sha256: str, cache: Path) -> Path:
    path = cache / Path(urllib.parse.unquote(urllib.parse.urlsplit(url).path)).name
    if path.is_file() and sha256_of(path) == sha256:
        return path
    cache.mkdir(parents=True, exist_ok=True)
    part = path.with_name(f"{path.name}.part")
    try:
        with urllib.request.urlopen(url, timeout=120) as response, part.open("wb") as file:
            shutil.copyfileobj(response, file)
        if (found := sha256_of(part)) != sha256:
            raise BuildError(f"{url} has the hash {found}, not the pinned {sha256}. Do not use that source.")
        return part.replace(path)
    except (OSError, http.client.HTTPException) as error:
        raise BuildError(f"Cannot download {url}: {error}. Check the network, then try again.") from error
    finally:
        part.unlink(missing_ok=True)


def run(
    *command: str | Path, folder: Path | None = None, environment: Mapping[str, str] | None = None
) -> str:
    """What the command prints. Its errors go to the terminal."""
    name = Path(command[0]).name
    try:
        result = subprocess.run(
            command, cwd=folder, env=environment, stdout=subprocess.PIPE, encoding="utf-8", errors="replace"
        )
    except FileNotFoundError:
        raise BuildError(f"{name} is missing. Install it, then try again.") from None
    if result.returncode:
        raise BuildError(f"{name} failed with exit code {result.returncode}. {result.stdout[-2000:]}".strip())
    return result.stdout
