import pytest

from tests.support import keyrings
from tests.support.hub import hub

__all__ = ["hub"]


@pytest.fixture(autouse=True)
def keyring(home, monkeypatch):
    """A key file would put its warning, with a path that differs between runs, over every page."""
    keyrings.use_backend(monkeypatch, keyrings.Working)
