import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from localagent.cli import main
from localagent.cli.terminal import TerminalUser
from localagent.runtime import Runtime
from tests.support.hub import hub
from tests.support.hub_models import (
    add_to_ollama,
    checkpoint_files,
    gemma_files,
    gguf_files,
    toy_gguf,
    toy_head,
    write_files,
)

__all__ = ["hub"]

WHOLE = toy_gguf()
HOSTILE = "a\x1b]0;toy\x07b\x1b[2Jc\x9b1Ad\re\u202ef"


@pytest.fixture
def models(hub, monkeypatch, capsys):
    """Runs `localagent models` in this process, with a test load that always passes."""
    monkeypatch.setattr(Runtime, "check_model", lambda self, model: None)

    def run(*arguments, expect=0):
        monkeypatch.setattr(sys, "argv", ["localagent", "models", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        assert ended.value.code == expect, out + err
        return SimpleNamespace(out=out, err=err, json=lambda: json.loads(out))

    return run


def listed(models):
    return [(row["name"], row["state"], row["default"]) for row in models("list", "--json").json()]


def test_listing_nothing_makes_no_vault(models, home):
    assert listed(models) == models("verify", "--json").json() == models("find", "--json").json() == []
    assert "models catalog" in models("list").err
    assert not home.exists()


def test_a_head_is_imported_with_its_folder_or_by_a_flag_and_shown(models, tmp_path):
    head = toy_head()
    write_files(tmp_path / "both", gemma_files() | {"mtp-toy.gguf": head})
    write_files(tmp_path / "apart", {"one.gguf": gemma_files()["toy.gguf"], "two.gguf": WHOLE})
    models("import", tmp_path / "both")
    flag = "--head", tmp_path / "both" / "mtp-toy.gguf"
    assert "--head fits one model" in models("import", tmp_path / "apart", *flag, expect=2).err
    models("import", tmp_path / "apart" / "one.gguf", *flag)
    models("import", tmp_path / "apart" / "two.gguf")
    rows = models("list", "--json").json()
    assert [(row["name"], len(row["files"]), row["head"] and row["head"]["bytes"]) for row in rows] == [
        ("toy", 1, len(head)),
        ("one", 1, len(head)),
        ("two", 1, None),
    ]
    assert rows[0]["head"]["sha256"] in models("show", "toy").out


def test_a_model_goes_from_import_to_removal(models, tmp_path):
    write_files(tmp_path, {"one.gguf": WHOLE} | gguf_files(per_shard=2))
    assert models("import", tmp_path / "one.gguf").out == "one is installed, and is the default model.\n"
    assert "models use two" in models("import", tmp_path / "toy-00002-of-00003.gguf", "--name", "two").out
    models("use", "two")
    assert listed(models) == [("one", "ready", False), ("two", "ready", True)]
    assert models("verify").out == "one: ok\ntwo: ok\n"
    assert models("export", "one", f"{tmp_path}/new/").out == f"{tmp_path / 'new' / 'one.gguf'}\n"
    assert (tmp_path / "new" / "one.gguf").read_bytes() == WHOLE
    assert "--force" in models("export", "one", tmp_path / "one.gguf", expect=1).err
    assert models("remove", "two").out == "Removed two.\nThe default model is now one.\n"
    assert listed(models) == [("one", "ready", True)]


def test_partial_and_broken_entries_are_shown_and_removed(models, hub, home):
    hub.publish("acme/toy", {"toy.gguf": WHOLE})
    hub.cut_at = 0.4
    models("pull", "acme/toy", expect=1)
    write_files(home / "models", {"0badf00d.model/0.blob": b"junk"})
    assert listed(models) == [("0badf00d", "broken", False), ("toy", "partial", False)]
    assert [row["ok"] for row in models("verify", "--json", expect=1).json()] == [False, False]
    for name in ("toy", "0badf00d"):
        assert name in models("list").out
        models("remove", name)
    assert listed(models) == []


def test_a_folder_gives_its_models_and_names_the_rest(models, tmp_path):
    write_files(tmp_path, {"a.gguf": WHOLE, "b.gguf": WHOLE, "mmproj.gguf": toy_gguf(architecture="clip")})
    assert "several: a, b" in models("import", tmp_path, "--name", "x", expect=2).err
    assert "Skipped: mmproj.gguf is a vision projector" in models("import", tmp_path).err
    assert listed(models) == [("a", "ready", True), ("b", "ready", False)]


def test_an_import_with_no_path_offers_what_other_programs_hold(models, monkeypatch):
    assert "hold no model" in models("import", expect=2).err
    for tag in ("1b", "4b"):
        add_to_ollama(Path.home() / ".ollama/models", "toy", tag, WHOLE)
    assert [(row["name"], row["store"]) for row in models("find", "--json").json()] == [
        ("toy:1b", "Ollama"),
        ("toy:4b", "Ollama"),
    ]
    assert "toy:1b, toy:4b" in models("import", expect=2).err
    models("import", "toy:1b", "--name", "first")
    monkeypatch.setattr(TerminalUser, "present", True)
    monkeypatch.setattr(TerminalUser, "confirm", lambda self, question: "toy:4b" in question)
    models("import")
    assert [name for name, _, _ in listed(models)] == ["first", "toy:4b"]


def test_the_catalog_marks_one_model_as_the_best(models):
    (best,) = [row["name"] for row in models("catalog", "--json").json() if row["best"]]
    assert [line.split()[0] for line in models("catalog").out.splitlines() if " best " in line] == [best]


def test_text_from_a_gguf_or_a_hub_cannot_control_the_terminal(models, hub, tmp_path):
    hub.publish("acme/toy", {f"{HOSTILE}.gguf": toy_gguf(keys={"general.name": HOSTILE})})
    hub.publish("acme/two", {f"{HOSTILE}-1.gguf": WHOLE, f"{HOSTILE}-2.gguf": WHOLE})
    config = json.dumps({"model_type": HOSTILE}).encode()
    write_files(tmp_path, {"odd.gguf": toy_gguf(architecture=HOSTILE)})
    write_files(Path.home() / ".lmstudio/models/a/b", checkpoint_files() | {"config.json": config})
    results = [
        models("pull", "acme/toy"),
        models("pull", "acme/two", expect=1),
        models("import", tmp_path / "odd.gguf", expect=1),
        *(models(command, *flags) for command in ("list", "find") for flags in ((), ("--json",))),
    ]
    for result in results:
        assert "]0;toy" in result.out + result.err
        assert not set("\x1b\x07\x9b\r\u202e") & set(result.out + result.err)


def test_the_real_engine_accepts_a_pulled_model_and_refuses_a_hollow_one(cli, hub, tmp_path):
    hub.publish("acme/toy", checkpoint_files())
    assert cli("models", "pull", "acme/toy").stdout == "toy is installed, and is the default model.\n"
    cli("models", "import", write_files(tmp_path, {"hollow.gguf": WHOLE}), expect=1)
    assert [row["name"] for row in json.loads(cli("models", "list", "--json").stdout)] == ["toy"]
