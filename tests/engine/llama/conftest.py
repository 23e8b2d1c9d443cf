import pytest

from tests.engine.llama.driving import emptied, is_real
from tests.support import onnx_models
from tests.support.runners import shared_runner
from tests.support.standins import KINDS


@pytest.fixture(params=[*KINDS, "smollm"])
def kind(request):
    """Every model in turn, unless a test names its own."""
    return request.param


@pytest.fixture
def gguf(kind, standin, request):
    """The path of the model: a GGUF, or for the ONNX engine a graph."""
    if kind in onnx_models.KINDS:
        request.getfixturevalue("smollm_folder")
        return onnx_models.onnx_model(kind)
    return request.getfixturevalue("smollm") if kind == "smollm" else standin(kind)


@pytest.fixture
def tolerance(kind):
    """The most that batching moves a logit. SmolLM's 8-bit weights round its activations to 8 bits too."""
    return 1.5 if is_real(kind) else 0.1 if kind == "phi-onnx" else 0.02


@pytest.fixture
def runner(gguf):
    """A runner that holds no conversation and has no disk cache."""
    return emptied(shared_runner(gguf))
