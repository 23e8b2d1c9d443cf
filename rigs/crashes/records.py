"""Operations on notes, settings, endpoints, default models and baselines, and on a vault with them all."""

import json
import shutil
from dataclasses import replace

from localagent.runtime import Runtime
from localagent.tools.mcp.logins import LoginTable
from rigs.crashes.checks import read_models, require
from rigs.crashes.operations import ROTATE, Command, Operation, rotate_again
from rigs.crashes.stores import read_stores
from tests.support.scripted import call

_NOTE = "Invoices from the bakery are paid on the third Friday."
_PROPOSAL = Command(("run", f"Remember this: {_NOTE}"), script=(call("remember", text=_NOTE), "Noted."))
_BENCH = ("bench", "--cold-runs", "0", "--warmup", "0", "../drive/bench.toml", "--runs")


def stock(scene):
    """Keep `stocked`, with something in each store, and the states around its backup."""
    if scene.has("stocked"):
        return
    scene.restore("two models")
    scene.drive.mkdir()
    (scene.drive / "bench.toml").write_text('[[workloads]]\nprompts = ["Hello."]\nmax_tokens = 2\n')
    scene.folders.settings_file.write_text("# Mine.\nthink_budget = 512  # Enough.\nweb = false\n")
    endpoints = [
        {"name": name, "kind": "self-hosted", "model": "second", "base_url": f"{scene.hub_url}/v1"}
        for name in ("office", "spare", "third")
    ]
    (scene.drive / "endpoints.json").write_text(json.dumps({"version": 1, "endpoints": endpoints}))
    for command in (
        Command((*_BENCH, "1", "--name", "main"), engine=True),
        Command((*_BENCH, "2"), engine=True),
        _words("models use new"),
        _PROPOSAL,
        _words("memory add Dates are written day first.", 2),
        _words("jobs add tidy Tidy. --no-timer --cron", more=["0 9 * * *"]),
        _words(f"remote add office --model first --kind self-hosted --base-url {scene.hub_url}/v1"),
    ):
        scene.run(command)
    with Runtime() as runtime:
        LoginTable(runtime.database).swap(scene.hub_url, "account", None, '{"access_token": "a token"}')
    key = scene.run(_words("vault recovery-key")).output
    (scene.drive / "key").write_text(next(word for word in key.split() if word.count("-") > 4))
    scene.keep("stocked")
    scene.run(_words("vault backup ../drive/backup"))
    scene.keep("backed up")
    for folder in (scene.folders.data, scene.folders.keys):
        shutil.rmtree(folder)
    scene.keep("moved")


def operations(scene):
    def atomic(command, go_on=_repeat, **options):
        return Operation(command, go_on, "stocked", **options)

    saving = _words("vault backup --force", more=[scene.drive / "backup"])
    return {
        "new note": atomic(_words("memory add Sums are in euros.", 2)),
        "proposed note": atomic(replace(_PROPOSAL, script=(call("remember", text="Use euros."), "Noted."))),
        "forgetting": atomic(_words("memory forget 1"), _forget, weight=2),
        "setting": atomic(_words("config set think_budget 2048")),
        "default model": atomic(_words("models use base"), focuses=("", "/models")),
        "rollback": atomic(_words("models rollback"), focuses=("", "/models")),
        "endpoints": atomic(_words("remote import ../drive/endpoints.json")),
        "baseline": atomic(Command((*_BENCH, "3", "--name", "main"), engine=True), focuses=("history",)),
        "renaming a baseline": atomic(_words("bench --show last --name main")),
        "rotation of all stores": atomic(ROTATE, rotate_again),
        "backup": Operation(saving, _back_up, "backed up", focuses=("", "/drive")),
        "restore": Operation(_RESTORE, _restored, "moved", weight=2, get_in=_restore),
    }


def _words(line, most=-1, more=()):
    return Command((*line.split(" ", most), *more))


_RESTORE = replace(_words("vault restore ../drive/backup --key-file"), piped_file="../drive/key")


def _repeat(round_):
    """Each store is old or new, as every round checks. What is still old is done again."""
    if unfinished := read_stores() != round_.stores[-1]:
        require(not round_.worked, "the change was announced, and is not stored")
        round_.scene.run(round_.operation.command)
        require(read_stores() == round_.stores[-1], "the command, run again, does not make its change")
    return unfinished


def _forget(round_):
    unfinished = _repeat(round_)
    with Runtime() as runtime:
        for table, column in (("messages", "body"), ("message_index", "text"), ("sessions", "title")):
            sql = f"SELECT 1 FROM {table} WHERE {column} LIKE '%bakery%'"
            require(not runtime.database.query(sql), f"a forgotten note remains in {table}")
    return unfinished


def _back_up(round_):
    """The file is the earlier backup or the new one."""
    round_.scene.run(replace(_RESTORE, arguments=(*_RESTORE.arguments[:3], "--check")))
    return not round_.worked


def _restore(round_):
    round_.outcome.unfinished = round_.scene.start(_RESTORE).wait().code == 0


def _restored(round_):
    require(read_stores() == round_.stores[-1], "a store is not restored")
    require(read_models(round_.scene) == {"base": "ready", "new": "ready"}, "a model is not restored")
    require(round_.scene.sessions() == round_.later_sessions, "the sessions are not restored")
    return round_.outcome.unfinished
