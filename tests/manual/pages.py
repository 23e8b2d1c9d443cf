"""The manual as data: its pages, their code and their links."""

import re
import shlex
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
SHELLS = ("sh", "console")


@dataclass(frozen=True)
class Block:
    language: str
    text: str

    @property
    def lines(self):
        """The command lines in it. A console block also shows what they print."""
        lines = self.text.replace("\\\n", "").splitlines() if self.language in SHELLS else []
        if self.language == "console":
            return [line[2:] for line in lines if line.startswith("$ ")]
        return [line for line in lines if line.strip() and not line.startswith("#")]


@dataclass(frozen=True)
class Page:
    path: Path

    @cached_property
    def text(self):
        return self.path.read_text(encoding="utf-8")

    @cached_property
    def _tokens(self):
        return MarkdownIt("commonmark").enable("table").parse(self.text)

    def _inline(self, *kinds):
        return [child for token in self._tokens for child in token.children or () if child.type in kinds]

    @property
    def blocks(self):
        return [Block(t.info.strip(), t.content) for t in self._tokens if t.type in ("fence", "code_block")]

    @property
    def spans(self):
        return [token.content for token in self._inline("code_inline")]

    @property
    def links(self):
        return [token.attrs.get("href") or token.attrs["src"] for token in self._inline("link_open", "image")]

    @property
    def anchors(self):
        """As GitHub makes them."""
        titles = (self._tokens[at + 1] for at, t in enumerate(self._tokens) if t.type == "heading_open")
        texts = ("".join(child.content for child in title.children) for title in titles)
        names = Counter(re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in texts)
        return {name + f"-{n}" * bool(n) for name, count in names.items() for n in range(count)}


PAGES = {path.stem: Page(path) for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}


@dataclass
class Program:
    """One program of a command line."""

    piped: bool = False
    variables: dict = field(default_factory=dict)
    words: list = field(default_factory=list)
    output: str = ""


def programs(line):
    """As much of a shell as the examples use: variables, `|`, `&&` and `>`."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars="|&>")
    lexer.whitespace_split = True
    found = [Program()]
    for word in lexer:
        if word in ("|", "&&"):
            found.append(Program(piped=word == "|"))
        elif word == ">":
            found[-1].output = next(lexer)
        elif not found[-1].words and re.match(r"[A-Z_]+=", word):
            found[-1].variables |= [word.split("=", 1)]
        else:
            found[-1].words.append(word)
    return found
