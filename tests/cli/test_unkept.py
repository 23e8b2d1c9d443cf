"""With no keyring, terminal or passphrase, work is done and timed, and no text of the user's is stored."""

import json
import sys
import zlib
from contextlib import closing, suppress
from pathlib import Path

import openai
import pytest

from localagent.contracts.errors import EngineError
from localagent.runtime import Runtime
from localagent.store.database import Database
from localagent.vault.blob import BlobReader
from tests.server.test_command import serving as serve
from tests.support.endpoint import calls, refusal, serving
from tests.support.installed import events, install
from tests.support.playing import command, play

MARKER = "zqjxv"
REMEDIES = ("LOCALAGENT_PASSPHRASE", "vault protect --key-file")


@pytest.fixture(autouse=True)
def files(in_workspace):
    Path("notes.txt").write_text(f"The {MARKER} of the file.\n")
    Path("old.txt").write_text("Kept for undo.\n")


def readable(home):
    """All that a holder of the disk can read, by where it lies. The key file is all that it takes."""
    found = {path.name: path.read_bytes() for path in home.parent.rglob("*") if path.is_file()}
    with Runtime() as runtime:
        with closing(Database(runtime.folders.database, runtime.vault.key("history"))) as database:
            for (table,) in database.query("SELECT name FROM sqlite_schema WHERE type = 'table'"):
                cells = [cell for row in database.query(f"SELECT * FROM {table}") for cell in row]
                found[table] = b" ".join(map(_unpacked, cells))
        for path in runtime.folders.cache.glob("prompts/*"):
            with BlobReader(path, runtime.vault.key("prompts")) as reader:
                found[path.name] = reader.read(0, reader.size)
    return found


def _unpacked(cell):
    with suppress(TypeError, zlib.error):
        return zlib.decompress(cell)
    return cell if isinstance(cell, bytes) else str(cell).encode()


def holding(home, text=MARKER):
    return {name for name, data in readable(home).items() if text.encode() in data}


def work_remotely(cli):
    reading = calls(("read_file", {"path": "notes.txt"}), ("search", {"text": MARKER, "ranked": True}))
    deleting = calls(("delete_file", {"path": "old.txt"}))
    running = calls(("shell", {"command": f"echo {MARKER} && echo made > made.txt"}))
    turns = (
        reading,
        deleting,
        f"It says {MARKER}.",
        running,
        f"Ran {MARKER}.",
        refusal(400, f"Bad {MARKER}."),
    )
    Path("empty").mkdir()
    Path("tasks.jsonl").write_text(f'"One {MARKER}"\n"Two {MARKER}"\n')
    with serving(*turns) as server:
        cli("remote", "add", *server.arguments(), "--yes")
        result = cli("run", f"Find {MARKER}", "--approve", "all")
        cli("run", "--batch", "tasks.jsonl", "--workspace", "empty", "--approve", "all", expect=1)
    assert Path("empty/made.txt").exists() == (sys.platform == "linux")  # Elsewhere it has no sandbox.
    assert result.stdout == f"It says {MARKER}.\n" and f"The {MARKER} of" in server.requests[1].text
    return result


def test_with_a_chosen_key_file_the_search_finds_the_text(cli, home, no_card):
    work_remotely(cli)
    assert holding(home) >= {
        "sessions",
        "messages",
        "message_index",
        "passages",
        "audit",
        "batch_tasks",
        "steps",
    }


def test_a_task_is_timed_and_can_be_undone_and_leaves_no_text(cli, home, unchosen, no_card):
    result = work_remotely(cli)
    assert len([line for line in result.stderr.splitlines() if all(r in line for r in REMEDIES)]) == 1
    assert holding(home) == set()
    assert json.loads(cli("sessions", "list", "--json").stdout) == []
    [row] = json.loads(cli("stats", "--json").stdout)
    assert (row["count"], row["failures"]) == (6, 1)
    assert b"mock" in readable(home)["spending"] and b"mock" in readable(home)["audit"]
    assert not Path("old.txt").exists()
    cli("undo")
    assert Path("old.txt").read_text() == "Kept for undo.\n"


def test_the_engine_saves_only_the_agents_prefix(cli, home, unchosen, standin):
    install(standin("hermes"))
    task, system = f"Say {MARKER}. " * 20, f"You are {MARKER}. " * 40
    runs = [cli("run", task, "--max-tokens", 2, "--max-steps", 1, "--json", expect=3) for _ in range(2)]
    assert [events(run, "step")[0]["cached_tokens"] > 0 for run in runs] == [False, True]
    before = {path.name for path in home.glob("cache/prompts/*")}
    assert sorted(name.partition("-")[0] for name in before if not name.startswith("costs")) == ["prefix"]
    with serve() as server:
        token = server.stdout.readline().removeprefix("Token: ").strip()
        messages = [{"role": "system", "content": system}, {"role": "user", "content": task}]
        with openai.OpenAI(base_url=server.url, api_key=token, max_retries=0) as client:
            client.chat.completions.create(model="toy", messages=messages, max_tokens=2)
    Path("own.toml").write_text(f'[[workloads]]\nsystem = "{system}"\nprompts = ["{task}"]\nmax_tokens = 2\n')
    cli("bench", "own.toml", "--runs", 1, "--cold-runs", 0, "--warmup", 0)
    assert {path.name for path in home.glob("cache/prompts/*")} == before
    assert holding(home) == set() and readable(home)["bench_samples"]


@pytest.mark.parametrize(
    "arguments",
    [
        ("run", "More", "--continue"),
        ("run", "More", "--session", "3f2a"),
        ("run", "--batch", "tasks.jsonl", "--continue", "--restart"),
        ("run", "--batch", "tasks.jsonl"),
        ("sessions", "show", "3f2a"),
    ],
)
def test_what_needs_stored_text_fails_at_once_with_both_remedies(unchosen, monkeypatch, arguments):
    Path("tasks.jsonl").write_text('"First"\n"Second"\n')
    engine = play(monkeypatch, ["One.", EngineError("It broke.")])
    command("run", "--batch", "tasks.jsonl", expect=1)
    error = command(*arguments, expect=1).stderr.splitlines()[-1]
    assert "Cannot " in error and all(remedy in error for remedy in REMEDIES)
    assert len(engine.requests) == 2


def test_an_api_key_is_refused(cli, home, unchosen):
    with serving() as server:
        result = cli("remote", "add", *server.arguments(), "--key-env", "KEY", env={"KEY": MARKER}, expect=1)
    assert all(remedy in result.stderr.splitlines()[-1] for remedy in REMEDIES)
    assert holding(home) == set()


def test_a_batch_continues_its_lines_and_runs_again_and_resumes_once_text_is_kept(unchosen, monkeypatch):
    Path("tasks.jsonl").write_text('"First"\n{"task": "Second", "continue": true}\n"Third"\n')
    engine = play(monkeypatch, [*"abcde", EngineError("It broke."), "f"])
    command("run", "--batch", "tasks.jsonl")
    assert "a" in [message.content for message in engine.requests[1].messages]
    command("run", "--batch", "tasks.jsonl", expect=1)
    command("vault", "protect", "--key-file")
    assert [done["answer"] for done in events(command("run", "--batch", "tasks.jsonl"))] == ["", "", "f"]
