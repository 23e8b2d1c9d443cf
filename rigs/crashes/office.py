"""Operations on documents: edits, the index with its vectors, bulk work, OCR and parsed tables."""

import json
import re
from dataclasses import replace
from types import SimpleNamespace

from localagent import cli
from localagent.contracts.events import Route
from localagent.contracts.profile import ModelProfile
from localagent.documents.tables.cache import SMALLEST
from localagent.runtime import Runtime, lone_call
from localagent.search.records import SHIFT
from localagent.tools.task_model import Model
from rigs.crashes.checks import files_in, require
from rigs.crashes.operations import UNDO, Command, Operation, tool
from tests.support import bulk, documents, pictures, workbooks
from tests.support.changes import lay_out
from tests.support.scripted import reply

_LETTERS, _PARAGRAPHS, _ROWS = 8, 4, SMALLEST // 60
_SEARCH = replace(tool("search", text="who sent the goods", path="in", ranked=True), embeds=True)
_QUERY = tool("query_table", path="large.csv", sql="SELECT 'is ' || sum(amount) FROM t")
_RECEIPTS = {"a.png": "Walnut shelf 86.40", "b.png": "Pine stool 19.40"}
_OCR = tool("search", text=".40", path="scans")
_PASSAGES = f"""
    SELECT name, c0, embedded, vector IS NOT NULL, signs IS NOT NULL
    FROM passages_content AS p LEFT JOIN documents ON documents.id = p.id >> {SHIFT}
    LEFT JOIN vectors ON vectors.passage = p.id LEFT JOIN vector_signs ON vector_signs.passage = p.id
"""


def stock(scene):
    scene.restore("used")
    letters = {
        f"in/{number}.txt": f"From: sender{number}\n\n"
        + f"{f'We sent the goods of order {number}. ' * 25}\n\n" * _PARAGRAPHS
        for number in range(_LETTERS)
    }
    lay_out(scene.work, letters)
    documents.write_docx(scene.work / "offer.docx", documents.paragraph("It is due in May."))
    (scene.work / "sales.xlsx").write_bytes(workbooks.sales())
    scene.keep("office")
    scene.run(Command(("models", "import", scene.encoder, "--name", "meaning"), embeds=True))
    scene.run(_SEARCH)
    scene.keep("indexed")  # Putting it back changes each file's stamp, so a search replaces all of the index.
    scene.restore("used")
    (scene.work / "large.csv").write_text("text,amount\n" + f"{'x' * 60},2\n" * _ROWS)
    scene.keep("table")
    scene.restore("used")
    (scene.work / "scans").mkdir()
    for name, text in _RECEIPTS.items():
        pictures.writing(text).save(scene.work / "scans" / name)
    scene.keep("scans")


def operations():
    def editing(name, **arguments):
        return Operation(tool(name, **arguments), _undo, "office", focuses=("history", "/work/"))

    extract = replace(tool("extract", path="in", fields=["sender"], save_as="all.csv"), main=_with_a_reader)
    return {
        "Word edit": editing("edit_file", path="offer.docx", old="May", new="June"),
        "Excel edit": editing("edit_sheet", path="sales.xlsx", cells={"F1": "Tax", "F2:F4": "=E2*0.2"}),
        "organizing": editing("organize", path="in", to="done/{ext}/"),
        "extraction": Operation(extract, _extract, "office", weight=2),
        "indexing": Operation(_SEARCH, _index, "indexed", focuses=("history",), weight=2),
        "embedding engine": Operation(_SEARCH, _index, "indexed", victim="engine"),
        "parsed table": Operation(_QUERY, _query, "table", focuses=("/tables",)),
        "OCR": Operation(_OCR, _recognize, "scans", focuses=("history",)),
    }


def _undo(round_):
    scene, (before, *_, after) = round_.scene, round_.states
    if (now := files_in(scene.work)) != before:
        scene.run(UNDO)
    require(files_in(scene.work) == before, "undo does not bring the workspace back")
    return now != after


def _with_a_reader():
    """The command, with a model that finds the sender and prints each file that it is asked about."""
    route = Route("local-cpu", "cpu", "reader", "it is scripted")

    async def generate(request, emit, stop):
        await emit(route)
        print(f"Asked: {request.source.decode()} {len(bulk.text_of(request))}.", flush=True)
        sender = re.search(r"sender\d", bulk.text_of(request))
        return reply(content=json.dumps({"sender": sender and sender[0]}))

    async def model(*_):
        return Model(generate, ModelProfile(), 1, route, lambda route: route.model)

    lone_call.Router, lone_call.model_for_jobs = lambda *_: SimpleNamespace(foresee=model), model
    cli.main()


def _extract(round_):
    scene, table = round_.scene, round_.scene.work / "all.csv"
    if unfinished := not table.exists():
        first, second = round_.commands[0].output, scene.run(round_.operation.command).output
        twice = set(re.findall("Asked: .*", first)) & set(re.findall("Asked: .*", second))
        require(len(twice) <= 1, f"{len(twice)} parts are asked about again")
    senders = sorted(row["sender"] for row in bulk.rows_of(table))
    require(senders == [f"sender{number}" for number in range(_LETTERS)], f"the table has {senders}")
    return unfinished


def _passages():
    with Runtime() as runtime:
        rows, query = runtime.database.query(_PASSAGES), runtime.database.query
        query("INSERT INTO passages (passages) VALUES ('integrity-check')")
        counts = {query(f"SELECT count(*) FROM {table}")[0][0] for table in ("vectors", "vector_signs")}
    require(counts == {sum(row[3] for row in rows)}, "a vector has no passage, or no signs")
    require(all(name and vector >= done for name, _, done, vector, _ in rows), "a passage lacks something")
    return rows


def _index(round_):
    _passages()
    said = round_.scene.run(_SEARCH).output
    require("We sent the goods" in said and "not yet" not in said, f"the search then says: {said[-300:]}")
    rows = _passages()
    require(all(row[3] for row in rows), "a passage gets no vector")
    for path in (round_.scene.work / "in").iterdir():
        text = "".join(text for name, text, *_ in rows if name.decode() == f"in/{path.name}")
        require(text.split() == path.read_text().split(), f"the index does not have {path.name} once")
    return not round_.worked


def _query(round_):
    unfinished = not any(round_.scene.folders.table_caches.glob("*.table-1"))
    said = round_.scene.run(_QUERY).output
    require(f"is {2 * _ROWS}" in said, f"the query then says: {said[-300:]}")
    require(any(round_.scene.folders.table_caches.glob("*.table-1")), "the table is not kept")
    return unfinished


def _recognized():
    """The number of each stored reading, by its file. Each is all of that file's text."""
    with Runtime() as runtime:
        rows = runtime.database.query("SELECT id, path, text FROM main.ocr_texts")
    found = [(path.decode().rpartition("/")[2], number, text) for number, path, text in rows]
    require(all(text == _RECEIPTS[name] for name, _, text in found), f"OCR's stored text is {found}")
    return {name: number for name, number, _ in found}


def _recognize(round_):
    before = _recognized()
    if unfinished := before.keys() != _RECEIPTS.keys():
        require(not round_.worked, "text that was shown is not stored")
    said = round_.scene.run(_OCR).output
    for name, text in _RECEIPTS.items():
        require(said.count(f"{name} page 1 (OCR): {text}") == 1, f"the search then says: {said[-300:]}")
    after = _recognized()
    require(after.keys() == _RECEIPTS.keys(), "a picture's text is not stored")
    require(before.items() <= after.items(), "a picture whose text was stored is read again")
    return unfinished
