"""The tokens of a tokenizer.json, through the copy of Hugging Face's tokenizers that llguidance holds."""

import json
import re
from functools import lru_cache
from typing import Any

import msgspec
from llguidance import LLTokenizer
from msgspec import Struct

from localagent.catalog.onnx_folder import Description, OnnxFiles
from localagent.catalog.vocabulary import read_conventions
from localagent.engines.decoding import vocabulary
from localagent.engines.decoding.vocabulary import is_marker

_SPACE = " \t\r\n\f\v"


class _Added(Struct):
    id: int
    content: str
    special: bool = False
    lstrip: bool = False
    rstrip: bool = False
    normalized: bool = False
    single_word: bool = False


class Vocabulary(vocabulary.Vocabulary):
    def __init__(self, files: OnnxFiles, description: Description) -> None:
        self.size = description.vocabulary_size
        source = files.json("tokenizer.json", dict[str, Any])
        conventions = read_conventions(files)
        self.templates = conventions.templates
        try:
            added = msgspec.convert(source.get("added_tokens") or [], list[_Added])
            self._added = {token.content: token for token in added if is_marker(token.content)}
            self.markers = {text: token.id for text, token in self._added.items()}
            self.ends = description.ends | {self.markers[t] for t in [conventions.eos] if t in self.markers}
            if not self.ends or max(*self.ends, *self.markers.values(), 0) >= self.size:
                raise ValueError("it names no end token, or tokens that the model lacks")
            self._tokenizer = self._read(source, added)
        except (ValueError, msgspec.ValidationError) as error:
            raise files.refusal(f"its tokenizer cannot be read ({str(error)[:200]})") from None
        self.piece = lru_cache(None)(self._read_piece)
        self._special = frozenset(filter(self._tokenizer.is_special_token, range(self.size)))
        # Embedding tables are often padded past the last token.
        self._padding = self._special - {token.id for token in added}
        self.silent = self._padding | {token.id for token in self._added.values() if token.special}
        self.bos, self.eos = conventions.bos, conventions.eos or self.text(min(self.ends))
        self.first_token = self.markers.get(conventions.first)
        steps = json.dumps([source.get("normalizer"), source.get("pre_tokenizer")])
        self._space_after_markers = bool(re.search(r'"Prepend"|"prepend_scheme": "always"', steps))
        self._adds_space = self._space_after_markers or '"prepend_scheme": "first"' in steps

    def text(self, token: int) -> str:
        return self.piece(token).decode(errors="replace")

    def for_grammars(self) -> LLTokenizer:
        return self._tokenizer.with_slices(LLTokenizer.general_slices())

    def _read(self, source: dict[str, Any], added: list[_Added]) -> LLTokenizer:
        """Markers match only as they are written, and no pattern in a grammar can match one."""
        exact = [_Added(t.id, t.content, special=True) if t.content in self.markers else t for t in added]
        text = msgspec.json.encode(source | {"added_tokens": exact, "truncation": None, "padding": None})
        return LLTokenizer(text.decode(), self.size, sorted(self.ends), slices=[])

    def _tokenize(self, text: str) -> list[int]:
        return self._split(text, self._adds_space)

    def _tokenize_on(self, text: str) -> list[int]:
        return self._split(text, False)

    def _split(self, text: str, space: bool) -> list[int]:
        """SentencePiece puts a space before text, which llguidance leaves to us."""
        tokens, start, before = [], 0, None
        for found in (*self._marker_pattern.finditer(text), None):
            plain = text[start : found.start() if found else None]
            marker = self._added[found[0]] if found else None
            plain = plain.lstrip(_SPACE) if before and before.rstrip else plain
            plain = plain.rstrip(_SPACE) if marker and marker.lstrip else plain
            tokens += self._plain(" " * space + plain) if plain else []
            if found and marker:
                tokens.append(marker.id)
                start, before, space = found.end(), marker, self._space_after_markers
        return tokens

    def _plain(self, text: str) -> list[int]:
        tokens = self._tokenizer.tokenize_str(text)
        # A normaliser can turn look-alike letters into a marker's, and some vocabularies then yield it.
        return tokens if self._special.isdisjoint(tokens) else self._tokenizer.greedy_tokenize(text)

    def _read_piece(self, token: int) -> bytes:
        return b"" if token in self._padding else self._tokenizer.decode_bytes([token])
