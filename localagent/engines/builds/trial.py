"""Tries a build in a process of its own, which may crash or hang."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from localagent.contracts.placement import Device
from localagent.engines.out_of_memory import vram_ran_out

NEWER_PROCESSOR = "it was built for a newer processor than this one (illegal instruction)"
NO_GPU = "it finds no GPU with a working driver"
_ILLEGAL_CODES = (-4, 0xC000001D)


class Trial(Struct, frozen=True):
    state: Literal["works", "fails", "unknown"]
    devices: tuple[Device, ...] = ()
    problem: str = ""
    """A clause about the build, such as "it needs libvulkan.so.1". One that works may still find no GPU."""


def met_illegal_instruction(code: int | None, log: str) -> bool:
    return code in _ILLEGAL_CODES or "Illegal instruction" in log or "exception: code 0xc000001d" in log


def try_build(folder: Path, seconds: float) -> Trial:
    environment = {name: value for name, value in os.environ.items() if name != "LOCALAGENT_PASSPHRASE"}
    environment |= {"LLAMA_CPP_LIB_PATH": str(folder), "OPENBLAS_NUM_THREADS": "1", "GGML_NO_BACKTRACE": "1"}
    with tempfile.TemporaryDirectory(prefix="localagent-trial-", ignore_cleanup_errors=True) as scratch:
        try:
            ended = subprocess.run(
                [sys.executable, "-P", "-m", f"{__package__}.probe", scratch],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                cwd=scratch,
                env=environment,
                timeout=seconds,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
        except subprocess.TimeoutExpired:
            return Trial("unknown", problem=f"it generated no token within {seconds:g} seconds")
        written = Path(scratch, "outcome.json")
        trial = msgspec.json.decode(written.read_bytes(), type=Trial) if written.exists() else None
    log = ended.stderr.decode(errors="replace")
    if trial and trial.state == "works":
        # CUDA says why it has no device, such as a driver that is too old.
        cause = "".join(
            f": {text.strip()}" for text in re.findall("failed to initialize CUDA: (.*)", log)[:1]
        )
        return trial if trial.devices else Trial("works", problem=f"{NO_GPU}{cause}")
    if vram_ran_out(log):
        return Trial("unknown", problem="other programs leave it no VRAM to be tried in")
    if met_illegal_instruction(ended.returncode, log):
        return Trial("fails", problem=NEWER_PROCESSOR)
    last = "".join(f": {line[:300]}" for line in log.strip().splitlines()[-1:])
    return trial or Trial("fails", problem=f"it ended with status {ended.returncode}{last}")
