"""The regex package unrolls counted repeats in memory as it compiles, and no timeout covers that."""

import re

_MAX_REPEATS = 100_000


def repeats_too_much(pattern: str) -> bool:
    """Counts on groups may nest, so they multiply. Those on single characters only add up."""
    tight = "".join(pattern.split())
    # A comment can stand between a group and its count.
    commented = "#" in tight and "(?" in tight
    product, total = 1, 0
    for found in re.finditer(r"(\))?\{(\d+)", tight):
        count = int(found[2].lstrip("0")[:20] or 1)
        product, total = (product * count, total) if found[1] or commented else (product, total + count)
        if product * max(total, 1) > _MAX_REPEATS:
            return True
    return False
