"""Stops a template that has used too much time or memory, with no signal, rlimit or second thread."""

from time import monotonic, thread_time

from localagent.prompt.costs import refuse

_MOST_BYTES = 256 << 20
_LOOK_SECONDS = 0.005
# Only the whole process's memory can be read. A usual rendering is over by now, so that what other
# threads take meanwhile is not held against it.
_TRUSTED_SECONDS = 0.05


class Meter:
    """Time is the thread's CPU time, so that a busy machine fails no honest template."""

    def __init__(self, seconds: float) -> None:
        self.restart(seconds)

    def restart(self, seconds: float) -> None:
        self._began, self._seconds = thread_time(), seconds
        self._due, self._held = monotonic() + _LOOK_SECONDS, 0

    def tick(self, value: object = None) -> object:
        """Cheap enough for every operation. As a filter it passes its value on."""
        if monotonic() > self._due:
            self._look()
        return value

    def _look(self) -> None:
        used = thread_time() - self._began
        if used > self._seconds:
            refuse("it runs for too long")
        if used > _TRUSTED_SECONDS:
            import psutil

            held = psutil.Process().memory_info().rss
            self._held = self._held or held
            if held - self._held > _MOST_BYTES:
                refuse("it takes too much memory")
        self._due = monotonic() + _LOOK_SECONDS
