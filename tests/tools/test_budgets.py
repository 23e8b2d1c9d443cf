"""How much each tool shows follows the model."""

import json
import re

import pytest

from localagent.contracts.profile import ModelProfile
from localagent.tools.outside import paged
from localagent.tools.preamble import read_instructions
from localagent.workspace.workspace import Workspace
from tests.support.documents import paragraph, write_docx
from tests.support.playing import command
from tests.support.tasks import SLOW, Tools

LARGE = ModelProfile.of(32768)
CLAUSE = (
    "The tenant keeps the garden tidy and the gutters clear, and tells the landlord of any damage at once."
)


@pytest.fixture
def both(tmp_path):
    return Tools(tmp_path, "all", unsandboxed_shell=True), Tools(
        tmp_path, "all", profile=LARGE, unsandboxed_shell=True
    )


def lease(path, clauses=235):
    write_docx(path, "".join(paragraph(f"Clause {n}. {CLAUSE}") for n in range(clauses)))


def test_a_thousand_short_lines_come_in_one_read(both, tmp_path):
    text = "".join(f"entry {n:04} is plain\n" for n in range(1000))
    (tmp_path / "a.txt").write_text(text)
    slow, large = (tools.read_file(path="a.txt") for tools in both)
    assert "[Lines 1-75 of 1000." in slow and large == text


@pytest.mark.parametrize(("context", "whole"), [(131072, True), (32768, True), (8192, False)])
def test_a_document_of_25_kb_comes_in_one_read_if_the_context_has_room(tmp_path, context, whole):
    lease(tmp_path / "a.docx")
    shown = Tools(tmp_path, profile=ModelProfile.of(context)).read_file(path="a.docx")
    assert (len(shown) > 25_000, "Clause 234." in shown, "For more" not in shown) == (whole,) * 3


def test_the_tool_command_reads_for_a_large_model_and_opens_no_vault(tmp_path, home, monkeypatch):
    lease(tmp_path / "a.docx")
    call = ("tool", "read_file", json.dumps({"path": "a.docx"}), "--workspace", tmp_path)
    assert "Clause 234." in command(*call).stdout and not list(home.rglob("vault*"))
    monkeypatch.setenv("LOCALAGENT_CONTEXT", "4096")
    assert len(command(*call).stdout) < 4000


@pytest.mark.parametrize("line", ["租户应保持花园整洁并及时告知房东任何损坏情况", "4417 9021 3358 7710 6402"])
def test_text_that_takes_a_token_a_character_leaves_room_in_the_context(both, tmp_path, line):
    (tmp_path / "a.txt").write_text(f"{line}\n" * 1600, "utf-8")
    shown = both[1].read_file(path="a.txt", line=1)
    assert 15_000 < len(shown) < 23_000 and "For more, use line=" in shown


def test_parts_have_the_same_numbers_for_every_model_and_in_search(both, tmp_path):
    lease(tmp_path / "a.docx", 900)
    parts = {re.search(r"part (\d+): Clause 700\.", tools.search(text="Clause 700."))[1] for tools in both}
    [part] = parts
    slow, large = (tools.read_file(path="a.docx", page=part) for tools in both)
    assert "Clause 700." in slow and large.startswith(slow.rpartition("\n")[0]) and len(large) > 5 * len(slow)
    assert len({re.search(r" of (\d+)\. For more", shown)[1] for shown in (slow, large)}) == 1


def test_the_pages_of_a_web_page_have_the_same_numbers_for_every_model():
    text = f"{CLAUSE}\n" * 700
    slow, large = (paged(text, 3, profile)[0] for profile in (SLOW, LARGE))
    assert slow.endswith("[Page 3 of 18. For more, use page=4.]")
    assert large.endswith("[Pages 3-10 of 18. For more, use page=11.]")
    assert large.startswith(slow.rpartition("\n")[0])
    assert paged(text[:25_000], 1, LARGE) == (text[:25_000].rstrip(), "")


@pytest.mark.parametrize("name", ["a.csv", "a.json"])
def test_a_small_table_is_shown_whole_and_a_longer_one_by_its_first_rows(both, tmp_path, name):
    def shown(count):
        rows = [{"item": f"part{n}", "cost": n} for n in range(count)]
        lines = ["item,cost", *(f"{row['item']},{row['cost']}" for row in rows)]
        (tmp_path / name).write_text(json.dumps(rows) if name == "a.json" else "\n".join(lines))
        texts = [tools.read_file(path=name) for tools in both]
        return [(len(re.findall(r"part\d", text)), "\n...\n" in text) for text in texts]

    assert shown(110) == [(110, False), (110, False)]
    assert shown(700) == [(3, True), (700, False)]
    assert shown(2000) == [(3, True), (24, True)]


def test_a_few_rows_that_are_cut_are_marked_as_partial(both, tmp_path):
    (tmp_path / "a.csv").write_text("id,text\n" + "".join(f"{n},{CLAUSE[:29] * 20}\n" for n in range(4)))
    assert ["\n...\n" in tools.read_file(path="a.csv") for tools in both] == [True, False]


def test_a_query_shows_more_rows_and_longer_cells(both, tmp_path):
    (tmp_path / "a.csv").write_text("id,text\n" + "".join(f"{n},{'word ' * 80}end\n" for n in range(300)))
    slow, large = (tools.query_table(path="a.csv", sql="SELECT id FROM t") for tools in both)
    assert "[First 30 of 300 rows." in slow and "[First 240 of 300 rows." in large
    cells = [tools.query_table(path="a.csv", sql="SELECT text FROM t LIMIT 1") for tools in both]
    assert ["word end" in cell for cell in cells] == [False, True]


def test_a_search_shows_more_matches_and_passages(both, tmp_path):
    for n in range(90):
        (tmp_path / f"{n}.txt").write_text(f"The walnut table, lot {n}.")

    def hits(**arguments):
        return [len(re.findall(r"(?m)^\d+\.txt:1", tools.search(**arguments))) for tools in both]

    assert hits(text="walnut") == [3, 90]
    assert hits(text="walnut", start=2) == [20, 89]
    assert hits(text="tables of walnut") == [3, 8]


def test_listings_and_the_output_of_code_grow(both, tmp_path):
    for n in range(300):
        (tmp_path / str(n)).touch()
    assert [len(tools.list_dir().splitlines()) for tools in both] == [102, 300]
    assert [tools.calculate(code="'x' * 20000").count("x") for tools in both] == [2000, 16_000]


@pytest.mark.linux("the commands are written for bash")
@pytest.mark.parametrize(("status", "most"), [(0, 3000), (3, 1199)])
def test_the_output_of_a_command_grows_too(both, status, most):
    slow, large = (tools.shell(command=f"echo {'z' * 9000}; exit {status}") for tools in both)
    assert 0 < slow.count("z") <= most and large.count("z") == 9000


def test_long_instructions_and_a_servers_long_result_reach_a_large_model(tmp_path):
    from mcp.types import CallToolResult, TextContent

    from localagent.tools.mcp.wording import result_text

    (tmp_path / "AGENTS.md").write_text(text := f"{CLAUSE}\n" * 200)
    result = CallToolResult(content=[TextContent(type="text", text=text)])
    for profile, clauses in ((SLOW, [39, 58]), (LARGE, [200, 200])):
        shown = read_instructions(Workspace(tmp_path, ()), profile), result_text(result, profile)
        assert [part.count(CLAUSE) for part in shown] == clauses
