import pytest

from tests.support.app import drive
from tests.support.screens import NO_GPU, on_machine


@pytest.mark.parametrize("name", ["sessions", "models", "endpoints", "latency"])
def test_a_page_can_be_asked_for_its_keys_before_it_is_drawn(monkeypatch, hub, name):
    on_machine(monkeypatch, NO_GPU)

    async def use(rig):
        rig.app.open_page(name)
        assert "escape" in rig.app.screen.active_bindings
        await rig.sees("Back")

    drive(monkeypatch, use)
