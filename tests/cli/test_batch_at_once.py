"""`run --batch --parallel N`, with a scripted model and real tools."""

import asyncio
import json
import queue
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from localagent.cli.shared_terminal import SharedTerminal
from localagent.contracts.errors import EngineError
from localagent.contracts.generation import Reply
from tests.support.installed import events
from tests.support.playing import command, ctrl_c, play
from tests.support.scripted import ScriptedEngine, call, hang, reply


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def scripts(monkeypatch, **turns):
    """Each task is one of these names, and plays its own turns."""
    engines = {name: ScriptedEngine(script) for name, script in turns.items()}

    def generate(request, emit, stop):
        task = [message for message in request.messages if message.role == "user" and message.text][-1]
        return engines[task.text.split()[-1]].generate(request, emit, stop)

    play(monkeypatch, []).generate = generate
    return engines


def meeting(count):
    """Makes turns that are played only once `count` tasks have reached one."""
    barrier = asyncio.Barrier(count)

    def at(turn):
        async def wait(_):
            await asyncio.wait_for(barrier.wait(), 20)
            yield turn if isinstance(turn, Reply) else reply(turn)

        return wait

    return at


def run(*lines, flags=(), expect=0):
    given = [{"task": line, "id": line} if isinstance(line, str) else line for line in lines]
    Path("tasks.jsonl").write_text("".join(json.dumps(line) + "\n" for line in given))
    ran = command("run", "--batch", "tasks.jsonl", "--parallel", 3, *flags, expect=expect)
    ran.done = {result["id"]: result for result in events(ran, "done")}
    return ran


def test_tasks_overlap_and_each_keeps_its_id_its_session_and_its_own_piece_of_the_log(monkeypatch):
    at = meeting(3)
    looks = {name: [at(call("list_dir", path=".")), f"{name} is done."] for name in ("a", "b", "c")}
    scripts(monkeypatch, **looks, d=[EngineError("It broke.")], e=[reply(content="Tw", finish="length")])
    ran = run("a", {"task": "e", "id": "e", "continue": True}, "b", "c", "d", expect=1)
    answers = {name: result["answer"] for name, result in ran.done.items()}
    assert answers == {"a": "a is done.", "b": "b is done.", "c": "c is done.", "d": "", "e": "Tw"}
    assert ran.done["e"]["session"] == ran.done["a"]["session"] != ran.done["b"]["session"]
    assert all(f"task {name}\n> list_dir" in ran.stderr for name in "abc")


def test_ctrl_c_stops_every_task_and_the_same_command_does_only_what_is_left(monkeypatch):
    scripts(monkeypatch, a=["One."], b=[hang, "Two."], c=[hang, "Three."], d=[ctrl_c, "Four."], e=["Five."])
    first = run(*"abcde", expect=130).done
    assert {name: result["status"] for name, result in first.items()} == {"a": "answered"} | dict.fromkeys(
        "bcd", "cancelled"
    )
    again = run(*"abcde").done
    assert [again[name]["answer"] for name in "abcde"] == ["One.", "Two.", "Three.", "Four.", "Five."]
    assert [name for name in again if again[name]["replayed"]] == ["a"]


def test_changes_to_one_file_are_all_kept_and_undo_takes_them_back_task_by_task(monkeypatch):
    Path("sub").mkdir()
    (log := Path("sub/log.txt")).write_text("")
    at, turns = meeting(2), {}
    for name, path in (("a", "sub/log.txt"), ("b", "log.txt")):
        first, second = (call("append_file", path=path, content=f"{name}{n}\n") for n in (1, 2))
        turns[name] = [at(first), second, "Done."]
    scripts(monkeypatch, **turns)
    run("a", {"task": "b", "workspace": "sub"}, flags=("--approve", "edits"))
    lines = log.read_text().split()
    assert lines in (["a1", "a2", "b1", "b2"], ["b1", "b2", "a1", "a2"])
    for folder, left in ((lines[2], lines[:2]), (lines[0], [])):
        command("undo", "--workspace", "sub" if folder == "b1" else ".")
        assert log.read_text().split() == left


@pytest.mark.linux("the commands are written for bash")
def test_a_command_does_not_write_what_the_model_remembers_over_another_tasks_change(monkeypatch):
    monkeypatch.setenv("LOCALAGENT_UNSANDBOXED_SHELL", "1")
    Path("count.txt").write_text("5\n")
    at, read = meeting(2), call("read_file", path="count.txt")

    async def later(_):
        while Path("count.txt").read_text() != "6\n":
            await asyncio.sleep(0.01)
        yield reply(call("shell", command="echo 6 > count.txt"))

    edit = call("edit_file", path="count.txt", old="5", new="6")
    seven = call("shell", command="echo 7 > count.txt")
    engines = scripts(
        monkeypatch,
        a=[at(read), at(edit), "Done."],
        b=[at(read), at(call("list_dir")), later, seven, "Done."],
    )
    ran = run("a", "b", flags=("--approve", "all", "--json"))
    assert "Another task has just changed count.txt" in engines["b"].requests[-2].messages[-1].text
    assert [e["arguments"] for e in events(ran, "tool_call") if e["name"] == "shell"] == [seven.arguments]
    assert Path("count.txt").read_text() == "7\n"


def test_each_approval_names_its_task_and_has_the_terminal_to_itself(monkeypatch):
    monkeypatch.setattr(SharedTerminal, "present", True)
    command("sessions", "list")  # A new vault would ask for a passphrase.
    at, alone = meeting(2), threading.Lock()

    def answer(self, question, options):
        assert alone.acquire(blocking=False)
        print(question, file=sys.stderr)
        threading.Event().wait(0.05)
        alone.release()
        return "y" if "a.txt" in question else ""

    monkeypatch.setattr("localagent.cli.terminal.TerminalUser.choose", answer)
    monkeypatch.setattr("localagent.onboarding.gpu_build.offer_before_task", lambda *_: None)
    turns = {name: [at(call("write_file", path=f"{name}.txt", content="x")), "Done."] for name in "ab"}
    scripts(monkeypatch, **turns)
    for name in "ab":
        Path(name).mkdir()
    ran = run(*({"task": name, "id": name, "workspace": name} for name in "ab"), expect=5)
    assert [path.name for path in Path().rglob("*.txt")] == ["a.txt"]
    for name, other in ("ab", "ba"):
        dialog = ran.stderr.partition(f"Task {name} has a question.")[2].partition("?\n")[0]
        assert f"Create {name}.txt" in dialog and f"{other}.txt" not in dialog


def test_what_others_say_waits_for_the_answer_to_a_question(monkeypatch, capsys):
    monkeypatch.setattr(SharedTerminal, "present", True)
    terminal, asked, answers = SharedTerminal(), threading.Event(), queue.Queue()
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(readline=lambda: asked.set() or answers.get()))
    asking = threading.Thread(target=terminal.confirm, args=("Send it?",))
    asking.start()
    asked.wait()
    terminal.tell("Task 2 starts.")
    assert capsys.readouterr().err == "Send it? [y/N] "
    answers.put("y\n")
    asking.join()
    assert capsys.readouterr().err == "Task 2 starts.\n"


def test_the_flag_needs_a_batch():
    assert "--batch" in command("run", "Hello", "--parallel", 2, expect=2).stderr
