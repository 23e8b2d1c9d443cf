import pytest
from textual.css.query import NoMatches
from textual.dom import NoScreen
from textual.widget import MountError

from tests.support.app import drive


@pytest.mark.parametrize("kind", [NoMatches, NoScreen, MountError])
def test_work_that_reaches_a_widget_after_the_app_has_closed_is_no_fault(monkeypatch, kind):
    async def use(rig):
        return rig.app

    app = drive(monkeypatch, use)
    app._handle_exception(kind("gone"))
    assert not app.fault
