"""`doctor` on a damaged history, and `doctor --repair`, through the commands."""

import json
import shutil
from itertools import count

import pytest

from localagent.config.folders import find_folders
from localagent.config.settings import Settings
from localagent.contracts.errors import LocalAgentError
from localagent.contracts.messages import Message
from localagent.contracts.user import User
from localagent.doctor import engine
from localagent.doctor.examine import examine
from localagent.doctor.findings import can_run_tasks
from localagent.doctor.history import check_history, repair_history
from localagent.engine.builds.trial import Trial
from localagent.runtime import Runtime
from localagent.store.salvage.cipher import PAGE
from localagent.store.salvage.pages import log_path
from localagent.vault import holders
from tests.support.homes import PASSPHRASE, copy_home, expected, fixture_homes, localagent


def remember(runtime, text):
    session = runtime.store.create_session("/work", text).id
    runtime.store.append(session, Message("user", text))


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


@pytest.fixture
def path(monkeypatch):
    monkeypatch.setenv("LOCALAGENT_PASSPHRASE", PASSPHRASE)
    with Runtime(Settings()) as runtime:
        remember(runtime, "Feed the quokka")
    return find_folders().database


def test_a_flipped_bit_is_found_and_repaired_and_a_backup_then_works(path, home, tmp_path):
    localagent("vault", "backup", tmp_path / "backup")
    assert "not damaged" in localagent("doctor", "--repair").out
    flip(path, PAGE + 2000)
    damaged = path.read_bytes()
    [found] = check_history(find_folders())
    assert found.status == "failed" and "doctor --repair" in found.remedy and path.read_bytes() == damaged
    said = localagent("doctor", "--repair").out
    assert "1 of its" in said and "No row was lost." in said and "damaged-history-1" in said
    assert (path.parent / "damaged-history-1/history.db").read_bytes() == damaged
    assert [row["title"] for row in localagent("sessions", "list", "--json").json] == ["Feed the quokka"]
    assert not any(b"quokka" in file.read_bytes() for file in home.rglob("*") if file.is_file())
    localagent("vault", "backup", tmp_path / "backup", "--force")
    assert check_history(find_folders())[0].status == "warning"


@pytest.mark.parametrize("harm", ["emptied", "log"])
def test_no_other_check_erases_the_signs_of_damage(path, tmp_path, monkeypatch, harm):
    monkeypatch.setattr(engine, "try_build", lambda *_: Trial("works"))
    monkeypatch.setattr(engine, "try_module", lambda *_: (Trial("works"), ""))
    with Runtime(Settings()) as runtime:
        remember(runtime, "Only in the log")
        files = {file: file.read_bytes() for file in (path, log_path(path))}
    for file, data in files.items():
        file.write_bytes(data if harm == "log" else b"")
    if harm == "log":
        flip(log_path(path), 1000)
    findings = list(examine())
    assert not can_run_tasks(findings) and [one.check for one in findings if one.status == "failed"] == [
        "history"
    ]
    repair = json.loads(localagent("doctor", "--repair", "--json").out)["repair"]
    saved = {table["name"]: table["saved"] for table in repair["tables"]}
    assert (
        saved["sessions"] == len(localagent("sessions", "list", "--json").json) == (2 if harm == "log" else 0)
    )


@pytest.mark.parametrize("step", range(4))
@pytest.mark.parametrize("harmed", ["file", "log"])
def test_a_repair_that_is_cut_short_keeps_what_only_the_log_holds(path, monkeypatch, harmed, step):
    with Runtime(Settings()) as runtime:
        remember(runtime, "Only in the log")
        files = {file: file.read_bytes() for file in (path, log_path(path))}
    for file, data in files.items():
        file.write_bytes(data)
    flip(*((log_path(path), 1000) if harmed == "log" else (path, len(files[path]) - 1000)))
    steps = count()

    def until_killed(change):
        if next(steps) == step:
            raise KeyboardInterrupt
        change()

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("localagent.doctor.history.patiently", until_killed)
        repair_history(find_folders(), User())
    repair_history(find_folders(), User())
    titles = [row["title"] for row in localagent("sessions", "list", "--json").json]
    assert sorted(titles) == ["Feed the quokka", "Only in the log"]


@pytest.mark.parametrize("name", fixture_homes())
def test_an_older_history_is_saved_without_its_first_page(name, home, monkeypatch):
    copy_home(name, home)
    monkeypatch.setenv("LOCALAGENT_PASSPHRASE", PASSPHRASE)
    with find_folders().database.open("r+b") as file:
        file.write(bytes(PAGE))
    assert not any(table.lost or table.uncertain for table in repair_history(find_folders(), User()).tables)
    listed = localagent("sessions", "list", "--json").json
    assert [row["id"] for row in listed] == [row["id"] for row in expected(name)["listings"]["sessions list"]]


def test_a_repair_is_refused_while_the_vault_is_in_use(path, monkeypatch):
    monkeypatch.setattr(holders, "WAIT_SECONDS", 0)
    flip(path, PAGE)
    with Runtime(Settings()) as runtime:
        assert runtime.vault.keeps_text
        assert "another localagent" in localagent("doctor", "--repair", expect=1).err
    assert not list(path.parent.glob("damaged-*"))


def test_a_repair_that_fails_leaves_the_history_as_it_was(path, monkeypatch):
    flip(path, PAGE)
    before = path.read_bytes()

    def refuse(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.link", refuse)
    monkeypatch.setattr(shutil, "copy", refuse)
    with pytest.raises(LocalAgentError, match="free space"):
        repair_history(find_folders(), User())
    assert path.read_bytes() == before and not list(path.parent.glob(".localagent-*"))
