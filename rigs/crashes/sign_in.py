"""Signing in to an MCP server on loopback, and renewing that with a refresh token that works only once."""

import json
import time
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from localagent import cli
from localagent.runtime import Runtime
from rigs.crashes.checks import require
from rigs.crashes.operations import Command, Operation

_HOUR = 3600
"""How long the server's tokens last."""


def _with_a_browser():
    from localagent.cli import mcp
    from tests.support.mcp_http import browse

    mcp._open_browser = browse
    cli.main()


def _later(seconds):
    now = time.time
    time.time = lambda: now() + seconds
    cli.main()


_LOGIN = Command(("mcp", "login", "crm"), main=_with_a_browser)
_USE = Command(("mcp", "list", "--tools"))
_RENEW = replace(_USE, main=partial(_later, 2 * _HOUR))
# By then the lock that a killed renewal held has run out.
_USE_AFTERWARDS = replace(_USE, main=partial(_later, 2.5 * _HOUR))


def stock(scene):
    # The SDK is slow to import, so only a run that signs in does, and once for all of its commands.
    import localagent.tools.mcp.connection
    import localagent.tools.mcp.oauth  # noqa: F401
    from tests.support.mcp_http import Authority, serving

    @contextmanager
    def server():
        with serving(Authority().app) as site:
            yield f"{site.url}/mcp"

    scene.restore("used")
    servers = {"crm": {"url": scene.serve(server())}}
    (scene.folders.config / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    scene.keep("a server")


def operations():
    storing = partial(Operation, start="a server", focuses=("history.db-wal",))
    return {
        "sign-in": storing(_LOGIN, _signed_in),
        "renewed sign-in": storing(_RENEW, _renewed, prepare=lambda scene: scene.run(_LOGIN)),
    }


def _stored():
    """The one row, which holds both tokens. None if there is none."""
    with Runtime() as runtime:
        rows = [json.loads(body) for (body,) in runtime.database.query("SELECT body FROM mcp_logins")]
    require(len(rows) <= 1, "the sign-in is stored twice")
    for tokens in (row["tokens"] for row in rows):
        require(tokens["access_token"] and tokens["refresh_token"], "the sign-in lacks a token")
    return rows[0] if rows else None


def _check_use(said):
    require("whoami()" in said, f"the server cannot be used: {said[-300:]}")


def _signed_in(round_):
    if unfinished := not _stored():
        require("Signed in" not in round_.commands[0].output, "the sign-in was announced, and is not stored")
        round_.scene.run(_LOGIN)
    _check_use(round_.scene.run(_USE).output)
    return unfinished


def _renewed(round_):
    """Only a kill between the server's answer and its storing may cost a sign-in, and the user is told."""
    require(stored := _stored(), "the sign-in is lost")
    said = round_.scene.run(_USE_AFTERWARDS).output
    if stored["lock"] and "Run `localagent mcp login crm`" in said:
        round_.scene.run(_LOGIN)
        said = round_.scene.run(_USE).output
    _check_use(said)
    return bool(stored["lock"])
