"""How many processor cores an engine takes."""

import psutil


def default_threads() -> int:
    """Two threads on one core only wait for each other."""
    return min(psutil.cpu_count(logical=False) or 4, len(psutil.Process().cpu_affinity()))


def has_spare_core(threads: int) -> bool:
    return len(psutil.Process().cpu_affinity()) > threads
