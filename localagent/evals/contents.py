"""The text of a file that a task left, read by other code than the tools that wrote it."""

import email
import email.policy
import io
from pathlib import PurePosixPath

from localagent.config.encodings import decode


def text_of(name: str, data: bytes) -> str:
    """A paragraph or a row to a line, with commas between cells. Raises ValueError for a broken document."""
    readers = {".docx": _word, ".xlsx": _workbook, ".pdf": _pdf, ".eml": _mail}
    if not (reader := readers.get(suffix := PurePosixPath(name).suffix.lower())):
        return decode(data).replace("\r\n", "\n")
    try:
        return "\n".join(reader(data)).replace("\r\n", "\n")
    except Exception:  # Each library has errors of its own.
        raise ValueError(f"is no valid {suffix} file") from None


def _word(data: bytes) -> list[str]:
    from docx import Document

    document = Document(io.BytesIO(data))
    rows = (row for table in document.tables for row in table.rows)
    return [
        *(paragraph.text for paragraph in document.paragraphs),
        *(",".join(cell.text for cell in row.cells) for row in rows),
    ]


def _workbook(data: bytes) -> list[str]:
    from python_calamine import CalamineWorkbook

    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names)
    rows = (row for sheet in sheets for row in sheet.to_python())
    return [
        ",".join(f"{v:.12g}" if isinstance(v, float) else str(v) for v in row).rstrip(",") for row in rows
    ]


def _pdf(data: bytes) -> list[str]:
    import pypdfium2

    with pypdfium2.PdfDocument(data) as document:
        return [page.get_textpage().get_text_range() for page in document]


def _mail(data: bytes) -> list[str]:
    mail = email.message_from_bytes(data, policy=email.policy.default)
    body = mail.get_body(("plain", "html"))
    return [
        *(f"{header}: {value}" for header, value in mail.items()),
        *(f"Attach: {part.get_filename()}" for part in mail.iter_attachments()),
        str(body.get_content()) if body else "",
    ]
