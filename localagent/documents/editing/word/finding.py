"""Finds the places of a text that a model copied from read_file, with or without its marks."""

import re
from collections import Counter
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property, lru_cache
from typing import NamedTuple

from localagent.documents.editing.word.pieces import BOXES, BREAK, CELL, INVISIBLE, JOINTS, SIGN, SOFT
from localagent.documents.editing.word.view import View
from localagent.documents.markup.symbols import TICKED, UNTICKED
from localagent.workspace.edits import matching
from localagent.workspace.edits.matching import Splice

_QUOTES = str.maketrans(
    dict.fromkeys("‘’‚‛ʼ", "'") | dict.fromkeys("“”„‟«»", '"') | {"☑": "☒", "\u2011": "-"}
)
_PLAIN = _QUOTES | str.maketrans(dict.fromkeys("‐‒–—−", "-"))
_SKIPPED = f"[{SIGN}{INVISIBLE}]"
_IS_SKIPPED = re.compile(_SKIPPED).match
_SPACES = re.compile(rf"(?:{_SKIPPED}*+\s)*+")
_SPACES_OR_CELLS = re.compile(rf"(?:{_SKIPPED}*+[\s{CELL}])*+")
_BLANKS = re.compile(r"\s*")
_SPACE = f"[^\\S{JOINTS}]"
_IS_SPACE = re.compile(_SPACE).match
_TO_LINE_END = re.compile(rf"(?:{_SKIPPED}|{_SPACE})*+(?:[{JOINTS}]|\Z)")
_INNER = r"((?:[^\[\]]|\[[^\[\]]*+])*+)"
_REMARK = re.compile(
    rf"[^\S\n]?(?:\[(?:comment:|tracked change\b){_INNER}]|\((?:merged|inner table (?:\d+|above))\))"
)
_WRAPPED = re.compile(rf"\[(?:struck out|hidden|not filled in): {_INNER}]")
_TICKED, _UNTICKED = re.compile(re.escape(TICKED), re.IGNORECASE), re.compile(re.escape(UNTICKED))
_MOST_STEPS, _HEAD = 2_000_000, 12
_WIDTH, _AROUND = 300, 60


def plain(text: str) -> str:
    """`text` with the quotes and dashes of a keyboard. It keeps its length."""
    return text.translate(_PLAIN)


class Stretch(NamedTuple):
    """Some of a line of `old`, with the range of the view's text for each character."""

    text: str
    spans: list[tuple[int, int]]
    start: int
    lead: str = ""
    """The marks that `old` gave before it."""

    @property
    def end(self) -> int:
        return self.spans[-1][1] if self.spans else self.start

    def offset(self, index: int) -> int:
        """Where text goes that is put before this character."""
        return self.spans[index - 1][1] if index else self.start

    def part(self, first: int, last: int) -> "Stretch":
        start = self.spans[first][0] if first < last else self.offset(first)
        return Stretch(self.text[first:last], self.spans[first:last], start, self.lead * (not first))

    def stripped(self) -> "Stretch":
        text = self.text.rstrip()
        return self.part(len(text) - len(text.lstrip()), len(text))._replace(lead=self.lead)


@dataclass(frozen=True)
class Found:
    lines: list[Stretch]

    @property
    def splice(self) -> Splice:
        return Splice(self.lines[0].start, self.lines[-1].end, "")


class Finder:
    def __init__(self, view: View) -> None:
        self._view, self._text = view, view.text
        self._leads = {piece.start: piece for piece in view.pieces if piece.kind == "lead"}
        self._steps = 0

    @cached_property
    def _plain(self) -> str:
        return plain(self._text)

    def typed(self, text: str) -> str:
        """A model's text in the view's characters. What looks like a mark but is in the document stays."""
        text = self._without(_WRAPPED, r"\1", self._without(_REMARK, "", text))
        if any(box in self._text for box in BOXES):
            text = self._without(_TICKED, "☒", self._without(_UNTICKED, "☐", text))
        for shown, sign in self._view.signs.items():
            if (mark := shown.strip()) in text and mark not in self._text:
                text = text.replace(shown, sign).replace(mark, sign)
        return text

    def _without(self, mark: re.Pattern[str], meant: str, text: str) -> str:
        return mark.sub(
            lambda found: found[0] if found[0].strip() in self._text else found.expand(meant), text
        )

    def find(self, old: str, *, loosely: bool = True) -> tuple[list[Found], list[Found]]:
        """Where `old` stands by itself, and where it is part of a longer word or number.

        `loosely` lets a space stand for a line end or a bar, if nothing else matches.
        """
        if not (lines := [line.strip() for line in old.split("\n") if line.strip()]):
            spaces = re.finditer(re.escape(old), self._text) if old and "\n" not in old else ()
            found = [Found([_as_it_is(old, match.start())]) for match in spaces]
            return [place for place in found if self._is_own(place)], []
        found = self._search(old, lines, joined=False)
        found = self._search(old, lines, joined=True) if loosely and not found else found
        inside = [self._cuts(place) for place in found]
        whole = [place for place, cuts in zip(found, inside, strict=True) if not cuts]
        return whole, [place for place, cuts in zip(found, inside, strict=True) if cuts]

    def starts_line(self, offset: int) -> bool:
        first = self._view.paragraph_at(offset).start
        while offset > first and (_IS_SPACE(self._text, offset - 1) or self._text[offset - 1] in INVISIBLE):
            offset -= 1
        return offset in (0, first) or self._text[offset - 1] in JOINTS

    def ends_line(self, offset: int) -> bool:
        return bool(_TO_LINE_END.match(self._text, offset))

    def cite(self, place: Splice) -> tuple[str, str]:
        """Its place in words, and its line, short enough to show."""
        line = self._view.line_at(place.start)
        start, end = line.start, max(line.end, place.end)
        if end - start > _WIDTH:
            start = max(start, self._text.rfind(" ", start, max(start, place.start - _AROUND)) + 1)
            start = max(start, place.start - 2 * _AROUND)
            space = self._text.find(" ", place.end + _AROUND, end)
            end = min(end if space < 0 else space, place.end + 2 * _AROUND, start + 2 * _WIDTH)
        return line.place, self._view.show(self._text[start:end])

    def nearest(self, old: str) -> str:
        """The text that is most like `old`, as the model should copy it."""
        lines = [line.strip() for line in old.split("\n") if line.strip()] or [old]
        missing = next((line for line in lines[:-1] if not any(self.find(line))), lines[-1])
        sought = self._view.show(missing)[:_WIDTH]
        for element in self._view.deleted:
            if plain(sought) in plain(
                "".join(text.text or "" for text in element.iter("{*}t", "{*}delText"))
            ):
                return "That text is already deleted, as a tracked change that the user can reject in Word."
        wanted = set(_words(sought))
        shown = {line: self._view.show(self._text[line.start : line.end]) for line in self._view.lines}
        shared = {line: wanted.intersection(_words(text)) for line, text in shown.items()}
        counts = Counter(word for words in shared.values() for word in words)
        best = max(shown, key=lambda line: sum(1 / counts[word] for word in shared[line]), default=None)
        if not best or not shared[best]:
            return "Read the file and copy the text exactly. To add paragraphs, use append_file."
        text = self._text[best.start : best.end][: 100 * _WIDTH]
        at, within, _ = SequenceMatcher(
            None, text.lower(), sought.lower(), autojunk=False
        ).find_longest_match()
        start = best.start + max(0, at - within)
        place, line = self.cite(Splice(start, min(best.end, start + len(sought)), ""))
        return f"Copy old exactly from the nearest text, in {place}:\n{line}"

    def _search(self, old: str, lines: list[str], *, joined: bool) -> list[Found]:
        head = re.match(rf"[^\W_]{{1,{_HEAD}}}|.", plain(lines[0].removeprefix("\\")), re.DOTALL)
        first = f"{_SKIPPED}*+".join(map(re.escape, head[0] if head else "\\")).replace(r"\|", f"[|{CELL}]")
        found: dict[int, Found] = {}
        self._steps = 0
        for candidate in re.finditer(f"(?={first})", self._plain):
            at = candidate.start()
            if self._leads and (pieces := self._view.between(at, at + 1)) and pieces[0].kind == "lead":
                at = pieces[0].start
            place = self._follow(lines, at, joined=joined)
            if place and self._is_own(place) and (place := self._with_edges(place, old)):
                found.setdefault(place.lines[0].start, place)
            if len(found) > matching.MAX_PLACES or self._steps > _MOST_STEPS:
                raise matching.too_common()
        return list(found.values())

    def _is_own(self, place: Found) -> bool:
        """False for a list number alone, and for the text that a merged cell repeats."""
        start, end, _ = place.splice
        return any(piece.kind != "lead" for piece in self._view.between(start, end)) and start < end

    def _follow(self, lines: list[str], at: int, *, joined: bool) -> Found | None:
        stretches: list[Stretch] = []
        for line in lines:
            if stretches:
                gap = self._text[at : self._after_gap(at, line[0], cells=True)]
                if not any(joint in gap for joint in JOINTS):
                    return None
                at += gap.rfind("\n") + 1 if line.startswith("|") and "\n" in gap else len(gap)
            if not (stretch := self._follow_line(line, at, joined=joined)):
                return None
            stretches.append(stretch)
            at = stretch.end
        return Found(stretches)

    def _follow_line(self, line: str, at: int, *, joined: bool) -> Stretch | None:
        text, gaps, wanted = self._text, self._view.gaps, _with_plain_quotes(line)
        spans: list[tuple[int, int]] = []
        cells, lead = [], 0
        while (index := len(spans)) < len(line):
            self._steps += 1
            sign, here = wanted[index], text[at : at + 1]
            if at in self._leads:
                given = _lead_given(plain(line), index, plain(self._leads[at].text))
                at, lead = self._leads[at].end, lead if index else given
                spans += [(at, at)] * given
            elif sign.isspace():
                following = _end(_BLANKS, line, index)
                end = self._after_gap(at, line[following : following + 1], cells=joined and "|" not in line)
                optional = at in gaps or any(near in text[max(0, at - 1) : at + 1] for near in CELL + BOXES)
                if (end == at and not optional) or ("\n" in text[at:end] and not joined):
                    return None
                spans += [(at, end), *[(end, end)] * (following - index - 1)]
                at = end
            elif here and (sign in (here, self._plain[at]) or (sign, here) == ("|", CELL)):
                cells += [index] * (here == CELL)
                spans.append((at, at := at + 1))
            elif _IS_SKIPPED(here) or (
                _IS_SPACE(here) and (sign == "|" or index == lead or line[index - 1] == "|")
            ):
                at += 1
            elif (
                sign in INVISIBLE
                or line.startswith("\\|", index)
                or (at in gaps and sign in "^_()")
                or (sign == ";" and here in (SOFT, BREAK))
                or (_IS_SKIPPED(sign) and text.startswith(sign, _end(_BLANKS, text, at)))
            ):
                spans.append((at, at))
            else:
                return None
        marked = list(line)
        for index in cells:
            marked[index] = CELL
        start = spans[lead][0] if lead < len(spans) else at
        return Stretch("".join(marked[lead:]), spans[lead:], start, line[:lead])

    def _after_gap(self, at: int, following: str, *, cells: bool) -> int:
        """Where the spaces and joints from `at` end. It passes signs, unless one is `following`."""
        end = _end(_SPACES_OR_CELLS if cells else _SPACES, self._text, at)
        stops = (stop for stop in range(at + 1, end) if stop in self._leads or self._text[stop] == following)
        return next(stops, end)

    def _with_edges(self, place: Found, old: str) -> Found | None:
        """The place with the spaces that `old` has at its ends. None if the text does not have them."""
        lines, (start, end, _) = list(place.lines), place.splice
        before, after = old[: len(old) - len(old.lstrip())], old[len(old.rstrip()) :]
        if before and not self.starts_line(start):
            if "\n" in before or not _IS_SPACE(self._text, start - 1):
                return None
            lines[0] = Stretch(f" {lines[0].text}", [(start - 1, start), *lines[0].spans], start - 1)
        if after and not self.ends_line(end):
            if "\n" in after or not _IS_SPACE(self._text, end):
                return None
            lines[-1] = lines[-1]._replace(
                text=f"{lines[-1].text} ", spans=[*lines[-1].spans, (end, end + 1)]
            )
        return Found(lines)

    def _cuts(self, place: Found) -> bool:
        return any(
            edge not in self._view.parted
            and (
                matching.cuts(self._text, Splice(edge, edge, ""))
                or matching.IN_AMOUNT.match(self._text, edge)
            )
            for edge in place.splice[:2]
        )


@lru_cache(64)
def _with_plain_quotes(line: str) -> str:
    """A dash that a model gives is meant, but it has many ways to write a quote."""
    return line.translate(_QUOTES)


def _as_it_is(text: str, start: int) -> Stretch:
    return Stretch(text, [(at, at + 1) for at in range(start, start + len(text))], start)


def _end(pattern: re.Pattern[str], text: str, at: int) -> int:
    return found.end() if (found := pattern.match(text, at)) else at


def _lead_given(line: str, index: int, lead: str) -> int:
    """How many characters of `line` from `index` on repeat a paragraph's marks, all of them or some."""
    at = index
    for word in lead.split():
        if given := re.compile(("[-*•]" if word == "-" else re.escape(word)) + r"(?:\s+|$)").match(line, at):
            at = given.end()
    return at - index


def _words(text: str) -> list[str]:
    """Their beginnings, so that another ending still counts. Scripts with no spaces go by the character."""
    return [word[:6] for word in re.findall(r"[^\W\u2e80-\U0003ffff]+|\w", text.casefold())]
