"""Ends a part of a search that has had its time, or that the user has stopped."""

import threading
import time


class Clock:
    def __init__(self, seconds: float, stop: threading.Event) -> None:
        self._end, self._stop = time.monotonic() + seconds, stop

    @property
    def over(self) -> bool:
        return self._stop.is_set() or time.monotonic() >= self._end

    def check(self) -> None:
        if self.over:
            raise TimeoutError

    def extend(self, seconds: float) -> None:
        self._end += seconds
