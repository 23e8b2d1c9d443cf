"""Says why onnxruntime's library does not load. Windows blames the library, and not what it lacks."""

import re
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from localagent.engines.builds.kinds import BuildError
from localagent.engines.builds.linking import Closure, read_imports
from localagent.engines.builds.loading import missing

# The interpreter has these loaded, from a folder that need not be on any search path.
_PYTHONS_OWN = re.compile(r"(?:lib)?python\d.*", re.IGNORECASE)


def why_not_loaded(error: Exception) -> str:
    spec = find_spec("onnxruntime")
    if not spec or not spec.origin:
        return (
            "it is not installed. It has builds for CPython 3.11 to 3.14: install localagent on one of those."
        )
    folder = Path(spec.origin).parent / "capi"
    for module in (*folder.glob("*pybind11_state*.pyd"), *folder.glob("*pybind11_state*.so")):
        with suppress(BuildError):
            needed = (name for name in read_imports(module).names if not _PYTHONS_OWN.fullmatch(name))
            if lacking := missing(Closure((), dict.fromkeys(needed, (folder,)))):
                return f"{lacking}."
    if "DLL load failed" in str(error):
        return (
            f"{str(error).rstrip('. ')}. Every library that it needs is there, so one is probably too old: "
            "install the newest Microsoft Visual C++ Redistributable for x64."
        )
    return f"{str(error).rstrip('. ')}. Install localagent again."
