"""A PDF of a document's content, in the archival form PDF/A."""

from base64 import b64encode

from localagent.documents.writing.blocks import MARGIN, Content, Picture, tables
from localagent.documents.writing.typesetting import typeset


def pdf(content: Content) -> bytes:
    width, height = content.page()
    for table in tables(content.blocks):
        table.fit(width - 2 * MARGIN)
    data = {
        "blocks": content.blocks,
        "title": content.title or None,
        "page": (width, height, MARGIN),
        "pictures": [(_wrapped(picture), picture.width, picture.height) for picture in content.pictures],
    }
    return typeset("document", data, content.text, "pdf")


def _wrapped(picture: Picture) -> str:
    """Typst takes only text from memory, and an SVG is text that can hold a picture."""
    size = f'width="{picture.width:.3f}" height="{picture.height:.3f}"'
    source = f"data:image/{picture.suffix};base64,{b64encode(picture.data).decode()}"
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size}><image {size} href="{source}"/></svg>'
