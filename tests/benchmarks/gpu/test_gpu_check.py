"""The driver of installer/gpu-check, on a bundle whose only stage program is a stand-in."""

import json
import subprocess
import sys
import tarfile
from hashlib import sha256

import pytest

from tests.benchmarks.gpu.recordings import recordings
from tests.benchmarks.peers.usual import USUAL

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


@pytest.fixture
def check(tmp_path, pytestconfig):
    bundle, work, binaries = (tmp_path / name for name in ("bundle", "work", "bin"))
    files = {"site/tests/__init__.py": "", "site/tests/benchmarks/gpu/__main__.py": STAGE, "source/x": ""}
    for name, text in (files | {"bin/libllama.so": "", "bin/llama-server": "", "bundle/x": ""}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    for name in ("site", "source"):
        with tarfile.open(bundle / f"{name}.tar.xz", "w:xz", preset=0) as tar:
            tar.add(tmp_path / name, name)
    hashes = {path.name: sha256(path.read_bytes()).hexdigest() for path in bundle.glob("*.xz")}
    manifest = {"version": 1, "python": "{}.{}".format(*sys.version_info), "sha256": hashes}
    (bundle / "bundle.json").write_text(json.dumps(manifest))

    def check(*arguments, **statuses):
        """The exit code, the stages that ran, and all that was printed."""
        (work / "ran").unlink(missing_ok=True)
        command = [sys.executable, "-S", pytestconfig.rootpath / "installer" / "gpu-check", "run", *arguments]
        command += ["--bundle", bundle, "--work", work, "--binaries", binaries]
        environment = statuses | {"OUT": str(tmp_path / "out"), "PATH": ""}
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
    assert check(sealed="failed", vram="missed")[:2] == (1, ["model", "offload", "sealed", "vram", "speed"])
    assert check()[:2] == (4, ["sealed"])
    assert check("vram")[:2] == (0, ["vram"])
    assert check("offload", "--size", "3b")[:2] == (0, ["model", "offload"])


def test_a_damaged_bundle_is_refused(check, tmp_path):
    (tmp_path / "bundle" / "site.tar.xz").write_bytes(b"cut")
    code, ran, said = check()
    assert (code, ran) == (1, []) and "damaged" in said


def test_every_timed_request_has_a_recording_that_is_not_a_plain_copy():
    replies = recordings()
    for asks in map(USUAL.round, range(3)):
        for ask in (*asks["calls"], *asks["rewrite"], *asks["prose"]):
            assert replies[ask.user] not in ask.user
