"""The operations that are interrupted, and how a user would go on after each."""

import json
import random
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace

from tests.crashes.checks import files_in, read_models, require
from tests.crashes.scene import REPO
from tests.support.changes import lay_out
from tests.support.scripted import call


@dataclass(frozen=True)
class Command:
    arguments: tuple
    engine: bool = False
    """It uses the real engine."""
    script: tuple = ()
    """Turns that are played in the model's place, since a stand-in makes no useful call."""
    keys: tuple = ()
    codes: tuple = (0,)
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


LIST = Command(("sessions", "list", "--json"))
UNDO = Command(("undo",))
ROTATE = Command(("vault", "rotate"))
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
    call("edit_file", path="run.sh", old="echo one", new="echo two"),
)
EDIT = Command(("run", "Tidy up.", "--json"), script=(*_CALLS, "Tidied."))
_QUIT_AFTER = rb"Tidied|cut off|repeat|Cannot use|Errno|unexpectedly|cannot write|A fault"
_APP_KEYS = ((rb"escribe a task", b"Tidy up.\r"), (_QUIT_AFTER, b"\x11"))


def tool(name, **arguments):
    return Command(("tool", name, json.dumps(arguments)))


def set_the_scene(scene):
    """Keep each state that an operation starts from."""
    log = "".join(f"{number} {random.Random(number).random()}\n" for number in range(6000))
    texts = {"app.ini": "[server]\r\nport=80\r\n", "log.txt": log, "run.sh": "echo one\n"}
    lay_out(scene.work, texts | {"notes/a.txt": "moved\n", "notes/b.txt": "deleted\n" * 5000})
    (scene.work / "run.sh").chmod(0o755)
    scene.keep("new")
    scene.run(_importing(scene.small, "base"))
    # An undo that goes one task too far takes this one back.
    scene.run(tool("edit_file", path="app.ini", old="port=80", new="port=81"))
    scene.run(FIRST_RUN)
    scene.keep("used")
    shutil.rmtree(scene.folders.cache)
    scene.keep("uncached")
    scene.restore("used")
    scene.run(_importing(scene.large, "new"))
    scene.keep("two models")
    scene.restore("used")
    scene.run(EDIT)
    scene.keep("edited")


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
        "rotation": Operation(ROTATE, _rotate, weight=3),
        "first run": Operation(FIRST_RUN, _first_run, "new", focuses=("", "/user/", "vault.", "/models/")),
        "turn": Operation(TURN, _next_turn, weight=2),
        "turn in the app": Operation(replace(app, engine=True), _next_turn),
        "engine in a turn": Operation(TURN, _next_turn, victim="engine", focuses=("", "socket:")),
        "cache write": Operation(TURN, _refill, "uncached", "engine", ("/cache/",), weight=2),
        "edit": Operation(EDIT, _take_back, focuses=files, weight=3),
        "edit in the app": Operation(replace(app, script=EDIT.script), _take_back, focuses=files),
        "undo": Operation(UNDO, _finish_undo, "edited", focuses=files, weight=2),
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


def _rotate(round_):
    keys = round_.scene.folders.keys
    unfinished = (keys / round_.old_key).exists()
    round_.scene.run(ROTATE)
    require(not (keys / round_.old_key).exists(), "the old key outlives a rotation")
    require(read_models(round_.scene)["base"] == "ready", "the model is lost")
    return unfinished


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
