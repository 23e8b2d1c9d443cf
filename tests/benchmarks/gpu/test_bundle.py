"""The packages that the GPU check's bundle carries are enough for all that the check runs."""

import os
import subprocess
import sys
import venv
from importlib import import_module, metadata

import pytest

from tests.support.downloads import ROOT
from tests.support.standins import standin

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the check runs on Linux")

# The stages' own imports, then the commands that they use and the peers' benchmark does not.
COMMANDS = """
import sys
from pathlib import Path
import localagent.engines.builds.installing, localagent.engines.builds.probe
from tests.benchmarks.gpu import loads, memory, product, speed
from tests.benchmarks.peers.setting import localagent
program = localagent(Path(sys.argv[1]), {"LOCALAGENT_KEEP_ALIVE": "0"})
program.run("models", "import", sys.argv[2])
program.run("plan", "--json")
program.run("doctor", "--json")
"""


@pytest.fixture
def bundled(tmp_path, monkeypatch):
    """Runs a Python that has only those packages."""
    monkeypatch.syspath_prepend(ROOT / "installer")
    carried = import_module("gpu_check.bundle").carried_packages()
    venv.create(tmp_path / "venv", symlinks=True)
    (site,) = (tmp_path / "venv").glob("lib/*/site-packages")
    for package in (found for name in carried for found in metadata.distributions(name=name)):
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(package.locate_file(top))

    def run(*arguments):
        command = [tmp_path / "venv" / "bin" / "python", *arguments]
        return subprocess.run(
            command, env=os.environ | {"PYTHONPATH": str(ROOT)}, capture_output=True, text=True
        )

    assert "No module named 'textual'" in run("-c", "import textual").stderr
    return run


def test_run_serve_and_the_engine_import_only_what_is_carried(bundled):
    options = "--rounds 1 --threads 1 --workloads resume --resume-tokens 50 --contenders localagent"
    ended = bundled("-m", "tests.benchmarks.peers", *options.split(), "--model", standin("hermes"))
    assert ended.returncode == 0, f"Is a package missing from installer/gpu_check/bundle.py?\n{ended.stderr}"


def test_the_stages_and_their_commands_import_only_what_is_carried(bundled, tmp_path):
    ended = bundled("-c", COMMANDS, tmp_path, standin("hermes"))
    assert ended.returncode == 0, ended.stderr
