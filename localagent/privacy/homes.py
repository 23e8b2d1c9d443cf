"""Home folders, whose names are those of their users.

The whole folder is the value, not the name alone: a name such as `max` occurs in many other words.
"""

import os
from collections.abc import Iterator
from functools import lru_cache
from pathlib import PurePath

import regex

from localagent.privacy.placeholders import Span

_SLASH = r"(?:/|\\{1,4}|%2F|%5C)"
_ANYONE = rf"(?:(?<![\w.])/(?:home|Users)/|\b(?:[A-Z]:|/mnt/[a-z]){_SLASH}Users{_SLASH})"
_NAME = r"(?!(?:Public|Default|Shared)\b)\p{L}[\w.~-]{0,64}(?<!\.)"


def find_homes(text: str) -> Iterator[Span]:
    for match in _pattern(os.path.expanduser("~")).finditer(text):  # noqa: PTH111 - Path's can raise
        yield (*match.span(), "HOME")


@lru_cache(maxsize=1)
def _pattern(home: str) -> regex.Pattern[str]:
    """The user's own may lie anywhere and have spaces in its name."""
    own = []
    for path in map(PurePath, (home, os.path.realpath(home))):
        names = [regex.escape(name).replace(r"\ ", "(?: |%20)") for name in path.parts[1:]]
        if len(names) > 1 and home != "~":
            own.append("(?:[A-Z]:)?" * bool(path.drive) + _SLASH + _SLASH.join(names))
            own.append(rf"(?:[A-Z]:)?{_SLASH}(?:home|Users|media){_SLASH}{names[-1]}")
    choices = [rf"(?i:{form})(?![\w-]|\.\w)" for form in own]
    return regex.compile("|".join([*choices, _ANYONE + _NAME]))
