"""Merges the findings of every part, and says how much was read and how much of it is shown."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from localagent.contracts.errors import ToolError
from localagent.contracts.protocols import Passage, Result
from localagent.contracts.text import one_line
from localagent.tools.bulk.findings import Findings
from localagent.tools.bulk.job import Outcome
from localagent.tools.bulk.parts import Place

_MOST_PLACES, _MOST_NAMED = 8, 8


@dataclass
class _Line:
    file: str
    text: str
    doubt: str
    places: list[Place] = field(default_factory=list)

    def shown(self, *, named: bool) -> str:
        places = ", ".join(map(str, self.places[:_MOST_PLACES]))
        more = f" and {len(self.places) - _MOST_PLACES} more" * (len(self.places) > _MOST_PLACES)
        doubt = f" ({self.doubt})" * bool(self.doubt)
        return f"{f'{self.file}, ' * named}{places}{more}: {self.text}{doubt}"


def digest(
    outcomes: Sequence[Outcome[Findings]], remarks: Sequence[str], *, listing: bool, start: int, room: int
) -> Result:
    """Nothing of a `listing` is dropped: it is paged. A summary first keeps fewer sentences of each part."""
    if not (named := len(outcomes) > 1) and not outcomes[0].answers:
        raise ToolError(f"Nothing of {outcomes[0].name} was read. {' '.join(outcomes[0].gaps)}")
    most = kept = max((len(part.found) for o in outcomes for part in o.in_order), default=0)
    lines = _merged(outcomes, kept)
    while not listing and kept > 1 and sum(len(line.shown(named=named)) for line in lines) > room:
        lines = _merged(outcomes, kept := kept - 1)
    if start > max(1, len(lines)):
        raise ToolError(f"There are only {len(lines):,} findings. Leave start out to see the first.")
    page: list[_Line] = []
    for line in lines[start - 1 :]:
        if (room := room - len(line.shown(named=named))) < 0 and page:
            break
        page.append(line)
    end = start + len(page) - 1
    what = "Sentences that bear on the question" if listing else "Its main sentences"
    notes = [*_gaps(outcomes), *remarks]
    if pictures := sum(outcome.pictures for outcome in outcomes):
        notes.append(f"[Pictures and charts, which cannot be read: {pictures:,}.]")
    if unfounded := sum(part.unfounded for outcome in outcomes for part in outcome.in_order):
        notes.append(f"[Findings left out, since the text does not have them: {unfounded:,}.]")
    if kept < most:
        notes.append(
            f"[For room, only {kept} of each part's sentences are shown. To see more, ask a question.]"
        )
    if end < len(lines):
        notes.append(
            f"[Only {start}-{end} of {len(lines):,} are shown. For the rest, repeat the call with "
            f"start={end + 1}, which reads nothing again. Otherwise, say that the answer is incomplete.]"
        )
    head = f"[{_coverage(outcomes)} " + (f"{what}: {len(lines):,}.]" if lines else "Nothing was found.]")
    cut = len(page) < len(lines)
    found = (
        Passage(line.file, line.text, place.page, place.line, cut=cut)
        for line in page
        for place in line.places
    )
    return Result(
        "\n".join([head, *(line.shown(named=named) for line in page), *notes]),
        sources=(*found, *(passage for outcome in outcomes for passage in outcome.coverage)),
    )


def _merged(outcomes: Sequence[Outcome[Findings]], kept: int) -> list[_Line]:
    """In the files' order. A sentence that a file has several times is one line, with each place."""
    lines: dict[tuple[str, str], _Line] = {}
    for outcome in outcomes:
        for part in outcome.in_order:
            for finding in sorted(part.found[:kept], key=lambda finding: finding.at):
                line = _Line(outcome.name, finding.text, finding.doubt)
                line = lines.setdefault((outcome.name, finding.text), line)
                line.places += [finding.place] * (finding.place not in line.places)
    return list(lines.values())


def _coverage(outcomes: Sequence[Outcome[Findings]]) -> str:
    whole, first = sum(not outcome.gaps for outcome in outcomes), outcomes[0]
    if len(outcomes) > 1:
        return f"Read in full: {whole:,} of {len(outcomes):,} files."
    return f"Read {'all' if whole else 'only some'} of {first.name} ({first.size})."


def _gaps(outcomes: Sequence[Outcome[Findings]]) -> Iterator[str]:
    lacking = [outcome for outcome in outcomes if outcome.gaps]
    for outcome in lacking[:_MOST_NAMED]:
        yield f"[Not read in full, so tell the user: {outcome.name}. {one_line(' '.join(outcome.gaps), 400)}]"
    if len(lacking) > _MOST_NAMED:
        yield f"[More files that were not read in full: {len(lacking) - _MOST_NAMED:,}.]"
