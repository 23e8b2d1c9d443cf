"""Has a small model draft a change apart from the conversation, and turns the draft into ordinary calls.

It rewrites a short file, or lists some moves, far better than it picks a tool's arguments. A draft that does
not pass these checks is dropped, and the model makes its own calls.
"""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from itertools import takewhile

from localagent.agent.questions import Ask, Question
from localagent.agent.scouting import own_call, spaced
from localagent.contracts.messages import Call

_FENCED = re.compile(r"^```[^\n]*\n(.*)\n```\s*$", re.DOTALL | re.MULTILINE)
_ALIKE = 0.5


def _background(texts: Mapping[str, str]) -> str:
    return "".join(f"Background, from {name}:\n{text.strip()}\n\n" for name, text in texts.items())


def _to_edit(task: str, name: str, text: str, others: Mapping[str, str]) -> str:
    return f"{_background(others)}Request: {task}\n\nThe file to edit is {name}:\n```\n{text.rstrip()}\n```"


def _to_move(task: str, names: Sequence[str], texts: Mapping[str, str]) -> str:
    return "\n".join([f"{_background(texts)}Files:", *names, "", f"Request: {task}"])


_REWRITE = Question(
    "You edit one file. Make every change to it that the request asks for, in the file's own style, and copy "
    "all else exactly. Reply with only the file's new text, in a code block.",
    [
        (
            _to_edit(
                "Noor has answered, so update the guest list. Also add Eli, who is bringing two.",
                "guests.txt",
                "Ann: yes, 1\nNoor: waiting\nTom: no",
                {"reply.txt": "Thanks! I will come, with three in all. Noor"},
            ),
            "```\nAnn: yes, 1\nNoor: yes, 3\nTom: no\nEli: yes, 2\n```",
        ),
        (
            _to_edit(
                "Das Dach ist fertig.",
                "bau.md",
                "# Bau\n\n* Keller (fertig)\n* Dach (offen)\n* Tür (offen)",
                {},
            ),
            "```\n# Bau\n\n* Keller (fertig)\n* Dach (fertig)\n* Tür (offen)\n```",
        ),
    ],
)

_MOVES = Question(
    "You plan how files are moved, renamed or copied. Reply with one line for each file that the request is "
    "about, as move OLD -> NEW or copy OLD -> NEW, with whole paths. Leave out files that stay.",
    [
        (
            _to_move(
                "Put the photos from pics into albums/pets.",
                ["pics/cat.jpg", "pics/tax 2020.pdf", "pics/Dog (2).jpg"],
                {},
            ),
            "move pics/cat.jpg -> albums/pets/cat.jpg\nmove pics/Dog (2).jpg -> albums/pets/Dog (2).jpg",
        ),
        (_to_move("Mach eine Kopie von a.ini als a.bak", ["a.ini", "b.ini"], {}), "copy a.ini -> a.bak"),
    ],
)


async def edit_calls(task: str, name: str, text: str, others: Mapping[str, str], ask: Ask) -> list[Call]:
    """The call that changes `text`, of the file `name`, as `task` asks. `others` are files that were read."""
    if "```" in text:
        return []
    reply = await _REWRITE.put(ask, _to_edit(task, name, text, others), len(text) + len(task) + 100)
    if not (fenced := _FENCED.search(reply)):
        return []
    old = text.rstrip("\n").split("\n")
    new = list(_without_losses(old, fenced[1].rstrip().split("\n"), task))
    if new == old:
        return []
    if new[: len(old)] == old:
        return [own_call("append_file", path=name, content="\n".join(new[len(old) :]))]
    before, after = _difference(old, new)
    return [own_call("edit_file", path=name, old=before, new=after)]


def _without_losses(old: list[str], new: list[str], task: str) -> Iterator[str]:
    """`new`, with the lines of `old` that it drops though `task` has none of their words."""
    words = {word for word in spaced(task).split() if len(word) > 2}
    match = SequenceMatcher(None, [line.rstrip() for line in old], [line.rstrip() for line in new], False)
    for kind, start, end, first, last in match.get_opcodes():
        if kind == "equal":
            yield from old[start:end]
            continue
        fresh = new[first:last]
        for line in old[start:end]:
            changed = [at for at, other in enumerate(fresh) if _is_edit_of(line, other)]
            if changed:
                yield from fresh[: changed[0] + 1]
                fresh = fresh[changed[0] + 1 :]
            elif words.isdisjoint(spaced(line).split()):
                yield line
        yield from fresh


def _is_edit_of(line: str, other: str) -> bool:
    """Whether both have the same key, as `port = 80` and `port = 8443` do, or else much of their text."""
    keys = [re.match(r"\W*([^=:;,|]*)", each) for each in (line, other)]
    same_key = keys[0] and keys[1] and keys[0][1].strip() == keys[1][1].strip() != ""
    return bool(same_key) or SequenceMatcher(None, line, other).ratio() > _ALIKE


def _difference(old: list[str], new: list[str]) -> tuple[str, str]:
    """The fewest whole lines that hold every change and occur only once, before and after."""
    head = _shared(old, new)
    tail = _shared(old[head:][::-1], new[head:][::-1])
    while True:
        before, after = ("\n".join(lines[head : len(lines) - tail]) for lines in (old, new))
        if not head + tail or (before.strip() and after.strip() and "\n".join(old).count(before) == 1):
            return before, after
        head, tail = (head - 1, tail) if head else (head, tail - 1)


def _shared(one: list[str], other: list[str]) -> int:
    """How many lines both begin with."""
    return len([*takewhile(bool, map(str.__eq__, one, other))])


async def move_calls(task: str, names: Sequence[str], texts: Mapping[str, str], ask: Ask) -> list[Call]:
    """The calls that move or copy some of the files `names`. `texts` are of those that were read."""
    reply = await _MOVES.put(ask, _to_move(task, names, texts), 40 + 3 * sum(map(len, names)))
    calls: dict[str, Call] = {}
    for verb, source, to in re.findall(r"^(move|copy) (.+?) -> (.+?)\s*$", reply, re.MULTILINE):
        meant = [source] if source in names else [name for name in names if spaced(name) == spaced(source)]
        if len(meant) != 1:
            return []
        folder, name = posixpath.split(to)
        # A name that was miscopied on both sides stays as it is.
        if name == posixpath.basename(source):
            to = posixpath.join(folder, posixpath.basename(meant[0]))
        if to != meant[0]:
            calls.setdefault(meant[0], own_call(f"{verb}_file", path=meant[0], to=to))
    return list(calls.values())
