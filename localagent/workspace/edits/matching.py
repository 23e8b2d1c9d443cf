"""Finds the place that an edit means, or says why there is no one such place.

It also gives the lines that a model writes the indentation and spacing of the file that they go into.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from difflib import SequenceMatcher, get_close_matches
from functools import cached_property
from itertools import pairwise
from pathlib import PurePath
from typing import NamedTuple

from localagent.contracts.errors import ToolError

_NEARBY = 4000
_USUAL_WIDTHS = (4, 2, 3, 8)
# In these, the blanks at the start of a line are content.
_VERBATIM = (".md", ".markdown", ".rst", ".csv", ".tsv", ".tab", ".diff", ".patch")
_MAKEFILE = re.compile(r"(?i)makefile|\.ma?k$")
_LIST_MARK = re.compile(r"(?:(?:[-*+]|\d+[.)]) +)+")

MAX_PLACES = 10_000
_MAX_LOOSE_TOKENS = 2000
_HINT_LINES, _WIDTH, _LISTED = 20_000, 160, 5
# Scripts that put no spaces between words give no sign of where a word ends.
_UNSPACED = re.compile(
    r"[\u0e00-\u109f\u1780-\u17ff\u1950-\u1aaf\u1b00-\u1b7f\u2e80-\ud7ff\uf900-\ufaff\uff00-\uffef"
    r"\U00020000-\U0003ffff]"
)
_JOINERS = "_\u00ad\u200c\u200d"
_IN_NUMBER = re.compile(r"(?<=\d)(?=\.?\d)|(?<=\d\.)(?=\d)")
IN_AMOUNT = re.compile(r"(?<=\d)(?=[,'’\xa0\u202f]\d| \d{3}\b)|(?<=\d[,'’\xa0\u202f])\d|(?<=\d )\d{3}\b")
"""Within 1,900 or 1 900. In a table or in code, those may be two numbers."""
_TOKEN = re.compile(r"(\s*)([=:]|[^\s=:]+)")
_HEADING = re.compile(r"\s*\[.*\]\s*$|#+ \S")


class _Indents:
    """Translates the indents of `written`, the model's lines, for the place `text[start:end]`."""

    def __init__(self, text: str, start: int, end: int, *written: str) -> None:
        self._text, self._start, self._end, self._written = text, start, end, written
        self.known: dict[str, str] = {}
        """What the file has for each of the model's indents."""

    def fitted(self, indent: str, above: str) -> str:
        """The file's indent for one of the model's. `above` is the model's line before this one."""
        if indent not in self.known:
            self.known[indent] = self._aligned(indent, above) or self._by_levels(indent)
        return self.known[indent]

    @cached_property
    def nearby(self) -> list[str]:
        first = max(0, self._start - _NEARBY)
        return _lines(self._text[first : self._end + _NEARBY])[bool(first) :]

    @cached_property
    def unit(self) -> str:
        """One level in the file. Empty where nothing is indented."""
        here = self._text[self._text.rfind("\n", 0, self._start) + 1 : self._end]
        styles = _styles(_lines(here)) or _styles(self.nearby)
        if styles["\t"] > styles[" "]:
            return "\t"
        steps = _block_steps(self.nearby) or _steps(self.nearby)
        return " " * steps.most_common(1)[0][0] if steps else ""

    @cached_property
    def _width(self) -> int:
        """How many spaces the model means by one level."""
        parts = [_lines(part) for part in self._written]
        if steps := [step for lines in parts for step in _block_steps(lines)]:
            return min(steps)
        pairs = (pair for lines in parts for pair in pairwise(["", *lines]))
        widths = {
            len(_indent_of(line))
            for above, line in pairs
            if line.startswith(" ") and not _stands_under(above, _indent_of(line))
        }
        if self.known.get(" " * 8) == self.unit and not any(width % 8 for width in widths):
            return 8
        return max(_USUAL_WIDTHS, key=lambda usual: sum(not width % usual for width in widths))

    def _columns(self, indent: str) -> int:
        return len(indent.expandtabs(self._width))

    def _aligned(self, indent: str, above: str) -> str:
        """The indent that keeps a line under some text of the one above. Empty where it stands under none."""
        outer = _indent_of(above)
        extra = indent.removeprefix(outer)
        meant = len(extra) % self._width or _LIST_MARK.match(above.lstrip())
        return (
            self.known[outer] + extra
            if outer in self.known and meant and _stands_under(above, indent)
            else ""
        )

    def _by_levels(self, indent: str) -> str:
        known, columns = self.known or {"": ""}, self._columns(indent)
        if outer := [given for given in known if self._columns(given) <= columns]:
            given = max(outer, key=self._columns)
            levels, rest = divmod(columns - self._columns(given), self._width)
            return known[given] + (self.unit * levels + " " * rest if self.unit else indent[len(given) :])
        given = min(known, key=self._columns)
        if known[given] == given and given.startswith(indent):
            return indent
        levels = -((columns - self._columns(given)) // self._width)
        return known[given][: max(0, len(known[given]) - levels * len(self.unit))]


def _indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def reindented(name: str, text: str, start: int, end: int, new: str) -> str:
    """`new` for the place `text[start:end]`. It stays as it is unless it is clearly indented otherwise."""
    old, path = text[start:end], PurePath(name)
    if not re.search(r"(?m)^[ \t]", new) or old.split() == new.split() or path.suffix.lower() in _VERBATIM:
        return new
    lead = text[text.rfind("\n", 0, start) + 1 : start]
    whole_lines = not lead or (lead.isspace() and _indent_of(old).startswith(("\t", "  ")))
    first, *rest = lines = new.split("\n")
    written = _lines("\n".join(lines if whole_lines else rest))
    indents = _Indents(text, start, end, "\n".join(written))
    had, given = _styles(indents.nearby), _styles(written)
    if lead and whole_lines and "\n" not in old.strip():
        # The match began inside the line's indent, so the model counts from further right.
        indents.known[_indent_of(old)] = lead + _indent_of(old)
    elif had and set(given) - set(had):
        if "\t" in given and _MAKEFILE.search(path.name):
            return new
        indents.known[""] = ""
        if not lead and _indent_of(old) and _indent_of(first):
            indents.known[_indent_of(first)] = _indent_of(old)
    elif whole_lines and not lead and _other_width(_block_steps(indents.nearby), _block_steps(written)):
        indents.known.update({_indent_of(line): _indent_of(line) for line in _lines(old)})
    else:
        return new
    fitted, above = [], ""
    for number, line in enumerate(lines):
        if line.strip() and (number or whole_lines):
            indent = indents.fitted(_indent_of(line), above)
            fitted.append((indent if number else indent.removeprefix(lead)) + line.lstrip(" \t"))
            above = line
        else:
            fitted.append(line)
    return "\n".join(fitted)


def _stands_under(above: str, indent: str) -> bool:
    """Whether the indent ends under the text of a list item, or just after an open bracket."""
    outer = _indent_of(above)
    if not indent.startswith(outer) or "\t" in indent.removeprefix(outer) or len(above) <= len(indent):
        return False
    lead = above[len(outer) : len(indent)]
    still_open = sum(map(above.count, "([{")) > sum(map(above.count, ")]}"))
    return (still_open and lead.endswith(("(", "[", "{"))) or bool(_LIST_MARK.fullmatch(lead))


def _other_width(had: Counter[int], given: Counter[int]) -> bool:
    return len(had) == len(given) == 1 and set(had) != set(given)


def _lines(text: str) -> list[str]:
    """The lines whose indent tells something. The stars of a block comment stand one space further in."""
    return [line for line in text.split("\n") if line.strip() and not re.match(r"\t* \*", line)]


def _styles(lines: list[str]) -> Counter[str]:
    return Counter(line[0] for line in lines if line[0] in " \t")


def _steps(lines: list[str], openers: tuple[str, ...] = ("",)) -> Counter[int]:
    """How often a line stands each number of spaces further in than the one before."""
    pairs = (pair for pair in pairwise(lines) if pair[0].rstrip().endswith(openers))
    indents = (
        (_indent_of(above), _indent_of(line)) for above, line in pairs if not _LIST_MARK.match(above.lstrip())
    )
    steps = (len(inner) - len(outer) for outer, inner in indents if "\t" not in outer + inner)
    return Counter(step for step in steps if 0 < step <= max(_USUAL_WIDTHS))


def _block_steps(lines: list[str]) -> Counter[int]:
    return _steps(lines, (":", "{"))


class Splice(NamedTuple):
    """Puts `new` in place of `text[start:end]`."""

    start: int
    end: int
    new: str


def line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def excerpt(text: str, start: int, end: int) -> str:
    """The lines that hold `text[start:end]`, short enough to show."""
    first = max(text.rfind("\n", 0, start) + 1, start - _WIDTH // 2)
    last = text.find("\n", max(start, end - 1))
    lines = text[first : last if last >= 0 else len(text)].split("\n", 4)
    shown = [line if len(line) <= _WIDTH else f"{line[:_WIDTH]}..." for line in lines[:4]]
    return "\n".join(shown + ["..."] * (len(lines) > 4))


def occurrences(text: str, old: str, new: str) -> tuple[list[Splice], list[Splice]]:
    """Where `old` stands by itself, and where it is part of a longer word or number."""
    found = [Splice(*match.span(), new) for match in _matches(text, re.escape(old))]
    return [s for s in found if not cuts(text, s)], [s for s in found if cuts(text, s)]


def inside_words(
    name: str, text: str, parts: list[Splice], cite: Callable[[Splice], tuple[str, str]], *, every: bool
) -> Splice:
    """The one match inside a word that an edit may mean. `cite` gives a match's place and its line."""
    if every or (len(parts) > 1 and all(_is_word_part(text, part) for part in parts)):
        raise ToolError(
            f"old is in {name} only as part of a longer word or number: "
            f"{_words_around(text, parts)}\nTo change one, give it whole in old and new. "
            'Only if the user wants all of them changed, add "all": true and "in_words": true.'
        )
    if len(parts) == 1 and _is_word_part(text, parts[0]):
        return parts[0]
    place, line = cite(parts[0])
    raise ToolError(
        f"old is in {name} only as part of a longer word or number. "
        f"If you mean {place}, give all of this as old:\n{line}"
    )


def ambiguous(name: str, count: int, listed: str) -> ToolError:
    return ToolError(
        f"old occurs {count} times in {name}:\n{listed}\n"
        "To change one, give its whole line in old and new, and more if that is not unique. "
        'To change each, add "all": true.'
    )


def repeated(name: str, insist: str) -> ToolError:
    return ToolError(
        f"content repeats all that {name} holds. Give only the new lines. "
        f"If the user wants them all once more, {insist}"
    )


def is_made(text: str, old: str, new: str, places: list[Splice], made: list[Splice], *, known: bool) -> bool:
    """Whether an edit is made already, where `old` stands at `places` and `new` at `made`."""
    # An edit that only adds text leaves old in place. Otherwise, new may stand there by chance.
    if len(places) > len(made) or not all(
        any(outer.start <= place.start and place.end <= outer.end for outer in made) for place in places
    ):
        return False
    return bool(made and (places or known or (len(made) == 1 and _same_key(text, old, new))))


def _same_key(text: str, old: str, new: str) -> bool:
    """Whether both begin with a word that the file has only once, so that they mean the same place."""
    first, second = (re.findall(r"\w+", part)[:1] for part in (old, new))
    return bool(first) and first == second and len(re.findall(rf"\b{first[0]}\b", text)) == 1


def apart(places: list[Splice]) -> list[Splice]:
    """`places` without those that overlap an earlier one."""
    kept = places[:1]
    for place in places[1:]:
        if place.start >= kept[-1].end:
            kept.append(place)
    return kept


def _is_word_part(text: str, splice: Splice) -> bool:
    """Whether the match may be meant as part of a word. Part of a number, a key or a phrase never is."""
    letters = text[splice.start : splice.end].isalnum()
    return letters and not any(
        within.match(text, edge) for edge in splice[:2] for within in (_IN_NUMBER, IN_AMOUNT)
    )


def _words_around(text: str, parts: list[Splice]) -> str:
    """The different words that hold `parts`."""
    words: dict[str, None] = {}
    for start, end, _ in parts:
        first, last = start, end
        while first > max(0, start - _WIDTH // 8) and _inside(text, first):
            first -= 1
        while last < end + _WIDTH // 8 and _inside(text, last):
            last += 1
        words[text[first:last][:_WIDTH]] = None
        if len(words) > 2 * _LISTED:
            return ", ".join([*list(words)[:-1], "..."])
    return ", ".join(words)


def respaced(text: str, old: str, new: str) -> list[Splice]:
    """The places that differ from `old` only in spacing, each with `new` in the spacing of that place."""
    while old.startswith("\n") and new.startswith("\n"):
        old, new = old[1:], new[1:]
    tokens = _TOKEN.findall(old.rstrip())
    if not tokens or len(tokens) + len(_TOKEN.findall(new.rstrip())) > _MAX_LOOSE_TOKENS:
        return []
    pattern = re.escape(tokens[0][1])
    for (_, before), (gap, token) in pairwise(tokens):
        # Models join lines with a space, so a space may stand for a line end.
        spaces = (r"\s" if gap else r"[^\S\n]") + ("*" if {before, token} & {"=", ":"} else "+")
        pattern += (r"[^\S\n]*\n\s*" if "\n" in gap else spaces) + re.escape(token)
    if _trailing(old):
        pattern += r"[^\S\n]*(?:\n|\Z)"
    found = [match for match in _matches(text, pattern) if not cuts(text, Splice(*match.span(), ""))]
    return [_fitted(text, *match.span(), old, new) for match in found]


def under_heading(text: str, old: str, new: str) -> list[Splice]:
    """The places in a section, where `old` names its heading and then skips to a line further down."""
    heading, _, before = old.lstrip("\n").partition("\n")
    same, _, after = new.lstrip("\n").partition("\n")
    if heading != same or not before.strip() or not _HEADING.match(heading):
        return []
    places = []
    for found in _matches(text, rf"(?m)^{re.escape(heading.strip())}[^\S\n]*\n(?:(?!\s*\[|#+ ).*(?:\n|\Z))*"):
        section = found[0]
        inside = occurrences(section, before, after)[0] or respaced(section, before, after)
        places += [Splice(found.start() + start, found.start() + end, fit) for start, end, fit in inside]
    return places


def listing(text: str, places: list[Splice]) -> str:
    lines = [
        f"line {line_at(text, start)}{_section(text, start)}: {excerpt(text, start, start + 1).strip()}"
        for start, _, _ in places[:_LISTED]
    ]
    return "\n".join(lines + ["..."] * (len(places) > _LISTED))


def nearest(text: str, old: str) -> str:
    """The lines that are most like `old`, exactly as the file has them."""
    wanted, lines = old.strip("\n").split("\n"), text.split("\n")
    index = next((i for i, line in enumerate(wanted) if line.strip() not in text), 0)
    sought = wanted[index].strip().casefold()[:_WIDTH]
    words = set(re.findall(r"\w{2,}", sought))
    key = re.match(r"([^=:]+?)\s*[=:]", sought)
    same_key = re.compile(rf"{re.escape(key[1])}\W?\s*[=:]") if key else None
    # Comparing is slow, so a long file offers only the lines that share a rare word.
    if len(lines) > _HINT_LINES:
        everything = text.casefold()
        words = {word for word in words if 0 < everything.count(word) <= _HINT_LINES} or words
    numbers: dict[str, int] = {}
    for number, line in enumerate(lines):
        folded = line.strip()[:_WIDTH].casefold()
        if folded and (len(lines) <= _HINT_LINES or any(word in folded for word in words)):
            numbers.setdefault(folded, number)
            if len(numbers) >= _HINT_LINES:
                break
    keyed = [line for line in numbers if (same_key and same_key.match(line)) or (sought and sought in line)]
    sharing = (line for line in numbers if any(len(word) > 2 and word in line for word in words))
    close = (
        get_close_matches(sought, keyed, 1, 0)
        or get_close_matches(sought, numbers, 1)
        or get_close_matches(sought, sharing, 1, 0)
    )
    if not close:
        return "Read the file and copy the text exactly. To add lines, use append_file."
    first = max(0, numbers[close[0]] - min(index, 2))
    shown = [line[:_WIDTH] for line in lines[first : first + min(len(wanted), _LISTED)]]
    return f"Copy old exactly from the nearest text, at line {first + 1}:\n" + "\n".join(shown)


def _matches(text: str, pattern: str) -> list[re.Match[str]]:
    """Every match, overlapping ones too, since each is a place that the edit could mean."""
    search, found, start = re.compile(pattern).search, [], 0
    while match := search(text, start):
        found.append(match)
        start = match.start() + 1
        if len(found) > MAX_PLACES:
            raise too_common()
    return found


def too_common() -> ToolError:
    return ToolError(f"old occurs over {MAX_PLACES:,} times. Add text around it to pick one.")


def cuts(text: str, splice: Splice) -> bool:
    return any(_inside(text, edge) for edge in splice[:2])


def _inside(text: str, edge: int) -> bool:
    """Whether this offset is inside a word or a number. A letter and its accent or vowel sign are one."""
    if not 0 < edge < len(text):
        return False
    before, after = text[edge - 1], text[edge]
    if _is_mark(after) and (before.isalpha() or _is_mark(before)):
        return True
    return (_in_spaced_word(before) and _in_spaced_word(after)) or bool(_IN_NUMBER.match(text, edge))


def _in_spaced_word(character: str) -> bool:
    letter = character.isalnum() or character in _JOINERS or _is_mark(character)
    return letter and not _UNSPACED.match(character)


def _is_mark(character: str) -> bool:
    """Whether it is a combining mark. The selector that follows many emoji is not."""
    return unicodedata.category(character) in ("Mn", "Mc") and character != "\ufe0f"


def _trailing(text: str) -> str:
    """The line ends after the last word."""
    return "\n" * text[len(text.rstrip()) :].count("\n")


def _fitted(text: str, start: int, end: int, old: str, new: str) -> Splice:
    line_start = text.rfind("\n", 0, start) + 1
    indented = not text[line_start:start].strip()
    start = line_start if indented else start
    had, given, wanted = (_TOKEN.findall(part.rstrip()) for part in (text[start:end], old, new))
    old_words, new_words = ([token for _, token in tokens] for tokens in (given, wanted))
    partners = {
        j: i
        for _, i1, i2, j1, j2 in SequenceMatcher(None, old_words, new_words, autojunk=False).get_opcodes()
        for i, j in zip(range(i1, i2), range(j1, j2), strict=False)
    }
    indents = _Indents(text, start, end, old, new)
    for number, ((model_gap, _), (file_gap, _)) in enumerate(zip(given, had, strict=False)):
        if ("\n" in model_gap and "\n" in file_gap) if number else indented:
            indents.known.setdefault(_indent(model_gap), _indent(file_gap))
    parts, above, line = [], "", ""
    for j, (written, token) in enumerate(wanted):
        i, gap = partners.get(j) if j else 0, written
        above, line = (line, _indent(gap) + token) if "\n" in gap else (above, line + gap + token)
        if i is not None and gap == given[i][0] and (i == 0) == (j == 0):
            gap = had[i][0]
            if "\n" in written:
                indents.known[_indent(written)] = _indent(gap)
        elif "\n" in gap or (j == 0 and indented):
            gap = "\n" * gap.count("\n") + indents.fitted(_indent(gap), above)
        parts.append(gap + token)
    ending = _trailing(new)
    if _trailing(old) and not text[start:end].endswith("\n"):
        ending = ending[1:]
    return Splice(start, end, "".join(parts) + ending)


def _indent(gap: str) -> str:
    return gap.rpartition("\n")[2]


def _section(text: str, offset: int) -> str:
    """The heading above a line, or the nearest line that is indented less."""
    *above, line = text[max(0, offset - 20_000) : offset + 1].split("\n")
    depth = len(line) - len(line.lstrip())
    for other in reversed(above):
        if other.strip(" \t{[") and (_HEADING.match(other) or len(other) - len(other.lstrip()) < depth):
            return f", under {other.strip().rstrip(': {[')[:40]}"
    return ""
