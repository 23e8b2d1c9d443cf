"""The check of the engine: each build generates a token in a process of its own."""

import os
from importlib.util import find_spec
from pathlib import Path

from localagent.config.folders import Folders
from localagent.engines.builds.trial import try_build
from localagent.runtime.doctor.findings import Finding

TRIAL_SECONDS = 90


def check_engine(folders: Folders) -> list[Finding]:
    bindings = find_spec("llama_cpp")
    folder = os.environ.get("LLAMA_CPP_LIB_PATH") or Path((bindings and bindings.origin) or "").parent / "lib"
    trial = try_build(Path(folder).absolute(), TRIAL_SECONDS)
    if trial.state == "works":
        where = " and ".join(device.description for device in trial.devices) or "the CPU"
        return [Finding("engine", "ok", f"It generated a token on {where}.")]
    return [Finding("engine", "failed", f"It does not work: {trial.problem}.", "Install localagent again.")]
