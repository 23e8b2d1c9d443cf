import asyncio
import io
import os
import select
import shutil
import socket
import subprocess
import sys
import threading

import psutil
import pytest

from localagent.contracts.messages import Call
from localagent.sandbox import process
from localagent.sandbox.process import Output
from localagent.workspace.commands import survey
from tests.support.changes import Approving, Session, lay_out, sandboxed, tree
from tests.support.tasks import Tools
from tests.support.wine import WINE

linux = pytest.mark.skipif(sys.platform != "linux", reason="the commands are written for bash")


@pytest.fixture
def root(tmp_path):
    lay_out(tmp_path, {"work/a.txt": "a\n", "out.txt": "hunter2"})
    return tmp_path / "work"


@pytest.fixture
def either(root, way):
    """Makes a session, for each way of running a command."""
    return lambda **settings: Session(root, Approving(), **settings)


def still_running(name):
    """The processes that a test named with `exec -a`."""
    return [p for p in psutil.process_iter(["cmdline"]) if (p.info["cmdline"] or [""])[0] == name]


def test_a_command_is_passed_unchanged_and_reads_nothing(either):
    shell = either().shell
    assert shell(command="cat") == "[Done, with no output.]"
    assert shell(command="true && cat <<'X'\n$é \\ \"\nX") == '$é \\ "'
    assert shell(command="echo out; echo err >&2; exit 3") == "Error: Exit status 3.\nout\nerr"
    assert shell(command="cp a.txt b.txt; rm a.txt") == "[Changed: b.txt. Removed: a.txt.]"


def test_the_environment_and_the_arguments_hold_no_secret(either, monkeypatch):
    session = either()
    for name in ("LOCALAGENT_PASSPHRASE", "SOME_API_KEY", "DATABASE_URL"):
        monkeypatch.setenv(name, "hunter2")
    result = session.shell(command="env; tr '\\0' ' ' < /proc/$$/cmdline # hunter2")
    assert "PATH=" in result and "bash" in result and "hunter2" not in result


def test_nothing_outlives_a_command(either):
    name = f"left-{os.urandom(4).hex()}"
    assert either().shell(command=f"(exec -a {name} sleep 999) & echo begun") == "begun"
    assert "stopped after 0.7 seconds" in either(shell_seconds=0.7).shell(
        command=f"setsid bash -c 'exec -a {name} sleep 999' & trap '' TERM; sleep 999"
    )
    assert not psutil.wait_procs(still_running(name), 20)[1]


def test_a_cancelled_command_ends_and_can_be_undone(either, root):
    session, stop = either(), asyncio.Event()

    async def cancel():
        call = Call("1", "shell", {"command": "touch begun; sleep 999"})
        work = asyncio.ensure_future(session.toolbox.call(call, stop))
        while not (any(root.rglob("begun")) or work.done()):
            await asyncio.sleep(0.02)
        stop.set()
        return await work

    assert "cancelled" in asyncio.run(cancel()).content and session.undo().removed == ("begun",)


@sandboxed
def test_long_output_keeps_its_start_and_its_end(root):
    for ending, room in (("", 3100), ("; exit 1", 1207)):
        result = Session(root).shell(command=f"seq 100000{ending}")
        assert "1\n2\n3\n" in result and result.endswith("\n100000") and "588,895 bytes" in result
        assert len(result) <= room


@pytest.mark.skipif(sys.platform == "win32", reason="there, the system names the code page")
@pytest.mark.parametrize(
    ("text", "encoding"),
    [("нет файла", "cp866"), ("café fermé", "cp1252"), ("нет 🦉", "utf-16"), ("🦉", "utf-8")],
)
def test_output_in_another_encoding_is_readable(text, encoding):
    output = Output()
    output.drain(io.BytesIO(text.encode(encoding)))
    assert output.text(100) == text


def test_only_the_workspace_is_within_reach(root, home, each_sandbox):
    lay_out(home.parent, {"diary.txt": "hunter2"})
    shell, before = Session(root).shell, tree(root.parent)
    assert "hunter2" not in shell(command=f"cat ../out.txt ~/diary.txt {home.parent}/diary.txt")
    assert shell(command="echo x > ../new.txt").startswith("Error") and tree(root.parent) == before
    scratch = "/tmp/scratch" if each_sandbox == "bubblewrap" else "$TMPDIR/scratch"
    assert shell(command=f"echo x > {scratch} && cat {scratch}") == "x"
    assert "No such file" in shell(command=f"cat {scratch}")


def test_there_is_no_network_and_no_socket(root, monkeypatch, each_sandbox):
    monkeypatch.chdir(root)
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket(socket.AF_UNIX) as local:
        local.bind("door")
        local.listen()
        knock = "perl -MIO::Socket -e 'exit !IO::Socket::UNIX->new(q(door))'"
        command = f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]} || {knock} || echo neither"
        assert Session(root).shell(command=command).endswith("neither")
        assert not select.select([server, local], [], [], 0)[0]


@sandboxed
def test_protected_places_in_the_workspace_are_hidden_and_stay_put(home, sandbox_way):
    user = home.parent
    lay_out(user, dict.fromkeys((".ssh/id", ".netrc", ".config/gh/hosts.yml"), "hunter2"))
    session = Session(user)
    result = session.shell(command="grep -r hunter .; ls localagent; mv .config open; rm -rf .ssh .netrc")
    assert "hunter2" not in result and "history" not in result and not (user / "open").exists()
    assert (user / ".ssh/id").exists() and (user / ".netrc").exists() and b"hunter2" not in session.copies()


@sandboxed
def test_places_that_run_later_cannot_be_changed(root, sandbox_way):
    lay_out(root, {"sub/.git/hooks/x": "", "sub/code.py": "", ".mcp.json": "{}", "rules.md": "r"})
    (root / "AGENTS.md").symlink_to("rules.md")
    before = tree(root)
    for command in (
        "echo x | tee sub/.git/hooks/{x,y} .mcp.json rules.md",
        "mv sub s",
        "rm .mcp.json AGENTS.md",
    ):
        assert Session(root).shell(command=command).startswith("Error") and tree(root) == before


@sandboxed
@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("mkdir -p .git/hooks; touch .git/hooks/pre-commit", ".git"),
        ("mv a.txt .ENVRC", ".ENVRC"),
        ("mkdir x; touch x/tasks.json; ln -s x .vscode", ".vscode"),
        ("mkdir x; touch x/AGENTS.md; chmod 100 x", "x/AGENTS.md"),
        ("mkdir .ssh; touch .ssh/authorized_keys", ".ssh"),
    ],
)
def test_creating_one_is_taken_back_and_loses_nothing(root, command, name, sandbox_way):
    session, before = Session(root), tree(root)
    assert f"may not create {name}" in session.shell(command=command)
    assert not os.path.lexists(root / name) and os.path.lexists(root / f"{name}.blocked")
    assert any(name in warning for warning in session.runtime.user.heard)
    assert not session.undo().skipped and tree(root) == before


@sandboxed
@pytest.mark.skipif(not shutil.which("git", path="/usr/bin:/usr/local/bin"), reason="needs git")
def test_git_can_look_but_not_commit(root, each_sandbox):
    commit = "git -c user.name=a -c user.email=a@example.org commit -qam"
    subprocess.run(f"git init -q && git add . && {commit} First", shell=True, cwd=root, check=True)
    shell = Session(root).shell
    result = shell(command="echo b >> a.txt; git status --short && git diff && git log --oneline")
    assert " M a.txt" in result and "+b" in result and "First" in result
    assert "Read-only" in shell(command=f"{commit} Second")


@sandboxed
def test_a_redirect_to_nul_leaves_no_file(root, sandbox_way):
    assert "write /dev/null" in Session(root).shell(command="dir > nul") and not (root / "nul").exists()


@sandboxed
def test_a_command_needs_the_mode_all(root):
    assert "--approve all" in Tools(root, "edits").shell(command="touch b") and not (root / "b").exists()


@linux
def test_with_no_sandbox_a_person_approves_each_command(root, no_sandbox):
    assert "unsandboxed" in Tools(root, "all").shell(command="touch b") and not (root / "b").exists()
    person = Approving()
    Tools(root, "all", person).shell(command="touch b")
    assert person.action.effect == "unsandboxed" and "Permission denied" in person.action.summary
    assert (root / "b").exists()


@sandboxed
def test_a_sandbox_program_in_the_workspace_is_not_trusted(tmp_path, cap_landlock):
    assert Session(tmp_path).shell(command="echo $HOME") == "/nonexistent"


def test_what_cannot_be_a_command_is_refused(root, monkeypatch):
    shell = Tools(root, "all").shell
    assert "empty" in shell(command=" ")
    assert all("plain text" in shell(command=command) for command in ("a\0", "\ud800", "x" * 40_000))
    monkeypatch.setattr(survey, "MAX_ENTRIES", 0)
    assert "smaller folder" in shell(command="ls")


@pytest.mark.windows
def test_on_windows_output_in_the_oem_code_page_is_readable_and_a_cancel_ends_the_command(root):
    code = r"import os, time; os.write(1, 'caf\xe9'.encode('oem')); open('begun', 'w'); time.sleep(999)"
    cancelled = threading.Event()
    status, output = process.run(
        process.Launch([sys.executable, "-c", code], dict(os.environ)),
        root,
        200,
        cancelled,
        lambda: (root / "begun").exists() and cancelled.set(),
    )
    assert (status, output.text(100)) == (None, "café".encode("oem").decode("oem"))


@pytest.mark.windows
@pytest.mark.skipif(WINE, reason="Wine has no PowerShell")
def test_powershell_keeps_text_and_exit_status(root):
    shell = Session(root, Approving()).shell
    assert shell(command="echo 'Zoë 試験'") == "Zoë 試験"
    assert "Exit status 3" in shell(command="cmd /c exit 3")
    failed = shell(command="ls notes | select Name, Length; Get-Item nowhere")
    assert all(part in failed for part in ("Exit status 1", "c.txt", "nowhere"))
    assert shell(command="cp a.txt b.txt; rm a.txt") == "[Changed: b.txt. Removed: a.txt.]"
