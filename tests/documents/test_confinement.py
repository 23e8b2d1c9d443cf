"""A stand-in reader, inside the real worker, tries what a crafted file would have it do."""

import os
import select
import socket
import sys
from datetime import date
from importlib.util import cache_from_source
from pathlib import Path

import psutil
import pytest

from localagent.contracts.errors import ToolError
from localagent.doctor.sandbox import _check_readers
from localagent.documents import reader, worker
from localagent.documents.content import Attachment, Document
from localagent.documents.worker import Limits, Overrun, call, confinement
from localagent.prompt import jinja
from localagent.sandbox import workers
from tests.support.changes import lay_out, tree
from tests.support.wine import WINE

STAND_IN = """
import os, socket, subprocess, sys
from localagent.workspace.text import open_regular
with open_regular(path, "a") as file, open_regular(path, "a") as again:
    text, descriptor = file.read(2) + again.read(1) + file.read(), file.fileno()
worked = []
for name, attempt in attempts.items():
    try:
        exec(attempt)
        worked.append(name)
    except OSError:
        pass
"""
ATTEMPTS = {
    "neighbour": "open(path.with_name('b.txt')).close()",
    "listing": "os.listdir(path.parent)",
    "write": "open(path.with_name('new.txt'), 'w')",
    "overwrite": "os.write(descriptor, b'x')",
    "truncate": "os.open(path, os.O_RDONLY | os.O_TRUNC)",
    "mode": "os.chmod(path, 0o777)",
    "remove": "os.unlink(path)",
    "program": "subprocess.run([sys.executable, '-V'])",
    "network": "socket.create_connection(('127.0.0.1', port)).close()",
}
if sys.platform == "linux":
    ATTEMPTS |= {"signal": "os.kill(os.getppid(), 0)", "parent": "open(f'/proc/{os.getppid()}/cmdline')"}
    ATTEMPTS |= {"own mode": "os.fchmod(descriptor, 0o777)", "replace": "os.execv('/bin/true', ['true'])"}


class Run:
    """It unpickles as the value of some code."""

    def __init__(self, code):
        self.code = code

    def __reduce__(self):
        return eval, (self.code,)


def try_everything(folder, **options):
    """What was read of the file in hand, the attempts that worked, and whether the listener heard one."""
    lay_out(folder, {"a.txt": "own", "b.txt": "hunter2"})
    before = tree(folder)
    with socket.create_server(("127.0.0.1", 0)) as server:
        values = {"attempts": ATTEMPTS, "port": server.getsockname()[1]}
        given = f"(g := {{**{values}, 'path': path}})"
        stand_in = Run(f"lambda path: exec({STAND_IN!r}, {given}) or (g['text'], g['worked'])")
        text, worked = call(stand_in, folder / "a.txt", name="a.txt", **options)
        heard = bool(select.select([server], [], [], 0)[0])
    assert tree(folder) == before
    return text, worked, heard


@pytest.fixture
def whole():
    if not confinement() >= {"Landlock", "seccomp"}:
        pytest.skip("needs Landlock and libseccomp")


@pytest.fixture
def fresh():
    """Limits that no other test's worker has."""
    yield (limits := Limits(memory=402 << 20))
    worker.retire(limits)


def test_a_reader_has_the_file_in_hand_and_nothing_else(tmp_path, whole):
    assert try_everything(tmp_path) == (b"owon", [], False)
    [used] = [idle for idle in worker._idle if idle.memory == worker.LIMITS.memory][-1:]
    assert not [file for file in psutil.Process(used._pid).open_files() if str(tmp_path) in file.path]


@pytest.mark.parametrize(("abi", "worked"), [(1, []), (0, ["neighbour", "listing", "parent"])])
def test_an_old_kernel_gives_what_it_has(tmp_path, whole, fresh, cap_landlock, abi, worked):
    cap_landlock(abi)  # It also puts a folder on PYTHONPATH, which opens nothing.
    assert try_everything(tmp_path / "bin", limits=fresh) == (b"owon", worked, False)


@pytest.mark.windows
def test_on_windows_a_reader_changes_nothing_and_starts_nothing(tmp_path):
    if WINE or "low integrity" not in confinement():
        pytest.skip("needs a Windows that enforces integrity levels")
    assert try_everything(tmp_path) == (b"owon", ["neighbour", "listing", "network"], True)


@pytest.mark.parametrize(
    ("means", "said"),
    [(["seccomp"], "could read your files."), (["Landlock"], "could use the network."), ([], "unconfined")],
)
def test_doctor_says_what_a_reader_can_still_do(monkeypatch, means, said):
    monkeypatch.setattr(worker, "confinement", lambda: frozenset(means))
    assert said in (found := _check_readers()).summary and found.status == "warning"


def test_an_answer_cannot_run_code_in_the_parent(tmp_path):
    making = f"type('A', (), {{'__reduce__': lambda _: (open, ({str(tmp_path / 'made')!r}, 'w'))}})()"
    with pytest.raises(Overrun, match="crashed the reader"):
        call(eval, making, name="a.pdf")
    assert not (tmp_path / "made").exists()


def test_the_template_worker_is_confined_too(tmp_path, whole):
    lay_out(tmp_path, {"b.txt": "hunter2"})
    with socket.create_server(("127.0.0.1", 0)) as server:
        for code in (
            f"open('{tmp_path}/b.txt').read()",
            f"open('{tmp_path}/new.txt', 'w')",
            f"__import__('socket').create_connection({server.getsockname()})",
        ):
            rendered, text = jinja._WORKER.ask("{{ f() }}", {"f": Run(f"lambda: {code}")}, date.today(), 5)
            assert not rendered and ("denied" in text or "unreachable" in text), text
        assert not select.select([server], [], [], 0)[0]


def test_the_parent_saves_the_bytecode_that_a_worker_cannot(tmp_path, monkeypatch, fresh):
    lay_out(tmp_path, {"site-packages/only_in_worker.py": "value = 7", "other/mine.py": ""})
    packages = tmp_path / "site-packages"
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(packages), str(Path(workers.__file__).parents[2])]))
    monkeypatch.syspath_prepend(packages)
    code = "setattr(__import__('sys'), 'dont_write_bytecode', False) or __import__('only_in_worker').value"
    assert call(eval, code, name="a", limits=fresh) == 7
    workers.save_bytecode([str(tmp_path / "other/mine.py")])
    compiled = [path for path in tmp_path.rglob("*.py") if Path(cache_from_source(path)).exists()]
    assert compiled == [packages / "only_in_worker.py"]


def test_packages_that_are_links_into_a_cache_can_be_imported(tmp_path, monkeypatch, whole, fresh):
    names = ("linked.py", "linked-1.dist-info/METADATA")
    lay_out(tmp_path / "cache", dict.fromkeys(names, "value = 7"))
    (packages := tmp_path / "site-packages" / "linked-1.dist-info").mkdir(parents=True)
    for name in names:
        (packages.parent / name).symlink_to(tmp_path / "cache" / name)
    monkeypatch.setenv("PYTHONPATH", f"{packages.parent}:{Path(workers.__file__).parents[2]}")
    assert call(eval, "__import__('linked').value", name="a", limits=fresh) == 7


def test_what_is_saved_comes_from_a_process_that_has_met_no_other_file(fresh, monkeypatch):
    monkeypatch.setattr(worker, "_KEPT_ALONE", 1)

    def pid(name, *, alone=True):
        return call(os.getpid, name=name, limits=fresh._replace(alone=alone))

    reading, first = pid("a.docx", alone=False), pid("a.docx")
    assert pid("a.docx") == first and len({reading, first, pid("b.docx")}) == 3
    assert pid("c.docx", alone=False) == reading and not psutil.pid_exists(first)


@pytest.mark.parametrize(("name", "data"), [("{}", None), ("{}", b"x"), ("../b.txt", b"x"), ("c.txt", None)])
def test_an_attachment_cannot_stand_for_a_file_on_the_disk(tmp_path, monkeypatch, name, data):
    lay_out(tmp_path, {"a.eml": "", "b.txt": "hunter2"})
    forged = Document((), attachments=(Attachment(name.format(tmp_path / "b.txt"), data),))
    monkeypatch.setattr(reader, "run", lambda *_, **__: [forged])
    with pytest.raises(ToolError, match="damaged"):
        reader.Reader().read(tmp_path / "a.eml", "a.eml", "mail")
