"""A reply as it grows: which token may or must come next, and what the tokens so far mean.

Each token depends only on the row of logits before it, never on how the rows were batched. That is why
drafting changes neither greedy output nor the distribution of sampled output.
"""

import os
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
from llguidance import LLMatcher
from msgspec.structs import replace

from localagent.contracts.events import Reasoning, Text
from localagent.contracts.generation import Finish, Request
from localagent.contracts.messages import Message, ReplyTokens
from localagent.engine.decoding.protocols import Floats
from localagent.engine.decoding.sampler import Sampler
from localagent.engine.decoding.vocabulary import Vocabulary
from localagent.prompt.dialects.base import Dialect
from localagent.prompt.grammar import callable_tools
from localagent.prompt.parser import ReplyParser
from localagent.prompt.quotes import Sources
from localagent.prompt.raw import RawParser

_LONGEST_WORD = 120


@dataclass(frozen=True)
class Constraint:
    matcher: Callable[[], LLMatcher]
    usual: Callable[[], LLMatcher]
    """Takes arguments only in their usual order. It guides drafts, and never a choice."""
    whole: bool


class ReplyWriter:
    def __init__(
        self,
        request: Request,
        dialect: Dialect,
        vocabulary: Vocabulary,
        constraint: Constraint | None,
        emit: Callable[[Text | Reasoning], None],
    ) -> None:
        """`request` has its sampling settled, and a `max_tokens` that fits the context."""
        self.tokens: list[int] = []
        self.times: list[float] = []
        """When each token was chosen."""
        self.finish: Finish | None = None
        self.forced: deque[int] = deque()
        self.room = request.max_tokens
        self.reasoning_tokens = 0
        self._least = request.min_tokens if request.schema is None else 0
        self._raw = request.raw
        self._dialect, self._vocabulary, self._constraint, self._emit = dialect, vocabulary, constraint, emit
        self._matcher: LLMatcher | None = None
        self._usual: LLMatcher | None = None
        self._unfollowed: list[int] = []
        """The tokens under the grammar that `_usual` has yet to take. It waits until a draft is wanted."""
        self._thinking_left = min(request.think_budget, request.max_tokens * 3 // 4) if request.think else 0
        self._closing = False
        self._value = b""
        """The start of what the model has written since the grammar last left it no choice."""

        self._spelling = spelling = dialect.spelling(vocabulary.markers)
        tools = callable_tools(request)
        # A call that the request demands is one even if a file has it too.
        sources = Sources(() if constraint and constraint.whole else request.messages)
        self._parser: ReplyParser | RawParser
        if request.raw:
            self._parser = RawParser(request.stop)
            self._markers = {token: text for text, token in vocabulary.markers.items()}
        else:
            self._parser = ReplyParser(dialect, spelling, tools, request.stop, sources=sources)
            self._markers = {token: spelling.stream(text) for text, token in spelling.tokens.items()}
        self._banned = vocabulary.silent - vocabulary.ends - self._markers.keys()
        if not (tools or request.raw) and dialect.call_openers[0] in spelling.tokens:
            self._banned |= {spelling.tokens[dialect.call_openers[0]]}
        self._may_open_with_call = bool(tools) and not request.think
        self._sampler = Sampler(request.sampling, self._banned, request.max_tokens)

    @property
    def constrained(self) -> bool:
        return self._matcher is not None

    @property
    def stopped_at(self) -> str:
        return self._parser.stopped_at

    @property
    def first_word(self) -> bytes:
        """An argument so far, while it has no space."""
        value = self._value
        return value if self._matcher and len(value) < _LONGEST_WORD and value.split() == [value] else b""

    def opening(self) -> list[int]:
        """How the reply would begin with a call, as far as all tools' calls are alike."""
        if not self._may_open_with_call:
            return []
        calls = [self._dialect.write(name, {}) for name in ("a", "b")]
        return self._vocabulary.encode(os.path.commonprefix(calls))  # noqa: RUF071 - text, not paths

    def begin(self, prompt_ending: str, *, reason_first: bool) -> None:
        """`reason_first` says that the model would open its reasoning now, were no grammar in its way."""
        dialect = self._dialect
        for opening in (dialect.think_open, *dialect.framing):
            if prompt_ending.rstrip().endswith(opening):
                self._parser.feed(self._spelling.stream(opening))
        if reason_first and self._constraint and self._constraint.whole and self._parser.state == "text":
            self._force(dialect.think_open)
        self._steer()

    def choose(self, logits: Floats) -> int:
        if self.forced:
            self._value = b""
            return self.forced.popleft()
        token = self._sample(logits)
        if self._matcher and len(self._value) < _LONGEST_WORD:
            piece, due = self._vocabulary.piece(token), self._matcher.compute_ff_bytes()
            self._value = piece[len(due) :] if due else self._value + piece
        return token

    def _sample(self, logits: Floats) -> int:
        if matcher := self._matcher:
            # The mask is needed only if the best token is not allowed.
            if self._sampler.greedy and matcher.validate_tokens([best := self._sampler.likeliest(logits)]):
                return best
            mask = matcher.compute_bitmask()
            if not matcher.is_error():
                return self._sampler.masked(logits, mask)
            self._drop_grammar()
        if len(self.tokens) < self._least:
            logits.put(list(self._vocabulary.ends), -np.inf)
        token = self._sampler.free(logits)
        if token in self._vocabulary.ends and self._constraint and self._constraint.whole:
            self._close_reasoning()  # The answer that the request demands is still to come.
            return self.forced.popleft()
        return token

    def add(self, token: int) -> None:
        self.tokens.append(token)
        self.times.append(time.perf_counter())
        self.room -= 1
        if token in self._vocabulary.ends:
            self.finish = "stop"
            return
        if self._matcher:
            self._unfollowed.append(token)
            if not self._matcher.consume_token(token):
                self._drop_grammar()
        was_reasoning = self._parser.state == "reasoning"
        for event in self._parser.feed(self._markers.get(token) or self._vocabulary.piece(token)):
            self._emit(event)
        if was_reasoning:
            self._thinking_left -= 1
            self.reasoning_tokens += 1
            if self._parser.state != "reasoning":
                if not self._closing and self._constraint and self._constraint.whole:
                    self._force(self._dialect.after_think)
                self._closing = False
        if self.room > 0 or self._matcher or self._parser.state == "stopped":
            self._steer()
        if self.room <= 0:
            self.finish = self.finish or "length"

    def due(self) -> list[int]:
        """What is nearly sure to come next, but is not forced.

        That is the key that the usual order has next, and text whose end may join what follows in one token.
        """
        if not self._matcher or len(self._value) >= _LONGEST_WORD:  # Long text is not worth asking about.
            return []
        guide = self._guide(self._matcher)
        if tokens := guide.compute_ff_tokens():
            guide = guide.deep_copy()
            if not guide.consume_tokens(tokens):
                return []
        return tokens + self._vocabulary.encode(_forced_text(guide))

    def text_of(self, tokens: Sequence[int]) -> bytes:
        return b"".join(map(self._vocabulary.piece, tokens))

    def continuation(self, rest: bytes) -> list[int]:
        """The tokens of `rest`, cut as they are after the argument so far."""
        tokens = self._vocabulary.encode((self._value + rest).decode(errors="ignore"))
        lengths = [0, *accumulate(len(self._vocabulary.piece(token)) for token in tokens)]
        if len(self._value) in lengths:
            return tokens[lengths.index(len(self._value)) :]
        return self._vocabulary.encode(rest.decode(errors="ignore"))

    def word_end(self, guess: Sequence[int]) -> tuple[int, list[int]] | None:
        """An argument with no space so far, such as a path, is likely to end where the copied word does.

        Gives how much of `guess` is in that word, and the tokens that then lead to the next free choice.
        """
        vocabulary = self._vocabulary
        if not self._matcher or not self.first_word:
            return None
        pieces = map(vocabulary.piece, guess)
        for at, (piece, after) in enumerate(pairwise([*pieces, b"?"])):
            punctuation = not piece.strip(b".,;:?!\"'") and (after[:1].isspace() or after.startswith(b"<"))
            if piece[:1].isspace() or punctuation or guess[at] in vocabulary.silent:
                trial, end = self._guide(self._matcher).deep_copy(), self._dialect.syntax.string_end
                closer = vocabulary.encode(end)
                if not trial.consume_tokens([*guess[:at], *closer]):
                    return None
                ending = vocabulary.encode(end + _forced_text(trial))
                # After the last argument, a marker closes the call.
                last = trial.compute_ff_tokens()[-1:]
                return at, ending + [token for token in last if self._closes_call(token)]
        return None

    def possible(self, draft: Sequence[int]) -> list[int]:
        """The start of `draft` that could be accepted."""
        ends, banned = self._vocabulary.ends, self._banned
        cut = next((at for at, token in enumerate(draft) if token in ends or token in banned), len(draft))
        kept = list(draft[:cut])
        return kept[: self._matcher.validate_tokens(kept)] if self._matcher and kept else kept

    def message(self, tokens_key: str) -> Message:
        parser = self._parser
        orderly = self.finish == "stop" and parser.state in ("text", "call")
        events, message = parser.finish(complete=self.finish == "stop")
        for event in events:
            self._emit(event)
        if not orderly or parser.recovered or self._raw:
            return message
        # The template writes its own end of turn, which need not be the token that the model chose.
        tokens = tuple(token for token in self.tokens if token not in self._vocabulary.ends)
        return replace(message, reply_tokens=ReplyTokens(tokens_key, tokens))

    def _guide(self, matcher: LLMatcher) -> LLMatcher:
        """The grammar of the usual order, for as long as the reply keeps to that."""
        assert self._constraint
        usual = self._usual = self._usual or self._constraint.usual().deep_copy()
        if self._unfollowed and not usual.is_error():
            usual.consume_tokens(self._unfollowed)
        self._unfollowed.clear()
        return matcher if usual.is_error() else usual

    def _closes_call(self, token: int) -> bool:
        return token == self._spelling.tokens.get(self._dialect.call_close)

    def _steer(self) -> None:
        state, constraint = self._parser.state, self._constraint
        if state == "stopped":
            self.finish = "stop"
        elif self.forced:
            return
        elif state == "reasoning" and not self._matcher:
            if self._thinking_left <= 0:
                self._close_reasoning()
        elif constraint and (
            self._matcher or constraint.whole or (state == "call" and not self._parser.may_be_copying)
        ):
            matcher = self._matcher or self._start_grammar(constraint)
            if matcher.is_error() or (len(self.tokens) < self._least and matcher.is_accepting()):
                self._drop_grammar()
            elif matcher.is_stopped():
                self.finish = "stop"
            elif forced := matcher.compute_ff_tokens():
                # Forced text that spells a marker is tokenised as one, unless its first character goes alone.
                if (valid := matcher.validate_tokens(forced)) < len(forced):
                    forced[valid:] = self._vocabulary.encode(self._vocabulary.text(forced[valid])[:1])
                self.forced += forced

    def _start_grammar(self, constraint: Constraint) -> LLMatcher:
        self._matcher = constraint.matcher().deep_copy()
        if not constraint.whole and (written := self._parser.call_so_far):
            self._unfollowed = self._vocabulary.encode(written)
            self._matcher.consume_tokens(self._unfollowed)
        return self._matcher

    def _drop_grammar(self) -> None:
        """The model left the grammar before it began, or must write on past its end, or it grew too complex.

        The parser still checks.
        """
        self._matcher = self._constraint = None

    def _close_reasoning(self) -> None:
        self._closing = True
        self._force(f"\n{self._dialect.think_close}{self._dialect.after_think}")

    def _force(self, text: str) -> None:
        self.forced += self._vocabulary.encode(text)


def _forced_text(matcher: LLMatcher) -> str:
    """Up to the first marker, which llguidance spells with the byte 0xff."""
    return matcher.compute_ff_bytes().partition(b"\xff")[0].decode(errors="ignore")
