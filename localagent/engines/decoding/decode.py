"""The decode loop. Each pass reads the sampled token, the tokens that must follow it, and a draft."""

import time
from collections.abc import Callable

from localagent.engines.decoding.drafting import Drafter
from localagent.engines.decoding.parts import Floats
from localagent.engines.decoding.reply import ReplyWriter
from localagent.engines.decoding.sequence import TokenSequence


def decode(
    sequence: TokenSequence,
    prompt: list[int],
    rows: Floats,
    reply: ReplyWriter,
    drafter: Drafter,
    interrupted: Callable[[], bool],
) -> int:
    """Write `reply` and return the number of further passes.

    `sequence` holds `prompt` and any draft, and `rows` has the logits from the prompt's last token on.
    """

    def advance(logits: Floats) -> int:
        sampled, constrained = not reply.forced, reply.constrained
        token = reply.choose(logits)
        reply.add(token)
        drafter.observe(token, sampled=sampled, constrained=constrained)
        return token

    draft = sequence.tokens[len(prompt) :]
    passes = 0
    while True:
        # A drafted token stands only where the model's own choice is the same, so nothing is biased.
        accepted = 0
        token = advance(rows[0])
        while not reply.finish and accepted < len(draft) and token == draft[accepted]:
            accepted += 1
            token = advance(rows[accepted])
        read = len(reply.tokens) - 1
        sequence.rewind(len(prompt) + read)
        while reply.forced and not reply.finish:
            advance(rows[0])
        if not reply.finish and interrupted():
            reply.finish = "interrupted"
        if reply.finish:
            return passes

        certain = reply.tokens[read:]
        if len(sequence.tokens) < len(prompt) + read:
            # This model cannot take a draft back after all, and has gone back to a checkpoint.
            certain = (prompt + reply.tokens)[len(sequence.tokens) :]
            drafter.longest = 0
        room = min(reply.room - 1, sequence.draft_room(len(certain)))
        draft = drafter.propose(certain, room, reply)
        start = time.perf_counter()
        rows = sequence.feed(certain + draft, outputs=1 + len(draft))
        drafter.costs.record(len(certain) + len(draft), time.perf_counter() - start)
        passes += 1
