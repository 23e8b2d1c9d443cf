"""An OpenTelemetry receiver, over OTLP/HTTP."""

import os
from urllib.parse import unquote

from localagent.contracts.errors import NetworkError, UsageError
from localagent.export.checks import checked_header, checked_url
from localagent.export.spans import Trace
from localagent.net.posting import Service

_HEADERS = "OTEL_EXPORTER_OTLP_HEADERS"


class Collector:
    def __init__(self, endpoint: str) -> None:
        url = checked_url(endpoint, "otel_endpoint", "http://localhost:4318")
        self._url = url.removesuffix("/v1/traces").removesuffix("/v1/metrics")
        try:
            from localagent.export.otlp import requests
        except ImportError:
            raise UsageError(
                "OpenTelemetry export needs an extra. Install it with `pip install 'localagent[otel]'`, "
                "or clear the setting otel_endpoint."
            ) from None
        pairs = (entry.partition("=") for entry in os.environ.get(_HEADERS, "").split(",") if entry.strip())
        headers = dict(checked_header(name, unquote(value), _HEADERS) for name, _, value in pairs)
        self._requests = requests
        self._service = Service(self._url, headers | {"content-type": "application/x-protobuf"})

    def close(self) -> None:
        self._service.close()

    def send(self, trace: Trace) -> None:
        """A receiver that takes only spans, or only metrics, answers 404 to the others."""
        statuses = {self._service.ask(path, body)[0] for path, body in self._requests(trace)}
        if failed := [s for s in statuses - {404} or statuses if not 200 <= s < 300]:
            raise NetworkError(
                f"{self._url} answered with status {failed[0]}. Check that otel_endpoint names an OTLP/HTTP "
                f"receiver (usually port 4318), and that {_HEADERS} holds any key that it needs."
            )
