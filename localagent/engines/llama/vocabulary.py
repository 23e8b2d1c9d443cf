"""A GGUF's tokens, as llama.cpp reads them."""

import ctypes
from functools import lru_cache
from typing import Any

from llguidance import LLTokenizer

from localagent.engines.decoding import vocabulary
from localagent.engines.decoding.vocabulary import is_marker
from localagent.engines.llama.native import api

_SILENT = api.LLAMA_TOKEN_ATTR_CONTROL | api.LLAMA_TOKEN_ATTR_UNUSED | api.LLAMA_TOKEN_ATTR_UNKNOWN
_SPECIAL = _SILENT | api.LLAMA_TOKEN_ATTR_USER_DEFINED


class Vocabulary(vocabulary.Vocabulary):
    def __init__(self, model: Any) -> None:
        """`close` frees `model`."""
        self._model, self._handle = model, api.llama_model_get_vocab(model)
        self.size: int = api.llama_vocab_n_tokens(self._handle)
        self.piece = lru_cache(None)(self._read_piece)
        attribute, handle = api.llama_vocab_get_attr, self._handle
        special = {token: kind for token in range(self.size) if (kind := attribute(handle, token)) & _SPECIAL}
        texts = {token: self.text(token) for token in special}
        self.markers = {text: token for token, text in texts.items() if is_marker(text)}
        ends = {token for token in special if api.llama_vocab_is_eog(handle, token)}
        self.ends = frozenset(ends | {api.llama_vocab_eos(handle)}) - {-1}
        self.silent = frozenset(token for token, kind in special.items() if kind & _SILENT)
        bos = api.llama_vocab_bos(handle)
        self.bos, self.eos = self.text(bos), self.text(api.llama_vocab_eos(handle))
        self.first_token: int | None = bos if api.llama_vocab_get_add_bos(handle) and bos >= 0 else None
        self._adds_space = b"".join(map(self.piece, self._tokenize("a"))).startswith(b" ")

    def close(self) -> None:
        api.llama_model_free(self._model)

    def text(self, token: int) -> str:
        return api.llama_vocab_get_text(self._handle, token).decode(errors="replace") if token >= 0 else ""

    def _tokenize_on(self, text: str) -> list[int]:
        """SentencePiece puts a space before any text, so a line break goes first and takes it."""
        if self._adds_space:
            lead, led = self._tokenize("\n"), self._tokenize("\n" + text)
            if led[: len(lead)] == lead:
                return led[len(lead) :]
        return self._tokenize(text)

    def for_grammars(self) -> LLTokenizer:
        """Takes about a second."""
        special = {*self.markers.values(), *self.silent, *self.ends}
        # They go by name: padding has no bytes, and the bare prefix would pass wherever any marker may.
        pieces = [
            b"\xff" + self.text(token).encode() if token in special else self._read_piece(token)
            for token in range(self.size)
        ]
        tokenizer: LLTokenizer = LLTokenizer.from_llamacpp(  # type: ignore[attr-defined]
            tokens=pieces,
            vocab_ptr=self._handle,
            tokenize_fptr=ctypes.cast(api.llama_cpp._lib.llama_tokenize, ctypes.c_void_p).value,
            eos_token=sorted(self.ends),
            slices=None,
        )
        return tokenizer

    def _tokenize(self, text: str) -> list[int]:
        data = text.encode()
        tokens = (api.llama_token * (3 * len(data) + 4))()
        count = api.llama_tokenize(self._handle, data, len(data), tokens, len(tokens), False, True)
        return list(tokens[:count])

    def _read_piece(self, token: int, room: int = 64) -> bytes:
        buffer = ctypes.create_string_buffer(room)
        length = api.llama_token_to_piece(self._handle, token, buffer, room, 0, True)
        return buffer.raw[:length] if length >= 0 else self._read_piece(token, -length)
