"""The operations that are interrupted, and how a user would go on after each."""

import json
import os
import random
import shutil
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, replace

from localagent.contracts.errors import StoreError
from localagent.store.database import Database
from rigs.crashes.checks import files_in, read_models, require
from rigs.crashes.processes import Fault
from rigs.crashes.scene import PASSPHRASE, REPO
from tests.support.changes import lay_out
from tests.support.scripted import call, reply


@dataclass(frozen=True)
class Command:
    arguments: tuple
    engine: bool = False
    """It uses the real engine."""
    embeds: bool = False
    """It uses the engine of embedding models."""
    script: tuple = ()
    """Turns that are played in the model's place, since a stand-in makes no useful call."""
    keys: tuple = ()
    codes: tuple = (0,)
    variables: tuple = ()
    piped: str = ""
    piped_file: str = ""
    main: Callable | None = None
    """Runs in place of the product."""


@dataclass(frozen=True)
class Operation:
    command: Command
    go_on: Callable
    """Takes the round, finishes or reverses the work, and returns whether it had been left unfinished."""
    start: str = "used"
    victim: str = "command"
    focuses: tuple = ("",)
    """A step is drawn from those that hold one of these, or the database's many would drown the rest."""
    weight: int = 1
    prepare: Callable = lambda scene: None
    """Runs before the command, for what a kept state cannot hold."""
    get_in: Callable = lambda round_: None
    """Runs before the checks, which open the vault."""


LIST = Command(("sessions", "list", "--json"))
UNDO = Command(("undo",))
REDO = Command(("redo",))
ROTATE = Command(("vault", "rotate"))
NEW_PASSPHRASE = "the second passphrase"
CHANGE = Command(("vault", "protect", "--passphrase"), piped=f"{NEW_PASSPHRASE}\n")
PULL = Command(("models", "pull", REPO, "--name", "new"), engine=True)
# A stand-in talks until it reaches the limit on tokens, which is status 3.
TURN = Command(("run", "Go on, please.", "--continue", "--json"), engine=True, codes=(0, 3))
FIRST_RUN = replace(TURN, arguments=("run", "Hello.", "--json", "--max-tokens", "4"))
_CALLS = (
    call("edit_file", path="app.ini", old="port=81", new="port=82"),
    call("append_file", path="log.txt", content="one more line\n"),
    call("write_file", path="new/deep/plan.txt", content="first\nsecond\n"),
    call("move_file", path="notes/a.txt", to="old/a.txt"),
    call("delete_file", path="notes/b.txt"),
    call("delete_file", path="large.bin"),
    call("edit_file", path="run.sh", old="echo one", new="echo two"),
)
EDIT = Command(("run", "Tidy up.", "--json"), script=(*_CALLS, "Tidied."))
_SET = (*_CALLS[:-1], call("copy_file", path="run.sh", to="new/run.sh"), _CALLS[-1])
CHANGE_SET = replace(EDIT, script=(reply(*_SET), "Tidied."))
_QUIT_AFTER = rb"Tidied|cut off|repeat|Cannot use|Errno|unexpectedly|cannot write|A fault"
_APP_KEYS = ((rb"escribe a task", b"Tidy up.\r"), (_QUIT_AFTER, b"\x11"))


def tool(name, **arguments):
    return Command(("tool", name, json.dumps(arguments)))


_LINE = (
    "echo more >> log.txt; rm large.bin notes/b.txt; mkdir -p new/deep; cp run.sh new/deep; "
    "mv notes/a.txt new; chmod 600 app.ini"
)
COMMAND = replace(tool("shell", command=_LINE), variables=(("LOCALAGENT_APPROVE", "all"),))
# With no bubblewrap it runs under Landlock, or else with no sandbox.
UNOVERLAID = replace(
    tool("shell", command=f"PATH=/usr/bin:/bin; {_LINE}"),
    variables=(*COMMAND.variables, ("PATH", "/nonexistent"), ("LOCALAGENT_UNSANDBOXED_SHELL", "true")),
)


def set_the_scene(scene):
    """Keep each state that an operation starts from."""
    log = "".join(f"{number} {random.Random(number).random()}\n" for number in range(6000))
    texts = {"app.ini": "[server]\r\nport=80\r\n", "log.txt": log, "run.sh": "echo one\n"}
    lay_out(scene.work, texts | {"notes/a.txt": "moved\n", "notes/b.txt": "deleted\n" * 5000})
    (scene.work / "large.bin").write_bytes(random.Random(0).randbytes(3 << 19))  # Its copy is a sealed file.
    (scene.work / "run.sh").chmod(0o755)
    scene.keep("new")
    scene.run(_importing(scene.small, "base"))
    # An undo that goes one task too far takes this one back.
    scene.run(tool("edit_file", path="app.ini", old="port=80", new="port=81"))
    scene.run(FIRST_RUN)
    scene.keep("used")
    scene.untidied = files_in(scene.work)
    shutil.rmtree(scene.folders.cache)
    scene.keep("uncached")
    scene.restore("used")
    scene.run(_importing(scene.large, "new"))
    scene.keep("two models")
    scene.restore("used")
    scene.run(EDIT)
    scene.keep("edited")
    scene.tidied = files_in(scene.work)
    scene.run(UNDO)
    scene.keep("undone")
    scene.restore("edited")
    scene.run(replace(CHANGE, piped=f"{PASSPHRASE}\n"))
    scene.keep("passphrase")


def operations(scene):
    importing, files = _importing(scene.large, "new"), ("", "/work/")
    exporting = Command(("models", "export", "new", scene.work / "copy.gguf"))
    removing = Command(("models", "remove", "new"))
    app = Command(("app", "--continue"), keys=_APP_KEYS)
    return {
        "download": Operation(PULL, _install, focuses=("/models/", ".blob", ""), weight=3),
        "import": Operation(importing, _install, focuses=("/models/", ".blob", ""), weight=3),
        "engine in a test load": Operation(importing, _install, victim="engine"),
        "export": Operation(exporting, _export, "two models"),
        "removal": Operation(removing, _remove, "two models"),
        "rotation": Operation(ROTATE, rotate_again, "edited", weight=3),
        "new passphrase": Operation(CHANGE, _change, "passphrase", weight=2, get_in=_try_both),
        "first run": Operation(FIRST_RUN, _first_run, "new", focuses=("", "/user/", "vault.", "/models/")),
        "turn": Operation(TURN, _next_turn, weight=2),
        "turn in the app": Operation(replace(app, engine=True), _next_turn),
        "engine in a turn": Operation(TURN, _next_turn, victim="engine", focuses=("", "socket:")),
        "cache write": Operation(TURN, _refill, "uncached", "engine", ("/cache/",), weight=2),
        "edit": Operation(EDIT, _take_back, focuses=files, weight=3),
        "change set": Operation(CHANGE_SET, _take_back, focuses=files, weight=3),
        "edit in the app": Operation(replace(app, script=EDIT.script), _take_back, focuses=files),
        "undo": Operation(UNDO, _finish_undo, "edited", focuses=files, weight=2),
        "undo, then redo": Operation(UNDO, _turn_back(REDO), "edited", focuses=files),
        "redo": Operation(REDO, _finish_redo, "undone", focuses=files, weight=2),
        "redo, then undo": Operation(REDO, _turn_back(UNDO), "undone", focuses=files),
        "command": Operation(COMMAND, _take_back, focuses=(*files, "/work/n"), weight=3),
        "command with no overlay": Operation(UNOVERLAID, _take_back, weight=2),
    }


def _importing(path, name):
    return Command(("models", "import", path, "--name", name), engine=True)


def _install(round_):
    if unfinished := read_models(round_.scene).get("new") != "ready":
        require(not round_.worked, "the model was announced, and is not ready")
        round_.scene.run(round_.operation.command)
    require(read_models(round_.scene) == {"base": "ready", "new": "ready"}, "the model is not installed")
    return unfinished


def _export(round_):
    if unfinished := not (round_.scene.work / "copy.gguf").exists():
        round_.scene.run(round_.operation.command)
    require(
        (round_.scene.work / "copy.gguf").read_bytes() == round_.scene.large.read_bytes(), "the copy differs"
    )
    return unfinished


def _remove(round_):
    if unfinished := "new" in read_models(round_.scene):
        round_.scene.run(round_.operation.command)
    require(read_models(round_.scene) == {"base": "ready"}, "the model is not removed")
    return unfinished


def rotate_again(round_):
    keys = round_.scene.folders.keys
    unfinished = (keys / round_.old_key).exists()
    round_.scene.run(ROTATE)
    require(not (keys / round_.old_key).exists(), "the old key outlives a rotation")
    _check_new_keys(round_)
    return unfinished


def _try_both(round_):
    opening = []
    for passphrase in (PASSPHRASE, NEW_PASSPHRASE):
        os.environ["LOCALAGENT_PASSPHRASE"] = passphrase
        opening += [passphrase] * (round_.scene.start(LIST).wait().code == 0)
    require(len(opening) == 1, f"{len(opening)} of the two passphrases open the vault")
    os.environ["LOCALAGENT_PASSPHRASE"] = opening[0]


def _change(round_):
    if unfinished := os.environ["LOCALAGENT_PASSPHRASE"] == PASSPHRASE:
        require(not round_.worked, "the new passphrase was announced, and does not open the vault")
        round_.scene.run(CHANGE)
        os.environ["LOCALAGENT_PASSPHRASE"] = NEW_PASSPHRASE
    _check_new_keys(round_)
    return unfinished


def _check_new_keys(round_):
    scene = round_.scene
    with suppress(StoreError), closing(Database(scene.folders.database, round_.old_history_key)):
        raise Fault("the old root key opens the history")
    require(read_models(scene)["base"] == "ready", "the model is lost")
    if "new" in files_in(scene.work):
        scene.run(UNDO)
        require(files_in(scene.work) == scene.untidied, "the undo copies are lost")
        scene.run(REDO)


def _first_run(round_):
    unfinished = not _answered(round_)
    round_.scene.run(FIRST_RUN)
    require(list(read_models(round_.scene).values()) == ["ready"], "there is not exactly one model")
    return unfinished


def _answered(round_):
    added = (ms[len(round_.sessions.get(session, ())) :] for session, ms in round_.scene.sessions().items())
    return any(message.role == "assistant" for messages in added for message in messages)


def _next_turn(round_):
    unfinished = not _answered(round_)
    round_.scene.run(replace(TURN, arguments=(*TURN.arguments, "--max-tokens", "4")))
    return unfinished


def _refill(round_):
    def kinds():
        return {path.name.partition("-")[0] for path in round_.scene.folders.cache.glob("prompts/*")}

    unfinished = not kinds() >= {"prefix", "session", "costs"}
    _next_turn(round_)
    require(kinds() >= {"prefix", "session"}, "the caches are not written again")
    return unfinished


def _take_back(round_):
    scene, (before, *_, after) = round_.scene, round_.states
    if (now := files_in(scene.work)) != before:
        scene.run(UNDO)
    require(files_in(scene.work) == before, "undo does not bring the workspace back")
    scene.run(tool("append_file", path="app.ini", content="host=a\n"))
    if any(messages[-1].calls or messages[-1].call_id for messages in scene.sessions().values() if messages):
        _next_turn(round_)  # The session may end in a call that has no result.
    return now != after


def _finish_undo(round_):
    """Whoever saw no outcome runs it again, and must not lose the task before by that."""
    scene, after = round_.scene, round_.states[-1]
    unfinished = files_in(scene.work) != after
    if unfinished or not any("Restored" in process.output for process in round_.commands):
        scene.run(UNDO)
    require(files_in(scene.work) == after, "undo, run again, does not end at the state before the task")
    return unfinished


def _finish_redo(round_):
    scene, (before, *_, after) = round_.scene, round_.states
    unfinished = files_in(scene.work) != after
    scene.run(replace(REDO, codes=(0,) if unfinished else (0, 1)))
    require(files_in(scene.work) == after, "redo, run again, does not end at the state after the task")
    scene.run(UNDO)
    require(files_in(scene.work) == before, "what was redone cannot be undone")
    return unfinished


def _turn_back(command):
    """The user changes their mind after the kill."""

    def go_on(round_):
        scene, (before, *_, after) = round_.scene, round_.states
        if (now := files_in(scene.work)) != before:
            scene.run(command)
        require(files_in(scene.work) == before, f"{command.arguments[0]} does not bring the workspace back")
        return now != after

    return go_on
