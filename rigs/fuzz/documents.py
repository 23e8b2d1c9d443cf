"""Documents of each format, read in this process, where no worker turns a fault into "damaged"."""

import struct
import traceback
import zipfile
import zlib
from contextlib import contextmanager
from pathlib import Path
from xml.parsers.expat import ExpatError

from python_calamine import CalamineError

from localagent.contracts.errors import ToolError
from localagent.documents import worker
from localagent.documents.archive import damaged
from localagent.documents.reader import Reader, format_of
from localagent.documents.tables.preview import sheet_lines
from localagent.workspace.text import MemoryFile
from rigs.fuzz import mutate, samples
from tests.support import mail as mails
from tests.support.documents import pdf as pdf_of
from tests.support.documents import stream

_BROKEN = (SyntaxError, ExpatError, zipfile.BadZipFile, zlib.error, CalamineError, RecursionError)
"""Both libraries for XML raise kinds of the first. The last is for elements that nest hundreds deep."""
_MAIL_WORDS = (
    "=?utf-8?b?",
    "=?x?q?=FF?=",
    "?=",
    "\n\n",
    "\n ",
    "--b0\n",
    "; charset=",
    "utf-16",
    "(",
    "<",
    "@",
)
_MAIL_WORDS += ("; filename*0*=x''%", "; format=flowed", "\nContent-Type: message/rfc822\n", "\nFrom ", "../")

_STORED_RTF = (
    struct.pack("<II4sI", len(samples.RTF) + 12, len(samples.RTF), b"MELA", 0) + samples.RTF.encode()
)


@contextmanager
def unconfined(*, strict=False):
    """Runs a worker's part in this process, and refuses only where the worker would say "damaged".

    It says so of any exception, which would hide the readers' own faults. So only a broken container counts,
    and in a `strict` format a garbled number or name.
    """
    worker._confinement = []
    try:
        yield
    except Exception as error:
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        in_worker = any(frame.f_code is worker.run.__code__ for frame in frames)
        broken = (
            isinstance(error, _BROKEN)
            or any(name in frames[-1].f_code.co_filename for name in ("olefile", "compressed_rtf"))
            or any(words in str(error) for words in ("no item named", "unknown encoding"))
            or (strict and isinstance(error, LookupError | ValueError))
        )
        if not (in_worker and broken):
            raise
        raise damaged("a") from None


def read(data: bytes, suffix: str) -> str:
    file = MemoryFile.holding(Path(name := f"a.{suffix}"), data)
    with unconfined(strict=suffix in ("xlsx", "ods")):
        if (form := format_of(file, name)) == "text":
            raise ToolError("It is no document.")
        if form == "workbook":
            return "\n".join(text for *_, text in sheet_lines(file, name))
        document = Reader().read(file, name, form)
    assert all(1 <= heading.place <= len(document.pages) for heading in document.outline)
    return "\n".join(document.pages)


def _words(*patterns):
    return mutate.words_of(*(f"documents/{pattern}.py" for pattern in patterns))


def word(random, folder):
    read(mutate.package(random, samples.docx(), _words("word*", "markup/*")), "docx")


def slides(random, folder):
    read(mutate.package(random, samples.pptx(), _words("slides", "markup/*")), "pptx")


def open_document(random, folder):
    kind, suffix = random.choice((("text", "odt"), ("presentation", "odp")))
    read(mutate.package(random, samples.open_document(kind), _words("opendocument*")), suffix)


def workbooks(random, folder):
    choices = (
        (samples.xlsx(True), "xlsx"),
        (samples.xlsx(False), "xlsx"),
        (samples.open_document("spreadsheet"), "ods"),
    )
    sample, suffix = random.choice(choices)
    read(mutate.package(random, sample, _words("tables/workbooks/*")), suffix)


def rtf(random, folder):
    numbers = ("", " ", "0 ", "-1 ", "2 ", "99999 ", f"{2**31} ")
    words = [f"\\{word}{random.choice(numbers)}" for word in random.sample(_words("rtf*"), 9)]
    read(mutate.utf8(mutate.text(random, samples.RTF, (*words, "{", "}", "{\\*", "\\'", "\\u55357 "))), "rtf")


def html(random, folder):
    if random.random() < 0.15:
        read(mutate.package(random, samples.epub(), _words("epub", "html*")), "epub")
        return
    forms = ("<{}>", "</{}>", ' {}="99999"', " {}=-1 ", "{}:", "{}")
    words = [random.choice(forms).format(word) for word in random.sample(_words("html*"), 9)]
    read(mutate.utf8(mutate.text(random, samples.HTML, words)), "html")


def mail(random, folder):
    data = mutate.utf8(mutate.text(random, samples.eml().decode(), _MAIL_WORDS))
    read(*random.choice(((data, "eml"), (mails.mbox(data, samples.eml()), "mbox"))))


def outlook(random, folder):
    body = random.choice(({0x1000: "It is due."}, {0x1013: samples.HTML.encode()}, {0x1009: _STORED_RTF}))
    values = {0x37: "Café", 0xC1A: "Ada", 0x39: 133 * 10**15, 0x3FDE: 65001, 0x1A: "IPM.Note"} | body
    parts = [values, {0x3001: "Bo", 0xC15: 1}, {0x3707: "a.rtf", 0x3701: samples.RTF.encode(), 0x3705: 1}]
    odd = (
        random.choice(mutate.EDGES) % 2**64,
        mutate.text(random, "a").encode(errors="replace").decode(),
        b"\xff",
    )
    (part := random.choice(parts))[random.choice(list(part))] = random.choice(odd)
    data = mails.msg(values, code_page=None, recipients=parts[1:2], attachments=parts[2:])
    read(mutate.binary(random, data) if random.random() < 0.4 else data, "msg")


def pdf(random, folder):
    words = (
        " 0 ",
        " -1 ",
        " 99999999 ",
        " 0.000001 ",
        " (a b) Tj ",
        " T* ",
        " 9 9 9 9 re B ",
        " 0 0 0 0 0 0 cm ",
    )
    read(pdf_of([stream(mutate.utf8(mutate.text(random, samples.PDF_PAGE, words)))]), "pdf")


TARGETS = (word, slides, open_document, workbooks, rtf, html, mail, outlook, pdf)
