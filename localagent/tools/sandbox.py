"""Runs a command inside bubblewrap, where it reaches the workspace and the system's programs alone."""

import glob
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from localagent.contracts.errors import ToolError
from localagent.tools import disk
from localagent.tools.places import Places
from localagent.tools.process import Launch, in_memory
from localagent.tools.survey import Survey, survey
from localagent.tools.workspace import Workspace

# A socket stays reachable under a read-only mount, so no folder where programs put theirs is here.
_SYSTEM = "/usr /bin /sbin /lib /lib32 /lib64 /libx32 /nix/store".split()  # noqa: SIM905
_SETTINGS = "alternatives ld.so.* passwd group nsswitch.conf localtime fonts magic mime.types os-release"
_RUNTIME_SETTINGS = "perl python3* java* ImageMagick* texmf R"
_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"
_ENVIRONMENT = {
    "PATH": _PATH,
    "HOME": "/nonexistent",
    "XDG_CACHE_HOME": "/tmp/.cache",
    "LANG": "C.UTF-8",
    "TERM": "dumb",
    "GIT_OPTIONAL_LOCKS": "0",
    "PYTHONDONTWRITEBYTECODE": "1",
}
_SCRIPT = "/command"
_TMP_BYTES = 512 << 20
_MAX_MOUNTS = 2000
_WAIT_SECONDS = 20


@dataclass(frozen=True)
class Sandbox:
    program: str
    shell: str
    abilities: str
    """The program's help text, since older versions lack some options."""

    @contextmanager
    def launch(
        self, command: str, workspace: Workspace, found: Survey, run_later: Places
    ) -> Iterator[Launch]:
        """Other accounts can read a process's arguments, so the command and the paths travel in memory."""
        with ExitStack() as stack:
            script, report = (stack.enter_context(in_memory(data)) for data in (command.encode(), b""))
            options = [
                *self.walls(),
                *("--file", str(script), _SCRIPT, "--info-fd", str(report)),
                *_mounts(workspace, found, run_later),
                *("--remount-ro", "/dev", "--remount-ro", "/", "--chdir", str(workspace.root)),
            ]
            listed = stack.enter_context(in_memory(b"".join(os.fsencode(part) + b"\0" for part in options)))
            arguments = [self.program, "--args", str(listed), self.shell, _SCRIPT]
            yield Launch(arguments, _ENVIRONMENT, (script, report, listed))
            _await_empty(report)

    def walls(self) -> list[str]:
        options = [
            "--unshare-all",
            "--unshare-user",
            "--cap-drop",
            "ALL",
            "--new-session",
            "--die-with-parent",
        ]
        options += ["--disable-userns"] * ("--disable-userns" in self.abilities)
        settings = (f"/etc/{name}" for name in f"{_SETTINGS} {_RUNTIME_SETTINGS}".split())
        for path in (*_SYSTEM, *(match for pattern in settings for match in glob.glob(pattern))):  # noqa: PTH207
            options += ("--ro-bind-try", path, path)
        size = ["--size", str(_TMP_BYTES)] * ("--size" in self.abilities)
        # What is written to either is held in memory.
        scratch = [*size, "--tmpfs", "/tmp", *size, "--tmpfs", "/dev/shm"]
        return [*options, "--proc", "/proc", "--dev", "/dev", *scratch]


def find_sandbox(root: Path, shell: str) -> Sandbox | str:
    """A sandbox that has just been seen to work, or why there is none."""
    if sys.platform != "linux":
        return "this system has no sandbox"
    # A command could have put a program of that name in the workspace.
    folders = (
        f for f in os.get_exec_path() if Path(f).is_absolute() and not Path(f).resolve().is_relative_to(root)
    )
    if not (program := shutil.which("bwrap", path=os.pathsep.join(folders))):
        return "bubblewrap is not installed"
    try:
        sandbox = Sandbox(program, shell, _trial(program, "--help").stdout)
        trial = _trial(program, *sandbox.walls(), shell, "-c", "echo inside")
    except (OSError, subprocess.TimeoutExpired):
        return "bubblewrap does not start"
    if trial.returncode == 0 and trial.stdout == "inside\n":
        return sandbox
    return f"bubblewrap does not work here ({trial.stderr.strip()[:120] or f'status {trial.returncode}'})"


def take_back_creations(workspace: Workspace, before: Survey, run_later: Places) -> tuple[Survey, list[str]]:
    """A mount guards only what exists. Returns the workspace as it is left, and what was done to it.

    What a command put in a guarded place is renamed, never deleted, since it may be a moved file.
    """
    root, notes = workspace.root, list[str]()
    had, tried = {*before.private, *before.run_later}, {*before.closed, *before.private}
    while True:
        found = survey(workspace, run_later)
        if closed := [name for name in found.closed if name not in tried]:
            tried.update(closed)
            for name in closed:
                with suppress(OSError):
                    (root / name).chmod(0o700)
            continue
        new = [name for name in (*found.private, *found.run_later) if name not in had]
        new += [name for name, target in found.links.items() if before.links.get(name) != target]
        new += [name for name in before.links if name not in found.links and os.path.lexists(root / name)]
        if not (new := [name for name in dict.fromkeys(new) if name not in tried]):
            break
        tried.update(new)
        notes += (_set_aside(root, name) for name in sorted(new, reverse=True))
    lost = [name for name in before.links if not os.path.lexists(root / name)]
    for name in lost:
        with suppress(OSError):
            if (root / name).parent.resolve() == (root / name).parent:
                disk.save_link(root / name, before.links[name])
                notes.append(f"The link {name} was put back, since a command may not change it.")
    return survey(workspace, run_later) if lost else found, notes


def _set_aside(root: Path, name: str) -> str:
    path, aside = root / name, f"{name}.blocked"
    while os.path.lexists(root / aside):
        aside += "_"
    try:
        path.parent.chmod(path.parent.stat().st_mode | 0o700)
        path.rename(root / aside)
    except OSError as error:
        return (
            f"The command created {name}, which can run code later and cannot be renamed ({error.strerror})."
        )
    return f"A command may not create {name}, so that was taken back: it is now {aside}."


def _mounts(workspace: Workspace, found: Survey, run_later: Places) -> list[str]:
    root = workspace.root
    if root == root.parent:
        raise ToolError(
            "No command runs with the whole disk as its workspace. Tell the user to name a folder."
        )
    hidden = [*found.private, *found.closed, *found.special]
    guarded = [name for name in found.run_later if name not in hidden]
    # A folder that is a mount cannot be renamed, which would carry a guarded place away from its name.
    pinned = {
        str(up)
        for name in (*found.private, *guarded, *found.links)
        for up in PurePosixPath(name).parents[:-1]
    }
    if len(hidden) + len(guarded) + len(pinned) > _MAX_MOUNTS:
        raise ToolError(
            f"The workspace holds over {_MAX_MOUNTS:,} places to guard from a command. "
            "Use the other tools, or tell the user to choose a smaller folder."
        )
    # Without this, a write beside a workspace under /tmp would seem to succeed.
    above = [str(up) for up in root.parents if up.parent in (Path("/tmp"), Path("/dev"))]
    options = [part for path in above for part in ("--tmpfs", path)]
    for folder in (*workspace.own, Path(os.path.realpath(os.path.expanduser("~")))):  # noqa: PTH111
        if any(Path(top) in folder.parents for top in _SYSTEM) and folder.is_dir():
            options += ("--tmpfs", str(folder))
    for path in (root, *(root / name for name in sorted({*pinned, *guarded}))):
        options += ("--ro-bind" if path in run_later else "--bind", str(path), str(path))
    for path in (root / name for name in hidden):
        cover = ("--tmpfs", str(path), "--remount-ro") if path.is_dir() else ("--ro-bind", os.devnull)
        options += (*cover, str(path))
    return options + [part for path in above for part in ("--remount-ro", path)]


def _trial(*arguments: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        arguments,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env=_ENVIRONMENT,
        errors="replace",
        timeout=_WAIT_SECONDS,
    )


def _await_empty(report: int) -> None:
    """The sandbox's first process ends only after all the others, which could still be writing."""
    import psutil

    deadline = time.monotonic() + _WAIT_SECONDS
    with suppress(ValueError, KeyError, psutil.Error), os.fdopen(os.dup(report), "rb") as file:
        file.seek(0)
        first = psutil.Process(json.load(file)["child-pid"])
        while first.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
            time.sleep(0.005)
