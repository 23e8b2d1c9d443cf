"""Short requests to a service that the user named."""

from collections.abc import Mapping

import httpx2

from localagent.contracts.errors import NetworkError
from localagent.net.addresses import is_loopback
from localagent.net.http import AGENT, open_client, reaching, read_body, tls_context

_MAX_BYTES = 1 << 20
_SECONDS = 15


class Service:
    """It follows no redirect, and reaches this machine without a proxy, so nothing goes elsewhere."""

    def __init__(self, url: str, headers: dict[str, str]) -> None:
        self._url = url.rstrip("/")
        if is_loopback(url):
            # Plain HTTP needs no certificates, which are slow to read.
            verify = tls_context() if url.lower().startswith("https") else False
            self._client = httpx2.Client(headers=AGENT | headers, verify=verify, trust_env=False)
        else:
            self._client = open_client(headers)

    def close(self) -> None:
        self._client.close()

    def ask(
        self, path: str, body: bytes | None = None, query: Mapping[str, str] | None = None
    ) -> tuple[int, bytes]:
        """The status and the answer. It is a POST where there is a `body`."""
        method, url = "GET" if body is None else "POST", self._url + path
        try:
            with (
                reaching(self._url),
                self._client.stream(method, url, content=body, params=query, timeout=_SECONDS) as answer,
            ):
                return answer.status_code, read_body(answer, _MAX_BYTES)
        except UnicodeError:
            raise NetworkError(f"{self._url} does not name a valid host. Correct it.") from None
