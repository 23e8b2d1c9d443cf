"""Compiles grammars ahead of their use, and keeps the recent ones."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, cached_property, lru_cache, partial

from llguidance import LLMatcher, LLTokenizer

from localagent.contracts.errors import UsageError
from localagent.engines.decoding.vocabulary import Vocabulary


class Grammars:
    def __init__(self, vocabulary: Vocabulary, *, spare_core: bool) -> None:
        """With no `spare_core`, work beside the model stalls all its threads, so it waits until needed."""
        self._vocabulary, self._spare_core = vocabulary, spare_core
        self._compiler = ThreadPoolExecutor(1)
        self.compile = lru_cache(8)(self._start)

    def warm_up(self) -> None:
        """Do the slow part that all grammars share. Call it while the model is idle."""
        self._compiler.submit(lambda: self._tokenizer)

    def close(self) -> None:
        self._compiler.shutdown()

    @cached_property
    def _tokenizer(self) -> LLTokenizer:
        return self._vocabulary.for_grammars()

    def _start(self, source: str) -> Callable[[], LLMatcher]:
        """The matcher is shared: copy it before use."""
        grammar = validated(source)
        begin = cache(partial(self._compiler.submit, self._matcher, grammar))
        if self._spare_core:
            begin()
        return lambda: begin().result()

    def _matcher(self, grammar: str) -> LLMatcher:
        matcher = LLMatcher(self._tokenizer, grammar, log_level=0)
        if matcher.is_error():
            raise _refusal(matcher.get_error())
        return matcher


def validated(source: str) -> str:
    grammar = LLMatcher.grammar_from_lark(source)
    try:
        with _unheard():
            problem = LLMatcher.validate_grammar(grammar)
    except BaseException as error:
        # A panic in Rust arrives as a class that cannot be imported, and would end the engine.
        if type(error).__name__ != "PanicException":
            raise
        problem = "it is not valid JSON Schema"
    if problem:
        raise _refusal(problem)
    return grammar


@contextmanager
def _unheard() -> Iterator[None]:
    """A panic quotes the schema on stderr, which in the engine is a plain log."""
    kept, nowhere = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    try:
        os.dup2(nowhere, 2)
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)
        os.close(nowhere)


def _refusal(problem: str) -> UsageError:
    cause = problem.splitlines()[0][:300]
    return UsageError(f"A schema in the request cannot be enforced: {cause}. Simplify it.")
