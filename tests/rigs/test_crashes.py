"""A short run of the harness, and proof that it can fail."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.downloads import CACHE, ROOT

pytestmark = [
    pytest.mark.slow,
    pytest.mark.linux("it forks, preloads a library and mounts"),
    pytest.mark.skipif(not shutil.which("cc"), reason="the harness needs cc"),
]
_NO_MOUNTS = 77


@pytest.fixture
def harness(standin):
    standin("hermes")

    def run(*arguments, only=(), module="rigs.crashes"):
        result = subprocess.run(
            [sys.executable, "-m", module, "--json", *arguments, *(f"--only={name}" for name in only)],
            cwd=ROOT,
            env=os.environ | {"XDG_CACHE_HOME": str(CACHE.parent)},
            capture_output=True,
            text=True,
        )
        if result.returncode == _NO_MOUNTS:
            pytest.skip(result.stderr)
        assert result.stdout, result.stderr
        report = json.loads(result.stdout)
        assert result.returncode == bool(report["faults"])
        return report["counts"], report["faults"]

    return run


def total(rows, column):
    return sum(row[column] for row in rows.values())


def test_a_kill_in_each_operation_on_models_files_and_records_loses_nothing_and_the_rest_run(harness):
    counts, faults = harness("--kills=33", "--rest")
    assert faults == []
    assert [row["hit"] for row in counts["kills"].values()] == [1] * 33
    assert {"job", "OCR", "repair", "sign-in"} <= counts["unharmed runs"].keys()
    assert total(counts["kills"], "unfinished") and total(counts["kills"], "staged")


def test_full_disks_read_only_folders_and_second_instances_lose_nothing(harness):
    only = ("rotation", "first run", "edit", "undo")
    counts, faults = harness("--full=4", "--read-only=4", "--pairs=6", only=only)
    assert faults == []
    assert total(counts["full disks"], "errors") and total(counts["read-only folders"], "errors")
    assert total(counts["two instances"], "hit") == 6


def test_a_task_outwaits_an_engine_that_saves_its_caches_before_it_leaves(harness):
    counts, faults = harness("--pairs=1", "--seed=6", only=["cache write"])
    assert faults == [] and total(counts["two instances"], "hit") == 1


def test_it_finds_what_careless_code_breaks(harness):
    only = ("in place", "littering", "cutting", "zeroing", "unsynced")
    _, faults = harness("--kills=5", "--seed=6", only=only, module="rigs.crashes.careless")
    for operation, found in (
        ("in place", "log.txt is neither old nor new"),
        ("littering", "staging files outlive the next start: ['work/log.part']"),
        ("cutting", "a model is broken"),
        ("zeroing", "a sealed file is not whole"),
        ("unsynced", "gets its name before its content is synced"),
    ):
        assert any(operation in fault and found in fault for fault in faults), faults
