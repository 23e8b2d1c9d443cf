"""A command's changes are the same in each way of running it, and each can be undone and redone."""

import json
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from localagent.config.files import is_staged
from localagent.sandbox import process
from localagent.workspace.undo.records import Copies
from tests.support.changes import Approving, Session, lay_out, tree
from tests.support.tasks import Tools


@pytest.fixture
def root(tmp_path):
    lay_out(tmp_path / "work", {"a.txt": "a\r\n", "notes/b.txt": "b\n", "notes/c.txt": "c\n"})
    return tmp_path / "work"


@pytest.fixture
def session(root, way):
    return Session(root, Approving())


@pytest.fixture
def meanwhile(monkeypatch):
    """Takes what the user does while the next command runs."""

    def arrange(act, real=process.run):
        def run(*arguments):
            monkeypatch.setattr(process, "run", real)
            ran = real(*arguments)
            act()
            return ran

        monkeypatch.setattr(process, "run", run)

    return arrange


def check_as_in_bash(session, command):
    root, twin = session.root, session.root.with_name("twin")
    subprocess.run(["cp", "-a", root, twin], check=True)
    subprocess.run(["bash", "-c", command], cwd=twin, capture_output=True, check=False)
    before, after = tree(root), tree(twin)
    subprocess.run(f"chmod -R u+rwx {twin}; rm -r {twin}", shell=True, check=True)
    session.next_task()
    result = session.shell(command=command)
    assert tree(root) == after, (command, result)
    if after != before:
        assert not session.undo().skipped and tree(root) == before, command
        assert not session.redo().skipped and tree(root) == after, command


@pytest.mark.parametrize(
    "command",
    [
        "sed -i s/a/x/ a.txt; chmod 700 notes; chmod 400 notes/b.txt; mkdir -p x/y; touch x/y/$'\\xff'",
        "rm -r notes; mv a.txt notes; ln -s /etc link; ln -sfn a.txt old",
        "rm a.txt old; mkdir a.txt; mv notes a.txt; ln -s a.txt notes; touch old",
        "touch -r a.txt then; printf 'z\\r\\n' > a.txt; touch -r then a.txt; exit 1",
        "rm -r notes; mkdir -p notes/c.txt; echo b > notes/b.txt; mkdir shut; touch shut/x; chmod 500 shut",
        "mv a.txt t; mv notes/b.txt a.txt; mv t notes/b.txt; rm old; mkdir old; touch old/b.txt",
    ],
)
def test_a_command_does_what_it_does_in_bash_and_is_undone_and_redone(root, session, command):
    (root / "old").symlink_to("notes")
    (root / "notes/c.txt").chmod(0o751)
    check_as_in_bash(session, command)


def test_so_does_any_run_of_commands(session):
    dice = random.Random(3)
    names = ["a.txt", "notes", "notes/b.txt", "notes/c.txt", "x", "x/y", "x/y/z", "notes/x"]
    verbs = "rm -r A;mv A B;mv A B;cp -r A copyN;cp A B;mkdir -p A;echo N > A;echo N >> A;chmod 750 A"
    verbs += ";ln -s gone/N A"
    for number in range(int(os.environ.get("COMMAND_ROUNDS", "12"))):
        steps = (
            dice.choice(verbs.split(";")).replace("A", dice.choice(names)).replace("B", dice.choice(names))
            for _ in range(5)
        )
        check_as_in_bash(session, "; ".join(steps).replace("N", str(number)))


def test_a_command_that_changes_nothing_is_no_task(root, session):
    session.shell(command="rm notes/b.txt")
    session.next_task()
    assert session.shell(command="ls -A; : >> a.txt") == "a.txt\nnotes"
    assert session.undo().restored == ("notes/b.txt",)


def test_a_new_hard_link_is_one(root, session):
    session.shell(command="ln a.txt twin.txt")
    assert (root / "twin.txt").samefile(root / "a.txt")
    assert session.undo().removed == ("twin.txt",)


def test_touching_a_file_sets_its_time(root, session):
    session.shell(command="touch -d @1000000000 a.txt")
    assert (root / "a.txt").stat().st_mtime == 10**9


def test_a_program_that_holds_a_file_open_goes_on_writing_to_it(root, session):
    with (root / "a.txt").open("a") as log, (root / "notes/c.txt").open("a") as other:
        session.shell(command="echo two >> a.txt; echo anew > notes/c.txt")
        log.write("three\n")
        other.write("end\n")
    assert (root / "a.txt").read_text() == "a\ntwo\nthree\n"
    assert (root / "notes/c.txt").read_text() == "anew\nend\n"


@pytest.mark.parametrize(
    "command",
    [
        "echo new > a.txt",
        "sed -i s/a/x/ a.txt",
        "echo x >> a.txt; echo y >> twin.txt",
        'perl -e \'rename("notes", "old") or print $!\'; echo once >> old/b.txt',
    ],
)
def test_hard_links_and_a_scripts_renames_are_as_in_bash(root, session, command):
    os.link(root / "a.txt", root / "twin.txt")
    check_as_in_bash(session, command)


@pytest.mark.usefixtures("overlay")
class TestOnAnOverlay:
    def test_what_the_user_saves_meanwhile_is_not_the_commands_change(self, root, meanwhile):
        session = Session(root)
        meanwhile(lambda: lay_out(root, {"a.txt": "mine", "new.txt": "mine too"}))
        assert session.shell(command="touch out.txt") == "[Changed: out.txt.]"
        undone = session.undo()
        assert (undone.removed, undone.restored) == (("out.txt",), ())
        assert (root / "a.txt").read_text() == "mine" and (root / "new.txt").exists()

    def test_where_both_change_a_file_the_users_stays(self, root, meanwhile):
        session = Session(root)
        meanwhile(lambda: lay_out(root, {"a.txt": "mine", "notes/b.txt": "mine", "notes/new/d.txt": "mine"}))
        result = session.shell(command="echo its > a.txt; rm -r notes")
        assert result.startswith("Error") and "notes/b.txt was not removed" in result
        assert {name: held for name, (_, held) in tree(root).items() if held} == {
            "a.txt": b"mine",
            "a.from-command-1.txt": b"its\n",
            "notes/b.txt": b"mine",
            "notes/new/d.txt": b"mine",
        }
        assert any("a.from-command-1.txt" in text for text in session.runtime.user.heard)

    def test_a_save_while_the_copies_are_made_stays_too(self, root, monkeypatch):
        def add(*arguments, real=Copies.add):
            missing = real(*arguments)
            lay_out(root, {"a.txt": "mine"})
            return missing

        monkeypatch.setattr(Copies, "add", add)
        assert "a.txt was not made" in Session(root).shell(command="rm a.txt")
        assert (root / "a.txt").read_text() == "mine"

    def test_files_of_any_size_come_back_and_only_those_changed_are_copied(self, root, home):
        lay_out(root, {"one.bin": "hunter2 " * 300_000, "two.bin": "2" * 2_400_000})
        session, before = Session(root, undo_limit="1KiB"), tree(root)
        assert session.shell(command="rm *.bin") == "[Removed: one.bin, two.bin.]"
        assert len(session.copies()) == 2
        left = (path for top in (home, root) for path in top.rglob("*") if path.is_file())
        assert not any(b"hunter2" in path.read_bytes() for path in left)
        assert not session.undo().skipped and tree(root) == before

    def test_a_moved_file_is_the_same_file_and_needs_no_copy(self, root):
        session, inode = Session(root), (root / "notes/b.txt").stat().st_ino
        session.shell(command="mv notes kept; cp a.txt copy.txt; echo x >> a.txt")
        assert (root / "kept/b.txt").stat().st_ino == inode and session.copies() == [b"a\r\n"]
        assert not os.listxattr(root / "a.txt")

    def test_with_no_room_for_the_copies_nothing_is_changed(self, root, monkeypatch):
        session, before = Session(root), tree(root)
        full = shutil.disk_usage(root)._replace(free=0)
        monkeypatch.setattr(shutil, "disk_usage", lambda _: full)
        assert "Nothing was changed" in session.shell(command="rm -r notes; touch new")
        assert tree(root) == before

    @pytest.mark.skipif(not os.access("/usr/bin/python3", os.X_OK), reason="needs the system's Python")
    @pytest.mark.parametrize(("limit", "rows"), [("1MiB", [(1,), (2,), (3,)]), ("1KiB", [(1,), (3,)])])
    def test_a_database_that_another_program_has_open_loses_no_row(self, root, limit, rows):
        opening = "import sqlite3; run = sqlite3.connect('app.db', isolation_level=None).executescript"
        first = "run('PRAGMA journal_mode = WAL; CREATE TABLE t (x); INSERT INTO t VALUES (1)')"
        program = f"{opening}; {first}; input('.'); run('INSERT INTO t VALUES (3)')"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-c", program], cwd=root, **pipes) as other:
            other.stdout.read(1)
            command = f"/usr/bin/python3 -c \"{opening}; run('INSERT INTO t VALUES (2)')\""
            result = Session(root, undo_limit=limit).shell(command=command)
            other.communicate(b"\n")
        assert ("has locked app.db" in result) == result.startswith("Error") == ((2,) not in rows)
        with closing(sqlite3.connect(root / "app.db")) as database:
            assert database.execute("SELECT x FROM t").fetchall() == rows

    def test_a_command_is_not_run_again_where_a_file_would_get_no_copy(self, root):
        lay_out(root, {"big.log": "x" * 5000})
        os.link(root / "a.txt", root / "twin.txt")
        session, before = Session(root, undo_limit="1KiB"), tree(root)
        result = session.shell(command="rm big.log; echo b >> a.txt; perl -e 'rename qw(notes x) or die $!'")
        assert "with mv or move_file" in result and (root / "twin.txt").read_text() == "a\nb\n"
        assert not session.undo().skipped and tree(root) == before

    @pytest.mark.parametrize("name", ["q", "q" * 200], ids=["deep", "long"])
    def test_folders_nested_without_end_fail_and_leave_nothing(self, root, name):
        before, depth = tree(root), 1100 if name == "q" else 30
        command = f"rm a.txt; perl -e 'mkdir q({name}) and chdir q({name}) for 1..{depth}'"
        assert Session(root).shell(command=command).startswith("Error") and tree(root) == before

    def test_nothing_is_changed_through_a_link(self, root, tmp_path):
        lay_out(tmp_path, {"outside/AGENTS.md": "o", "outside/sub/x": "o"})
        (root / "notes/AGENTS.md").symlink_to("b.txt")
        (root / "out").symlink_to(tmp_path / "outside")
        outside = tree(tmp_path / "outside")
        Session(root).shell(command="rm out; mkdir -p out/sub; echo x > out/sub/x")
        Session(root).shell(
            command=f"rm -r out; rm notes/AGENTS.md; ln -s {tmp_path}/outside notes/AGENTS.md"
        )
        assert tree(tmp_path / "outside") == outside and (root / "notes/AGENTS.md").read_text() == "b\n"

    def test_a_kill_leaves_the_workspace_as_it_was(self, root, cli):
        before = tree(root)
        kill_during(root, "echo x > a.txt; rm -r notes")
        assert any(is_staged(path.name) for path in root.iterdir())
        assert "nothing to undo" in cli("undo", cwd=root, expect=1).stderr and tree(root) == before

    @pytest.mark.skipif(sys.platform != "linux" or os.geteuid(), reason="only root can give a folder away")
    def test_a_folder_of_another_group_can_still_be_changed(self, root):
        os.chown(root / "notes", 0, 4321)
        assert Session(root).shell(command="echo x > notes/new.txt") == "[Changed: notes/new.txt.]"


@pytest.mark.usefixtures("direct_way")
class TestWithoutAnOverlay:
    def test_what_the_user_saved_meanwhile_is_in_doubt_and_can_be_had_back(self, root, meanwhile):
        session = Session(root, Approving())
        meanwhile(lambda: lay_out(root, {"a.txt": "mine", "new.txt": "mine too"}))
        session.shell(command="touch out.txt")
        after = tree(root)
        assert "a.txt" in session.undo(dry_run=True).unsure
        session.undo()
        session.redo()
        assert tree(root) == after

    def test_a_file_that_gets_no_copy_is_named_in_a_question_in_every_mode(self, root):
        lay_out(root, {"big.log": "x" * 5000})
        options = {"undo_limit": "1KiB", "unsandboxed_shell": True}
        result = Session(root, **options).shell(command="rm big.log")
        assert result.startswith("Error: Not run") and "big.log" in result and (root / "big.log").exists()
        session, before = Session(root, person := Approving(), **options), tree(root)
        assert "cannot" not in session.shell(command="mkdir logs; mv big.log logs/")
        assert "big.log" in person.action.caution
        assert not session.undo().skipped and tree(root) == before
        assert "cannot take back the changes to big.log" in session.shell(command="gzip big.log; rm a.txt")
        assert session.undo().restored == ("a.txt",) and (root / "big.log.gz").exists()

    @pytest.mark.parametrize(
        ("command", "backup"),
        [
            ("sed -i.bak s/x/y/ big.log", "big.log.bak"),
            ("cp big.log old.log; echo > big.log", "old.log"),
            ("mv big.log a.txt; touch big.log", "a.txt"),
        ],
    )
    def test_the_backup_of_an_overwritten_file_that_has_no_copy_stays(self, root, command, backup):
        lay_out(root, {"big.log": "x" * 5000})
        session = Session(root, Approving(), undo_limit="1KiB")
        session.shell(command=f"{command}; echo done > report.txt")
        assert session.undo().removed == ("report.txt",) and (root / backup).read_text() == "x" * 5000

    def test_a_file_that_is_changed_and_renamed_with_its_size_and_time_kept_comes_back(self, root):
        session, before = Session(root, Approving()), tree(root)
        session.shell(command="cp -p a.txt t; printf 'z\\r\\n' > a.txt; touch -r t a.txt; rm t; mv a.txt z")
        assert not session.undo().skipped and tree(root) == before

    def test_a_file_that_outgrows_the_limit_during_the_question_stops_the_command(self, root):
        def grow():
            lay_out(root, {"big.log": "x" * 5000})
            time.sleep(1)

        result = Tools(root, "ask", Approving(grow), undo_limit="1KiB").shell(command="rm big.log")
        assert "no room for big.log" in result and (root / "big.log").exists()

    def test_a_file_that_grows_while_it_is_copied_has_a_copy(self, root, monkeypatch):
        def add(*arguments, real=Copies.add):
            with (root / "a.txt").open("a") as log:
                log.write("more\n")
            return real(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(Copies, "add", add)
            (session := Session(root, Approving())).shell(command="rm a.txt")
        assert session.undo().restored == ("a.txt",) and "more" in (root / "a.txt").read_text()

    def test_the_next_command_copies_only_what_has_changed(self, root, monkeypatch):
        monkeypatch.setattr("localagent.workspace.commands.snapshot._CLOCK_TICK_NS", 0)
        Session(root, Approving()).shell(command="true")
        lay_out(root, {"a.txt": "later"})
        (root / "notes/c.txt").unlink()
        session = Session(root, Approving())
        session.shell(command="rm a.txt notes/b.txt")
        assert session.copies() == [b"b\n", b"later"]
        assert session.undo().restored == ("a.txt", "notes/b.txt")

    def test_beside_a_key_that_nobody_chose_only_the_changed_files_keep_a_copy(self, root, monkeypatch):
        monkeypatch.delenv("LOCALAGENT_ALLOW_KEY_FILE")
        session = Session(root, Approving())
        session.shell(command="rm notes/b.txt")
        assert session.copies() == [b"b\n"] and session.undo().restored == ("notes/b.txt",)


def test_with_no_sandbox_changes_to_version_control_are_undone(root, no_sandbox):
    lay_out(root, {".git/HEAD": "main", ".git/objects/ab/cd": "data"})
    session, before = Session(root, person := Approving()), tree(root)
    session.shell(command="rm -r .git/objects; echo other > .git/HEAD")
    assert "outside the workspace" in person.action.preview
    assert not session.undo().skipped and tree(root) == before


def test_with_no_sandbox_a_command_is_undone_after_localagent_was_killed(root, no_sandbox, monkeypatch):
    monkeypatch.setenv("LOCALAGENT_UNSANDBOXED_SHELL", "true")
    kill_during(root, "echo x | tee a.txt notes/b.txt; rm notes/c.txt")
    lay_out(root, {"notes/b.txt": "own"})
    os.utime(root / "notes/b.txt", (time.time() + 600,) * 2)
    session = Session(root)
    session.runtime.database.query("UPDATE undo_commands SET alive = ?", time.time())
    undone = session.undo()
    assert (undone.restored, undone.removed) == (("a.txt", "notes/c.txt"), ("begun",))
    assert (root / "notes/b.txt").read_text() == "own" and undone.skipped[0].name == "notes/b.txt"


@pytest.mark.parametrize(("fixture", "locking"), [("no_sandbox", "-R 644 notes"), ("overlay", "-R a-w .")])
def test_a_command_that_takes_rights_away_is_undone_for_an_ordinary_user(root, request, fixture, locking):
    request.getfixturevalue(fixture)
    ordinary = [] if os.geteuid() else ["setpriv", "--bounding-set=-dac_override,-dac_read_search,-fowner"]
    before, environment = tree(root), os.environ | {"LOCALAGENT_UNSANDBOXED_SHELL": "true"}
    command = json.dumps({"command": f"rm a.txt; chmod {locking}; true"})
    for arguments in (["tool", "shell", command, "--approve", "all"], ["undo", "--yes"]):
        call = [*ordinary, sys.executable, "-m", "localagent", *arguments]
        subprocess.run(call, cwd=root, env=environment, check=True)
        assert not any(is_staged(path.name) for path in root.iterdir())
    assert tree(root) == before


def kill_during(root, command):
    arguments = json.dumps({"command": f"{command}; touch begun; while kill -0 $PPID; do sleep 0.1; done"})
    call = [sys.executable, "-m", "localagent", "tool", "shell", arguments, "--approve", "all"]
    with subprocess.Popen(call, cwd=root) as running:
        while not any(root.rglob("begun")) and running.poll() is None:
            time.sleep(0.02)
        running.kill()
