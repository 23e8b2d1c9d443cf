"""The resident engine, made to write recorded replies.

Random weights would loop, which drafting turns into a speed that no real model has. Here the recorded token's
logit is raised before sampling. Every forward pass, mask, draft and message is the engine's own.
"""

from itertools import accumulate

from localagent.config.files import private_folder
from localagent.config.folders import find_folders
from localagent.engines.decoding import runner
from localagent.engines.decoding.reply import ReplyWriter
from localagent.engines.resident.__main__ import main
from localagent.engines.resident.address import this_build
from tests.benchmarks.gpu.recordings import recordings

_REPLIES = recordings()


class Replaying(ReplyWriter):
    def __init__(self, request, dialect, vocabulary, constraint, emit) -> None:
        super().__init__(request, dialect, vocabulary, constraint, emit)
        self._text, self._at = _REPLIES.get(request.messages[-1].content, "").encode(), 0
        tokens = vocabulary.encode(self._text.decode())
        starts = accumulate((len(vocabulary.piece(token)) for token in tokens), initial=0)
        self._next = dict(zip(starts, [*tokens, vocabulary.markers[vocabulary.eos]], strict=True))

    def choose(self, logits) -> int:
        if self._text and not self.forced:
            # The grammar may have forced part of a recorded token.
            if self._at not in self._next:
                self._next[self._at] = self._vocabulary.encode(self._text[self._at :].decode())[0]
            logits[self._next[self._at]] = 1e4
        token = super().choose(logits)
        self._at += len(self._vocabulary.piece(token))
        return token


if __name__ == "__main__":
    runner.ReplyWriter = Replaying
    main(private_folder(find_folders().engine), this_build())
