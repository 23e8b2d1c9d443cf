"""Small PDF and Word files, written out by hand so that a test can give them any fault."""

import zipfile

W = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
SCAN = object()
"""A page that is one picture."""
_LINKS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def pdf(pages, bookmarks=(), *, trailer="", catalog="", page_extra=""):
    """A page is text, `SCAN`, or a whole content stream. A bookmark is a title and a page."""
    first_mark = 6 + 2 * len(pages)
    kids = " ".join(f"{6 + 2 * at} 0 R" for at in range(len(pages)))
    objects = [
        f"<</Type/Catalog/Pages 2 0 R/Outlines 5 0 R{catalog}>>",
        f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>",
        stream(b"\x80", "/Subtype/Image/Width 1/Height 1/ColorSpace/DeviceGray/BitsPerComponent 8"),
        f"<</First {first_mark} 0 R>>" if bookmarks else "<<>>",
    ]
    for page in pages:
        resources = "/Resources<</Font<</F 3 0 R>>/XObject<</I 4 0 R>>>>"
        contents = f"/Contents {len(objects) + 2} 0 R{page_extra}"
        objects += [f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]{resources}{contents}>>", _content(page)]
    for at, (title, page) in enumerate(bookmarks, 1):
        following = f"/Next {first_mark + at} 0 R" * (at < len(bookmarks))
        objects.append(f"<</Title({title})/Parent 5 0 R/Dest[{4 + 2 * page} 0 R/Fit]{following}>>")
    data, table = b"%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += f"{len(data):010} 00000 n \n"
        data += b"%d 0 obj\n%s\nendobj\n" % (number, body if isinstance(body, bytes) else body.encode())
    end = f"trailer\n<</Size {len(objects) + 1}/Root 1 0 R{trailer}>>\nstartxref\n{len(data)}\n%%EOF\n"
    return data + (table + end).encode()


def locked_pdf():
    secrets = f"/O<{'ab' * 32}>/U<{'cd' * 32}>"
    return pdf(["x"], trailer=f"/ID[<00><00>]/Encrypt<</Filter/Standard/V 1/R 2/P -4{secrets}>>")


def stream(data, keys=""):
    return b"<<%s/Length %d>>\nstream\n%s\nendstream" % (keys.encode(), len(data), data)


def _content(page):
    if page is SCAN:
        return stream(b"q 600 0 0 800 0 0 cm /I Do Q")
    if isinstance(page, bytes):
        return page
    lines = " ".join(f"({line}) '" for line in page.split("\n"))
    return stream(f"BT /F 6 Tf 8 TL 20 790 Td {lines} ET".encode("cp1252"))


def paragraph(text, properties=""):
    return f"<w:p><w:pPr>{properties}</w:pPr><w:r><w:t>{text}</w:t></w:r></w:p>"


def write_docx(path, body, prolog="", **parts):
    """`parts` gives the inner XML of others by their kind, such as `footnotes`."""
    links = "".join(
        f'<Relationship Id="{kind}" Type="{_LINKS}/{kind}" Target="{kind}.xml"/>' for kind in parts
    )
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("word/document.xml", f"{prolog}<w:document {W}><w:body>{body}</w:body></w:document>")
        archive.writestr("word/_rels/document.xml.rels", f"<Relationships>{links}</Relationships>")
        for kind, xml in parts.items():
            archive.writestr(f"word/{kind}.xml", f"<w:{kind} {W}>{xml}</w:{kind}>")
