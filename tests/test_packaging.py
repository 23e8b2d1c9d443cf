"""The wheel, built from the sdist and installed away from the checkout."""

import os
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from uv import find_uv_bin

from installer.release.inputs import TARGETS
from installer.release.wheels import best_wheel
from localagent.models.catalog import read_catalog

ROOT = Path(__file__).parents[1]


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
    assert result.returncode == 0, result.stderr
    return result


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Holds localagent alone. Its dependencies are those of the environment that runs the tests."""
    folder = tmp_path_factory.mktemp("packaging")
    here = ("--offline", "--no-cache", "--python", sys.executable)
    run(find_uv_bin(), "build", *here, "--no-build-isolation", "--out-dir", folder, ROOT)
    [wheel] = folder.glob("*.whl")
    run(find_uv_bin(), "pip", "install", *here, "--no-deps", "--target", folder / "site", wheel)
    return folder / "site"


def installed(site, *command, **variables):
    return run(*command, cwd=site.parent, env=os.environ | {"PYTHONPATH": str(site)} | variables)


def test_the_wheel_holds_the_whole_package_and_nothing_else(site):
    def files(package):
        paths = (path.relative_to(package) for path in package.rglob("*") if path.is_file())
        return {path for path in paths if not {"__pycache__", "_models"} & set(path.parts)}

    assert files(site / "localagent") == files(ROOT / "localagent")
    assert {path.parent.name for path in site.glob("*/*.py")} == {"localagent"}


def test_an_installed_copy_finds_its_catalog(site):
    code = (
        "from localagent.models import catalog as known; print(known.__file__); print(known.read_catalog())"
    )
    where, catalog = installed(site, sys.executable, "-c", code, PYTHONUTF8="1").stdout.splitlines()
    assert Path(where).is_relative_to(site)
    assert read_catalog()
    assert catalog == str(read_catalog())


def test_help_imports_no_keyring_engine_or_numpy(site):
    [program] = site.glob("*/localagent.exe" if os.name == "nt" else "bin/localagent")
    result = installed(site, program, "--help", PYTHONPROFILEIMPORTTIME="1")
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "Usage: localagent" in result.stdout
    assert "localagent.cli" in imported
    assert not imported & {"keyring", "llama_cpp", "numpy"}


@pytest.mark.parametrize("name", ["typst", "xlsxwriter"])
def test_each_installer_finds_a_wheel_of_the_libraries_that_write_files(name):
    packages = tomllib.loads((ROOT / "uv.lock").read_text("utf-8"))["package"]
    [wheels] = (package["wheels"] for package in packages if package["name"] == name)
    names = [wheel["url"].rpartition("/")[2] for wheel in wheels]
    assert all(best_wheel(names, target) for target in TARGETS.values())


def test_ocr_brings_one_onnxruntime_and_an_opencv_that_needs_no_display():
    locked = {package["name"] for package in tomllib.loads((ROOT / "uv.lock").read_text("utf-8"))["package"]}
    assert {name for name in locked if name.startswith("opencv")} == {"opencv-python-headless"}
    assert not [need for need in metadata.requires("rapidocr") if need.startswith("onnxruntime")]
