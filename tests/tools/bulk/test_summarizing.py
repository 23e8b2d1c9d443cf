import re

from localagent.agent.receipt import _sources
from localagent.contracts.events import ToolProgress
from localagent.contracts.profile import ModelProfile
from localagent.contracts.receipts import Source
from localagent.tools.sourcing import READ_ALL
from tests.support.documents import locked_pdf, pdf
from tests.support.scripted import reply

FILLER = "The works follow the usual rules of the trade.\n" * 30


def deadlines(text):
    return {"quotations": re.findall(r"due by day \d+", text)}


def tender(pages):
    return pdf([f"{FILLER}Lot {n} is due by day {n} at noon." for n in range(1, pages + 1)])


def findings(result):
    return [line for line in result.content.split("\n") if not line.startswith("[")]


def test_a_list_comes_from_every_page_in_the_files_own_sentences(bench):
    desk = bench(deadlines, {"t.pdf": tender(12)}, parallel=4)
    result = desk.call("summarize", path="in/t.pdf", question="List all deadlines.")
    assert findings(result) == [f"page {n}: Lot {n} is due by day {n} at noon." for n in range(1, 13)]
    assert result.content.startswith("[Read all of in/t.pdf (12 pages).") and not result.cut
    assert _sources(result.sources) == (Source("in/t.pdf", "", whole=True),)
    assert len({request.messages[0] for request in desk.requests}) == 1 < len(desk.requests)
    assert desk.events[-1] == ToolProgress("summarize", 12, 12, "page", 0)


def test_a_finding_must_be_in_the_text_with_its_figures(bench):
    text = "The tenant pays 950 euros each month. No pets.\nNotice is due by 3. März 2025 at noon."
    said = [
        "Each month the tenant pays 950 euros",
        "The tenant pays 590 euros each month.",
        "No smoking.",
        "2025",
    ]
    result = bench(lambda _: {"quotations": said}, {"a.txt": text}).call("summarize", path="in/a.txt")
    assert findings(result) == [
        "line 1: The tenant pays 950 euros each month.",
        "line 2: Notice is due by 3. März 2025 at noon.",
    ]
    assert "does not have them: 2.]" in result.content


def test_a_long_list_is_paged_at_no_further_cost_and_nothing_is_dropped(bench):
    text = "".join(f"Lot {n} is due by day {n} at noon.\n" for n in range(1, 201))
    desk = bench(deadlines, {"a.txt": text}, profile=ModelProfile.of(2048))
    results = [desk.call("summarize", path="in", question="Deadlines?")]
    calls = len(desk.requests)
    while more := re.search(r"start=(\d+)", results[-1].content):
        results.append(desk.call("summarize", path="in", question="Deadlines?", start=int(more[1])))
    assert [line.partition(": ")[2] for result in results for line in findings(result)] == text.splitlines()
    assert results[0].cut and len(results) > 2 and len(desk.requests) == calls
    assert "only 200 findings" in desk.call("summarize", path="in", question="Deadlines?", start=201).content


def test_a_long_summary_keeps_the_best_of_every_part_and_says_so(bench):
    text = "".join(f"Point {n} is {'very ' * 40}important.\n" for n in range(300))
    desk = bench(lambda part: {"quotations": part.splitlines()[:-6:-1]}, {"a.txt": text})
    result = desk.call("summarize", path="in/a.txt")
    assert len(findings(result)) == len(desk.requests) and "Point 299 " in result.content
    assert "only 1 of each part's sentences" in result.content


def test_what_was_not_read_is_named_to_the_model_and_in_the_receipt(bench):
    desk = bench(
        lambda text: "No." if "Lot 3 " in text else deadlines(text),
        {"t.pdf": tender(6), "u.pdf": locked_pdf()},
    )
    result = desk.call("summarize", path="in", question="Deadlines?")
    assert "Read in full: 0 of 2 files" in result.content and "Not read: page 3 to page 4" in result.content
    assert findings(result)[0].startswith("in/t.pdf, page 1: Lot 1") and "password" in result.content
    assert _sources(result.sources) == (
        Source("in/t.pdf", "pages 1-2, 5-6", whole=False),
        Source("in/u.pdf", "none of it", whole=False),
    )
    assert desk.call("summarize", path="in/u.pdf").content.startswith("Error: Nothing of in/u.pdf was read.")


def test_an_answer_that_is_cut_off_is_asked_for_again_in_halves(bench):
    desk = bench(
        lambda text: (
            reply(content='{"quotations": ["', finish="length") if len(text) > 2000 else deadlines(text)
        ),
        {"t.pdf": tender(2)},
    )
    assert len(findings(desk.call("summarize", path="in/t.pdf", question="Deadlines?"))) == 2


def test_a_read_or_a_search_that_shows_only_some_says_so_and_names_it(bench):
    text = "".join(f"Lot {n} is due by day {n} at noon.\n\n{FILLER}\n" for n in range(40))
    desk = bench(files={"t.pdf": tender(12), "a.txt": text, "short.txt": "Harbour dues.", "n.csv": "a\n1\n"})
    partial = [
        desk.call("read_file", path="in/t.pdf"),
        desk.call("read_file", path="in/a.txt"),
        desk.call("search", text="due by", path="in/a.txt"),
        desk.call("search", text="noon lot deadlines", path="in/t.pdf"),
    ]
    assert all(result.cut and READ_ALL in result.content for result in partial)
    whole = [desk.call("read_file", path="in/short.txt"), desk.call("search", text="Harbour")]
    assert not any(result.cut or "summarize" in result.content for result in whole)
    empty = desk.call("query_table", path="in/n.csv", sql="SELECT * FROM t WHERE a > 5")
    assert [(passage.rows, passage.cut) for passage in empty.sources] == [(0, False)]
