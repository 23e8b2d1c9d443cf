"""Loopback receivers for the exports. They keep every byte that they get."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def attributes(of):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in of.attributes}


class Receiver(ThreadingHTTPServer):
    """Takes OTLP's protobufs, and the few calls of MLflow's API that log a run."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.raw, self.resources, self.spans, self.metrics, self.runs, self.experiments = (
            b"",
            [],
            [],
            {},
            [],
            [],
        )
        self.refusals = {}
        """A status, by the start of a path."""
        self.awake = threading.Event()
        self.awake.set()

    def take(self, path, body):
        if path == "/v1/traces":
            for group in ExportTraceServiceRequest.FromString(body).resource_spans:
                self.resources.append(attributes(group.resource))
                self.spans += group.scope_spans[0].spans
        elif path == "/v1/metrics":
            [group] = ExportMetricsServiceRequest.FromString(body).resource_metrics
            self.metrics |= {metric.name: metric for metric in group.scope_metrics[0].metrics}
        else:
            return self._track(path.removeprefix("/api/2.0/mlflow/"), json.loads(body or "{}"))
        return 200, b""

    def _track(self, action, fields):
        answer = {}
        if action.startswith("experiments/get-by-name"):
            return (200, b'{"experiment": {"experiment_id": "1"}}') if self.experiments else (404, b"{}")
        if action == "experiments/create":
            self.experiments.append(fields["name"])
            answer = {"experiment_id": "1"}
        elif action == "runs/create":
            answer = {"run": {"info": {"run_id": str(len(self.runs))}}}
            self.runs.append({"name": fields["run_name"], "tags": {}, "params": {}, "metrics": {}})
        if action.startswith("runs/"):
            run = self.runs[int(fields.get("run_id", -1))]
            run["status"] = fields.get("status")
            for kind in ("tags", "params", "metrics"):
                run[kind] |= {entry["key"]: entry["value"] for entry in fields.get(kind, ())}
        return 200, json.dumps(answer).encode()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers.get("content-length", 0)))
        server.raw += self.raw_requestline + bytes(self.headers) + body
        server.awake.wait()
        refusal = next(
            (status for start, status in server.refusals.items() if self.path.startswith(start)), 0
        )
        status, answer = (refusal, b"<html>") if refusal else server.take(self.path, body)
        self.send_response(status)
        self.send_header("content-length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_POST

    def log_message(self, *_):
        pass


@contextmanager
def receiving():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.awake.set()
            server.shutdown()
