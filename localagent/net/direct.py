"""One POST over a connection of its own, for a benchmark that reads a hundred streams on one core.

It leaves out the client's pool and its portable sockets, which cost more than all else that is done to a
chunk. It knows no proxies. Its responses and its failures are the client's own.
"""

import asyncio
import ssl
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import h11
import httpx2

_READ_BYTES = 64 << 10
_MAX_HEAD_BYTES = 100 << 10
_NEXT_ADDRESS_SECONDS = 0.25


class _Body(httpx2.AsyncByteStream):
    def __init__(self, reader: asyncio.StreamReader, parser: h11.Connection) -> None:
        self._reader, self._parser = reader, parser

    async def head(self) -> h11.Response:
        while not isinstance(event := self._parser.next_event(), h11.Response):
            if event is h11.NEED_DATA:
                if not (data := await self._reader.read(_READ_BYTES)):
                    raise httpx2.RemoteProtocolError("Server disconnected without sending a response.")
                self._parser.receive_data(data)
        return event

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _failing():
            while True:
                event = self._parser.next_event()
                if event is h11.NEED_DATA:
                    self._parser.receive_data(await self._reader.read(_READ_BYTES))
                elif isinstance(event, h11.Data):
                    yield bytes(event.data)
                else:
                    return


@asynccontextmanager
async def sending(
    request: httpx2.Request, tls: ssl.SSLContext, connect_timeout: float
) -> AsyncIterator[tuple[httpx2.Response, float]]:
    """The response, and the milliseconds that it took to connect."""
    start = time.perf_counter()
    with _failing():
        async with asyncio.timeout(connect_timeout):
            reader, writer = await _connect(request.url, tls)
    connect_ms = (time.perf_counter() - start) * 1000
    try:
        parser = h11.Connection(h11.CLIENT, _MAX_HEAD_BYTES)
        body = _Body(reader, parser)
        with _failing():
            opening = h11.Request(method="POST", target=request.url.raw_path, headers=request.headers.raw)
            events = (opening, h11.Data(request.content), h11.EndOfMessage())
            writer.write(b"".join(parser.send(event) or b"" for event in events))
            head = await body.head()
        headers = head.headers.raw_items()
        yield httpx2.Response(head.status_code, headers=headers, stream=body, request=request), connect_ms
    finally:
        writer.transport.abort()


async def _connect(url: httpx2.URL, tls: ssl.SSLContext) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    host, secure = url.raw_host.decode("ascii"), url.scheme == "https"
    one_address = ":" in host or host.replace(".", "").isdigit()
    return await asyncio.open_connection(
        host,
        url.port or (443 if secure else 80),
        ssl=tls if secure else None,
        happy_eyeballs_delay=None if one_address else _NEXT_ADDRESS_SECONDS,
    )


@contextmanager
def _failing() -> Iterator[None]:
    try:
        yield
    except h11.ProtocolError as error:
        raise httpx2.ProtocolError(str(error)) from error
    except OSError as error:
        raise httpx2.NetworkError(str(error) or "it timed out") from error
