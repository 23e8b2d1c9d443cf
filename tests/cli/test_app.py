"""Starting the app."""

import os

import pytest

from tests.support.terminal import Terminal


def test_with_no_terminal_a_bare_command_prints_help_and_the_app_says_what_to_use(cli):
    bare = cli(expect=2)
    assert "Usage: localagent" in bare.stdout + bare.stderr
    assert "localagent run" in cli("app", expect=2).stderr
    assert "always a new one" in cli("app", "--private", "--continue", expect=2).stderr


@pytest.mark.skipif(os.name == "nt", reason="It needs a pseudo-terminal.")
def test_in_a_terminal_a_bare_command_opens_the_app_without_colour_and_leaves_cleanly(tmp_path):
    with Terminal("-m", "localagent", cwd=tmp_path, env={"NO_COLOR": "1"}) as terminal:
        terminal.wait_for("Set-up")
        terminal.type("\x11")
        assert terminal.wait() == 0
    assert b"\x1b[?1049l" in terminal.output
    assert b"Traceback" not in terminal.output


@pytest.mark.skipif(os.name == "nt", reason="It needs a pseudo-terminal.")
def test_in_a_terminal_that_cannot_be_drawn_on_a_bare_command_prints_help(tmp_path):
    with Terminal("-m", "localagent", cwd=tmp_path, env={"TERM": "dumb"}) as terminal:
        terminal.wait_for("localagent")
        terminal.type("\x11")
        assert terminal.wait() == 2
