"""A Bloom filter of a file's trigrams, which lets an exact search leave most files unopened."""

from collections.abc import Callable

from localagent.tools.finding.words import fold

_MIX = 0x9E3779B1
_BITS, _LEAST_BITS = 1 << 18, 1 << 9
_SHIFT = 14


def sketch(text: str) -> bytes:
    import numpy as np

    data = np.frombuffer(fold(text).encode("utf-8", "replace"), np.uint8).astype(np.uint32)
    places = np.unique(((data[:-2] << 16 | data[1:-1] << 8 | data[2:]) * np.uint32(_MIX)) >> _SHIFT)
    size = min(_BITS, max(_LEAST_BITS, 1 << (len(places) * 3).bit_length()))
    bits = np.zeros(size, np.uint8)
    bits[places % size] = 1
    return np.packbits(bits, bitorder="little").tobytes()


def may_hold(text: str) -> Callable[[bytes], bool]:
    """A test that passes the sketch of every file that holds `text`, and of a few that do not."""
    words = fold(text).encode("utf-8", "replace").split()
    trigrams = {int.from_bytes(word[at : at + 3]) for word in words for at in range(len(word) - 2)}
    places = [(trigram * _MIX & 0xFFFFFFFF) >> _SHIFT for trigram in trigrams]
    bits = [(place >> 3, 1 << (place & 7)) for place in places]

    def test(sketched: bytes) -> bool:
        size = len(sketched)
        for byte, bit in bits:  # noqa: SIM110 - a generator takes three times as long, for every file
            if not sketched[byte % size] & bit:
                return False
        return True

    return test
