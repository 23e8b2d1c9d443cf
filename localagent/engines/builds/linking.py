"""Reads which libraries a library needs, from ELF and PE files alike, without loading it."""

import mmap
import re
import struct
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from localagent.engines.builds.kinds import BuildError

_LIBRARY = re.compile(r"(?:lib)?([\w+.-]+?)(?:-[0-9a-f]{8})?\.(?:dll|so(?:\.\d+)*)", re.ASCII)
_PLUGIN = re.compile(r"(?:lib)?ggml-(?:cpu[\w.-]*|cuda|vulkan)\.(?:dll|so)")
_ENTRIES = ("libllama.so", "llama.dll", "libllama.dll")
_PT_LOAD, _PT_DYNAMIC = 1, 2
_DT_NEEDED, _DT_STRTAB, _DT_RPATH, _DT_RUNPATH = 1, 5, 15, 29
_PE32_PLUS = 0x20B


@dataclass(frozen=True)
class Imports:
    names: tuple[str, ...]
    folders: tuple[Path, ...] = ()
    """Where the file itself says to look for them."""


@dataclass(frozen=True)
class Closure:
    files: tuple[Path, ...]
    """Each comes after those that it needs."""
    outside: dict[str, tuple[Path, ...]]
    """What the system must provide, with the further folders in which each is looked for."""


def role(name: str) -> str:
    """`ggml-base` for libggml-base.so.1 or ggml-base.dll. Empty for a file that is no library."""
    found = _LIBRARY.fullmatch(name.lower())
    return found[1] if found else ""


def closure(available: Collection[str], fetch: Callable[[str], Path]) -> Closure:
    """llama.cpp's library and all that it needs among the files named. Only those are fetched."""
    spelling = {name.lower(): name for name in available}
    seen, files, outside = set[str](), list[Path](), dict[str, tuple[Path, ...]]()

    def visit(name: str) -> None:
        if name not in seen:
            seen.add(name)
            imports = read_imports(path := fetch(name))
            for needed in imports.names:
                if needed.lower() in spelling:
                    visit(spelling[needed.lower()])
                else:
                    outside[needed] = outside.get(needed, ()) + imports.folders
            files.append(path)

    if not (entry := next((spelling[name] for name in _ENTRIES if name in spelling), None)):
        raise BuildError("it has no libllama.so or llama.dll")
    visit(entry)
    # A build with GGML_BACKEND_DL links to no backend, and opens them by name.
    if not any(role(name) == "ggml-cpu" for name in seen):
        for name in sorted(filter(_PLUGIN.fullmatch, spelling)):
            visit(spelling[name])
    return Closure(tuple(files), outside)


def read_imports(path: Path) -> Imports:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if data[:6] == b"\x7fELF\x02\x01":
                return _elf_imports(data, path.parent)
            if data[:2] == b"MZ":
                return Imports(tuple(_pe_imports(data)))
    except (struct.error, LookupError, ValueError, OverflowError):
        pass
    except OSError as error:
        raise BuildError(f"its {path.name} cannot be read ({error.strerror})") from None
    raise BuildError(f"its {path.name} is damaged, or not a 64-bit library")


def _elf_imports(data: mmap.mmap, origin: Path) -> Imports:
    table, size, number = struct.unpack_from("<Q14xHH", data, 32)
    segments = [struct.unpack_from("<I4xQQ8xQ", data, table + index * size) for index in range(number)]
    # The loader would map what is missing, and the process would die on touching it.
    if any(at + length > len(data) for _, at, _, length in segments):
        raise ValueError
    start, length = {kind: (at, length) for kind, at, _, length in segments}[_PT_DYNAMIC]
    entries = list(struct.iter_unpack("<qQ", data[start : start + length]))
    spans = [(address, length, at) for kind, at, address, length in segments if kind == _PT_LOAD]
    strings = _offset(dict(entries)[_DT_STRTAB], spans)
    names = [_text(data, strings + value) for tag, value in entries if tag == _DT_NEEDED]
    paths = ":".join(
        _text(data, strings + value) for tag, value in entries if tag in (_DT_RPATH, _DT_RUNPATH)
    )
    folders = (Path(path.replace("$ORIGIN", str(origin))) for path in paths.split(":") if path)
    return Imports(tuple(names), tuple(folders))


def _pe_imports(data: mmap.mmap) -> Iterator[str]:
    (header,) = struct.unpack_from("<I", data, 60)
    number, optional_size, magic = struct.unpack_from("<6xH12xH2xH", data, header)
    if magic != _PE32_PLUS:
        raise ValueError
    table = header + 24 + optional_size
    spans = [struct.unpack_from("<12xIII", data, table + 40 * index) for index in range(number)]
    (directory,) = struct.unpack_from("<I", data, header + 24 + 120)
    for at in count(_offset(directory, spans), 20) if directory else ():
        if not (name := struct.unpack_from("<12xI", data, at)[0]):
            return
        yield _text(data, _offset(name, spans))


def _offset(address: int, spans: list[tuple[int, int, int]]) -> int:
    """Each span is an address, a length, and where that lies in the file."""
    for start, length, at in spans:
        if start <= address < start + length:
            return at + address - start
    raise ValueError


def _text(data: mmap.mmap, at: int) -> str:
    return data[at : at + 4096].partition(b"\0")[0].decode(errors="replace")
