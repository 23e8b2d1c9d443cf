"""Both tools through the real router and gate: at a loopback endpoint, and on the small real model."""

import asyncio
import json
import re
import subprocess
import sys
import threading

import pytest

from localagent.config.settings import Settings
from localagent.contracts.events import Step, ToolProgress, ToolResult
from localagent.documents.ocr import cache
from localagent.latency.steps import read_steps
from localagent.privacy.audit import AuditTable
from localagent.privacy.whole_file import WholeFile
from localagent.runtime import Runtime
from localagent.runtime.tasks import Conversation
from localagent.tui.status import SessionStatus
from tests.support.bulk import rows_of
from tests.support.endpoint import HANG, calls, register, serving, stream
from tests.support.playing import command, play
from tests.support.scripted import call, reply

ARGUMENTS = {"path": "in", "fields": ["total", "mail"], "save_as": "t.csv"}
EXTRACT = "tool", "extract", json.dumps(ARGUMENTS), "--approve", "edits"


def turn(request):
    last = request.messages[-1]
    if "response_format" in request.body:
        return json.dumps(dict(re.findall(r"(total|mail): (.+)", last["content"])))
    return "Done." if last["role"] == "tool" else calls(("extract", ARGUMENTS))


@pytest.fixture
def bills(in_workspace, tmp_path):
    (tmp_path / "in").mkdir()
    for n in range(1, 6):
        (tmp_path / "in" / f"{n}.txt").write_text(f"total: {n}.50\nmail: ann{n}@example.org\n")
    return tmp_path / "in"


@pytest.fixture
def server(bills, no_card):
    with serving(turn) as served:
        yield served


def add(server, **fields):
    with Runtime() as runtime:
        register(runtime, server, **fields)


def test_each_file_is_a_masked_audited_and_logged_call_of_the_command(server, tmp_path):
    add(server)
    ran = command(*EXTRACT)
    assert ran.stdout.startswith("Saved 5 rows") and ran.stderr.count("toy on self-hosted") == 1
    assert "extract: 0 of 5 files" in ran.stderr
    assert [row["mail"] for row in rows_of(tmp_path / "t.csv")] == [
        f"ann{n}@example.org" for n in range(1, 6)
    ]
    assert len(server.requests) == 5 and not any("example.org" in sent.text for sent in server.requests)
    with Runtime() as runtime:
        assert len(AuditTable(runtime.database).records()) == len(read_steps(runtime.database)) == 5
        assert not runtime.store.sessions()
    command("undo")
    command(*EXTRACT)
    assert len(server.requests) == 5


def test_a_task_reports_its_progress_and_the_calls_use_up_no_steps(server):
    add(server)
    ran = command("run", "Make a table.", "--json", "--approve", "edits", "--max-steps", 3)
    events = list(map(json.loads, ran.stdout.splitlines()))
    kinds = [event["type"] for event in events]
    assert (kinds.count("step"), kinds.count("tool_result")) == (7, 1)
    assert "".join(event["text"] for event in events if event["type"] == "text") == "Done."
    assert events[kinds.index("tool_result") - 1] == {
        "type": "tool_progress",
        "name": "extract",
        "done": 5,
        "total": 5,
        "unit": "file",
        "seconds_left": 0,
    }
    assert [source["whole"] for source in events[-1]["sources"]] == [True] * 5


@pytest.mark.parametrize(
    ("case", "alone"),
    [("private", True), ("credentials", False), ("untrusted", True), ("untrusted", False), ("budget", False)],
)
def test_the_gate_keeps_back_what_it_would_keep_from_a_read(server, bills, monkeypatch, case, alone):
    add(server, **{"kind": "decentralized"} if case == "untrusted" else {})
    if case == "private":
        monkeypatch.setenv("LOCALAGENT_PRIVATE_GLOBS", '["in/5.txt"]')
    elif case == "credentials":
        (bills / "id_rsa").write_text("-----BEGIN OPENSSH PRIVATE KEY-----\nb3BlbnNzaC1rZXktdjEAAAAA\n")
    elif case == "budget":
        monkeypatch.setenv("LOCALAGENT_REMOTE_TASK_BYTES", "10")
    else:
        for file in bills.iterdir():
            file.write_text("total: 1.50")
    command(*EXTRACT if alone else ("run", "Make a table.", "--approve", "edits"), expect=1)
    assert len(server.requests) == (not alone) and not (bills.parent / "t.csv").exists()


@pytest.mark.parametrize("alone", [True, False])
def test_a_part_is_compared_with_its_own_file_and_masked_with_the_values_of_all(
    server, bills, monkeypatch, alone
):
    add(server)
    (bills / "1.txt").write_text("total: 1.50\npassword: Tr0ub4dor-horse\n")
    for n in range(6, 21):
        (bills / f"more{n}.txt").write_text(f"total: {n}.50\nUse Tr0ub4dor-horse at the door.\n")
    compared, shown_in = [], WholeFile.shown_in
    monkeypatch.setattr(WholeFile, "shown_in", lambda *given: compared.append(given[1]) or shown_in(*given))
    command(*EXTRACT if alone else ("run", "Make a table.", "--approve", "edits"))
    assert len(server.requests) >= 20 and not any("Tr0ub4dor" in sent.text for sent in server.requests)
    assert 20 <= sum(text.startswith("total:") for text in compared) <= 2 * 20


def test_a_value_that_two_parts_share_is_masked_in_both(server, bills):
    add(server)
    (bills / "1.txt").write_text("into DE89 3704 0044 0532 0130 00 " * 1000)
    command(*EXTRACT)
    asked = [sent.messages[-1]["content"] for sent in server.requests]
    assert len(asked) > 6 and not any(re.search("3704|0044|0532|0130", text) for text in asked)


def test_a_killed_job_goes_on_after_the_key_is_rotated(bills, no_card, monkeypatch):
    monkeypatch.setenv("LOCALAGENT_PARALLEL", "1")
    reached = threading.Event()
    with serving(turn, turn, turn, lambda request: reached.set() or stream(HANG), turn) as server:
        add(server)
        with subprocess.Popen([sys.executable, "-m", "localagent", *EXTRACT], cwd=bills.parent) as process:
            began = reached.wait(120)
            process.kill()
        assert began and not (bills.parent / "t.csv").exists()
        command("vault", "rotate")
        command(*EXTRACT)
    assert len(server.requests) == 3 + 1 + 2
    assert [row["total"] for row in rows_of(bills.parent / "t.csv")] == [f"{n}.50" for n in range(1, 6)]


def scripted(monkeypatch, answer):
    """The task calls `extract`, `answer` plays each file's turn, and the task ends."""
    engine = play(monkeypatch, [call("extract", **ARGUMENTS), *[answer] * 5, "Done."])
    engine.outlook = lambda session: None
    engine.parallel = lambda session: asyncio.sleep(0, 1)


def converse(folder, settings=None, **options):
    async def collect():
        return [event async for event in conversation.run("Make a table.")]

    with Runtime(settings or Settings(approve="edits")) as runtime:
        conversation = Conversation(runtime, folder, **options)
        return asyncio.run(collect())


def test_only_a_time_limit_that_the_user_has_set_cuts_a_job_short(bills, monkeypatch):
    """The default limit passes while the first file is read."""
    loop_time, skipped = asyncio.BaseEventLoop.time, [0]
    monkeypatch.setattr(asyncio.BaseEventLoop, "time", lambda loop: loop_time(loop) + skipped[0])
    monkeypatch.setattr("localagent.tools.task_model.TaskModel.seconds", lambda _: skipped[0])

    async def slow(stop):
        skipped[0] += 4000
        await asyncio.sleep(0.01)
        yield reply(content='{"total": null}')

    scripted(monkeypatch, slow)
    assert converse(bills.parent, Settings(approve="edits", max_seconds=3600))[-1].status == "limit"
    skipped[0] = 0
    scripted(monkeypatch, slow)
    assert converse(bills.parent)[-1].status == "answered"


def test_a_private_session_keeps_no_answer_and_the_status_line_keeps_the_sessions_context(bills, monkeypatch):
    scripted(monkeypatch, '{"total": "1.50"}')
    events = converse(bills.parent, private=True)
    assert events[-1].status == "answered" and any(isinstance(event, ToolProgress) for event in events)
    with Runtime() as runtime:
        assert cache.count(runtime.database, answers=True) == 0
    status = SessionStatus()
    for event in events[: [type(event) for event in events].index(ToolResult)]:
        status.take(event)
    assert status.used == next(event for event in events if isinstance(event, Step)).prompt_tokens + 1


def test_the_real_model_is_held_to_the_schema_and_to_the_text(smollm, bills, monkeypatch):
    monkeypatch.setenv("LOCALAGENT_CONTEXT", "2048")
    command("models", "import", smollm)
    fields = ["total", {"name": "kind", "choices": ["bill", "poem"]}]
    arguments = {"path": "in/[12].txt", "fields": fields, "save_as": "t.csv"}
    command("tool", "extract", json.dumps(arguments), "--approve", "edits")
    rows = rows_of(bills.parent / "t.csv")
    assert [row["total"] for row in rows] == ["1.50", "2.50"]
    assert all(row["kind"] in ("bill", "poem", "") for row in rows)
