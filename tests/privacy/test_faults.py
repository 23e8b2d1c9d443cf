"""A fault is reported with its place and kind, and without what the process held."""

import os
import subprocess
import sys

import pytest

START = """
import asyncio, os, subprocess, sys, threading
from localagent.system.crashes import crash_discreetly
crash_discreetly()
def fail(*_):
    raise KeyError(os.environ["HELD"])
async def fail_later():
    fail()
"""
FAULTS = {
    "main": "fail()",
    "thread": "threading.Thread(target=fail).start()",
    "finaliser": "type('Thing', (), {'__del__': fail})()",
    "task": "async def main(): asyncio.create_task(fail_later()); await asyncio.sleep(0)\n"
    "asyncio.run(main())",
    "callback": "async def main(): asyncio.get_running_loop().call_soon(fail, os.environ['HELD'])\n"
    "asyncio.run(main())",
    "cause": "try: fail()\nexcept KeyError as error: raise ValueError(error) from error",
    "group": "try: fail()\nexcept KeyError as error: kept = error\nraise ExceptionGroup(str(kept), [kept])",
}


def run(code, **variables):
    environment = os.environ | {"HELD": "my diary", "PYTHONDEVMODE": ""} | variables
    return subprocess.run(
        [sys.executable, "-c", START + code], env=environment, capture_output=True, text=True
    )


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_reported_without_its_message(fault):
    report = run(FAULTS[fault]).stderr
    assert "in fail\n" in report and "\nKeyError\n" in report
    assert "diary" not in report


def test_a_developer_can_have_the_message():
    assert "KeyError: 'my diary'" in run("fail()", PYTHONDEVMODE="1").stderr


def test_a_system_error_keeps_its_cause_and_loses_its_path():
    report = run("open(os.environ['HELD'])").stderr
    assert "FileNotFoundError: No such file" in report and "diary" not in report


@pytest.mark.linux("limits and /proc")
def test_a_child_process_can_dump_no_memory_either():
    shown = run("subprocess.run(['cat', '/proc/self/coredump_filter', '/proc/self/limits'])").stdout
    [limit] = [line.split()[4:6] for line in shown.splitlines() if line.startswith("Max core")]
    assert shown.startswith("00000000\n") and limit in (["0", "0"], ["1", "1"])
