"""Opens the SDK's streams to a server: a process of its own, or streamable HTTP."""

import os
import signal
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import httpx2
import psutil
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from localagent.contracts.errors import ToolError
from localagent.net.addresses import is_loopback
from localagent.net.http import open_async_client
from localagent.tools.outside import bounded
from localagent.tools.outside.launch import Launch

_KEPT_BYTES = 8192


class Transport:
    def __init__(self, launch: Launch) -> None:
        self._launch, self._said = launch, b""
        self._reader: threading.Thread | None = None
        self.refusal = ""
        """Why this side ended the connection, if it did."""

    def open(self) -> AbstractAsyncContextManager[Any]:
        return self._http() if self._launch.url else self._process()

    def last_words(self) -> str:
        """Once it is closed: the end of its stderr, or its last HTTP failure. It is never stored."""
        if self._reader:
            self._reader.join(1)
        return self._said.decode("utf-8", "replace")

    def _refuse(self) -> None:
        self.refusal = f"it sent a message of more than {bounded.MAX_MESSAGE_BYTES >> 20} MiB"

    @asynccontextmanager
    async def _http(self) -> AsyncIterator[Any]:
        async def note(response: httpx2.Response) -> None:
            bounded.bound_body(response, self._refuse)
            if response.request.method == "POST":
                self._said = f"HTTP {response.status_code}".encode() * response.is_error

        url = self._launch.url
        if not url.lower().startswith(("http://", "https://")):
            raise ToolError("its URL does not begin with https:// or http://")
        async with open_async_client(15, direct=is_loopback(url)) as client:
            client.headers.update(self._launch.headers)
            client.event_hooks = {"response": [note]}
            opening = streamable_http_client(
                url, http_client=client, max_sse_event_size=bounded.MAX_MESSAGE_BYTES
            )
            async with opening as streams:
                yield streams

    @asynccontextmanager
    async def _process(self) -> AsyncIterator[Any]:
        launch = self._launch
        if not (program := launch.program()):
            raise ToolError("its command was not found")
        parameters = StdioServerParameters(
            command=str(program),
            args=launch.args,
            env=launch.env,
            cwd=launch.folder,
            encoding=bounded.ENCODING,
        )
        bounded.refusing.set(self._refuse)
        reading, writing = os.pipe()
        self._reader = threading.Thread(target=self._listen, args=(reading,), daemon=True)
        self._reader.start()
        leader = None
        try:
            with os.fdopen(writing, "w") as errors:
                async with stdio_client(parameters, errors) as streams:
                    leader = _child_writing_to(writing)
                    yield streams
        finally:
            # The SDK leaves the children of a server that ends by itself. On Windows, its job ends them.
            # No process gets the number of a group that still has members.
            if sys.platform == "linux" and leader and not psutil.pid_exists(leader):
                with suppress(OSError):
                    os.killpg(leader, signal.SIGKILL)

    def _listen(self, reading: int) -> None:
        with os.fdopen(reading, "rb", buffering=0) as pipe:
            while data := pipe.read(_KEPT_BYTES):
                self._said = (self._said + data)[-_KEPT_BYTES:]


def _child_writing_to(descriptor: int) -> int | None:
    """The SDK does not tell which process it started."""
    for child in psutil.Process().children() if sys.platform == "linux" else ():
        with suppress(OSError):
            if os.path.samestat(Path(f"/proc/{child.pid}/fd/2").stat(), os.fstat(descriptor)):
                return child.pid
    return None
