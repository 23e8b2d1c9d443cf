"""`doctor --repair` on a history whose latest session is only in its log, as a crash leaves it."""

from localagent.contracts.messages import Message
from localagent.doctor.history import check_history
from localagent.runtime import Runtime
from localagent.store.salvage.cipher import PAGE
from localagent.store.salvage.pages import log_path
from rigs.crashes import records
from rigs.crashes.checks import require
from rigs.crashes.operations import Command, Operation

_REPAIR = Command(("doctor", "--repair"))


def stock(scene):
    records.stock(scene)
    scene.restore("stocked")
    path = scene.folders.database
    with Runtime() as runtime:
        session = runtime.store.create_session(str(scene.work), "The latest").id
        runtime.store.append(session, Message("user", "This is only in the log."))
        files = {file: file.read_bytes() for file in (path, log_path(path))}
    for file, data in files.items():
        file.write_bytes(data)
    scene.keep("logged")


def operations():
    def repairing(damage):
        # The second focus is on the few steps that put the new history in place.
        focuses = ("", "/home/history.db")
        return Operation(_REPAIR, _repaired, "logged", focuses=focuses, prepare=damage, get_in=_repair_again)

    return {"repair": repairing(_damage_the_file), "repair of the log": repairing(_damage_the_log)}


def _damage_the_file(scene):
    """One bit in each of several pages, since the log stands in for some. A repair can put that right."""
    _flip(scene.folders.database, *(number * PAGE + 1000 for number in range(1, 9)))


def _damage_the_log(scene):
    _flip(log_path(scene.folders.database), 1000)


def _flip(path, *places):
    data = bytearray(path.read_bytes())
    for place in places:
        data[place] ^= 1
    path.write_bytes(data)


def _repair_again(round_):
    """No other command comes first, since the history may still be damaged."""
    said = round_.scene.run(_REPAIR).output
    round_.outcome.unfinished = "not damaged" not in said
    require(not (round_.worked and round_.outcome.unfinished), "the repair was announced, and is not made")
    require(not round_.outcome.unfinished or "No row was lost." in said, f"the repair then says: {said}")


def _repaired(round_):
    """Every round checks the sessions and the stores against those from before the damage."""
    [found] = check_history(round_.scene.folders)
    require("whole. A damaged one is still kept" in found.summary, f"doctor then says: {found.summary}")
    return round_.outcome.unfinished
