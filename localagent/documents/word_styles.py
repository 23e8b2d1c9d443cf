"""What a Word document's styles and lists make of a paragraph or a run."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from localagent.documents.markup.numbering import LEVELS, Counter, Level
from localagent.documents.markup.spans import Look
from localagent.documents.markup.symbols import drawn, is_symbolic
from localagent.documents.package import Element, attribute, is_on, number, setting, tag, within

_TOGGLES = ("strike", "dstrike", "vanish")
_RISES = {"superscript": 1, "subscript": -1}
_RAISED = 5
"""In half points. Converters from PDF nudge ordinary text by less."""
_BODY_LEVEL = 9
_WHITE = re.compile("(?:F[A-F]){3}", re.IGNORECASE)
FORMS = {"lowerLetter": "a", "upperLetter": "A", "lowerRoman": "i", "upperRoman": "I", "decimalZero": "01"}
"""How each of Word's number formats writes one. The others are given in digits."""
FORMS |= {"russianLower": "а", "russianUpper": "А", "hebrew2": "א", "arabicAlpha": "أ", "thaiLetters": "ก"}
FORMS |= {"aiueoFullWidth": "ア", "irohaFullWidth": "イ", "ganada": "가", "chosung": "ㄱ", "chicago": "*"}
FORMS |= {"ideographTraditional": "甲", "decimalEnclosedCircle": "①", "decimalEnclosedCircleChinese": "①"}
FORMS |= dict.fromkeys(("chineseCounting", "chineseCountingThousand", "japaneseCounting"), "一")
FORMS |= {"taiwaneseCounting": "一", "taiwaneseCountingThousand": "一", "none": ""}


class Paragraph(NamedTuple):
    heading: int | None = None
    listing: str = ""
    depth: str = ""
    new_page: bool | None = None
    shaded: bool | None = None


class Styles:
    def __init__(self, styles: list[Element], numbering: list[Element]) -> None:
        self._styles = {
            attribute(style, "styleId"): style for part in styles for style in within(part, "style")
        }
        defaults = (
            key for key, style in self._styles.items() if attribute(style, "default") in ("1", "true")
        )
        self._default = next(
            (key for key in defaults if attribute(self._styles[key], "type") == "paragraph"), ""
        )
        self._shapes = {
            attribute(s, "abstractNumId"): s for part in numbering for s in within(part, "abstractNum")
        }
        self._lists = {
            attribute(found, "numId"): found for part in numbering for found in within(part, "num")
        }
        self._paragraphs: dict[str, Paragraph] = {}
        self._runs: dict[tuple[str, str], dict[str, str]] = {}
        self._levels: dict[str, tuple[Counter, dict[int, Level], dict[int, int], dict[str, int]]] = {}
        self._counters: dict[Element | None, Counter] = {}

    def paragraph(self, style: str, properties: Element | None) -> Paragraph:
        """Each setting comes from the paragraph, or else from the nearest style that has it."""
        if style not in self._paragraphs:
            found = Paragraph()
            for inherited in self._chain(style or self._default):
                named = re.fullmatch(r"heading ([1-9])|title", setting(inherited, "name").lower())
                own = _paragraph(inherited.find("{*}pPr"))
                found = _over(found, own._replace(heading=int(named[1] or 1)) if named else own)
            self._paragraphs[style] = found
        return _over(_paragraph(properties), self._paragraphs[style])

    def named(self, name: str) -> str | None:
        """The id of a built-in style, whose name is in English in any language's Word."""
        return next((key for key, s in self._styles.items() if setting(s, "name").lower() == name), None)

    def continues(self, style: str) -> bool:
        """Whether the paragraph after one in this style has it too, unlike that after a caption."""
        return style not in self._styles or setting(self._styles[style], "next") in ("", style)

    def shades_table(self, style: str) -> bool:
        """Whether a table's style gives any of its cells a colour."""
        return any(is_shade(shade) for found in self._chain(style) for shade in within(found, "shd"))

    def run(
        self, paragraph_style: str, properties: Element | None, look: Look, *, on_white: bool = False
    ) -> tuple[Look, str]:
        """A run's look, within that of what holds it, and its font."""
        own = _run(properties)
        if (key := (paragraph_style, own.get("rStyle", ""))) not in self._runs:
            outer, inner = self._inherited(key[0] or self._default), self._inherited(key[1])
            # Between two styles such a switch toggles, as italics do within italics.
            both = [name for name in _TOGGLES if is_on(outer.get(name, "0")) and name in inner]
            self._runs[key] = outer | inner | {name: "0" if is_on(inner[name]) else "1" for name in both}
        if not (found := self._runs[key] | own):
            return look, ""
        strike, double, vanish = (is_on(found.get(name, "0")) for name in _TOGGLES)
        is_marked = found.get("shd") or found.get("highlight", "none") not in ("none", "white")
        vanish |= on_white and not is_marked and bool(_WHITE.fullmatch(found.get("color", "")))
        position = number(found.get("position", ""))
        rise = _RISES.get(found.get("vertAlign", ""), (position >= _RAISED) - (position <= -_RAISED))
        look = look._replace(struck=look.struck or strike or double, hidden=look.hidden or vanish, rise=rise)
        return look, found.get("rFonts", "")

    def label(self, paragraph: Paragraph, style: str) -> tuple[str, int]:
        """Count a paragraph in its list, and give its label and depth."""
        if number(paragraph.listing) <= 0:
            return "", 0
        counter, levels, restarts, linked = self._list(paragraph.listing)
        by_style = (linked[key] for s in self._chain(style) if (key := attribute(s, "styleId")) in linked)
        depth = max(0, min(number(paragraph.depth) if paragraph.depth else next(by_style, 0), LEVELS - 1))
        return counter.label(levels, depth, restarts.pop(depth, None)), depth

    def _list(self, key: str) -> tuple[Counter, dict[int, Level], dict[int, int], dict[str, int]]:
        """Its counter, its levels, the numbers with which it restarts them, and the levels of styles.

        Lists of one shape count on together.
        """
        if key not in self._levels:
            shape = self._shape(key)
            if shape is not None and (style := self._styles.get(setting(shape, "numStyleLink"))) is not None:
                shape = self._shape(setting(style, "pPr", "numPr", "numId"))
            overrides = list(within(self._lists[key], "lvlOverride")) if key in self._lists else []
            sources = overrides if shape is None else [shape, *overrides]
            found = {
                number(attribute(lvl, "ilvl")): lvl for source in sources for lvl in within(source, "lvl")
            }
            levels = {depth: _level(level) for depth, level in found.items()}
            starts = {number(attribute(o, "ilvl")): setting(o, "startOverride") for o in overrides}
            restarts = {depth: number(start) for depth, start in starts.items() if start}
            levels |= {at: levels[at]._replace(start=start) for at, start in restarts.items() if at in levels}
            linked = {setting(level, "pStyle"): depth for depth, level in found.items()}
            self._levels[key] = self._counters.setdefault(shape, Counter()), levels, restarts, linked
        return self._levels[key]

    def _shape(self, key: str) -> Element | None:
        return self._shapes.get(setting(self._lists[key], "abstractNumId")) if key in self._lists else None

    def _chain(self, key: str) -> Iterator[Element]:
        for _ in range(20):
            if (style := self._styles.get(key)) is None:
                return
            yield style
            key = setting(style, "basedOn")

    def _inherited(self, key: str) -> dict[str, str]:
        found: dict[str, str] = {}
        for style in self._chain(key):
            found = _run(style.find("{*}rPr")) | found
        return found


def is_shade(shade: Element) -> bool:
    """Whether white letters would show on it."""
    fill, pattern = attribute(shade, "fill"), attribute(shade, "val")
    return pattern not in ("", "clear", "nil") or not (fill in ("", "auto") or _WHITE.fullmatch(fill))


def _paragraph(properties: Element | None) -> Paragraph:
    found = Paragraph()
    for child in () if properties is None else properties:
        if (name := tag(child)) == "outlineLvl":
            level = number(attribute(child, "val"), _BODY_LEVEL)
            found = found._replace(heading=level + 1 if 0 <= level < _BODY_LEVEL else 0)
        elif name == "numPr":
            found = found._replace(listing=setting(child, "numId"), depth=setting(child, "ilvl"))
        elif name == "pageBreakBefore":
            found = found._replace(new_page=is_on(attribute(child, "val")))
        elif name == "shd":
            found = found._replace(shaded=is_shade(child))
    return found


def _over(near: Paragraph, far: Paragraph) -> Paragraph:
    heading = far.heading if near.heading is None else near.heading
    new_page = far.new_page if near.new_page is None else near.new_page
    shaded = far.shaded if near.shaded is None else near.shaded
    return Paragraph(heading, near.listing or far.listing, near.depth or far.depth, new_page, shaded)


def _run(properties: Element | None) -> dict[str, str]:
    found = {}
    for child in () if properties is None else properties:
        if (name := tag(child)) in (*_TOGGLES, "vertAlign", "position", "rStyle", "color", "highlight"):
            found[name] = attribute(child, "val")
        elif name == "shd":
            found[name] = "on" * is_shade(child)
        elif name == "rFonts" and (font := attribute(child, "ascii") or attribute(child, "asciiTheme")):
            found[name] = font if is_symbolic(font) else ""
    return found


def _level(level: Element) -> Level:
    template = setting(level, "lvlText")
    formats = list(within(level, "numFmt"))
    form = attribute(formats[0], "val") if formats else ""
    if form == "bullet":
        return Level(None, drawn(template, _run(level.find("{*}rPr")).get("rFonts", "")))
    # A custom format gives its first numbers, such as "001, 002, 003, ...".
    first = attribute(formats[0], "format").partition(",")[0] if form == "custom" else FORMS.get(form, "1")
    legal = level.find("{*}isLgl") is not None and is_on(setting(level, "isLgl"))
    start, restart = number(setting(level, "start"), 1), number(setting(level, "lvlRestart"), LEVELS)
    return Level(first, template, start, legal, restart)
