"""Finds the styles that a Word file has for each kind of block, and adds those that it lacks."""

from itertools import count

from lxml import etree

from localagent.documents.editing.package import EditedPackage
from localagent.documents.package import Element, attribute, number, setting, within
from localagent.documents.writing.blocks import Listing

W = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
CONTENT_TYPE = "application/vnd.openxmlformats-officedocument.wordprocessingml.{}+xml"
INDENT, GAP = 425, 160
"""Of each level of a list, and after a paragraph, in twentieths of a point."""

_MONO = '<w:rFonts w:ascii="Consolas" w:hAnsi="Consolas"/>'
_LINE = 'w:val="single" w:sz="4" w:space="0" w:color="BFBFBF"'
_EDGES = "".join(f"<w:{edge} {_LINE}/>" for edge in ("top", "left", "bottom", "right", "insideH", "insideV"))
_TIGHT = 'w:line="240" w:lineRule="auto"'
_STYLES = {
    **{
        f"heading {level}": (
            "paragraph",
            f'<w:pPr><w:keepNext/><w:keepLines/><w:spacing w:before="{360 if level == 1 else 240}" '
            f'w:after="100"/><w:outlineLvl w:val="{level - 1}"/></w:pPr><w:rPr><w:b/><w:bCs/>'
            f'<w:color w:val="1F3864"/><w:sz w:val="{size}"/><w:szCs w:val="{size}"/></w:rPr>',
        )
        for level, size in enumerate((36, 28, 24, 22, 22, 22), 1)
    },
    "List Paragraph": ("paragraph", f'<w:pPr><w:spacing w:after="{GAP}"/><w:contextualSpacing/></w:pPr>'),
    "Quote": (
        "paragraph",
        f'<w:pPr><w:spacing w:after="{GAP}"/><w:ind w:left="{INDENT}" w:right="{INDENT}"/></w:pPr>'
        '<w:rPr><w:i/><w:color w:val="404040"/></w:rPr>',
    ),
    "Source Code": (
        "paragraph",
        f'<w:pPr><w:shd w:val="clear" w:color="auto" w:fill="F2F2F2"/><w:spacing w:after="{GAP}" {_TIGHT}/>'
        f'<w:jc w:val="left"/></w:pPr><w:rPr>{_MONO}<w:noProof/><w:sz w:val="19"/></w:rPr>',
    ),
    "Table Text": ("paragraph", f'<w:pPr><w:spacing w:before="50" w:after="50" {_TIGHT}/></w:pPr>'),
    "Verbatim Char": ("character", f"<w:rPr>{_MONO}<w:noProof/></w:rPr>"),
    "Hyperlink": ("character", '<w:rPr><w:color w:val="0563C1"/><w:u w:val="single"/></w:rPr>'),
    "Table Grid": (
        "table",
        f'<w:tblPr><w:tblBorders>{_EDGES}</w:tblBorders><w:tblCellMar><w:left w:w="100" w:type="dxa"/>'
        '<w:right w:w="100" w:type="dxa"/></w:tblCellMar></w:tblPr>',
    ),
}
"""By the name that Word stores, which is English whatever language it shows."""


def elements(xml: str) -> list[Element]:
    return list(etree.fromstring(f'<w:all xmlns:w="{W}">{xml}</w:all>'))


class Styles:
    def __init__(self, package: EditedPackage, main: str) -> None:
        self._package, self._main = package, main
        self._parts: dict[str, tuple[str, Element]] = {}
        self._changed: set[str] = set()
        self._all = {attribute(style, "styleId"): style for style in within(self._part("styles"), "style")}
        usual = (key for key, style in self._all.items() if attribute(style, "default") in ("1", "true"))
        self._default = next((key for key in usual if attribute(self._all[key], "type") == "paragraph"), "")
        self._found: dict[str, str] = {}
        self._shapes: dict[str, int] = {}
        self._last_list = max(self._numbers("num", "numId"), default=0)

    def __getitem__(self, name: str) -> str:
        """The id of the style."""
        if name not in self._found:
            self._found[name] = self._find(name) or self._add(name)
        return self._found[name]

    def is_spaced(self, style: str) -> bool:
        """Whether paragraphs in this style have a gap between them."""
        chain, key = [], style or self._default
        while key in self._all and self._all[key] not in chain:
            chain.append(self._all[key])
            key = setting(self._all[key], "basedOn")
        chain += within(self._part("styles"), "pPrDefault")
        gaps = [each.find("{*}pPr/{*}spacing") for each in chain]
        sides = ([attribute(gap, side) for gap in gaps] for side in ("before", "after"))
        return any(number(next(filter(None, side), "")) for side in sides)

    def new_list(self, listing: Listing, depth: int) -> int:
        """The id of a list that counts for itself."""
        numbering = self._part("numbering")
        if listing.mark not in self._shapes:
            self._shapes[listing.mark] = key = (
                max(self._numbers("abstractNum", "abstractNumId"), default=0) + 1
            )
            levels = "".join(_level(level, listing.mark) for level in range(9))
            [shape] = elements(
                f'<w:abstractNum w:abstractNumId="{key}"><w:multiLevelType w:val="multilevel"/>{levels}'
                "</w:abstractNum>"
            )
            numbering.insert(len(list(within(numbering, "numPicBullet", "abstractNum"))), shape)
        self._last_list += 1
        [made] = elements(
            f'<w:num w:numId="{self._last_list}"><w:abstractNumId w:val="{self._shapes[listing.mark]}"/>'
            f'<w:lvlOverride w:ilvl="{depth}"><w:startOverride w:val="{listing.start}"/>'
            "</w:lvlOverride></w:num>"
        )
        numbering.append(made)
        numbering.extend(numbering.findall("{*}numIdMacAtCleanup"))  # It must stay last.
        self._changed.add("numbering")
        return self._last_list

    def save(self) -> None:
        for kind in sorted(self._changed):
            name, root = self._parts[kind]
            if not name:
                name = self._package.free_name(f"word/{kind}{{}}.xml")
                self._package.link(self._main, kind, name)
            self._package.put(name, root, CONTENT_TYPE.format(kind))

    def _part(self, kind: str) -> Element:
        if kind not in self._parts:
            name = next(iter(self._package.linked(self._main, kind)), "")
            empty = etree.fromstring(f'<w:{kind} xmlns:w="{W}"/>')
            self._parts[kind] = name, self._package.xml(name) if name in self._package else empty
        return self._parts[kind][1]

    def _numbers(self, kind: str, key: str) -> list[int]:
        return [number(attribute(each, key)) for each in within(self._part("numbering"), kind)]

    def _find(self, name: str) -> str:
        """Some programs store a heading under a name in the user's language, and only its level tells."""
        styles = {key: each for key, each in self._all.items() if attribute(each, "type") == _STYLES[name][0]}
        named = [key for key, each in styles.items() if setting(each, "name").casefold() == name.casefold()]
        if name.startswith("heading"):
            level = str(int(name[-1]) - 1)
            alike = [key for key, each in styles.items() if setting(each, "pPr", "outlineLvl") == level]
            named += sorted(alike, key=lambda key: not setting(styles[key], "name").endswith(name[-1]))
        return next(iter(named), "")

    def _add(self, name: str) -> str:
        (kind, look), stem = _STYLES[name], name.title().replace(" ", "")
        key = next(key for tried in count() if (key := f"{stem}{tried or ''}") not in self._all)
        [style] = elements(
            f'<w:style w:type="{kind}" w:styleId="{key}"><w:name w:val="{name}"/><w:qFormat/>{look}</w:style>'
        )
        if kind == "paragraph" and self._default:
            for place, link in enumerate(("basedOn", "next")[: 1 + name.startswith("heading")], 1):
                style.insert(place, etree.Element(f"{{{W}}}{link}", {f"{{{W}}}val": self._default}))
        self._all[key] = style
        self._part("styles").append(style)
        self._changed.add("styles")
        return key


def _level(depth: int, mark: str) -> str:
    form, text = ("decimal", f"%{depth + 1}{mark}") if mark else ("bullet", "•–"[depth % 2])
    return (
        f'<w:lvl w:ilvl="{depth}"><w:start w:val="1"/><w:numFmt w:val="{form}"/><w:lvlText w:val="{text}"/>'
        f'<w:lvlJc w:val="left"/><w:pPr><w:ind w:left="{INDENT * (depth + 1) + 140}" w:hanging="{INDENT}"/>'
        "</w:pPr></w:lvl>"
    )
