"""The engine's queue, and the rule for when the process ends.

Jobs run in the order of arrival. A job is one step, so commands take turns step by step.
"""

import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue

from localagent.contracts.errors import EngineError
from localagent.contracts.events import Reasoning, Text
from localagent.engines.resident import wire

# The command that started the process has this long to send its first job.
_FIRST_JOB_SECONDS = 30.0


@dataclass
class Job:
    work: wire.Work
    answers: SimpleQueue[wire.Answer] = field(default_factory=SimpleQueue)
    """Unbounded, so that a client which stops reading holds up nobody else."""
    interrupt: threading.Event = field(default_factory=threading.Event)
    ended: threading.Event = field(default_factory=threading.Event)
    arrived: float = field(default_factory=time.perf_counter)

    def end(self, outcome: wire.Outcome) -> None:
        self.answers.put(outcome)
        self.ended.set()

    def collect(self, patience: float) -> list[wire.Answer]:
        """The answers so far, with each run of text joined."""
        answers: list[wire.Answer] = []
        with suppress(Empty):
            while True:
                answer = self.answers.get(block=not answers, timeout=patience)
                last = answers[-1] if answers else None
                if isinstance(answer, Text | Reasoning) and isinstance(last, type(answer)):
                    answers[-1] = type(answer)(last.text + answer.text)
                else:
                    answers.append(answer)
        return answers


class JobQueue:
    def __init__(self) -> None:
        self.keep_alive = _FIRST_JOB_SECONDS
        self.leaving = False
        self._changed = threading.Condition()
        self._jobs: deque[Job] = deque()
        self._holds = 0
        self._idle_since = time.monotonic()

    def __len__(self) -> int:
        return len(self._jobs)

    @property
    def idle_seconds(self) -> float:
        return 0.0 if self._jobs else time.monotonic() - self._idle_since

    def add(self, job: Job, keep_alive: float | None) -> bool:
        with self._changed:
            if not self.leaving:
                self._jobs.append(job)
                self.keep_alive = self.keep_alive if keep_alive is None else keep_alive
                self._changed.notify()
            return not self.leaving

    def hold(self) -> bool:
        with self._changed:
            self._holds += not self.leaving
            return not self.leaving

    def release(self) -> bool:
        """True where the engine is now ending."""
        with self._changed:
            self._holds -= 1
            wanted = self._holds or any(not job.interrupt.is_set() for job in self._jobs)
            self.leaving |= not wanted and not self.keep_alive
            self._changed.notify()
            return self.leaving and not wanted

    def stop(self, *, now: bool) -> None:
        with self._changed:
            self.leaving = True
            for job in self._jobs if now else ():
                job.end(wire.Failure.of(EngineError("The engine was told to stop. Try again.")))
                job.interrupt.set()
            self._changed.notify()

    def take(self, patience: float | None) -> Job | None:
        """The next job, which stays in the queue until `done`. None after `patience`, or when `leaving`."""
        give_up = time.monotonic() + (threading.TIMEOUT_MAX if patience is None else patience)
        with self._changed:
            while not self._jobs:
                now = time.monotonic()
                leave = give_up + 1 if self._holds else self._idle_since + self.keep_alive
                self.leaving |= now >= leave
                if self.leaving or now >= give_up:
                    return None
                self._changed.wait(min(leave - now, give_up - now, 3600))
            return self._jobs[0]

    def done(self) -> None:
        with self._changed:
            self._jobs.popleft()
            self._idle_since = time.monotonic()
