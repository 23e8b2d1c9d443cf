import random

import pytest

from localagent.tools.reading import ReadFile
from tests.support.changes import Approving, Session
from tests.support.tasks import Tools, build, plan
from tests.support.word import docx, p, parts_of, resolved, row, shown, table

BODY = p("The rent is 900.") + table(row("Item", "Fee"), row("Tea", "3")) + p("Signed in May.")


@pytest.fixture
def lease(tmp_path):
    (path := tmp_path / "lease.docx").write_bytes(docx(BODY, header=p("Club")))
    return path


def asking(lease, meanwhile=lambda: None):
    approver = Approving(meanwhile)
    return Tools(lease.parent, "ask", approver), approver


def test_the_approval_shows_the_paragraph_and_the_result_offers_tracking_once(lease):
    tools, approver = asking(lease)
    first, hint = tools.edit_file(path="lease.docx", old="900", new="950").rsplit("\n", 1)
    assert first == "Edited lease.docx in paragraph 1. Now:\nThe rent is 950." and '"track": true' in hint
    assert approver.action.preview == "@@ paragraph 1 @@\n-The rent is 900.\n+The rent is 950."
    assert "already made" in tools.edit_file(path="lease.docx", old="900", new="950")
    assert "track" not in tools.edit_file(path="lease.docx", old="May", new="June")
    tools.edit_file(path="lease.docx", old="950", new="990", track=True, comment="Indexed.")
    assert approver.action.summary == "Edit lease.docx in paragraph 1, as a tracked change, with a comment"
    assert '"950" changed to "990"' in tools.read_file(path="lease.docx")


def test_a_small_model_hears_of_tracking_at_its_first_read_of_a_word_file(lease):
    (lease.parent / "a.txt").write_text("words")
    tool = build(ReadFile, lease.parent)
    tool.context.session = "s"
    results = [plan(tool, path=name).run().content for name in ("a.txt", "lease.docx", "lease.docx")]
    assert ['"track": true' in result for result in results] == [False, True, False]


@pytest.mark.parametrize("new", ["950", "900 net", ""])
def test_an_edit_that_is_sent_again_with_track_becomes_tracked(lease, new):
    tools, first = Tools(lease.parent), shown(lease.read_bytes())
    tools.edit_file(path="lease.docx", old="900", new=new)
    wanted = shown(lease.read_bytes())
    assert "as a tracked change" in tools.edit_file(path="lease.docx", old="900", new=new, track=True)
    assert [shown(resolved(lease.read_bytes(), accept=each)) for each in (False, True)] == [first, wanted]
    assert tools.edit_file(path="lease.docx", old="900", new=new, track=True).startswith(
        "This edit is already"
    )


def test_an_earlier_edit_is_not_passed_off_as_tracked_or_commented(lease):
    tools, rent = Tools(lease.parent), {"path": "lease.docx", "old": "is 900", "new": "is 950"}
    tools.edit_file(**rent)
    tools.edit_file(path="lease.docx", old="May", new="June")
    assert "but not as a tracked change" in tools.edit_file(**rent, track=True)
    assert "no comment was added" in tools.edit_file(**rent, comment="Indexed.")


def test_a_repeated_comment_or_addition_is_made_once(lease):
    tools = Tools(lease.parent)
    for _ in range(2):
        tools.edit_file(path="lease.docx", old="May", new="May", comment="Which day?")
    added = [tools.append_file(path="lease.docx", content="Keys: 2") for _ in range(2)]
    assert added[0] == "Added 1 line to lease.docx:\nKeys: 2" and "have just added" in added[1]
    assert shown(lease.read_bytes()).endswith("Signed in May [comment: Which day? (localagent)].\nKeys: 2")


def test_a_file_that_is_opened_during_the_approval_is_not_changed(lease):
    before, (tools, _) = lease.read_bytes(), asking(lease, (lease.parent / "~$lease.docx").touch)
    assert "lease.docx is open in Microsoft Office" in tools.edit_file(path="lease.docx", old="900", new="9")
    assert lease.read_bytes() == before


def test_macros_stay_as_they_are(tmp_path):
    (path := tmp_path / "a.DOCM").write_bytes(docx(BODY, extra={"word/vbaProject.bin": b"\xd0macro"}))
    assert Tools(tmp_path).edit_file(path="a.DOCM", old="900", new="950").startswith("Edited")
    assert parts_of(path.read_bytes())["word/vbaProject.bin"] == b"\xd0macro"


def test_other_files_are_refused_with_the_next_step(tmp_path):
    tools = Tools(tmp_path)
    steps = {"a.odt": "save it as DOCX", "a.rtf": "save it as DOCX", "a.doc": "save it as DOCX"}
    steps |= {"a.pptx": "which slide", "a.pdf": "was made from", "a.xlsx": "Use edit_sheet"}
    steps |= {"a.docx": "not the Office file"}
    for name, step in steps.items():
        (tmp_path / name).write_text("old")
        assert step in tools.edit_file(path=name, old="old", new="new")
        assert step in tools.append_file(path=name, content="new")
        assert (tmp_path / name).read_text() == "old"
    (tmp_path / "a.txt").write_text("old")
    assert "Only a Word file" in tools.edit_file(path="a.txt", old="old", new="new", track=True)
    assert "use write_file" in tools.append_file(path="new.docx", content="x")
    (tmp_path / "b.docx").write_bytes(docx("<w:p>" * 300 + "</w:p>" * 300))
    assert "b.docx is damaged" in tools.edit_file(path="b.docx", old="old", new="new")


@pytest.mark.parametrize("seed", range(3))
def test_any_edits_and_then_undo_give_the_first_bytes(lease, seed):
    chance, first, session, made = random.Random(seed), lease.read_bytes(), Session(lease.parent), 0
    for step in range(12):
        line = chance.choice(shown(lease.read_bytes()).split("\n"))
        old = chance.choice([line, chance.choice(line.split())])
        new = chance.choice(
            ["", f"new{step}", f"{old} more{step}", f"{old}\nLine {step}", f"{old}\nx{step} | 1"]
        )
        options = {"track": chance.random() < 0.3, "comment": "Why?" * (chance.random() < 0.2)}
        if chance.random() < 0.2:
            result = session.append_file(path="lease.docx", content=f"End {step}")
        else:
            result = session.edit_file(path="lease.docx", old=old, new=new, all=True, **options)
        assert "damaged" not in result
        made += result.startswith(("Edited", "Added"))
    assert made > 4 and lease.read_bytes() != first
    session.undo()
    assert lease.read_bytes() == first
