"""Gives a CUDA wheel a CPU backend that runs on this processor.

The maker compiles the CUDA wheels' ggml-cpu for the machine that builds them, which may have AVX-512. No
other library is tuned to a processor, so that one is taken from another build of the same version.
"""

from collections.abc import Sequence
from pathlib import Path

from localagent.engines.builds.gathering import Pool, gather
from localagent.engines.builds.linking import role


def has_cpu_backend(pool: Pool) -> bool:
    """False for a build with several, which picks one for the processor by itself."""
    return any(role(name) == "ggml-cpu" for name in pool)


def gather_mixed(pools: Sequence[Pool], donor: Pool, folder: Path) -> None:
    """As `gather`, with the donor's ggml-cpu and whatever else that needs, such as an OpenMP runtime."""
    if not (has_cpu_backend(donor) and has_cpu_backend(pools[0])):
        gather(pools, folder)
        return
    backend = {name: library for name, library in donor.items() if role(name) == "ggml-cpu"}
    runtimes = {
        name: library for name, library in donor.items() if not role(name).startswith(("ggml", "llama"))
    }
    gather([backend, *pools, runtimes], folder, _plain_name)


def _plain_name(name: str) -> str:
    """The two builds must agree on these names, and auditwheel puts a hash in them. DLLs have plain ones."""
    shared = role(name) in ("ggml-base", "ggml-cpu") and ".so" in name
    return f"lib{role(name)}.so" if shared else name
