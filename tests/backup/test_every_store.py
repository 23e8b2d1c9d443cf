"""What becomes of each table and file in a rotation, a backup and a reset. A new one must be listed here."""

import re
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

import localagent as product
from localagent.config.folders import find_folders
from localagent.keys import protecting
from localagent.models.lineage import Lineage
from localagent.remote.records import EndpointTable, clear_failures
from localagent.runtime import Runtime
from localagent.vault.blob import seal
from localagent.vault.unlock_methods import UnlockMethods
from tests.support.homes import PASSPHRASE, localagent, opened_home
from tests.support.jobs import Office
from tests.support.keyring_people import Person
from tests.support.scripted import call

_names = str.split
TRAVELS = _names("""
    sessions messages message_index steps step_days routes session_privacy touched_paths audit spending
    endpoints mcp_logins batches batch_tasks bench_runs bench_samples notes session_notes private_paths
    private_contents jobs job_runs job_changes model_switches model_scores told_once
""")
STAYS = _names("""
    rules indexed_workspaces documents passages passage_words vector_spaces vectors vector_signs ocr_texts
    undo_tasks undo_changes undo_commands undo_unsettled undo_held undo_copies undo_files undo_litter
    undo_total
""")
"""Permissions, and what describes this machine's files. The index and the caches are made again on use."""
ROWS = """
    INSERT INTO mcp_logins VALUES ('https://a.example', 'account', '{"access_token": "token"}');
    INSERT INTO private_paths VALUES (x'2f61'); INSERT INTO private_contents VALUES (1, 'digest');
    INSERT INTO model_scores VALUES (1, 'conditions', x'7b7d'); INSERT INTO told_once VALUES ('a notice');
    INSERT INTO vector_spaces VALUES (x'2f61', '1 digest', 'model', x'00', x'00', 0.5);
    INSERT INTO vectors VALUES (1, x'00'); INSERT INTO vector_signs VALUES (1, x'00');
    INSERT INTO ocr_texts VALUES (1, x'2f61', '', 1, '', x'00', 'Total', 0);
    INSERT INTO ocr_texts VALUES (2, x'2f61', '', 0, '', x'01', '{}', 0);
    INSERT INTO undo_commands SELECT 1, id, 0 FROM undo_tasks LIMIT 1; INSERT INTO undo_unsettled VALUES (1);
    INSERT INTO undo_copies VALUES ('large', x''); INSERT INTO undo_files VALUES ('large', 'copy', x'00', 1);
    INSERT INTO undo_held VALUES (1, x'61', 0, '{}', 'large'); INSERT INTO undo_litter VALUES ('litter');
"""
OWN = ["settings.toml", "mcp.json", "app.json", "skills"]
"""The user's: they travel, and outlast a reset."""
VAULT = ["vault.json", "history.db", "models", "inventory-1", "has-endpoints"]
CACHES = ["prompts", "tables"]
UNDO = ["copies"]
NEITHER = _names("""
    cache builds timers engine live staging jobs batches .rotating changes.lock vault-open.lock
""")
"""They hold nothing of the user's, or nothing that outlasts a command."""


def rows():
    """Those of each table. A mere total of 0 counts as none."""
    with Runtime() as runtime:
        query = runtime.database.query
        names = query("SELECT name FROM pragma_table_list WHERE type IN ('table', 'virtual')")
        tables = [name for (name,) in names if not name.startswith("sqlite_")]
        return {name: [row for row in query(f"SELECT * FROM {name}") if row != (0,)] for name in tables}


def present(names):
    folders = find_folders()
    paths = [folder / name for name in names for folder in (folders.config, folders.data, folders.cache)]
    held = (path for path in paths if path.is_file() or {*path.glob("*")} - {*path.glob("set-aside-*")})
    return sorted({path.name for path in held})


@pytest.fixture
def filled(home, tmp_path, monkeypatch, install):
    """The latest fixture's home with something in every store. Returns its recovery key."""
    key, folders = opened_home(home), find_folders()
    install("second")
    for words in ("models use second", "config set think_budget 77", "bench --show last --name main"):
        localagent(*words.split())
    with Runtime() as runtime:
        (work := tmp_path / "work").mkdir()
        (office := Office(runtime, work, monkeypatch)).add()
        office.run(call("write_file", path="plan.txt", content="Held back.\n"), "Done.")
        learnt = {"quirks": ("no-temperature",), "weight": 3, "withdrawn": "failure_rate<5%"}
        EndpointTable(runtime.database).update(
            "office", lambda old: replace(clear_failures(old), **learnt).without_consent()
        )
        model = runtime.library.get("second")
        model.slot.write(replace(model.record, lineage=Lineage("https://a.example", "desk", "3")))
        runtime.database.query(ROWS)
        for folder in (folders.table_caches, folders.data / "copies"):
            folder.mkdir(exist_ok=True)
            (folder / "a").write_bytes(seal(runtime.vault.key("tables"), b"text"))
    folders.jobs_locked.touch()
    return key


def test_every_file_that_the_product_names_is_listed():
    source = "".join(path.read_text("utf-8") for path in Path(product.__file__).parent.rglob("*.py"))
    named = re.findall(r'(?:\bdata|\.config|\.cache|\.keys) / "([^"]+)"', source)
    assert set(named) == {*OWN, *VAULT, *CACHES, *UNDO, *NEITHER}


def test_every_store_outlasts_a_rotation_and_then_travels_or_stays(filled, home, tmp_path):
    before, model = rows(), localagent("models", "show", "second", "--json").json
    assert sorted(before) == sorted(TRAVELS + STAYS)
    assert [name for name, found in before.items() if not found] == []
    assert present(everything := OWN + VAULT + CACHES + UNDO) == sorted(everything)

    protecting.rotate(UnlockMethods(find_folders(), Person(PASSPHRASE)))
    assert rows() == before
    assert present(everything) == sorted(OWN + VAULT + UNDO)

    localagent("vault", "backup", file := tmp_path / "backup")
    settings = find_folders().settings_file.read_bytes()
    shutil.rmtree(home)
    localagent("vault", "restore", file, input=filled)
    assert rows() == before | {name: [] for name in STAYS}
    assert present(everything) == sorted(OWN + VAULT)
    assert find_folders().settings_file.read_bytes() == settings
    assert localagent("models", "show", "second", "--json").json == model and model["lineage"]
    assert [run["name"] for run in localagent("bench", "--list", "--json").json] == ["main"]
    assert "tiny" in localagent("models", "rollback").out
    localagent("jobs", "review", "job", "--accept")
    assert (tmp_path / "work" / "plan.txt").read_text() == "Held back.\n"


def test_a_reset_leaves_only_the_users_own_files(filled):
    localagent("vault", "reset", "--yes")
    assert present(OWN + VAULT + CACHES + UNDO) == sorted(OWN)
    assert not find_folders().jobs_locked.exists()
    assert [name for name, found in rows().items() if found] == []
