"""What llama.cpp's libraries need of the machine, in the cases that only another machine would show."""

import os

import pytest

from installer.release import engine
from installer.release.inputs import LINUX, WINDOWS
from localagent.engines.builds import loading
from localagent.engines.builds.linking import Closure
from localagent.engines.llama import native


def test_a_missing_runtime_is_named_in_place_of_the_library_that_needs_it():
    needed = Closure((), dict.fromkeys(("VCRUNTIME140_9.dll", "cublas64_99.dll"), ()))
    runtime, cuda = loading.missing(needed).split(" and ")
    assert "VCRUNTIME140_9.dll (install Microsoft's Visual C++" in runtime
    assert cuda.startswith("cublas64_99.dll (NVIDIA's runtime")


@pytest.mark.parametrize("name", ["CUDA_PATH", "HIP_PATH"])
@pytest.mark.parametrize("left", [(), ("bin",), ("bin", "lib")])
def test_a_removed_toolkit_is_hidden_from_the_bindings(tmp_path, monkeypatch, name, left):
    for folder in left:
        (tmp_path / folder).mkdir()
    monkeypatch.setattr(os, "environ", {name: str(tmp_path)})
    loading._import_bindings(native._build.folder)
    assert (name in os.environ) == (len(left) == 2)


def test_a_release_is_not_built_for_the_builders_processor(tmp_path, monkeypatch):
    def compile_with(*_, environment):
        raise InterruptedError(environment["CMAKE_ARGS"])

    monkeypatch.setenv("CMAKE_ARGS", "-DGGML_NATIVE=ON")
    monkeypatch.setattr(engine, "fetch", lambda *_: tmp_path)
    monkeypatch.setattr(engine, "find_uv_bin", lambda: "uv")
    monkeypatch.setattr(engine, "run", compile_with)
    locked = {"version": "1", "sdist": {"url": "", "hashes": {"sha256": ""}}}
    with pytest.raises(InterruptedError) as caught:
        engine.build(locked, WINDOWS if os.name == "nt" else LINUX, tmp_path, tmp_path)
    flags = dict(flag.removeprefix("-D").split("=") for flag in str(caught.value).split())
    assert (flags["GGML_NATIVE"], flags["GGML_AVX512"]) == ("OFF", "OFF")
