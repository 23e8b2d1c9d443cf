"""Chooses how many replies a model writes at once. Further sequences get only the room that is left over."""

from collections.abc import Callable

USUAL_MOST = 16
"""Past this, a pass is bound by arithmetic and not by memory, and each reply only gets slower."""
# Few steps, so that commands which read the free memory a moment apart plan alike.
_STEPS = (48, 32, 24, 16, 12, 8, 6, 4, 3, 2)


def most_that_fit(most: int, size: Callable[[int], int], room: float) -> int:
    """The most sequences, up to `most`, whose `size` is within `room`. One always counts as fitting.

    Each size costs a dry run. It grows about evenly, so the two ends tell which count to try.
    """
    if most == 1 or (widest := size(most)) <= room:
        return most
    alone = size(1)
    likely = (n for n in _STEPS if n < most and alone + (widest - alone) * (n - 1) / (most - 1) <= room)
    return next((count for count in likely if size(count) <= room), 1)
