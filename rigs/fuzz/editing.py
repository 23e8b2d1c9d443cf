"""Edits of damaged Word files and workbooks, formulas, and documents made from a model's Markdown."""

import json
from contextlib import suppress

from lxml import etree

from localagent.contracts.errors import ToolError
from localagent.documents.editing.word import changing
from localagent.documents.editing.workbook.outcome import Request
from localagent.documents.editing.workbook.running import edit
from localagent.documents.worker import LIMITS, call
from localagent.documents.writing import markdown as markdown_text
from localagent.documents.writing.mail import draft
from localagent.documents.writing.pdf import pdf
from localagent.documents.writing.templated import templated
from localagent.documents.writing.word import new_document
from localagent.documents.writing.workbook import workbook_of
from localagent.documents.writing.written_tables import sheets_of
from rigs.fuzz import mutate, samples
from rigs.fuzz.documents import read, unconfined
from tests.support.word import parts_of

_MARKS = (
    "**",
    "*",
    "`",
    "|",
    "\n",
    "\n\n",
    "\n# ",
    "\n- ",
    "\n1. ",
    "\n> ",
    "[",
    "](",
    "[^1]",
    "<br>",
    "    ",
)
_FORMULAS = (
    "=SUM(E2:E4)*Rate%",
    '=IF(C2>1,TEXT(B2,"dd.mm.yyyy")&"x",-D2^2)',
    "=VLOOKUP(A2,$A$2:$E$4,3,FALSE)+ROUND(D2,1)",
    '=SUMIFS(E:E,A:A,"T*")+Other!A1+{1,2;3,4}',
    "=LET(x,SORT(C2:C4),INDEX(x,1))+SUM(T[Qty])",
    '=DATE(2024,1,31)+EDATE(B2,1)+LEN(REPT("a",3))',
)
_OPERATORS = (*"(),:!$#@%&^'\"[]{}; ", "A1", "XFD1048576", "F2", "1:1", "-", "1e308", "#REF!", "SUM(", "0")
_CELLS = (
    {"C2": 7},
    {"F1": "Tax", "F2:F": "=E2*0.2"},
    {"A5": ["Jam", "2024-02-01", 2, 3]},
    {"New!A1": [[1], [2]]},
)


def _whole(data: bytes, suffix: str, before: bytes = b"") -> str:
    """The text of a file that the product made. Each part that it wrote is well formed."""
    old = parts_of(before) if before else {}
    for name, part in parts_of(data).items():
        if name.endswith((".xml", ".rels")) and part != old.get(name):
            etree.fromstring(part)
    try:
        return read(data, suffix)
    except ToolError as error:
        raise AssertionError(f"what was saved cannot be read: {error}") from None


def _no_picture(name):
    raise ToolError("There is no such picture.")


def word_edits(random, folder):
    data, track = samples.docx(), random.random() < 0.4
    if random.random() < 0.5:
        data = mutate.package(random, data, mutate.words_of("documents/editing/word/*.py"))
    shown = read(data, "docx")
    start = random.randint(0, len(shown))
    old = shown[start : start + random.choice((3, 12, 60))]
    new = mutate.text(random, random.choice((old, "", f"{old} Zebra", "Zebra")), _MARKS)[:3000]
    asked = changing.Edit(old, new, random.random() < 0.5, True, track, random.choice(("", "", "Why?")))
    with unconfined():
        match random.randrange(6):
            case 0:
                made = call(changing.append, data, "a.docx", new, track, "", name="a.docx").data
            case 1:
                content = markdown_text.parse(new, _no_picture)
                made = call(templated, data, "a.docx", content, {"name": new}, False, name="a.docx")[0]
            case _:
                made = call(changing.edit, data, "a.docx", asked, name="a.docx").data
    assert not made or "Zebra" in _whole(made, "docx", data) or "Zebra" not in new.split()


def sheet_edits(random, folder):
    data, cells = samples.xlsx(random.random() < 0.5), random.choice(_CELLS)
    if damaged := random.random() < 0.6:
        data = mutate.package(random, data, mutate.words_of("documents/editing/workbook/*.py"))
    else:
        cells = {mutate.text(random, at, _OPERATORS): mutate.value(random, v) for at, v in cells.items()}
        with suppress(ValueError, RecursionError):
            cells = json.loads(mutate.to_json(cells))
    read(data, "xlsx")
    with unconfined(strict=damaged):
        made = edit(data, "a.xlsx", Request(cells, insert=random.random() < 0.3), LIMITS).data
    assert not made or _whole(made, "xlsx", data)


def formulas(random, folder):
    functions = [f"{name}(" for name in mutate.words_of("documents/tables/workbooks/*.py") if name.isupper()]
    formula = random.choice(_FORMULAS)
    if random.random() < 0.5:
        given = random.choices(("A2", "B2", "C2:C4", "A1:E4", "0", "-1", "2", '""', '"a"', "TRUE", "Z9"), k=3)
        formula = f"={random.choice(functions)}{','.join(given[: random.randrange(4)])})"
    else:
        formula = mutate.text(random, formula, (*_OPERATORS, *random.sample(functions, 5)))
    with unconfined():
        made = edit(data := samples.xlsx(True), "a.xlsx", Request({"J2": formula}), LIMITS).data
    assert not made or _whole(made, "xlsx", data)


def markdown(random, folder):
    text = mutate.text(random, samples.MARKDOWN, _MARKS)[:100_000]
    with unconfined():
        match random.choices(("docx", "pdf", "xlsx", "eml"), (4, 1, 4, 4))[0]:
            case "docx":
                _whole(new_document(markdown_text.parse(text, _no_picture)), "docx")
            case "pdf":
                assert pdf(markdown_text.parse(text[:5000], _no_picture)).startswith(b"%PDF")
            case "xlsx":
                _whole(workbook_of(sheets_of(text)[0]), "xlsx")
            case _:
                head = mutate.text(random, "To: Zoë <z@a.example>, b@a.example\nSubject: Café\nAttach: a")
                read(draft(f"{head}\n\n{text}", lambda line: [(line, b"data")]).data, "eml")


TARGETS = (word_edits, sheet_edits, formulas, markdown)
