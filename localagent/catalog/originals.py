"""The files that an import reads: as they are, or only as a signature has them."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from localagent.catalog.checkpoint import MAX_FILE_BYTES, Checkpoint, folder_checkpoint
from localagent.catalog.ranges import PlainFile, read_range
from localagent.catalog.signature import SignatureError, Span
from localagent.vault.signers import Signer

_BLOCK = 1 << 20


@dataclass(frozen=True)
class Checked:
    """A file as it was when it matched its signature."""

    size: int
    blocks: list[bytes]


class Originals:
    """No signature vouches for these."""

    signer: Signer | None = None

    def covers(self, path: Path) -> bool:
        return False

    def open(self, path: Path) -> PlainFile:
        return PlainFile(path)

    def checkpoint(self, folder: Path) -> Checkpoint:
        return folder_checkpoint(folder)


class SignedOriginals(Originals):
    """Every read gives the bytes that were checked or fails, whatever happens to the files meanwhile."""

    def __init__(self, signer: Signer, files: Mapping[Path, Checked]) -> None:
        self.signer, self._files = signer, files

    def covers(self, path: Path) -> bool:
        return path in self._files

    def open(self, path: Path) -> PlainFile:
        if not self.covers(path):
            raise not_covered(path)
        return _CheckedFile(path, self._files[path])

    def checkpoint(self, folder: Path) -> Checkpoint:
        def read(name: str) -> bytes:
            with closing(self.open(folder / name)) as file:
                return bytes(read_range(file, 0, MAX_FILE_BYTES + 1))

        # A signed file that has gone since the check must fail when it is read, not pass for absent.
        signed = {path.name for path in self._files if path.parent == folder}
        return Checkpoint(str(folder), signed.union(folder_checkpoint(folder).names), read)


def not_covered(path: Path) -> SignatureError:
    return SignatureError(
        f"The model needs {path}, which its signature does not cover. "
        "Ask the publisher for a signature of the model's whole folder."
    )


def check_file(path: Path, spans: Sequence[Span], hash_type: str, advance: Callable[[int], None]) -> Checked:
    """Compare a file with its signed hashes, and note a hash of each block from the same reading."""
    blocks: list[bytes] = []
    with closing(PlainFile(path)) as file:

        def chunks() -> Iterator[memoryview]:
            for offset in range(0, file.size, _BLOCK):
                blocks.append(hashlib.sha256(block := read_range(file, offset, _BLOCK)).digest())
                advance(len(block))
                yield block

        if spans[-1].end not in (None, file.size) or not _matches(chunks(), file.size, spans, hash_type):
            raise SignatureError(
                f"{path} is not the file that was signed: it was changed, or the signature is of another "
                "model. Get the model and its signature again."
            )
        return Checked(file.size, blocks)


def _matches(chunks: Iterator[memoryview], size: int, spans: Sequence[Span], hash_type: str) -> bool:
    rest = memoryview(b"")
    for span in spans:
        digest, left = hashlib.new(hash_type), (span.end or size) - span.start
        while left:
            if not (rest := rest or next(chunks, rest)):
                return False
            piece, rest = rest[:left], rest[left:]
            digest.update(piece)
            left -= len(piece)
        if digest.digest() != span.digest:
            return False
    return True


class _CheckedFile(PlainFile):
    def __init__(self, path: Path, checked: Checked) -> None:
        self._path, self._checked = path, checked
        try:
            super().__init__(path)
        except FileNotFoundError:
            raise self._changed() from None
        self.size = checked.size
        self._index, self._held = -1, memoryview(b"")

    def read_into(self, target: memoryview, offset: int) -> int:
        done, count = 0, min(len(target), self.size - offset)
        while done < count:
            index, start = divmod(offset + done, _BLOCK)
            piece = self._block(index)[start : start + count - done]
            target[done : done + len(piece)] = piece
            done += len(piece)
        return done

    def _block(self, index: int) -> memoryview:
        if index != self._index:
            block = memoryview(bytearray(min(_BLOCK, self.size - index * _BLOCK)))
            whole = super().read_into(block, index * _BLOCK) == len(block)
            if not whole or hashlib.sha256(block).digest() != self._checked.blocks[index]:
                raise self._changed()
            self._index, self._held = index, block
        return self._held

    def _changed(self) -> SignatureError:
        return SignatureError(
            f"{self._path} changed after its signature was checked. Stop what writes to it, then try again."
        )
