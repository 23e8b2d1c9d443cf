"""One request on its way through the decode loop."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from localagent.contracts.events import Progress, Reasoning, Text
from localagent.contracts.generation import Request
from localagent.engine.decoding.protocols import Floats
from localagent.engine.decoding.reply import ReplyWriter
from localagent.engine.decoding.slots import Owner, Slot
from localagent.prompt.builder import Prompt

Emit = Callable[[Progress | Text | Reasoning], None]


@dataclass(eq=False)
class Task:
    """All that it needs to go on is here, so it can lose its slot between any two passes."""

    request: Request
    prompt: Prompt
    tokens: list[int]
    """What its sequence is to hold: the prompt, and the reply so far."""
    reply: ReplyWriter | None
    """None where the tokens are only read, for the requests that follow."""
    emit: Emit
    interrupted: Callable[[], bool]
    reason_first: bool = False

    held: Slot | None = None
    stops: set[int] = field(default_factory=set)
    """The lengths at which its state is wanted."""
    arrived: float = field(default_factory=time.perf_counter)
    admitted: float = 0.0
    cached: int = 0
    told_to_wait: bool = False
    begun: bool = False
    """The prompt has been read, and the reply has its first token."""
    passes: int = 0
    """The passes that it has been in since then."""
    pass_seconds: float = 0.0
    pass_weight: float = 0.0
    """Those passes, with a wide one counted as several."""
    ended: bool = False
    error: Exception | None = None

    @property
    def slot(self) -> Slot:
        assert self.held, "only a running task is asked"
        return self.held

    @property
    def background(self) -> bool:
        return self.request.background

    @property
    def owner(self) -> Owner:
        request = self.request
        if request.background or request.aside:
            return Owner(background=request.background, aside=request.aside)
        session = request.session if request.stored else ""
        has_history = any(message.role == "assistant" for message in request.messages)
        return Owner(session, private=not request.stored, returning=has_history)

    @property
    def stores(self) -> bool:
        """Whether it may leave anything on disk."""
        return self.request.stored and not self.request.background

    @property
    def read(self) -> int:
        return len(self.held.sequence.tokens) if self.held else 0

    @property
    def unread(self) -> int:
        return len(self.tokens) - self.read

    @property
    def room(self) -> int:
        """How many more tokens the reply may have."""
        return self.reply.room if self.reply else 0

    def draft_room(self, certain: int) -> int:
        """How many tokens may be drafted after `certain` ones."""
        slot = self.slot
        return max(min(self.room - 1, slot.drafter.longest, slot.sequence.draft_room(certain)), 0)

    def accept(self, rows: Floats, draft: list[int]) -> None:
        """Write on. The sequence has read `tokens` and `draft`, and `rows` are the logits from there on."""
        reply, sequence, drafter = self.reply, self.slot.sequence, self.slot.drafter
        assert reply, "logits are asked for only for a reply"

        def advance(logits: Floats) -> int:
            sampled, constrained = not reply.forced, reply.constrained
            token = reply.choose(logits)
            reply.add(token)
            self.tokens.append(token)
            drafter.observe(token, sampled=sampled, constrained=constrained)
            return token

        if not self.begun:
            self.begun = True
            self.emit(Progress("writing"))
            reply.begin(self.prompt.ending, reason_first=self.reason_first)
        # A drafted token stands only where the model's own choice is the same, so nothing is biased.
        accepted = 0
        token = advance(rows[0])
        while not reply.finish and accepted < len(draft) and token == draft[accepted]:
            accepted += 1
            token = advance(rows[accepted])
        sequence.rewind(len(self.tokens) - 1)
        if len(sequence.tokens) < len(self.tokens) - 1:
            drafter.longest = 0  # This model cannot take a draft back, and has gone back to a checkpoint.
        while reply.forced and not reply.finish:
            advance(rows[0])
