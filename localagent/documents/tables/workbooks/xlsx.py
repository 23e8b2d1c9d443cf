"""Reads the formats, formulas, hidden rows and comments of an XLSX workbook."""

import posixpath
import zipfile
from xml.etree import ElementTree
from xml.parsers import expat

from localagent.documents.tables.rows import Place, Role
from localagent.documents.tables.workbooks.evidence import Evidence, Style, check_size, places
from localagent.documents.tables.workbooks.formats import BUILT_IN, number_format

_TRUE = ("1", "true")


def related(archive: zipfile.ZipFile, part: str) -> dict[str, tuple[str, str]]:
    """The kind and the name of each part that `part` refers to, by id."""
    folder, name = posixpath.split(part)
    names = {member.lower(): member for member in archive.namelist()}
    if not (listing := names.get(posixpath.join(folder, "_rels", f"{name}.rels").lower())):
        return {}
    found = {}
    for link in ElementTree.fromstring(archive.read(listing)):
        target = posixpath.normpath(posixpath.join(folder, link.get("Target", ""))).lstrip("/").lower()
        if target in names:
            found[link.get("Id", "")] = link.get("Type", "").rpartition("/")[2], names[target]
    return found


def parts_of(links: dict[str, tuple[str, str]], kind: str) -> list[str]:
    return [part for found, part in links.values() if found == kind]


def read_xlsx(archive: zipfile.ZipFile, name: str) -> dict[str, Evidence]:
    main = (parts_of(related(archive, ""), "officeDocument") or ["xl/workbook.xml"])[0]
    book, links = ElementTree.fromstring(archive.read(main)), related(archive, main)
    styles = [style for part in parts_of(links, "styles") for style in read_styles(archive.read(part))]
    scans = {}
    for entry in book.iterfind("{*}sheets/{*}sheet"):
        link = next((value for attribute, value in entry.items() if attribute.endswith("}id")), "")
        if link in links:
            scans[entry.get("name", "")] = scan = _Scan(styles, name)
            with archive.open(part := links[link][1]) as stream:
                scan.parser.ParseFile(stream)
            _read_attached(archive, related(archive, part), scan.evidence)
    # Some programs store 0 for every formula, and ask that they be calculated when the file is opened.
    asked = any(item.get("fullCalcOnLoad") in _TRUE for item in book.iterfind("{*}calcPr"))
    if asked and not any(scan.calculated for scan in scans.values()):
        for scan in scans.values():
            scan.evidence.uncalculated += scan.zeros
    return {title: scan.evidence for title, scan in scans.items()}


def read_styles(xml: bytes) -> list[Style]:
    root = ElementTree.fromstring(xml)
    own = root.iterfind("{*}numFmts/{*}numFmt")
    codes = BUILT_IN | {int(item.get("numFmtId", -1)): item.get("formatCode", "") for item in own}
    bold, struck = (
        {
            str(index)
            for index, font in enumerate(root.iterfind("{*}fonts/{*}font"))
            if any(item.get("val", "1") in _TRUE for item in font.iterfind(tag))
        }
        for tag in ("{*}b", "{*}strike")
    )
    return [
        Style(
            number_format(codes.get(int(style.get("numFmtId", 0)), "")),
            style.get("fontId") in bold,
            style.get("fontId") in struck,
        )
        for style in root.iterfind("{*}cellXfs/{*}xf")
    ]


def _read_attached(archive: zipfile.ZipFile, links: dict[str, tuple[str, str]], evidence: Evidence) -> None:
    def elements(kind: str, path: str) -> list[ElementTree.Element]:
        roots = (ElementTree.fromstring(archive.read(part)) for part in parts_of(links, kind))
        return [element for root in roots for element in root.iterfind(path)]

    threads: dict[Place, list[str]] = {}
    for comment in elements("threadedComment", "{*}threadedComment"):
        for place in places(comment.get("ref", ""))[:1]:
            threads.setdefault(place, []).append(comment.findtext("{*}text", ""))
    for comment in elements("comments", "{*}commentList/{*}comment"):
        for place in places(comment.get("ref", ""))[:1]:
            evidence.layout.comments[place] = "".join(run.text or "" for run in comment.iterfind(".//{*}t"))
    # For older programs, each thread has a plain comment too, which only says that they cannot edit it.
    evidence.layout.comments |= {place: " Reply: ".join(texts) for place, texts in threads.items()}
    evidence.layout.filtered |= bool(elements("table", "{*}autoFilter/{*}filterColumn"))


class _Scan:
    """Follows a sheet's XML, which is too large to hold as a tree."""

    def __init__(self, styles: list[Style], name: str) -> None:
        self.evidence = Evidence()
        self.zeros: list[Place] = []
        self.calculated = False
        """Whether some formula has a stored value other than 0."""
        self._styles = {str(index): style for index, style in enumerate(styles) if any(style)}
        self._name = name
        self._row = self._column = -1
        self._height = self._width = 0
        self._cell: dict[str, str] = {}
        self._formula: dict[str, str] = {}
        self._texts: dict[str, list[str]] = {}
        self._shared: dict[str, Role] = {}
        self.parser = expat.ParserCreate()
        self.parser.StartElementHandler = self._start

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        layout = self.evidence.layout
        match tag.rpartition(":")[2]:
            case "c":
                self._cell = attributes
                named = places(attributes.get("r", ""))
                self._row, self._column = named[0] if named else (self._row, self._column + 1)
            case "v" | "is":
                self._filled()
                if self._texts:
                    self.parser.CharacterDataHandler = self._texts.setdefault("v", []).append
            case "f" if self._cell:
                self._filled()
                self._formula, self._texts = attributes, {"f": []}
                self.parser.CharacterDataHandler = self._texts["f"].append
                self.parser.EndElementHandler = self._end
            case "row":
                self._row, self._column = int(attributes.get("r", self._row + 2)) - 1, -1
                if attributes.get("hidden") in _TRUE or attributes.get("ht") == "0":
                    layout.hidden_rows.add(self._row)
            case "col" if attributes.get("hidden") in _TRUE:
                layout.hidden_columns.update(
                    range(max(0, int(attributes["min"]) - 1), min(int(attributes["max"]), 1 << 14))
                )
            case "mergeCell" if corners := places(attributes.get("ref", "")):
                layout.merged[corners[0]] = corners[-1]
            case "autoFilter":
                layout.filtered = True
            case "extLst":
                self._cell = {}

    def _filled(self) -> None:
        if self._row >= self._height or self._column >= self._width:
            self._height, self._width = max(self._height, self._row + 1), max(self._width, self._column + 1)
            check_size(self._height * self._width, self._name)
        if style := self._styles.get(self._cell.get("s", "0")):
            self.evidence.note_style((self._row, self._column), style)

    def _end(self, tag: str) -> None:
        """Only a cell with a formula is followed to its end."""
        self.parser.CharacterDataHandler = None
        if tag.rpartition(":")[2] != "c":
            return
        place, shared = (self._row, self._column), self._formula.get("si", "")
        formula, value = ("".join(self._texts.get(part, ())) for part in "fv")
        if formula:
            self._shared[shared] = self.evidence.role_of(formula, place)
        self.evidence.note_formula(place, self._shared.get(shared, "") if formula or shared else "")
        if value == "0":
            self.zeros.append(place)
        elif value or ("v" in self._texts and self._cell.get("t") in ("str", "inlineStr")):
            self.calculated = True
        else:
            self.evidence.uncalculated.append(place)
        self._texts = {}
        self.parser.EndElementHandler = None
