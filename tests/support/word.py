"""Word's markup in short, whole files made of it, and ways to look at a file that was changed."""

import io
import re
import zipfile
from pathlib import Path

from lxml import etree

from localagent.documents.office import OfficeReader
from localagent.documents.package import attribute, setting, tag
from localagent.workspace.text import MemoryFile
from tests.support.documents import W, paragraph

LINKS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
SPACES = (
    f'{W} xmlns:r="{LINKS}" xmlns:v="urn:schemas-microsoft-com:vml" '
    'xmlns:mc="http://schemas.openxmlformats.org/markup-compatibility/2006" '
    'xmlns:w14="http://schemas.microsoft.com/office/word/2010/wordml" '
    'xmlns:wps="http://schemas.microsoft.com/office/word/2010/wordprocessingShape"'
)
_TYPE = "application/vnd.openxmlformats-officedocument.wordprocessingml.{}+xml"
_ROOTS = {"header": "hdr", "footer": "ftr"}


def run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def p(*pieces, style=""):
    return f"<w:p><w:pPr>{style}</w:pPr>{''.join(x if x[0] == '<' else run(x) for x in pieces)}</w:p>"


def tracked(kind, text):
    return f'<w:{kind} w:author="Ann">{run(text)}</w:{kind}>'


def symbol(font, code):
    return f'<w:r><w:sym w:font="{font}" w:char="{code}"/></w:r>'


def field(instruction, result="", form=""):
    def sign(kind, inner=""):
        return f'<w:r><w:fldChar w:fldCharType="{kind}">{inner}</w:fldChar></w:r>'

    start = sign("begin", form and f"<w:ffData>{form}</w:ffData>")
    shown = result and sign("separate") + run(result)
    return f"{start}<w:r><w:instrText>{instruction}</w:instrText></w:r>{shown}{sign('end')}"


def cell(text, properties=""):
    return f"<w:tc><w:tcPr>{properties}</w:tcPr>{text if text.startswith('<') else paragraph(text)}</w:tc>"


def row(*cells, properties=""):
    inner = "".join(c if c.startswith("<w:tc>") else cell(c) for c in cells)
    return f"<w:tr><w:trPr>{properties}</w:trPr>{inner}</w:tr>"


def table(*rows, widths=()):
    grid = "".join(f'<w:gridCol w:w="{width}"/>' for width in widths)
    return f"<w:tbl><w:tblGrid>{grid}</w:tblGrid>{''.join(rows)}</w:tbl>"


def span(columns):
    return f'<w:gridSpan w:val="{columns}"/>'


def listed(key=1, depth=0):
    return f'<w:numPr><w:ilvl w:val="{depth}"/><w:numId w:val="{key}"/></w:numPr>'


def numbering(*levels):
    """List 1 has these levels, list 2 restarts it at 7, and list 3 goes on with it."""
    shape = "".join(
        f'<w:lvl w:ilvl="{at}"><w:start w:val="1"/><w:numFmt w:val="{form}"/><w:lvlText w:val="{text}"/>'
        f"{''.join(more)}</w:lvl>"
        for at, (form, text, *more) in enumerate(levels)
    )
    restart = '<w:lvlOverride w:ilvl="0"><w:startOverride w:val="7"/></w:lvlOverride>'
    lists = (
        f'<w:num w:numId="{n}"><w:abstractNumId w:val="0"/>{restart * (n == 2)}</w:num>' for n in (1, 2, 3)
    )
    return f'<w:abstractNum w:abstractNumId="0">{shape}</w:abstractNum>{"".join(lists)}'


def control(inner, properties=""):
    return f"<w:sdt><w:sdtPr>{properties}</w:sdtPr><w:sdtContent>{inner}</w:sdtContent></w:sdt>"


def packed(parts, file=None):
    file = file or io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in parts.items():
            archive.writestr(name, content, zipfile.ZIP_STORED if name.endswith(".jpeg") else None)
    return file.getvalue()


def parts_of(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {part.filename: archive.read(part) for part in archive.infolist()}


def links(*entries):
    """Each is an id, a kind and a target."""
    inner = "".join(
        f'<Relationship Id="{key}" Type="{LINKS}/{kind}" Target="{target}"'
        + ' TargetMode="External"' * (":" in target)
        + "/>"
        for key, kind, target in entries
    )
    space = "http://schemas.openxmlformats.org/package/2006/relationships"
    return f'<Relationships xmlns="{space}">{inner}</Relationships>'


def docx(body, linked=(), extra=None, main="document.main", **parts):
    """A whole file. `parts` gives the inner XML of others by their kind, such as `footnotes` or `header2`."""
    kinds = {name: name.rstrip("2") for name in parts}
    margins = "".join(
        f'<w:{kind}Reference w:type="{"default" if name == kind else "first"}" r:id="{name}"/>'
        for name, kind in kinds.items()
        if kind in _ROOTS
    )
    section = f"<w:sectPr>{margins}{'<w:titlePg/>' * ('header2' in parts)}</w:sectPr>"
    types = "".join(
        f'<Override PartName="/word/{name}.xml" ContentType="{_TYPE.format(kind)}"/>'
        for name, kind in {"document": main, **kinds}.items()
    )
    files = {
        "[Content_Types].xml": '<Types xmlns="http://schemas.openxmlformats.org/package/2006/content-types">'
        '<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
        f'<Default Extension="xml" ContentType="application/xml"/>{types}</Types>',
        "_rels/.rels": links(("main", "officeDocument", "word/document.xml")),
        "word/document.xml": f"<w:document {SPACES}><w:body>{body}{section}</w:body></w:document>",
        "word/_rels/document.xml.rels": links(*((n, k, f"{n}.xml") for n, k in kinds.items()), *linked),
    }
    for name, xml in parts.items():
        root = _ROOTS.get(kinds[name], name)
        files[f"word/{name}.xml"] = f"<w:{root} {SPACES}>{xml}</w:{root}>"
    return packed(files | (extra or {}))


def shown(data):
    """What read_file gives."""
    return "".join(OfficeReader().read(MemoryFile.holding(Path("a.docx"), data), "a.docx").pages)


def sketch(data, part="document"):
    """A part in short: a line for each paragraph or row, with `*bold*`, `{+inserted}` and `<containers>`."""

    def draw(element):
        name, inner = tag(element), "".join(map(draw, element))
        if name == "r":
            signs = {"b": "*", "i": "/", "vertAlign": "^", "rStyle": "~"}
            mark = "".join(signs.get(tag(look), "") for look in element.iterfind("{*}rPr/*"))
            return inner and f"{mark}{inner}{mark}"
        if name == "p":
            style = setting(element, "pPr", "pStyle") or setting(element, "pPr", "jc")
            style += setting(element, "pPr", "numPr", "numId") + setting(element, "pPr", "numPr", "ilvl")
            ends = "".join(f"¶{tag(end)}" for end in element.iterfind("{*}pPr/{*}rPr/*") if end.attrib)
            return f"{style and f'{style}:'}{inner}{ends}\n"
        if name == "tr":
            cells = (draw(cell).removesuffix("\n").replace("\n", "¶") for cell in element.iterfind("{*}tc"))
            return "|".join(cells) + "\n"
        if name in ("t", "delText", "instrText", "delInstrText"):
            return element.text or ""
        if name in ("hyperlink", "sdtContent", "txbxContent", "fldSimple"):
            return f"<{inner}>"
        if name in ("ins", "del"):
            return f"{{{'+' if name == 'ins' else '-'}{inner}}}"
        if name == "fldChar":
            return {"begin": "«", "separate": "=", "end": "»"}[attribute(element, "fldCharType")]
        return "" if name.endswith("Pr") else _SKETCHED.get(name, inner)

    return draw(etree.fromstring(parts_of(data)[f"word/{part}.xml"])).removesuffix("\n")


_SKETCHED = {"br": "⏎", "tab": "→", "footnoteReference": "†", "softHyphen": "¬", "drawing": "▣"}
_SKETCHED |= {"commentRangeStart": "⟦", "commentRangeEnd": "⟧", "bookmarkStart": "⚑"}


def resolved(data, *, accept, author="localagent"):
    """The file after Word has accepted or rejected an author's tracked changes."""
    parts = parts_of(data)
    for name in [name for name in parts if re.fullmatch(r"word/\w+\.xml", name)]:
        root = etree.fromstring(parts[name])
        for change in list(root.iter("{*}ins", "{*}del", "{*}pPrChange")):
            holder, stays = change.getparent(), (tag(change) == "ins") == accept
            if attribute(change, "author") != author:
                continue
            if tag(change) == "pPrChange":
                holder[:] = [c for c in holder if c is not change] if accept else list(change[0])
            elif stays:
                for text in change.iter("{*}delText", "{*}delInstrText"):
                    text.tag = text.tag.replace("delText", "t").replace("delInstr", "instr")
                holder[holder.index(change) : holder.index(change) + 1] = list(change)
            elif tag(holder) in ("rPr", "trPr"):
                next(holder.iterancestors("{*}p", "{*}tr")).set("goes", "")
                holder.remove(change)
            else:
                holder.remove(change)
        for block in root.xpath("//*[@goes]"):
            if tag(block) == "tr":
                block.getparent().remove(block)
            elif (following := block.getnext()) is not None and tag(following) == "p":
                at = int(following.find("{*}pPr") is not None)
                following[at:at] = [child for child in block if tag(child) != "pPr"]
                block.getparent().remove(block)
        parts[name] = etree.tostring(root)
    return packed(parts)
