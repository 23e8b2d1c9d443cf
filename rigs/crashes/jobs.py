"""Operations on jobs and batches, whose work must be done exactly once."""

import json
from dataclasses import replace

from localagent.jobs.records import JobTable
from localagent.runtime import Runtime
from rigs.crashes import records
from rigs.crashes.checks import files_in, require
from rigs.crashes.operations import EDIT, UNDO, Command, Operation

_TASKS = ("One.", "Two.", "Three.")
_TOOLS = dict.fromkeys(call.name for call in EDIT.script[:-1])
_TICK = Command(("jobs", "tick"), engine=True, variables=(("LOCALAGENT_MAX_TOKENS", "4"),))
_BATCH = Command(("run", "--batch", "../drive/batch.jsonl", "--json"), script=("Done.",) * len(_TASKS))


def _jobs(*words):
    return Command(("jobs", *words))


def _add(name, *options):
    return _jobs("add", name, "Tidy up.", "--no-timer", *options)


def _run(name):
    return replace(_jobs("run", name), script=EDIT.script)


def _accept(name):
    return _jobs("review", name, "--accept")


def stock(scene):
    records.stock(scene)
    scene.restore("stocked")
    (scene.drive / "batch.jsonl").write_text("".join(f"{json.dumps(task)}\n" for task in _TASKS))
    scene.run(_add("ruled", "--cron", "0 9 * * *", *(f"--allow={tool}=**" for tool in _TOOLS)))
    scene.keep("jobs")
    scene.run(_run("tidy"))
    scene.keep("waiting")
    scene.restore("stocked")
    scene.run(_jobs("remove", "tidy"))  # Or it would be due, were the harness to run at nine.
    scene.run(_add("watcher", "--watch", "notes"))
    for name in ("c", "d"):
        (scene.work / f"notes/{name}.txt").write_text(f"The letter {name}.\n")
    scene.run(_jobs("tick"))
    with Runtime() as runtime:
        state = (table := JobTable(runtime)).state(job := table.job("watcher"))
        state.watched.arriving = dict.fromkeys(state.watched.arriving, 0.0)  # They have long been quiet.
        table.save_state(job, state)
    scene.keep("arrived")


def operations():
    files = ("", "/work/")
    return {
        "new job": Operation(_add("second", "--cron", "0 9 * * *"), _added, "jobs"),
        "job": Operation(_run("tidy"), _made_once, "jobs", weight=2),
        "job with rules": Operation(_run("ruled"), _made_once, "jobs", focuses=files, weight=2),
        "accepting": Operation(_accept("tidy"), _made_once, "waiting", focuses=files, weight=2),
        "removing a job": Operation(_jobs("remove", "tidy"), _removed, "waiting"),
        "watched folder": Operation(_TICK, _taken_once, "arrived", focuses=("history",)),
        "batch": Operation(_BATCH, _answered_once, "jobs"),
    }


def _read(name):
    """The job's runs, and the changes that wait. None if there is no such job."""
    with Runtime() as runtime:
        table = JobTable(runtime)
        return next(((table.runs(job), table.waiting(job)) for job in table.jobs() if job.name == name), None)


def _added(round_):
    if unfinished := not _read("second"):
        require(not round_.worked, "the job was announced, and is not stored")
        round_.scene.run(round_.operation.command)
    require(_read("second") == ([], None), "the job is not added")
    return unfinished


def _made_once(round_):
    """The user goes by `jobs review`. One line is appended, so a change that is made twice shows."""
    scene, name, before = round_.scene, round_.operation.command.arguments[2], round_.states[0]
    if unfinished := not _read(name)[0]:
        require(not round_.worked, "the run was announced, and is not stored")
        require(files_in(scene.work) == before, "a run that left no record has changed files")
        scene.run(_run(name))
    if waiting := _read(name)[1]:
        scene.run(_accept(name))
    [run], left = _read(name)
    require(not left and run.fate in ("accepted", "applied"), f"the run ends as {run.fate!r}")
    require(files_in(scene.work) == scene.tidied, "the changes are not made exactly once")
    scene.run(UNDO)
    require(files_in(scene.work) == before, "one undo does not take the changes back")
    return unfinished or bool(waiting and round_.states[-1] != before)


def _removed(round_):
    if unfinished := bool(_read("tidy")):
        round_.scene.run(_jobs("review", "tidy"))
        round_.scene.run(round_.operation.command)
    require(not _read("tidy"), "the job is not removed")
    require(round_.scene.sessions() == round_.later_sessions, "the job's session outlives it")
    return unfinished


def _taken_once(round_):
    unfinished = len(_read("watcher")[0]) < 2
    round_.scene.run(_TICK)
    taken = sorted(run.file for run in _read("watcher")[0] if run.done.status != "error")
    require(taken == ["notes/c.txt", "notes/d.txt"], f"the files that were taken are {taken}")
    return unfinished


def _answered_once(round_):
    """An answer that was stored and never shown may be asked for again, in the same session."""
    scene, lines = round_.scene, round_.commands[0].output.splitlines(keepends=True)
    shown = {json.loads(line)["session"] for line in lines if '"done"' in line and line.endswith("}\n")}
    with Runtime() as runtime:
        unfinished = not runtime.database.query("SELECT 1 FROM batches, batch_tasks WHERE NOT unfinished")
    if unfinished:
        scene.run(_BATCH)
    new = {session: ms for session, ms in scene.sessions().items() if session not in round_.sessions}
    answered = sorted(
        messages[0].text for messages in new.values() if messages and messages[-1].text == "Done."
    )
    require(answered == sorted(_TASKS), f"the tasks that were answered are {answered}")
    require(all(len(new[session]) == 2 for session in shown), "a task whose answer was shown runs again")
    return unfinished
