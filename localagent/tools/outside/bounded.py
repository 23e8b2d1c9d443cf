"""Stops reading a server's message at a limit. The SDK would hold a line or a JSON body of any length."""

import codecs
from collections.abc import AsyncIterator, Callable
from contextvars import ContextVar
from typing import Any

import httpx2

MAX_MESSAGE_BYTES = 16 << 20
ENCODING = "localagent_bounded_lines"
"""UTF-8. The choice of decoder is the SDK's only opening between a server's pipe and its list of pieces."""
refusing: ContextVar[Callable[[], None]] = ContextVar("refusing")
"""What that decoder calls before it ends the connection."""


class _Lines(codecs.BufferedIncrementalDecoder):
    _length = 0

    def _buffer_decode(self, input: Any, errors: str, final: bool) -> tuple[str, int]:
        text, used = codecs.utf_8_decode(input, errors, final)
        lengths = [len(line) for line in input[:used].split(b"\n")]
        lengths[0] += self._length
        self._length = lengths[-1]
        if max(lengths) > MAX_MESSAGE_BYTES:
            refusing.get()()
            raise ConnectionError
        return text, used


_UTF8 = codecs.lookup("utf-8")
_CODEC = codecs.CodecInfo(_UTF8.encode, _UTF8.decode, incrementaldecoder=_Lines, name=ENCODING)
codecs.register({ENCODING: _CODEC}.get)


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: httpx2.Response, refuse: Callable[[], None]) -> None:
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        # The limit applies to what a compressed body unpacks to.
        self._inner = httpx2.Response(200, headers=response.headers, stream=response.stream)
        self._refuse = refuse

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._inner.aiter_bytes():
            if (size := size + len(chunk)) > MAX_MESSAGE_BYTES:
                self._refuse()
                raise ConnectionError
            yield chunk

    async def aclose(self) -> None:
        await self._inner.aclose()


def bound_body(response: httpx2.Response, refuse: Callable[[], None]) -> None:
    """A stream of events may go on for ever, and the SDK bounds each event."""
    kind = response.headers.get("content-type", "").lower()
    if not (response.is_success and kind.startswith("text/event-stream")):
        response.stream = _Body(response, refuse)
        response.headers.pop("content-encoding", None)
