from pathlib import Path

from localagent.onboarding.sample import NAME, TASKS
from tests.support.app import drive
from tests.support.scripted import call


def test_the_sample_offers_its_tasks_on_each_empty_chat(monkeypatch):
    (documents := Path.home() / "Documents").mkdir()
    letter = documents / NAME / "letter.docx"

    async def use(rig):
        await rig.say("/sample")
        await rig.sees(TASKS[2].title)
        await rig.snapshot("sample", (r"\\", "/"))
        before = letter.read_bytes()
        await rig.press("down", "down", "enter")
        await rig.answer("y")
        await rig.sees("Changed: letter.docx", "F9 takes this change back")
        await rig.idle()
        assert letter.read_bytes() != before and TASKS[0].title not in rig.text()
        await rig.press("f9")
        await rig.answer("y")
        await rig.until(lambda: letter.read_bytes() == before)
        await rig.press("ctrl+n")
        await rig.sees(TASKS[0].title)
        await rig.say("My own")
        await rig.sees("› My own", "Gladly.")
        await rig.press("ctrl+n", "escape", "enter")
        assert TASKS[0].title not in rig.text() and not rig.app.chat.session.running

    drive(monkeypatch, use, [call("edit_file", path="letter.docx", old="14", new="21"), "Done.", "Gladly."])
