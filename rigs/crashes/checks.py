"""What must hold after every round, whatever its operation and its fault."""

import hashlib
import json
import os
import re
import stat
from pathlib import Path

from localagent.contracts.errors import LocalAgentError
from localagent.models.ranges import read_all
from localagent.runtime import Runtime
from localagent.vault.blob import BlobReader
from localagent.vault.record import read_record
from rigs.crashes.processes import Fault
from rigs.crashes.stores import read_stores

# Anything else counts as a staging file, so a new kind is caught whatever it is called.
_LASTING = re.compile(
    r"""home(/(vault\.json|history\.db(-wal|-shm|-journal)?|[-\w]+\.lock|staging|cache(/prompts)?|engine|models))?
    |home/inventory-1(/history|/[0-9a-f]+\.model(\.removed)?)?
    |home/copies(/[0-9a-f]{32})?|home/live(/[-\w.]+)?
    |home/engine(/embedding)?(/(address\.json|builds\.json|engine\.log|lock))?
    |home/(settings\.toml|\.config\.lock|has-endpoints|(jobs|batches)(/\w+\.lock)?|cache/tables(/[0-9a-f]+\.table-1)?)
    |home/mcp\.json|home/damaged-history-\d+(/history\.db(-wal)?)?
    |drive(/(backup|key|bench\.toml|endpoints\.json|batch\.jsonl))?
    |home/cache/prompts/[a-z]+-[-0-9a-f]+
    |home/models/(default|\.[0-9a-f]+\.lock|[0-9a-f]+\.model(/record|/\d+\.blob)?)
    |tmp|work|user(/\.config(/localagent-keys(/[0-9a-f]+\.key)?)?)?""",
    re.VERBOSE,
)
_UNCLEAR = re.compile(r"Traceback|A fault in|The engine failed with|its exit code was")


def require(condition, problem):
    if not condition:
        raise Fault(problem)


def files_in(folder):
    """Each file's mode and SHA-256, and each folder."""
    return {
        path.relative_to(folder).as_posix(): "folder"
        if path.is_dir()
        else (stat.S_IMODE(path.stat().st_mode), hashlib.sha256(path.read_bytes()).hexdigest())
        for path in folder.rglob("*")
        if not path.is_char_device()  # A command's layer marks what is removed with those.
    }


def staging_files(scene, states):
    """`states` are what the workspace may hold."""
    known = {f"work/{name}" for state in states for name in state}
    names = (path.relative_to(scene.root).as_posix() for path in scene.root.rglob("*"))
    return sorted(name for name in names if name not in known and not _LASTING.fullmatch(name))


def spare_keys(scene):
    record = read_record(scene.folders.data)
    used = {way.id for way in record.ways} if record else set()
    return {path.stem for path in scene.folders.keys.glob("*.key")} - used


def check_files(scene, states):
    """Each file is as in one of `states`, and a file that they all hold under some name is not gone."""
    now = files_in(scene.work)
    for name in {name for state in states for name in state}:
        require(now.get(name) in [state.get(name) for state in states], f"{name} is neither old nor new")
    lasting = set.intersection(*(set(state.values()) for state in states))
    require(lasting <= set(now.values()), "a file that was only moved is gone")


def check_ending(process, codes):
    """It worked, or it said why not and what to do."""
    if process.killed:
        return
    said = process.output
    require(not _UNCLEAR.search(said), f"its error is not a clear one: {said[-900:]}")
    if process.code not in codes:
        clear = process.code == 1 and re.search(r"Error: |\"error\": \"\w", said)
        require(clear, f"it ended with status {process.code} and no error: {said[-600:]}")


def read_models(scene):
    """The state of each model by name. Those that are ready are decrypted and held against their source."""
    with Runtime() as runtime:
        entries = runtime.library.entries()
    for entry in entries:
        require(entry.state != "broken", f"a model is broken: {entry.problem}")
        if entry.state == "ready":
            [file] = entry.installed().sealed.files
            source = {"base": scene.small, "meaning": scene.encoder}.get(entry.name, scene.large)
            require(_digest(file.path, file.key) == scene.digests[source], f"the model {entry.name} differs")
    require(len({entry.name for entry in entries}) == len(entries), "a model is installed twice")
    return {entry.name: entry.state for entry in entries}


def check_caches(scene):
    """The product takes a damaged cache for a miss, which would hide one."""
    with Runtime() as runtime:
        for kind in ("prompts", "tables"):
            for path in scene.folders.cache.glob(f"{kind}/*"):
                _digest(path, runtime.vault.key(kind))


def check_stores(states):
    """Each is as in one of `states`."""
    for kind, now in read_stores().items():
        require(now in [state[kind] for state in states], f"the {kind} are neither old nor new: {now}")


def check_history(scene, before, after, outputs):
    """Earlier sessions are all there, and so is each result and answer that a command has printed.

    A session that the operation is meant to erase from may instead be as it is in `after`.
    """
    with Runtime() as runtime:
        query = runtime.database.query
        require(query("PRAGMA integrity_check") == [("ok",)], "the history is damaged")
        require(not query("PRAGMA foreign_key_check"), "the history has rows without an owner")
        counts = [query(f"SELECT count(*) FROM {table}") for table in ("messages", "message_index")]
        require(counts[0] == counts[1], "the search index and the messages differ")
    now = scene.sessions()
    for session, messages in before.items():
        whole = now.get(session, [])[: len(messages)] == messages
        erased = after and now.get(session) == after.get(session)
        require(whole or erased, "a session has lost messages")
    added = [m.content for session, messages in now.items() for m in messages[len(before.get(session, ())) :]]
    for line in (line for output in outputs for line in output.splitlines(keepends=True)):
        event = json.loads(line) if line.startswith('{"type"') and line.endswith("}\n") else {}
        if event.get("type") == "tool_result":
            require(event["content"] in added, "a result that was shown is not stored")
        if event.get("type") == "done" and event["status"] in ("answered", "limit"):
            require(event["answer"] in added, "an answer that was shown is not stored")


def unsynced(steps):
    """The renames among `steps` that a power cut could undo, or could leave pointing at an empty file."""
    steps, problems = [tuple(step.split("\t")) for step in steps], []
    for at, (verb, path, target) in enumerate(steps):
        if verb != "rename" or Path(target).suffix == ".tmp":
            continue
        done = [step[0] for step in steps[:at] if step[1] == path and step[0] in ("write", "sync")]
        if done[-1:] == ["write"]:
            problems.append(f"{target} gets its name before its content is synced")
        # A cache that a power cut takes back is only a miss.
        if ("sync", os.fspath(Path(target).parent), "") not in steps[at:] and "/cache/" not in target:
            problems.append(f"the folder of {target} is not synced")
    return problems


def _digest(path, key):
    digest = hashlib.sha256()
    try:
        with BlobReader(path, key) as reader:
            for chunk in read_all(reader):
                digest.update(chunk)
    except LocalAgentError as error:
        raise Fault(f"a sealed file is not whole: {error}") from None
    return digest.hexdigest()
