"""What a run was made on. It names no user, machine, folder or key."""

import os
import platform
import re
from contextlib import suppress
from pathlib import Path as File
from urllib.parse import urlsplit

import psutil

from localagent import __version__
from localagent.bench.results import Environment, Target
from localagent.config.settings import Settings
from localagent.config.sizes import format_size
from localagent.hardware.nvml import read_driver, read_nvml
from localagent.net.addresses import is_loopback
from localagent.runtime.measured import LocalPath, Path

_SETTINGS = ("context", "threads", "cache_type", "drafting", "vram_limit", "guidance", "power_usd_per_kwh")


def read_environment(settings: Settings) -> Environment:
    gpus = (
        card.description + (f" ({format_size(card.total)})" if card.total else "") for card in read_nvml()
    )
    return Environment(
        localagent=__version__,
        python=platform.python_version(),
        system=platform.platform(),
        cpu=_cpu(),
        cores=os.cpu_count() or 0,
        ram_bytes=psutil.virtual_memory().total,
        gpus=tuple(gpus),
        driver=read_driver(),
        settings={name: getattr(settings, name) for name in _SETTINGS},
    )


def describe(path: Path, hourly_usd: float | None) -> Target:
    if isinstance(path, LocalPath):
        route, options = path.route, path.placement.options
        return Target(
            name=path.name,
            path=route.path,
            backend=route.backend,
            model=route.model,
            model_hash=path.model.digest,
            placement=f"{route.reason} (context {options.context:,}, {options.cache_type} cache)",
            hourly_usd=hourly_usd,
        )
    endpoint = path.endpoint
    return Target(
        name=endpoint.name,
        path=endpoint.kind,
        backend=endpoint.name,
        model=endpoint.model,
        host=urlsplit(endpoint.base_url).netloc.rpartition("@")[2],
        loopback=is_loopback(endpoint.base_url),
        input_price=endpoint.input_price,
        output_price=endpoint.output_price,
        hourly_usd=hourly_usd,
    )


def _cpu() -> str:
    with suppress(OSError):
        if found := re.search(
            r"^model name\s*: (.+)", File("/proc/cpuinfo").read_text("utf-8"), re.MULTILINE
        ):
            return found[1]
    return platform.processor() or platform.machine()
