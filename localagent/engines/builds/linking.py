"""Reads and changes which libraries a library needs, without loading it. ELF and PE files are read alike."""

import mmap
import re
import struct
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from localagent.engines.builds.kinds import BuildError

_LIBRARY = re.compile(r"(?:lib)?([\w+.-]+?)(?:-[0-9a-f]{8})?\.(?:dll|so(?:\.\d+)*)", re.ASCII)
_PLUGIN = re.compile(r"(?:lib)?ggml-(?:cpu[\w.-]*|cuda|vulkan)\.(?:dll|so)")
_ENTRIES = ("libllama.so", "llama.dll", "libllama.dll")
_PT_LOAD, _PT_DYNAMIC = 1, 2
_DT_NEEDED, _DT_STRTAB, _DT_SONAME, _DT_RPATH, _DT_RUNPATH = 1, 5, 14, 15, 29
_ELF64 = b"\x7fELF\x02\x01"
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
    with _mapped(path, writable=False) as data:
        if data[:6] == _ELF64:
            return _elf_imports(data, path.parent)
        if data[:2] == b"MZ":
            return Imports(tuple(_pe_imports(data)))
        raise ValueError


def shorten_names(path: Path, shorter: Callable[[str], str]) -> None:
    """Changes an ELF library's own name and those that it needs. Each is written over the old one."""
    with _mapped(path, writable=True) as data:
        for tag, at in _elf_strings(data) if data[:6] == _ELF64 else ():
            if tag in (_DT_NEEDED, _DT_SONAME) and len(name := shorter(old := _text(data, at))) < len(old):
                data[at : at + len(name) + 1] = name.encode() + b"\0"
        data.flush()


@contextmanager
def _mapped(path: Path, *, writable: bool) -> Iterator[mmap.mmap]:
    mode, access = ("r+b", mmap.ACCESS_WRITE) if writable else ("rb", mmap.ACCESS_READ)
    try:
        with path.open(mode) as file, mmap.mmap(file.fileno(), 0, access=access) as data:
            yield data
    except (struct.error, LookupError, ValueError, OverflowError):
        raise BuildError(f"its {path.name} is damaged, or not a 64-bit library") from None
    except OSError as error:
        raise BuildError(f"its {path.name} cannot be read ({error.strerror})") from None


def _elf_imports(data: mmap.mmap, origin: Path) -> Imports:
    strings = _elf_strings(data)
    names = [_text(data, at) for tag, at in strings if tag == _DT_NEEDED]
    paths = ":".join(_text(data, at) for tag, at in strings if tag in (_DT_RPATH, _DT_RUNPATH))
    folders = (Path(path.replace("$ORIGIN", str(origin))) for path in paths.split(":") if path)
    return Imports(tuple(names), tuple(folders))


def _elf_strings(data: mmap.mmap) -> list[tuple[int, int]]:
    """The tag of each dynamic entry, and where its text lies if it has one."""
    table, size, number = struct.unpack_from("<Q14xHH", data, 32)
    segments = [struct.unpack_from("<I4xQQ8xQ", data, table + index * size) for index in range(number)]
    # The loader would map what is missing, and the process would die on touching it.
    if any(at + length > len(data) for _, at, _, length in segments):
        raise ValueError
    start, length = {kind: (at, length) for kind, at, _, length in segments}[_PT_DYNAMIC]
    entries = list(struct.iter_unpack("<qQ", data[start : start + length]))
    spans = [(address, length, at) for kind, at, address, length in segments if kind == _PT_LOAD]
    strings = _offset(dict(entries)[_DT_STRTAB], spans)
    return [(tag, strings + value) for tag, value in entries]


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
