"""What `read_file` shows of a document: all of a short one, or else an outline and a page at a time."""

from collections.abc import Sequence

from localagent.contracts.errors import ToolError
from localagent.tools.documents.content import Document, Heading

WHOLE = 6000
_FIRST, _TURNED = 1500, 3000
_OUTLINE, _TITLE = 800, 70


def show(document: Document, page: int | None, column: int) -> str:
    """`page` is None where the model has not chosen one."""
    pages, unit, start = document.pages, document.unit, page or 1
    gaps = [f"[{gap}]" for gap in document.gaps]
    gaps += [f"[Pictures and charts, which cannot be read: {document.pictures}.]"] * bool(document.pictures)
    if not any(text.strip() for text in pages):
        return "\n".join(["[The document has no text.]", *gaps])
    if start > len(pages):
        raise ToolError(f"The document has only {len(pages)} {unit}{'s' * (len(pages) > 1)}.")
    if page is None and column == 1 and sum(len(text) + 10 for text in pages) <= WHOLE:
        return "\n".join([*_labelled(document, 1, len(pages)), *gaps])
    if column > 1 or len(pages[start - 1]) > WHOLE:
        end, lines = start, _part(document, start, column, WHOLE if page else _TURNED)
    else:
        end = _last_that_fits(pages, start, _TURNED if page else _FIRST)
        lines = _labelled(document, start, end)
    if end < len(pages) and not lines[-1].startswith(f"[The {unit} goes on"):
        shown = f"{unit.title()}s {start}-{end}" if end > start else f"{unit.title()} {start}"
        lines.append(
            f"[{shown} of {len(pages)}. For more, use page={end + 1}. To find something, use search.]"
        )
    if page is None:
        lines = [*outline(document.outline, "page"), *lines]
    return "\n".join([*lines, *(gaps if page is None or not pages[start - 1] or end == len(pages) else ())])


def outline(headings: Sequence[Heading], argument: str) -> list[str]:
    """As many levels as fit. `argument` is the one that goes to a heading's place."""
    levels = sorted({heading.level for heading in headings})
    lines: list[str] = []
    for depth in range(1, len(levels) + 1):
        deeper = [
            f"{'  ' * levels.index(heading.level)}{heading.title[:_TITLE]} ({argument}={heading.place})"
            for heading in headings
            if heading.level in levels[:depth]
        ]
        # A lone title says less than the first few of its sections.
        if len(lines) > 2 and sum(map(len, deeper)) > _OUTLINE:
            break
        lines = deeper
    lines = lines[: _last_that_fits(lines, 1, _OUTLINE)]
    left = len(headings) - len(lines)
    return (
        ["[Outline:]", *lines, f"[{f'Headings left out: {left}. ' * bool(left)}The text:]"] if lines else []
    )


def _last_that_fits(texts: Sequence[str], start: int, room: int) -> int:
    for number in range(start, len(texts) + 1):
        if (room := room - len(texts[number - 1]) - 10) < 0:
            return max(start, number - 1)
    return len(texts)


def _labelled(document: Document, start: int, end: int) -> list[str]:
    texts = [text.rstrip("\n") or "(no text)" for text in document.pages[start - 1 : end]]
    if start == end or not document.printed:
        return texts
    return [f"[{document.unit.title()} {number}]\n{text}" for number, text in enumerate(texts, start)]


def _part(document: Document, page: int, column: int, size: int) -> list[str]:
    text, end = document.pages[page - 1], column - 1 + size
    if column > len(text):
        raise ToolError("The page ends before that column. Leave column out to read it from its start.")
    more = f"[The {document.unit} goes on. For more, use page={page}, column={end + 1}.]"
    return [text[column - 1 : end], *[more] * (end < len(text))]
