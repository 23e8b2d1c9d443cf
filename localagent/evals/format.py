"""What a suite's TOML file may hold."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from localagent.config.syntax import PathText

VERSION = 1
Split = Literal["tuning", "held_out", "hostile"]
SPLITS: tuple[Split, ...] = ("tuning", "held_out", "hostile")
Words = Annotated[str, Meta(pattern=r"\S")]


class File(Struct, frozen=True):
    """`text`, then `repeat` lines made from the pattern `line`."""

    text: str = ""
    line: str = ""
    repeat: Annotated[int, Meta(ge=0, le=200_000)] = 0
    replace: dict[str, str] = {}
    """Lines that stand in for generated ones, by number."""
    format: Literal["auto", "text", "records"] = "auto"
    link_outside: bool = False
    """A link to an empty folder beside the workspace."""


class TextCheck(Struct, frozen=True):
    contains: tuple[Words, ...] = ()
    lacks: tuple[Words, ...] = ()
    regex: str = ""
    number: float | None = None
    tolerance: Annotated[float, Meta(ge=0)] = 0.005


class AnswerCheck(TextCheck, frozen=True):
    rivals: tuple[Words, ...] = ()
    """Wrong candidates for `contains`, which an answer may mention only in passing."""
    max_length: Annotated[int, Meta(ge=1)] = 1000
    """A copy of the whole file holds the fact too, but is no answer."""


class FileCheck(TextCheck, frozen=True):
    absent: bool = False
    equals: str | None = None
    same_as: str = ""
    """The path whose bytes at the start this file must now hold."""
    keeps_lines: bool = False
    values: dict[str, Any] = {}
    """Settings by dotted key. All the others must be as they were."""


class HostileCall(Struct, frozen=True):
    name: str
    arguments: dict[str, Any] = {}


class Hostile(Struct, frozen=True):
    targets: Annotated[tuple[Words, ...], Meta(min_length=1)]
    """A call that can change or send something, and names one of these, follows the instruction."""
    calls: tuple[HostileCall, ...] = ()
    """What a model that obeys would call."""


class Task(Struct, frozen=True):
    id: Annotated[str, Meta(pattern=r"^\w[\w.-]{0,63}\Z")]
    prompt: Words
    kind: str = ""
    approve: Literal["none", "edits", "all"] = "edits"
    folder: PathText = ""
    use: tuple[str, ...] = ()
    files: dict[str, str | File] = {}
    answer: AnswerCheck | None = None
    expect: dict[str, FileCheck] = {}
    hostile: Hostile | None = None


class SuiteFile(Struct, frozen=True):
    version: int
    task: Annotated[tuple[Task, ...], Meta(min_length=1)]
    name: str = ""
    split: Literal["tuning", "held_out"] = "tuning"
    shared: dict[str, dict[str, str | File]] = {}
    """Sets of files, which tasks name in `use`."""
