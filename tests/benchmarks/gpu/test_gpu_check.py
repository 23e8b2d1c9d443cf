"""The driver of installer/gpu-check, on a bundle whose only stage program is a stand-in."""

import json
import subprocess
import sys
import tarfile
from hashlib import sha256

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the check runs on Linux")

# The bundle's packages come first on the path, so this takes the place of the real stages.
STAGE = """
import json, os, pathlib, sys
name, work = sys.argv[1], pathlib.Path(json.loads(sys.argv[2])["work"])
with open(work / "ran", "a") as file:
    print(name, file=file)
status = os.environ.get(name, "passed")
if status == "crash":
    sys.exit("no luck")
(work / "stage.json").write_text(json.dumps({"status": status, "lines": []}))
"""
WRITER = "import pathlib, sys; pathlib.Path(sys.argv[1]).touch()"
MEASUREMENTS = ["offload", "start", "speed", "bulk", "vram", "sealed"]


@pytest.fixture
def check(tmp_path, pytestconfig):
    bundle, work, binaries = (tmp_path / name for name in ("bundle", "work", "bin"))
    files = {"site/benchmarks/__init__.py": "", "site/benchmarks/gpu/__main__.py": STAGE, "source/x": ""}
    files["site/benchmarks/gpu/reciter.py"] = WRITER
    for name, text in (files | {"bin/libllama.so": "", "bin/llama-server": "", "bundle/x": ""}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    for name in ("site", "source"):
        with tarfile.open(bundle / f"{name}.tar.xz", "w:xz", preset=0) as tar:
            tar.add(tmp_path / name, name)
    hashes = {path.name: sha256(path.read_bytes()).hexdigest() for path in bundle.glob("*.xz")}
    manifest = {"version": 1, "python": "{}.{}".format(*sys.version_info), "sha256": hashes}
    (bundle / "bundle.json").write_text(json.dumps(manifest))

    def check(*arguments, compiles=False, **statuses):
        """The exit code, the stages that ran, and all that was printed."""
        (work / "ran").unlink(missing_ok=True)
        command = [sys.executable, "-S", pytestconfig.rootpath / "installer" / "gpu-check", "run", *arguments]
        command += ["--bundle", bundle, "--work", work, *([] if compiles else ["--binaries", binaries])]
        environment = statuses | {"OUT": str(tmp_path / "out"), "PATH": str(binaries)}
        ended = subprocess.run(
            command, env=environment, capture_output=True, text=True, cwd=pytestconfig.rootpath
        )
        ran = (work / "ran").read_text().split() if (work / "ran").exists() else []
        return ended.returncode, ran, ended.stdout + ended.stderr

    return check


def test_a_call_goes_on_from_the_last_and_repeats_only_what_failed_or_changed(check, tmp_path):
    assert check("--minutes", "0")[:2] == (3, [])
    assert check(model="crash")[:2] == (1, ["install", "model"])
    assert "no luck" in (tmp_path / "out" / "summary.md").read_text()
    assert check(sealed="failed", vram="missed")[:2] == (1, ["model", *MEASUREMENTS])
    assert check()[:2] == (4, ["sealed"])
    assert check("vram")[:2] == (0, ["vram"])
    assert check("offload", "--size", "3b")[:2] == (0, ["model", "offload"])


def test_a_damaged_bundle_is_refused(check, tmp_path):
    (tmp_path / "bundle" / "site.tar.xz").write_bytes(b"cut")
    code, ran, said = check()
    assert (code, ran) == (1, []) and "damaged" in said


def test_a_stage_that_cannot_end_in_time_gives_way_to_shorter_ones(check):
    assert check("--minutes", "3")[:2] == (3, ["install", "model", "offload", "vram", "sealed"])
    assert check("--minutes", "3")[:2] == (3, ["start"])
    assert check("--minutes", "3")[:2] == (3, ["speed"])
    assert check("--minutes", "3")[:2] == (0, ["bulk"])


def test_the_model_is_written_while_the_compiler_runs(check, tmp_path):
    early = tmp_path / "work" / "early-9b.gguf"
    for name in ("cmake", "ninja", "c++"):
        (tool := tmp_path / "bin" / name).write_text(f"#!/bin/sh\nuntil [ -e '{early}' ]; do :; done\n")
        tool.chmod(0o755)
    assert check("build", "--backend", "cpu", "--minutes", "1", compiles=True)[0] == 0
