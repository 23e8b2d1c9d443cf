"""Splits SQL into tokens, including the kinds that DuckDB itself would refuse."""

import re
from dataclasses import dataclass

_TOKEN = re.compile(
    r"""(?P<gap>(?:\s|--[^\n]*|/\*.*?\*/)+)
    |(?P<string>'(?:[^']|'')*')
    |(?P<quoted>"(?:[^"]|"")*"|`[^`]*`)
    |(?P<bracketed>\[[^][']*\])
    |(?P<date>\d{4}-\d\d-\d\d\b)
    |(?P<word>\w+)
    |(?P<sign><>|[<>!=]=|.)""",
    re.VERBOSE | re.DOTALL,
)


@dataclass(frozen=True)
class Token:
    kind: str
    text: str
    spaced: bool = True
    """Whether white space comes before it."""

    @property
    def word(self) -> str:
        return self.text.upper()

    @property
    def name(self) -> str:
        """The text without its quotes."""
        if self.kind in ("string", "quoted", "bracketed"):
            return self.text[1:-1].replace(self.text[-1] * 2, self.text[-1])
        return self.text


NOTHING = Token("sign", "")


def split(sql: str) -> list[Token]:
    tokens, spaced = [], False
    for found in _TOKEN.finditer(sql):
        if found.lastgroup != "gap":
            tokens.append(Token(found.lastgroup or "", found[0], spaced))
        spaced = found.lastgroup == "gap"
    return tokens


def join(tokens: list[Token]) -> str:
    return "".join(" " * token.spaced + token.text for token in tokens).strip()


def at(tokens: list[Token], index: int) -> Token:
    return tokens[index] if 0 <= index < len(tokens) else NOTHING
