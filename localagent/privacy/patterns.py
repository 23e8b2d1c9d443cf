"""The user's own patterns. One that cannot be applied withholds the request."""

from collections.abc import Sequence

import regex

from localagent.contracts.errors import WithheldError
from localagent.contracts.repeats import repeats_too_much
from localagent.privacy.placeholders import Span

_SECONDS = 1.0
_CHARACTERS_A_SECOND = 500_000


class UserPatterns:
    def __init__(self, patterns: Sequence[str]) -> None:
        self._compiled = [_compile(pattern) for pattern in patterns]
        self._too_slow = ""

    def find(self, text: str) -> list[Span]:
        spans: list[Span] = []
        seconds = _SECONDS + len(text) / _CHARACTERS_A_SECOND
        for pattern in self._compiled:
            try:
                # Every later step holds the same text, and would wait as long.
                if pattern.pattern == self._too_slow != "":
                    raise TimeoutError
                matches = pattern.finditer(text, timeout=seconds, concurrent=True)
                spans += ((*match.span(), "PRIVATE") for match in matches if match[0])
            except (TimeoutError, MemoryError):
                self._too_slow = pattern.pattern
                raise _unusable(pattern.pattern, "takes too long; avoid a repeat inside a repeat") from None
        return spans


def _compile(pattern: str) -> regex.Pattern[str]:
    if repeats_too_much(pattern):
        raise _unusable(pattern, "repeats too much; use * or + in place of large counts")
    try:
        return regex.compile(pattern, regex.MULTILINE)
    except Exception as error:  # Its parser raises many types.
        raise _unusable(pattern, f"is not a valid regular expression ({error})") from None


def _unusable(pattern: str, problem: str) -> WithheldError:
    return WithheldError(f"The pattern {pattern[:60]!r} {problem}. Correct mask_patterns in the settings.")
