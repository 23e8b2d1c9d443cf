"""Adding a word, trying again, and questions with choices."""

import asyncio

import pytest

from localagent.agent.instructions import ADDED
from localagent.contracts.events import Text
from localagent.tui.conversation import SessionOptions
from localagent.tui.dialogs import Prompt
from localagent.tui.entries import Added, Task
from localagent.tui.questions import Choose, Confirm
from tests.support.app import drive, workspace
from tests.support.scripted import call, hang, reply


def held(go, then):
    """A turn that ends once `go` has an item."""

    async def turn(interrupt):
        yield Text("Working")
        while not go:
            await asyncio.sleep(0.02)
        yield then

    return turn


async def add(rig, text):
    await rig.paste(text)
    await rig.press("ctrl+t")


def typed(rig):
    return [(type(e), e.text) for e in rig.app.chat.transcript.entries if isinstance(e, Task)]


def seen(request):
    return [message.text for message in request.messages if message.role != "system"]


def test_a_word_reaches_the_next_step_extends_the_prompt_and_is_stored(monkeypatch):
    go, both = [], [(Task, "List it"), (Added, "The limit is 4,712")]

    async def use(rig):
        await rig.say("List it")
        await rig.sees("Working")
        await add(rig, "The limit is 4,712")
        await rig.sees("for its next step The limit is 4,712")
        go.append(True)
        await rig.idle()
        first, second = rig.engine.requests
        assert second.messages[: len(first.messages)] == first.messages
        assert seen(second)[-1] == f"{ADDED}\nThe limit is 4,712"
        assert typed(rig) == both
        await rig.sees("From your message: 4,712")

    async def again(rig):
        await rig.sees("+ The limit")
        assert typed(rig) == both

    drive(monkeypatch, use, [held(go, reply(call("list_dir"))), "Under 4,712."])
    drive(monkeypatch, again, start=SessionOptions(workspace(), latest=True))


def test_a_word_that_comes_too_late_is_the_next_task_or_returns_to_the_input(monkeypatch):
    go = []

    async def use(rig):
        await rig.say("One")
        await rig.sees("Working")
        await add(rig, "In French")
        go.append(True)
        await rig.until(lambda: len(rig.engine.requests) == 2)
        assert typed(rig) == [(Task, "One"), (Task, "In French")]
        await add(rig, "And short")
        await rig.press("escape")
        await rig.idle()
        assert rig.app.chat.composer.text == "And short"

    drive(monkeypatch, use, [held(go, reply(content="Working")), hang])


@pytest.mark.parametrize(("key", "left"), [("y", "a\nc\n"), ("k", "a\nb\nc\n")])
def test_an_edited_task_replaces_the_last_and_its_changes_go_or_stay(monkeypatch, key, left):
    path = workspace() / "list.txt"

    async def use(rig):
        for task in ("Start a list", "Add b"):
            await rig.say(task)
            await rig.idle()
        await rig.press("ctrl+r", "backspace", "c")
        await rig.sees("Editing the last task")
        await rig.press("enter")
        await rig.sees("Would restore list.txt")
        await rig.answer(key)
        await rig.sees("no longer sees the attempt above", "Has c.")
        await rig.idle()
        assert path.read_text() == left
        # The task that is replaced now changed nothing, so an earlier one's changes are not offered.
        await rig.say("Thanks")
        await rig.idle()
        await rig.press("ctrl+r", "!", "enter")
        await rig.sees("changes to take back.", "Gladly.")
        texts = seen(rig.engine.requests[-1])
        assert texts[-1] == "Thanks!" and "Add c" in texts and "Has a." in texts
        assert not {"Add b", "Has b.", "Thanks", "Welcome."} & set(texts)
        await rig.idle()
        await rig.say("/save")
        await rig.answer("c")
        await rig.dialog(Prompt)
        await rig.say("talk.md")
        await rig.sees("Saved")
        before, between, after = (
            (workspace() / "talk.md").read_text().split("*The attempt above was withdrawn.*")
        )
        assert "Has b." in before and "Has c." in between and "Gladly." in after

    turns = [
        turn for n in "abc" for turn in (call("append_file", path="list.txt", content=f"{n}\n"), f"Has {n}.")
    ]
    drive(monkeypatch, use, [*turns, "Welcome.", "Gladly."], approve="edits")


def test_escape_ends_a_retry_and_clears_only_the_unedited_task(monkeypatch):
    async def use(rig):
        composer = rig.app.chat.composer
        await rig.say("One")
        await rig.idle()
        await rig.press("ctrl+r")
        assert composer.text == "One"
        await rig.press("escape")
        assert not composer.text and "Editing the last task" not in rig.text()
        await rig.press("ctrl+r", "!", "escape")
        assert composer.text == "One!"
        await rig.press("enter")
        await rig.sees("Second.")
        assert seen(rig.engine.requests[-1])[1:] == ["First.", "One!"]

    drive(monkeypatch, use, ["First.", "Second."])


def test_a_task_that_is_typed_into_an_open_question_is_kept_and_answers_nothing(monkeypatch):
    async def use(rig):
        answer = rig.app.user.ask(lambda: Confirm("Download it?"))
        question = await rig.dialog()
        await rig.until(lambda: question.listening)
        await rig.press(*"yex", "backspace", "s", "ctrl+j")
        await rig.paste("and ")
        await rig.press("n", "enter")
        assert not answer.done()
        await rig.answer("n")
        assert rig.app.chat.composer.text == "yes\nand n"

    drive(monkeypatch, use)


@pytest.mark.parametrize(("paused", "kept"), [(False, "Add up"), (True, "Add")])
def test_a_sentence_goes_on_beneath_a_passphrase_prompt_but_nothing_after_a_pause(monkeypatch, paused, kept):
    async def use(rig):
        await rig.press(*"Add")
        if paused:
            monkeypatch.setattr("localagent.tui.dialogs._TYPING_SECONDS", 0)
        answer = rig.app.user.ask(lambda: Prompt("Passphrase", secret=True))
        await rig.dialog(Prompt)
        await rig.press(*" up", "enter", "tab", *"pw", "enter")
        await rig.until(answer.done)
        assert (answer.result(), rig.app.chat.composer.text) == ("pw", kept)

    drive(monkeypatch, use)


@pytest.mark.parametrize("names", ["a", "ab"], ids=["one change", "a set"])
def test_a_refusals_reason_reaches_the_model(monkeypatch, names):
    async def use(rig):
        await rig.say("Write")
        question = await rig.dialog()
        await rig.until(lambda: question.listening)
        for leaves in ("escape", "enter"):
            await rig.press("r", "enter")
            await rig.dialog(Prompt)
            await rig.paste("Put it in drafts")
            await rig.press(leaves)
        await rig.idle()
        results = [m for m in rig.engine.requests[-1].messages if m.role == "tool"]
        assert [m.status for m in results] == ["refused"] * len(names)
        assert results[0].text.endswith("The user says: Put it in drafts")

    drive(monkeypatch, use, [reply(*(call("write_file", path=n, content="x") for n in names)), "I see."])
    assert not list(workspace().iterdir())


def test_a_name_that_several_files_have_is_asked_about(monkeypatch):
    for folder in ("2025", "2026"):
        (workspace() / folder).mkdir()
        (workspace() / folder / "Budget plan.txt").touch()

    async def use(rig):
        await rig.say("Read budget plan.txt.")
        await rig.sees("2 files are named Budget plan.txt", "b 2026/Budget plan.txt")
        await rig.snapshot("which-file")
        await rig.press("escape")
        await rig.idle()
        await rig.press("enter")
        await rig.answer("b")
        await rig.idle()
        await rig.say("And budget plan.txt of 2025?")
        await rig.sees("Two.")
        assert [text for _, text in typed(rig)] == [
            "Read 2026/Budget plan.txt.",
            "And budget plan.txt of 2025?",
        ]

    drive(monkeypatch, use, ["One.", "Two."])


@pytest.mark.parametrize(
    ("key", "told"), [("b", "says that the month comes first"), ("x", "no single result")]
)
def test_a_table_with_two_readings_is_asked_about_once(monkeypatch, key, told):
    (workspace() / "paid.csv").write_text("day,sum\n03/04/2026,10\n04/05/2026,200\n")
    queries = [
        call("query_table", path="paid.csv", sql=f"SELECT sum(sum) AS s FROM t WHERE month(day) = {month}")
        for month in (3, 4)
    ]

    async def use(rig):
        await rig.say("What was paid in March and April?")
        await rig.dialog(Choose)
        await rig.sees("a The day comes first", "b The month comes first", "x I do not know")
        await rig.answer(key)
        await rig.sees("So much.")
        march, april = (m.text for m in rig.engine.requests[-1].messages if m.role == "tool")
        assert told in march and told in april
        assert key == "x" or ("200" in april and "10" not in april)

    drive(monkeypatch, use, [*queries, "So much."])
