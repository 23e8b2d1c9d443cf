"""A model's tokens: text to ids, ids to bytes, and which ids are markers."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

from llguidance import LLTokenizer

# Tokenisers get text in chunks. The pre-tokenisers of gpt-oss, DeepSeek and others recurse once for each
# character of a word and overflow the stack, and SentencePiece takes quadratic time.
_CHUNK = 2000
_LAST_WORD_END = re.compile(r".*(?:[^\W_](?=\n)|[^\s>](?= ))", re.DOTALL)


def is_marker(text: str) -> bool:
    """Of an added token. Some vocabularies add runs of white space, and those are text."""
    return len(text.strip(" \t\r\n▁")) > 1


class Vocabulary(ABC):
    size: int
    piece: Callable[[int], bytes]
    markers: dict[str, int]
    ends: frozenset[int]
    silent: frozenset[int]
    """Tokens that stand for no text."""
    bos: str
    eos: str
    first_token: int | None

    @abstractmethod
    def text(self, token: int) -> str: ...

    @abstractmethod
    def for_grammars(self) -> LLTokenizer:
        """No pattern in a grammar can match a marker, only its token id."""

    def encode(self, text: str, continued: bool = True) -> list[int]:
        """Tokenise, with markers as tokens. `continued` text gets no leading space."""
        tokens: list[int] = []
        start = 0
        while start < len(text):
            end = self._chunk_end(text, start)
            tokens += self._tokenize_on(text[start:end]) if continued or start else self._tokenize(text[:end])
            start = end
        return tokens

    def _chunk_end(self, text: str, start: int) -> int:
        """The end of a word if there is one, since no token spans that. Never a place inside a marker."""
        end = start + _CHUNK
        if end >= len(text):
            return len(text)
        if word := _LAST_WORD_END.match(text, start, end):
            end = word.end()
        for marker in self._marker_pattern.finditer(text, start, end + _CHUNK):
            if marker.end() > end:
                return marker.end() if marker.start() < end else end
        return end

    @cached_property
    def _marker_pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(map(re.escape, sorted(self.markers, key=len, reverse=True))) or "(?!)")

    @abstractmethod
    def _tokenize(self, text: str) -> list[int]: ...

    @abstractmethod
    def _tokenize_on(self, text: str) -> list[int]:
        """For text that follows other text."""
