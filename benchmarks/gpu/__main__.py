"""Runs one stage, and writes its result to stage.json in the work folder."""

import argparse
import importlib
import signal

import msgspec

from benchmarks.gpu.stage import Bench
from localagent.contracts.errors import LocalAgentError

MODULES = dict.fromkeys(("install", "model", "offload"), "product")
MODULES |= {"sealed": "memory", "vram": "memory", "start": "speed", "speed": "speed", "bulk": "crowds"}


def main(name: str, setting: str) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    bench = msgspec.json.decode(setting, type=Bench, dec_hook=lambda kind, text: kind(text))
    try:
        result = getattr(importlib.import_module(f"{__package__}.{MODULES[name]}"), name)(bench)
    except LocalAgentError as error:
        result = {"status": "failed", "lines": str(error).splitlines()}
    (bench.work / "stage.json").write_bytes(msgspec.json.encode(result))


parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
parser.add_argument("name", choices=MODULES)
parser.add_argument("setting", help="JSON, as installer/gpu-check writes it")
main(**vars(parser.parse_args()))
