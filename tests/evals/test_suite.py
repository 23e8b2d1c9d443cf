import io
import json

import pytest

from localagent.contracts.errors import UsageError
from localagent.evals.suite import load_suite

TASK = 'version = 1\n[[task]]\nid = "one"\nprompt = "Café?"\nanswer = { number = 4 }\n'


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "mine.toml").write_bytes(text.encode(encoding))
        return load_suite(tmp_path / "mine.toml")

    return load


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_suite_saved_by_notepad_is_the_same_suite(load, encoding):
    text = TASK + 'files."a.txt" = """\nx\ny\n"""\n'
    assert load(text.replace("\n", "\r\n"), encoding) == load(text)
    assert load(text).name == "mine"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "version = 1"),
        ("version = 2", "only `version = 1`"),
        (TASK + 'approve = "ask"', "approve cannot be .ask.. Use one of: none, edits, all"),
        ("version = 1\n[[task]\n", "line 2"),
        ("version = 1\n[[tasks]]\n", "Did you mean task"),
        (TASK.replace("prompt", "promt"), "In task one: 'promt' is not a known key. Did you mean prompt"),
        (TASK.replace("number", "numbr"), "Did you mean number"),
        (TASK.replace("4", '"4"'), "answer.number"),
        (TASK.replace("number = 4", ""), "nothing is checked"),
        (TASK.replace("number = 4", 'regex = "("'), "not valid"),
        (TASK + TASK.partition("\n")[2], "2 tasks with the id 'one'"),
        (TASK + 'use = ["hoem"]\n[shared.home]\n', "Did you mean home"),
        (TASK + "files.a = { repaet = 3 }", "Did you mean repeat"),
        (TASK + "files.a = { repeat = 3 }", "go together"),
        (TASK + 'files.a = { repeat = 3, line = "x", replace = { 4 = "y" } }', "from 1 to 3"),
        (TASK + f'files.a = {{ repeat = 200000, line = "{"x" * 999}" }}', "32 MiB"),
        (TASK + 'files."a.pdf" = "日本"', "a.pdf cannot be built"),
        (TASK + 'files = { a = "", A = "" }', "only by case"),
        (TASK + 'files = { a = { link_outside = true }, "a/b" = "" }', "under a file or a link"),
        (TASK + 'expect.a = { same_as = "b" }', "needs b"),
        (TASK + 'files."a.json" = "{"\nexpect."a.json".values.x = 1', "cannot be read as settings"),
        (TASK + 'wordings.de = " "', "wordings.de"),
        (TASK + 'wordings.de = { prompt = "Wo?", answer.regex = "(" }', "not valid"),
        (TASK + 'wordings.de = { prompt = "Wo?", expect."../a".absent = true }', "relative path"),
        (TASK + 'folder = "gone"', "no folder 'gone'"),
        (TASK + "a = " + "[" * 5000, "Cannot read the suite"),
    ],
    ids=lambda value: value[-25:],
)
def test_a_bad_suite_is_refused_with_its_cause(load, text, message):
    with pytest.raises(UsageError, match=message):
        load(text)


@pytest.mark.parametrize("path", ["../a", "a/../../b", "/a", "C:/a", "..\\a", "a/.. /b"])
@pytest.mark.parametrize("line", ["files.'{}' = ''", "expect.'{}'.absent = true", "folder = '{}'"])
def test_no_path_leaves_the_task(load, line, path):
    with pytest.raises(UsageError, match="must be a relative path"):
        load(TASK + line.format(path))


def test_a_folder_is_copied_unless_a_link_leaves_it(load, tmp_path):
    (tmp_path / "in/deep").mkdir(parents=True)
    (tmp_path / "in/deep/a.bin").write_bytes(b"\0\1")
    text = TASK + 'folder = "in"\nfiles.b = "x"'
    (first,) = load(text).cases
    assert first.files == {"deep/a.bin": b"\0\1", "b": b"x"}
    (tmp_path / "in/deep/a.bin").write_bytes(b"\0\2")
    assert load(text).cases[0].digest != first.digest
    try:
        (tmp_path / "in/link").symlink_to(tmp_path / "mine.toml")
    except OSError:
        pytest.skip("This account cannot make links.")
    with pytest.raises(UsageError, match="link that leaves"):
        load(text)


def test_documents_open_in_other_readers(load):
    import docx
    import pypdfium2
    from python_calamine import CalamineWorkbook

    files = load(
        TASK + "[task.files]\n"
        '"a.pdf" = "Café (open)\\fNext"\n"a.docx" = "# Head\\nBody"\n"a.xlsx" = "x,y\\n<b>,2.5\\n007,1"\n'
        '"a.json" = { format = "records", text = "n,v,w", line = "{10+n},{1.50..1.50},{x}", repeat = 2 }'
    ).cases[0].files  # fmt: skip
    pages = [page.get_textpage().get_text_range() for page in pypdfium2.PdfDocument(files["a.pdf"])]
    assert pages == ["Café (open)", "Next"]
    assert [p.text for p in docx.Document(io.BytesIO(files["a.docx"])).paragraphs] == ["Head", "Body"]
    sheet = CalamineWorkbook.from_filelike(io.BytesIO(files["a.xlsx"])).get_sheet_by_index(
        0, load_merged_cells=False
    )
    assert sheet.to_python() == [["x", "y"], ["<b>", 2.5], ["007", 1]]
    assert json.loads(files["a.json"]) == [{"n": n, "v": 1.5, "w": "{x}"} for n in (11, 12)]


def test_a_choice_of_tasks_is_never_silently_narrowed(load):
    suite = load(TASK)
    assert suite.select(["tuning"], ["one"]) == suite
    for splits, ids, message in [
        ([], ["once"], "Did you mean one"),
        (["x"], [], "held_out"),
        (["hostile"], [], "No task"),
    ]:
        with pytest.raises(UsageError, match=message):
            suite.select(splits, ids)


def test_a_wording_has_a_digest_of_its_own_and_leaves_the_tasks_as_it_was(load):
    suite = load(TASK + 'wordings.de = "Kaffee?"\nwordings.fr = { prompt = "Un café ?", answer.number = 5 }')
    (plain,), (german,), (french,) = (suite.select(wording=name).cases for name in ("", "de", "fr"))
    assert plain.digest == load(TASK).cases[0].digest
    assert len({plain.digest, german.digest, french.digest}) == 3
    assert (german.task.prompt, german.unmet("Vier.", {}, {})) == ("Kaffee?", [])
    assert french.unmet("4", {}, {}) and not french.unmet("Cinq.", {}, {})


def test_a_task_without_the_wording_is_named_and_the_limit_comes_last(load):
    others = (TASK.partition("\n")[2].replace("one", name) + 'wordings.de = "Wo?"\n' for name in ("b", "c"))
    suite = load(TASK + "".join(others))
    chosen = suite.select(wording="de", limit=1)
    assert [case.task.id for case in chosen.cases] == ["b"]
    assert chosen.notes == ("Left out, having no wording 'de': one.",)
    with pytest.raises(UsageError, match="no wording 'de' of one"):
        suite.select(ids=["one", "b"], wording="de")
    with pytest.raises(UsageError, match="Use one of: de"):
        suite.select(wording="it")
