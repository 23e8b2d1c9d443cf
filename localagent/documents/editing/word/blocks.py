"""Adds, splits, joins and removes whole paragraphs and rows."""

from collections.abc import Iterator

from localagent.contracts.errors import ToolError
from localagent.documents.editing.word.markup import (
    Markup,
    content,
    enclosing,
    live_runs,
    live_text,
    parent,
    remove,
    same,
)
from localagent.documents.editing.word.neighbours import Model, label_end, usual_look
from localagent.documents.editing.word.pieces import Line, is_blank
from localagent.documents.editing.word.view import View, continues
from localagent.documents.package import Element, attribute, setting, tag, within

_RANGES = ("bookmark", "commentRange", "perm", "moveFromRange", "moveToRange")
_MARKERS = ("proofErr", *(f"{kind}{end}" for kind in _RANGES for end in ("Start", "End")))
"""They may stand between paragraphs as well as in them."""
_OBJECTS = ("drawing", "pict", "object", "AlternateContent", "oMath", "sym", "fldChar", "fldSimple", "sectPr")
_HEADING_SIZES = (32, 28, 24)


def holds_more(paragraph: Element) -> bool:
    """Whether it has a picture, a field or a break, which its text does not show."""
    breaks = (attribute(found, "type") in ("page", "column") for found in paragraph.iter("{*}br"))
    objects = paragraph.iter(*(f"{{*}}{name}" for name in _OBJECTS))
    return any(breaks) or any(next(found.iterancestors("{*}del"), None) is None for found in objects)


def is_empty(block: Element | None) -> bool:
    return block is not None and tag(block) == "p" and is_blank(live_text(block)) and not holds_more(block)


def beside(block: Element, *, after: bool) -> Element | None:
    siblings = block.itersiblings(preceding=not after)
    return next((found for found in siblings if tag(found) not in (*_MARKERS, "sectPr", "tcPr")), None)


def is_marker(block: Element) -> bool:
    return tag(block) in _MARKERS


def is_paragraph(block: Element | None) -> bool:
    return block is not None and tag(block) == "p"


def is_spaced(paragraph: Element) -> bool:
    """Whether empty paragraphs set it apart, as many people type instead of giving it spacing."""
    around = [
        (found, after) for after in (False, True) if (found := beside(paragraph, after=after)) is not None
    ]
    if not all(is_empty(found) and next(found.iter("{*}del"), None) is None for found, _ in around):
        return False
    return any(
        is_paragraph(far := beside(found, after=after)) and not is_empty(far) for found, after in around
    )


class Blocks:
    def __init__(self, view: View, markup: Markup) -> None:
        self._view, self._file, self._markup = view, view.file, markup
        self._styles: dict[str, str] = {}

    def paragraph(self, model: Model, text: str) -> Element:
        look = usual_look(model.like) if model.like else None
        return self._markup.make("p", self._properties(model), *self._markup.runs(text, look))

    def put(self, paragraph: Element, other: Element, *, after: bool) -> None:
        (other.addnext if after else other.addprevious)(paragraph)
        markup = self._markup
        if not markup.tracked:
            return
        if not (after and is_paragraph(other) and beside(paragraph, after=True) is None):
            markup.mark_end(paragraph, "ins")
            return
        # The last end of a story or a cell is never removed. So the one before it counts as the new one, and
        # the last must get that one's look back if the change is rejected.
        earlier = other.find("{*}pPr/{*}pPrChange/{*}pPr")
        old = markup.look(other.find("{*}pPr") if earlier is None else earlier, "rPr", "sectPr")
        if not same(other, paragraph, "pPr"):
            change = markup.revision("pPrChange", markup.make("pPr") if old is None else old)
            markup.child(paragraph, "pPr").append(change)
        markup.mark_end(other, "ins")

    def restyle(self, paragraph: Element, model: Model) -> None:
        markup = self._markup
        properties = markup.child(paragraph, "pPr")
        old = [child for child in properties if tag(child) not in ("rPr", "sectPr", "pPrChange")]
        new = self._properties(model, "rPr")
        properties[: len(old)] = [] if new is None else list(new)
        if markup.tracked and properties.find("{*}pPrChange") is None:
            properties.append(markup.revision("pPrChange", markup.make("pPr", *old)))

    def split(self, marker: Element) -> Element:
        """End a paragraph in place of `marker`, and give its second half."""
        markup, first = self._markup, enclosing(marker, "p")
        second = markup.split_after(inner := marker)
        while (inner := parent(inner)) is not first:
            second = markup.split_after(inner)
        remove(marker)
        for path in ("sectPr", "rPr/{*}ins", "rPr/{*}del"):
            for found in first.findall(f"{{*}}pPr/{{*}}{path}"):
                remove(found)
        for found in second.findall("{*}pPr/{*}pageBreakBefore"):
            remove(found)
        if markup.tracked:
            markup.mark_end(first, "ins")
        return second

    def check_joinable(self, first: Element, last: Element) -> None:
        block: Element | None = first
        while block is not last:
            if block is None or tag(block) != "p" or block.find("{*}pPr/{*}sectPr") is not None:
                raise ToolError(
                    "This would join paragraphs that a table, a cell, a note or a section's end keeps apart. "
                    "Change each of them by itself."
                )
            block = beside(block, after=True)

    def join(self, first: Element, last: Element) -> None:
        """The joined paragraph has the look of the first."""
        while (second := beside(first, after=True)) is not None:
            if self._markup.tracked and not self._has_own_end(first):
                self._markup.mark_end(first, "del")
                first = second
            else:
                first.extend(content(second))
                self._take_end(first, second)
                remove(second)
            if second is last:
                return

    def drop(self, paragraph: Element) -> bool:
        """Remove a paragraph that has lost its text. False if it must stay for what else it holds."""
        if holds_more(paragraph):
            return False
        spacer = beside(paragraph, after=True) if is_spaced(paragraph) else None
        for gone in (paragraph, *([] if spacer is None else [spacer])):
            following, before = (beside(gone, after=after) for after in (True, False))
            if self._markup.tracked and not self._has_own_end(gone):
                if following is not None or before is not None:
                    self._markup.mark_end(gone, "del")
                # The last end of a story or a cell is never removed, and would keep its list number.
                style, properties = setting(gone, "pPr", "pStyle"), gone.find("{*}pPr")
                if following is None and self._view.word.styles.paragraph(style, properties).listing:
                    self.restyle(gone, Model(None))
                continue
            left = [child for child in content(gone) if not _is_idle(child)]
            if following is not None and is_paragraph(following):
                at = len(following) - len(content(following))
                following[at:at] = left
            elif before is not None and is_paragraph(before):
                before.extend(left)
            else:
                continue
            remove(gone)
        return True

    def row(self, model: Line, values: list[str], below: Element | None) -> Element:
        """A row like `model`, to go before the row `below`."""
        markup, cells = self._markup, model.cells
        if len(values) == len(cells) + 2 and not (values[0] or values[-1]):
            values = values[1:-1]
        shown = self._view.show(self._view.text[model.start : model.end])
        if len(values) > len(cells):
            raise ToolError(f"A new row has {len(values)} cells, but the table has {len(cells)}:\n{shown}")
        values += [""] * (len(cells) - len(values))
        looks = (markup.look(model.element.find(f"{{*}}{n}"), "tblHeader") for n in ("tblPrEx", "trPr"))
        row = markup.make("tr", *looks)
        lower = [line for line in self._view.lines if line.element is below]
        merged = {
            c.column: c.source for line in lower for c in line.cells if c.element is not None and c.source
        }
        for index, (cell, value) in enumerate(zip(cells, values, strict=True)):
            source = merged.get(cell.column) if cell.element is not None else None
            repeats = self._view.text[source.start : source.end] if source else values[index - 1]
            if (source or cell.element is None) and value not in ("", repeats):
                raise ToolError(f'"{value}" would go into a merged cell. The row beside it is:\n{shown}')
            if cell.element is None:
                continue
            like = next(iter((cell.source or cell).paragraphs), None)
            text = "" if source else value[label_end(like.label, value) if like else 0 :]
            properties = markup.look(cell.element.find("{*}tcPr"), *["vMerge"] * (not source))
            if source:
                properties = markup.make("tcPr") if properties is None else properties
                at = sum(tag(child) in ("cnfStyle", "tcW", "gridSpan", "hMerge") for child in properties)
                markup.child(properties, "vMerge", at).attrib.clear()
            row.append(markup.make("tc", properties, paragraph := self.paragraph(Model(like), text)))
            if markup.tracked:
                markup.mark_end(paragraph, "ins")
        if markup.tracked:
            self._mark_row(row, "ins")
        return row

    def drop_row(self, line: Line) -> None:
        """Its text is deleted already."""
        row, markup = line.element, self._markup
        table, below = enclosing(row, "tbl"), next(rows_from(row, after=True), None)
        lower = (cell for other in self._view.lines if other.element is below for cell in other.cells)
        if any(
            cell.source in line.cells and cell.element is not None and continues(cell.element)
            for cell in lower
        ):
            raise ToolError(
                "That row begins a merged cell, which the next row needs. Empty its cells instead."
            )
        if next(row.iter("{*}tbl"), None) is not None:
            raise ToolError("That row holds another table. Remove the rows of the inner one first.")
        if markup.tracked and not markup.is_own(row.find("{*}trPr/{*}ins")):
            for run in list(live_runs(row)):
                markup.delete(run)
            for paragraph in within(row, "p"):
                markup.mark_end(paragraph, "del")
            self._mark_row(row, "del")
            return
        # A bookmark or a comment that lost one of its ends would be an error.
        kept = [
            *within(row, *_MARKERS),
            *(markup.run_of(ref) for ref in list(row.iter("{*}commentReference"))),
        ]
        others = [*rows_from(row, after=True), *rows_from(row, after=False)]
        homes = (*others, *table.itersiblings(), *table.itersiblings(preceding=True))
        if (home := next((found for block in homes for found in block.iter("{*}p")), None)) is not None:
            home.extend(kept)
        remove(row if others else table)

    def _mark_row(self, row: Element, kind: str) -> None:
        properties = self._markup.child(row, "trPr", int(row.find("{*}tblPrEx") is not None))
        properties.insert(
            sum(tag(child) != "trPrChange" for child in properties), self._markup.revision(kind)
        )

    def _has_own_end(self, paragraph: Element) -> bool:
        return self._markup.is_own(paragraph.find("{*}pPr/{*}rPr/{*}ins"))

    def _take_end(self, first: Element, second: Element) -> None:
        """A section's end and a tracked change belong to a paragraph's end, which is now the second's."""
        markup = self._markup
        for old in (*first.findall("{*}pPr/{*}rPr/{*}ins"), *first.findall("{*}pPr/{*}rPr/{*}del")):
            remove(old)
        for kind in ("ins", "del"):
            if (change := second.find(f"{{*}}pPr/{{*}}rPr/{{*}}{kind}")) is not None:
                markup.mark_end(first, kind)
                for new in first.iterfind(f"{{*}}pPr/{{*}}rPr/{{*}}{kind}"):
                    new.attrib.update(dict(change.attrib))
        if (section := second.find("{*}pPr/{*}sectPr")) is not None:
            properties = markup.child(first, "pPr")
            properties.insert(sum(tag(child) != "pPrChange" for child in properties), section)

    def _properties(self, model: Model, *without: str) -> Element | None:
        make = self._markup.make
        if model.like:
            own = ("sectPr", "framePr", *["pageBreakBefore"] * (not model.like.heading), *without)
            return self._markup.look(model.like.element.find("{*}pPr"), *own)
        return make("pPr", make("pStyle", val=self._style(model.style))) if model.style else None

    def _style(self, name: str) -> str:
        """The id of a built-in style. Word stores a heading's only once it has been used."""
        if (key := self._styles.get(name) or self._view.word.styles.named(name)) is not None:
            return key
        file, make, level = self._file, self._markup.make, int(name[-1])
        empty = f'<w:styles xmlns:w="{self._markup.namespace}"/>'.encode()
        styles = next(iter(self._view.word.parts("styles")), None)
        styles = (
            file.add(file.package.free_name("word/styles{}.xml"), empty, "styles")
            if styles is None
            else styles
        )
        key = self._styles[name] = f"AddedHeading{level}"
        normal = self._view.word.styles.named("normal")
        based = [] if normal is None else [make("basedOn", val=normal), make("next", val=normal)]
        layout = (
            make("keepNext"),
            make("spacing", before="240", after="80"),
            make("outlineLvl", val=str(level - 1)),
        )
        letters = make("b"), make("sz", val=str(_HEADING_SIZES[min(level, len(_HEADING_SIZES)) - 1]))
        parts = make("name", val=name), *based, make("qFormat"), make("pPr", *layout), make("rPr", *letters)
        styles.append(make("style", *parts, type="paragraph", styleId=key))
        file.changing(styles)
        return key


def _is_idle(child: Element) -> bool:
    """Whether something in a paragraph with no text has no further use."""
    blanks = ("t", "tab", "br", "lastRenderedPageBreak")
    return tag(child) == "sdt" or (
        tag(child) == "r" and all(tag(piece) in blanks for piece in content(child))
    )


def rows_from(row: Element, *, after: bool) -> Iterator[Element]:
    """The later or the earlier rows of its table, the nearest first."""
    rows = list(within(enclosing(row, "tbl"), "tr"))
    at = rows.index(row)
    return iter(rows[at + 1 :] if after else rows[:at][::-1])
