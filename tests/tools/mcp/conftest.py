import json

import pytest

from tests.support.mcp_http import browse


@pytest.fixture
def define(home):
    def write(path=None, /, **servers):
        home.mkdir(exist_ok=True)
        (path or home / "mcp.json").write_text(json.dumps({"mcpServers": servers}))

    return write


@pytest.fixture
def browser(monkeypatch):
    monkeypatch.setattr("localagent.cli.mcp._open_browser", browse)
