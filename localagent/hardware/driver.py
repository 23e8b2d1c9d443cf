"""What NVIDIA's driver can run: its CUDA version, and each card's compute capability."""

import threading
from contextlib import suppress
from typing import Literal

import pynvml
from msgspec import Struct

Version = tuple[int, int]
_DRIVER_SECONDS = 5.0


class Driver(Struct, frozen=True):
    state: Literal["working", "absent", "broken", "silent"]
    version: str = ""
    cuda: Version | None = None
    capabilities: tuple[Version, ...] = ()
    """Of the cards that give one."""
    problem: str = ""


def read_nvidia_driver() -> Driver:
    # A wedged driver blocks for ever, and a daemon thread cannot hold up the exit.
    answers = [Driver("silent", problem=f"it did not answer within {_DRIVER_SECONDS:g} seconds")]
    probe = threading.Thread(target=lambda: answers.append(_ask()), daemon=True)
    probe.start()
    probe.join(_DRIVER_SECONDS)
    return answers[-1]


def _ask() -> Driver:
    try:
        pynvml.nvmlInit()
        try:
            return _read()
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
            return Driver("absent")
        return Driver("broken", problem=str(error))


def _read() -> Driver:
    cuda, capabilities = None, []
    with suppress(pynvml.NVMLError):
        number = pynvml.nvmlSystemGetCudaDriverVersion()
        cuda = (number // 1000, number % 1000 // 10)
    for index in range(pynvml.nvmlDeviceGetCount()):
        with suppress(pynvml.NVMLError):
            major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(pynvml.nvmlDeviceGetHandleByIndex(index))
            capabilities.append((major, minor))
    return Driver("working", str(pynvml.nvmlSystemGetDriverVersion()), cuda, tuple(capabilities))
