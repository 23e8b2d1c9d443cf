"""A short, seeded run of every target, and proof that the harness notices each kind of failure."""

import subprocess
import sys
from pathlib import Path

import pytest

from localagent.contracts.errors import ToolError
from localagent.documents import worker
from rigs.fuzz.documents import unconfined

pytestmark = [pytest.mark.linux("the caps are rlimits and signals"), pytest.mark.slow]

FAULTY = """
from rigs.fuzz import runner
runner.CASE_SECONDS, runner.GROWTH_BYTES = 1, 64 << 20
faults = ["1 / 0", "9 ** 9 ** 99", "b'a' * (80 << 20)", "b'a' * (1 << 40)", "__import__('os').abort()", "0"]
for fault in faults:
    tally = runner.run(lambda random, folder: eval(fault), runner.Plan(0, 1, 60))
    print([problem for _, problem in tally.findings.values()])
"""


def python(*arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


def test_no_parser_fails_on_damaged_input():
    result = python("-m", "rigs.fuzz", "--cases", "150")
    assert result.returncode == 0, result.stdout + result.stderr
    rows = [line.split() for line in result.stdout.splitlines()[1:-1]]
    # A target whose sample is never accepted tests the first check alone.
    assert rows and all(int(accepted) for _, _, accepted, *_ in rows), result.stdout


def test_an_exception_is_a_refusal_only_where_a_worker_would_word_it(monkeypatch):
    monkeypatch.setattr(worker, "_confinement", None)  # It is restored afterwards.
    with pytest.raises(ToolError, match="is damaged"), unconfined(strict=True):
        worker.call(int, "x", name="a")
    with pytest.raises(ValueError, match="invalid literal"), unconfined(strict=True):
        int("x")
    with pytest.raises(ValueError, match="invalid literal"), unconfined():
        worker.call(int, "x", name="a")


def test_the_harness_notices_exceptions_hangs_growth_and_crashes():
    found = python("-c", FAULTY).stdout.splitlines()
    expected = (
        "ZeroDivisionError",
        "too much CPU time",
        "MiB of memory",
        "MemoryError",
        "exit code -6",
        "[]",
    )
    assert all(words in line for words, line in zip(expected, found, strict=True)), found
