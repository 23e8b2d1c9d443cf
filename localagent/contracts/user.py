"""How code below the front ends reaches the person at the keyboard."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager


class User:
    """Nobody: hears nothing and cannot be asked. A front end overrides what it can do."""

    @property
    def present(self) -> bool:
        """Whether `confirm` and `secret` can get an answer."""
        return False

    def tell(self, text: str) -> None:
        """Show a warning or a line of progress."""

    def confirm(self, question: str, *, default: bool = False) -> bool:
        return False

    def choose(self, question: str, options: Mapping[str, str]) -> str:
        """The key of one of `options`, which maps letters to their meanings. Empty declines them all."""
        return next(iter(options)) if self.confirm(question) else ""

    def secret(self, prompt: str) -> str:
        """Read a line without showing it."""
        return ""

    @contextmanager
    def progress(self, label: str, total_bytes: int) -> Iterator[Callable[[int], None]]:
        """Show a bar. The function that it yields takes the number of bytes done so far."""
        yield lambda done: None
