"""A document's text in one string, laid out as read_file shows it, with the XML behind each character.

A few characters stand for what is no text: the joints of cells and paragraphs, and a sign for the mark of
each note and the address of each link. List numbers and heading marks are pieces with no XML.
"""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from operator import attrgetter

from localagent.documents.editing.word.file import WordFile
from localagent.documents.editing.word.pieces import (
    BOXES,
    BREAK,
    CELL,
    INVISIBLE,
    MARGINS,
    NOTES,
    SIGN,
    SOFT,
    Cell,
    Field,
    Line,
    Link,
    Paragraph,
    Piece,
    Story,
    is_blank,
)
from localagent.documents.markup.equations import office_math
from localagent.documents.markup.fields import field_link, field_text
from localagent.documents.markup.grid import SLIVER
from localagent.documents.markup.numbering import BULLET
from localagent.documents.markup.spans import GAP, PLAIN, Look, Span, finished, written
from localagent.documents.markup.symbols import TICKED, UNTICKED, check_box, drawn
from localagent.documents.package import Element, attribute, number, setting, tag, within
from localagent.documents.word import SIGNS, UNSEEN, Word, change_in, form_value, has, symbol

_AS_STORED = str.maketrans({"\n": BREAK, "\r": " ", SOFT: " ", CELL: " "})
_ATOMS = SIGNS | {"br": BREAK, "cr": BREAK, "softHyphen": "\xad"}
_SHOWN = {CELL: " | ", BREAK: "\n", SOFT: " "} | dict.fromkeys(INVISIBLE, "")
_SHOWN |= {"☐": UNTICKED, "☑": TICKED, "☒": TICKED}
_UNSHOWN = "\u2060"
_START = attrgetter("start")


def shown_address(words: str, address: str) -> str:
    """What read_file puts after a link's words, which is nothing where they are the address."""
    return finished(written([Span(words.strip(), Look(link=address))])[0].text)[
        len(finished(words.strip())) :
    ]


class View:
    def __init__(self, file: WordFile) -> None:
        self.file, self.word = file, Word(file.package, file.main, file.tree)
        self.signs: dict[str, str] = {}
        """The sign for each mark or address, by how that is shown."""
        self.notes: dict[str, Element] = {}
        self.links: list[Link] = []
        self.deleted: list[Element] = []
        self.lines: list[Line] = []
        self.paragraphs: list[Paragraph] = []
        self.pieces: list[Piece] = []
        self.gaps: set[int] = set()
        """Offsets at which read_file may put a space or a mark that the text does not have."""
        self.parted: set[int] = set()
        """Those of them that end a word."""
        self._texts: list[str] = []
        self._size = 0
        body = _Reader(self, Story("body", file.main, file.body)).lines(file.body)
        self._lay_out([*self._margins("header"), *body, *self._margins("footer")])
        self.text = "".join(self._texts)
        self.marks = {sign: shown.rstrip(_UNSHOWN) for shown, sign in self.signs.items()}
        self._shown = str.maketrans(_SHOWN | self.marks)

    def sign(self, shown: str) -> str:
        return self.signs.setdefault(shown, chr(ord(SIGN[0]) + len(self.signs)))

    def show(self, text: str) -> str:
        """Some of `text` as read_file has it."""
        return re.sub(r"(?<=\|)  +(?=\|)", " ", text.translate(self._shown)).strip()

    def line_at(self, offset: int) -> Line:
        return self.lines[bisect_right(self.lines, offset, key=_START) - 1]

    def cell_at(self, offset: int) -> Cell:
        cells = self.line_at(offset).cells
        return cells[bisect_right(cells, offset, key=_START) - 1]

    def paragraph_at(self, offset: int) -> Paragraph:
        """For a cell with no paragraph of its own, another of its row."""
        paragraphs = self.cell_at(offset).paragraphs or self.line_at(offset).paragraphs
        return next((paragraph for paragraph in paragraphs if offset <= paragraph.end), paragraphs[-1])

    def between(self, start: int, end: int) -> list[Piece]:
        """The pieces that reach into this range. For an empty one, the piece that it lies within."""
        first = max(0, bisect_right(self.pieces, start, key=_START) - 1)
        return [p for p in self.pieces[first : bisect_left(self.pieces, end, key=_START)] if p.end > start]

    def cut(self, piece: Piece, offset: int, element: Element) -> None:
        """Note that the text of `piece` from `offset` on has moved to `element`."""
        rest = replace(piece, text=piece.text[offset - piece.start :], element=element, start=offset)
        piece.text = piece.text[: offset - piece.start]
        for pieces in (self.pieces, piece.paragraph.pieces):
            pieces.insert(bisect_left(pieces, offset, key=_START), rest)

    def _margins(self, kind: str) -> Iterator[Line]:
        for part in dict.fromkeys(self.word.margin_parts(kind)):
            yield from _Reader(self, Story(kind, part, self.file.tree(part), kind)).led(f"{kind.title()}: ")

    def _lay_out(self, lines: list[Line]) -> None:
        count, heading = 0, ""
        tables: dict[Element, int] = {}
        for line in lines:
            if all(paragraph.is_blank for paragraph in line.paragraphs):
                continue
            story, first = line.story, line.paragraphs[0]
            if self.lines:
                joined = story is self.lines[-1].story and story.kind in (*NOTES, *MARGINS)
                self._add(SOFT if joined else "\n")
            story.start = story.start if story.end else self._size
            self._add_line(line)
            story.end = self._size
            if story.kind != "body":
                line.place = story.name
                continue
            if line.is_row:
                table = tables.setdefault(next(line.element.iterancestors("{*}tbl")), len(tables) + 1)
                line.place = f"table {table}, {line.place}"
            else:
                line.place = f"paragraph {(count := count + 1)}"
            if first.heading and not line.is_row:
                heading = re.sub(rf"[{SIGN}]", "", " ".join(f"{first.label} {first.text}".split()))[:40]
            elif heading:
                line.place += f', under "{heading}"'

    def _add_line(self, line: Line) -> None:
        line.start = self._size
        for column, cell in enumerate(line.cells):
            self._add(CELL * bool(column))
            cell.start = self._size
            cell.paragraphs = [p for p in cell.paragraphs if not p.is_blank] or cell.paragraphs[:1]
            if cell.source:
                self._add(" ".join(f"{p.lead}{p.text}" for p in cell.source.paragraphs if not p.is_blank))
            for index, paragraph in enumerate(cell.paragraphs):
                self._add(SOFT * bool(index))
                paragraph.line = line
                self._add_paragraph(paragraph)
            cell.end = self._size
        line.end = self._size
        self.lines.append(line)

    def _add_paragraph(self, paragraph: Paragraph) -> None:
        if lead := paragraph.lead * (not paragraph.is_blank or paragraph.label not in ("", BULLET)):
            self.pieces.append(Piece(lead, paragraph, kind="lead", start=self._size))
            self._add(lead)
        paragraph.start, last = self._size, PLAIN
        for piece in paragraph.pieces:
            piece.start, look = self._size, piece.look
            self._add(piece.text)
            if look != last and (look.rise, look.mark) != (last.rise, last.mark):
                self.gaps.add(piece.start)
                if look.rise > 0 or last.rise > 0 or look.mark != last.mark:
                    self.parted.add(piece.start)
            if piece.fixed or look.rise or piece.kind == "link":
                self.gaps.update((piece.start, self._size))
            for holder in piece.fields:
                holder.start, holder.end = holder.start if holder.pieces else piece.start, self._size
                holder.pieces.append(piece)
            last = look
        paragraph.end = self._size
        self.pieces += paragraph.pieces
        self.paragraphs.append(paragraph)

    def _add(self, text: str) -> None:
        self._texts.append(text)
        self._size += len(text)


class _Reader:
    """Reads one story, in which a field may run over many paragraphs."""

    def __init__(self, view: View, story: Story) -> None:
        self._view, self._story, self._styles = view, story, view.word.styles
        self._fields: list[Field] = []
        self._following: list[Line] = []
        """The notes and boxes of the paragraph that is being read."""

    def led(self, prefix: str) -> list[Line]:
        lines = self.lines(self._story.root)
        own = (p for line in lines if line.story is self._story for p in line.paragraphs)
        if first := next((paragraph for paragraph in own if not paragraph.is_blank), None):
            first.prefix = prefix
        return lines

    def lines(self, parent: Element) -> list[Line]:
        lines: list[Line] = []
        for block in within(parent, "p", "tbl"):
            if tag(block) == "tbl":
                lines += self._table(block)
            else:
                lines += (Line(block, self._story, [Cell(None, [self._paragraph(block)])]), *self._following)
                self._following = []
        return lines

    def _table(self, table: Element) -> list[Line]:
        widths = [number(attribute(c, "w")) for c in table.iterfind("{*}tblGrid/{*}gridCol")]
        real = sum(widths) > 4 * SLIVER * len(widths)
        edges = [0, *accumulate(width > SLIVER or not real for width in widths)]
        lines: list[Line] = []
        spans: dict[Cell, int] = {}
        above: dict[int, Cell] = {}

        def column(grid: int) -> int:
            return edges[min(grid, len(widths))] + max(0, grid - len(widths))

        rows = []
        for index, row in enumerate(within(table, "tr"), 1):
            if (change := change_in(row.find("{*}trPr"))) and change.removes:
                self._deleted(row)
                continue
            rows.append(line := Line(row, self._story, [], f"row {index}"))
            lines.append(line)
            grid = max(0, number(setting(row, "trPr", "gridBefore")))
            line.cells += [Cell(None)] * bool(grid)
            spans |= dict.fromkeys(line.cells, column(grid))
            for element in within(row, "tc"):
                line.cells.append(cell := Cell(element, column=column(grid)))
                grid += max(1, number(setting(element, "tcPr", "gridSpan")))
                spans[cell] = column(grid)
                if continues(element) and cell.column in above:
                    cell.source = above[cell.column]
                    continue
                above[cell.column] = cell
                for inner in self.lines(element):
                    if inner.is_row or inner.story is not self._story:
                        lines.append(inner)
                    else:
                        cell.paragraphs += inner.paragraphs
        starts = sorted({cell.column for cell in spans})
        for line in rows:
            cells, line.cells = line.cells, []
            for cell in cells:
                covered = starts[bisect_right(starts, cell.column) : bisect_left(starts, spans[cell])]
                line.cells += (cell, *(Cell(None, source=cell.source or cell, column=at) for at in covered))
        return lines

    def _paragraph(self, element: Element) -> Paragraph:
        properties = element[0] if len(element) and tag(element[0]) == "pPr" else None
        own = {} if properties is None else {tag(child): child for child in properties}
        paragraph = Paragraph(element, self._story, style=attribute(own.get("pStyle"), "val"))
        before, look = tuple(self._fields), PLAIN
        for control in element.iterancestors("{*}sdt"):
            look = _in_control(control, look)
        self._walk(element, paragraph, look, "")
        for holder in self._fields:
            holder.begun = True
        paragraph.open_fields = before, tuple(self._fields)
        settings = self._styles.paragraph(paragraph.style, properties)
        change = change_in(own.get("rPr"))
        hidden = self._styles.run(paragraph.style, own.get("rPr"), PLAIN)[0].hidden
        if not (change and change.removes) and not (hidden and all(p.look.hidden for p in paragraph.pieces)):
            paragraph.label, paragraph.depth = self._styles.label(settings, paragraph.style)
        paragraph.label = paragraph.label.replace(TICKED, "☒").replace(UNTICKED, "☐")
        paragraph.heading = min(settings.heading or 0, 6) * (self._story.kind in ("body", "text box"))
        return paragraph

    def _walk(self, parent: Element, paragraph: Paragraph, look: Look, fixed: str) -> None:
        for child in parent:
            if (name := tag(child)) == "r":
                self._run(child, paragraph, look, fixed)
            elif name in ("del", "moveFrom"):
                self._deleted(child)
            elif name == "sdt":
                self._walk(child, paragraph, _in_control(child, look), fixed)
            elif name == "hyperlink":
                address = self._view.file.package.address(self._story.part, child)
                address += f"#{place}" if address and (place := attribute(child, "anchor")) else ""
                first = len(paragraph.pieces)
                self._walk(child, paragraph, look._replace(link=address or "#"), fixed)
                self._link(Link(child, address, paragraph.pieces[first:]), paragraph)
            elif name == "fldSimple":
                self._fields.append(holder := Field([child], attribute(child, "instr")))
                self._begin_result(paragraph, look)
                self._walk(child, paragraph, look, fixed)
                self._end_field(holder, paragraph)
            elif name == "oMath":
                self._add(paragraph, Piece(office_math(child), paragraph, child, "atom", fixed="an equation"))
            elif name not in UNSEEN:
                twice = "text that is stored twice" * (name == "AlternateContent")
                self._walk(child, paragraph, look, fixed or twice)

    def _run(self, run: Element, paragraph: Paragraph, outer: Look, fixed: str) -> None:
        properties = run[0] if len(run) and tag(run[0]) == "rPr" else None
        look, font = self._styles.run(paragraph.style, properties, outer)
        for child in run:
            if (name := tag(child)) == "rPr":
                continue
            if name == "fldChar":
                self._field_sign(child, paragraph, look)
            elif self._fields and not all(holder.begun and not holder.replaced for holder in self._fields):
                self._fields[-1].code.append(child)
                self._fields[-1].instruction += (child.text or "") * (name == "instrText")
            elif name in ("footnoteReference", "endnoteReference"):
                self._note(child, paragraph)
            elif name == "ruby":
                for base in within(child, "rubyBase"):
                    self._walk(base, paragraph, outer, "text with a phonetic guide")
            elif text := self._text(child, name, font):
                piece = Piece(text, paragraph, child, "text", look, fixed=fixed, symbolic=bool(font))
                if name != "t" or len(text) != len(child.text or ""):
                    piece.kind = "atom"
                if len(text) == 1 and (box := box_of(child)) is not None:
                    piece.text = check_box(has(box, "checked"))
                self._add(paragraph, piece)

    def _text(self, element: Element, name: str, font: str) -> str:
        if name == "t":
            return drawn(element.text or "", font).translate(_AS_STORED)
        if name in _ATOMS:
            return "" if attribute(element, "type") == "page" else _ATOMS[name]
        if name == "sym":
            return sign if (sign := symbol(element)) in BOXES else finished(sign)
        for box in within(element, "txbxContent"):
            name = f"text box in the {self._story.name}" if self._story.name else "text box"
            self._following += _Reader(self._view, Story("text box", self._story.part, box, name)).lines(box)
        return "".join(map(symbol, within(element, "symEx")))

    def _add(self, paragraph: Paragraph, piece: Piece) -> None:
        piece.fields = tuple(self._fields)
        if piece.text:
            paragraph.pieces.append(piece)

    def _note(self, reference: Element, paragraph: Paragraph) -> None:
        view, kind = self._view, tag(reference).removesuffix("Reference")
        if not (found := view.word.notes.pop((kind, attribute(reference, "id")), None)):
            return
        mark = view.word.note_mark(kind, reference)
        # A mark that two notes share, or none, is made unique with characters that do not show.
        shown = mark and f"[^{mark}]"
        while not shown or shown in view.signs:
            shown += _UNSHOWN
        view.notes[sign := view.sign(shown)] = found[1]
        self._add(paragraph, Piece(sign, paragraph, reference, "note"))
        story = Story(kind, *found, f"{kind} {mark}".strip())
        self._following += _Reader(view, story).led(f"{sign} " * bool(mark) + f"{kind.title()}: ")

    def _deleted(self, element: Element) -> None:
        self._view.deleted.append(element)
        for kind in NOTES:
            for reference in element.iter(f"{{*}}{kind}Reference"):
                self._view.word.note_mark(kind, reference)

    def _link(self, link: Link, paragraph: Paragraph) -> None:
        if link.address and not is_blank(words := "".join(piece.text for piece in link.words)):
            self._view.links.append(link)
            if shown := shown_address(words, link.address):
                self._add(paragraph, Piece(self._view.sign(shown), paragraph, kind="link"))

    def _field_sign(self, sign: Element, paragraph: Paragraph, look: Look) -> None:
        if (kind := attribute(sign, "fldCharType")) == "begin":
            self._fields.append(Field([sign]))
        elif self._fields:
            (holder := self._fields[-1]).code.append(sign)
            if not holder.begun:
                self._begin_result(paragraph, look)
            if kind == "end":
                self._end_field(holder, paragraph)

    def _begin_result(self, paragraph: Paragraph, look: Look) -> None:
        holder, margin = self._fields[-1], self._story.kind in MARGINS
        text = form_value(holder.code[0].find("{*}ffData")) or field_text(holder.instruction, margin=margin)
        holder.begun, holder.replaced = True, bool(text)
        if all(outer.begun for outer in self._fields):
            self._add(paragraph, Piece(text.replace(GAP, " "), paragraph, holder.code[0], "atom", look))

    def _end_field(self, holder: Field, paragraph: Paragraph) -> None:
        self._fields = [other for other in self._fields if other is not holder]
        if self._fields and not self._fields[-1].begun:
            self._fields[-1].code += holder.code
        elif address := field_link(holder.instruction):
            self._link(Link(holder, address, [p for p in paragraph.pieces if holder in p.fields]), paragraph)


def continues(cell: Element) -> bool:
    """Whether it is the lower part of the cell above."""
    merge = cell.find("{*}tcPr/{*}vMerge")
    return merge is not None and attribute(merge, "val") != "restart"


def box_of(element: Element) -> Element | None:
    """The settings of the check box control that holds `element`."""
    control = next(element.iterancestors("{*}sdt"), None)
    return None if control is None else control.find("{*}sdtPr/{*}checkbox")


def _in_control(control: Element, look: Look) -> Look:
    return look._replace(placeholder=True) if has(control, "sdtPr/{*}showingPlcHdr") else look
