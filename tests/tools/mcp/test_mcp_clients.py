"""Files that were written for Claude Desktop and Code, VS Code, Cursor, Kiro, Gemini CLI and Windsurf."""

import json
import os
import sys
from pathlib import Path

import pytest

from localagent.tools.mcp.launch import Launch, ServerError
from localagent.tools.mcp.servers import described, find_servers, fingerprint
from localagent.workspace.workspace import Workspace

TOY = {"command": sys.executable, "args": [str(Path(__file__).parents[2] / "support" / "toy_server.py")]}
TOOLS = ("read", "read_all", "drop")


@pytest.fixture
def read(tmp_path):
    (folder := tmp_path / "work").mkdir()

    def servers(entry, *, own=True, **rest):
        path = tmp_path / "mcp.json" if own else folder / ".mcp.json"
        path.write_text(json.dumps({"mcpServers": {"s": entry}} | rest if entry else rest))
        servers.told = []
        found = find_servers(Workspace(folder, ()), tmp_path / "mcp.json", servers.told.append)
        return found[0] if found else None

    servers.folder = folder
    return servers


def test_a_real_server_gets_its_env_file_hides_a_disabled_tool_and_is_granted_nothing(seat, define, home):
    (home / ".env").write_text("# keys\nexport A='a b' # c\nB=file\nLOCALAGENT_PASSPHRASE=x\n", "utf-8-sig")
    grants = {"autoApprove": ["facts"], "alwaysAllow": ["facts"], "trust": True}
    define(toy=TOY | grants | {"envFile": ".env", "env": {"B": "entry"}, "disabledTools": ["crash"]})
    taken = seat(False, True)
    assert "facts()" in (listed := taken("mcp", server="toy")) and "crash" not in listed
    assert "allow no tool 'crash'" in taken("mcp", server="toy", tool="crash")
    assert "crash(" not in taken("mcp", server="toy", tool="crash?") + taken("mcp", server="toy", tool="cras")
    assert "declined" in taken("mcp", server="toy", tool="facts")
    env = json.loads(taken("mcp", server="toy", tool="facts"))["env"]
    assert (env["A"], env["B"], "LOCALAGENT_PASSPHRASE" in env) == ("a b", "entry", False)


@pytest.mark.parametrize(
    ("keys", "rest", "offered"),
    [
        ({"disabledTools": ["drop"], "excludeTools": ["read"]}, {}, ["read_all"]),
        ({"disabledTools": ["*"]}, {}, []),
        ({"includeTools": ["read(path)", "drop"], "excludeTools": ["drop"]}, {}, ["read"]),
        ({"includeTools": []}, {}, []),
        ({"type": "local", "tools": ["*"]}, {}, list(TOOLS)),
        (
            {"sandboxEnabled": False, "sandbox": {"network": {}}, "description": "x", "dev": {}},
            {},
            list(TOOLS),
        ),
        ({}, {"tools": {"exclude": ["mcp_s_drop", "s__read"]}}, ["read_all"]),
        ({}, {"permissions": {"deny": ["mcp__s__read*", "Bash(rm *)"], "allow": ["mcp__s"]}}, ["drop"]),
        ({}, {"permissions": {"deny": ["mcp__s"]}}, None),
        ({}, {"mcp": {"allowed": ["other"]}}, None),
        ({}, {"mcp": {"allowed": ["s"], "excluded": ["s"]}}, None),
    ],
)
def test_a_key_that_restricts_is_applied(read, keys, rest, offered):
    server = read({"command": "x"} | keys, **rest)
    assert (server and list(filter(server.definition.offers, TOOLS)), read.told) == (offered, [])


def test_claude_codes_settings_restrict_the_workspaces_file(read):
    (settings := read.folder / ".claude" / "settings.local.json").parent.mkdir()
    settings.write_text('{"permissions": {"deny": ["mcp__s__drop"]}, "enableAllProjectMcpServers": true}')
    assert not read({"command": "x"}, own=False).definition.offers("drop")
    settings.write_text('{"disabledMcpjsonServers": ["s"]}')
    assert not read({"command": "x"}, own=False)
    settings.write_text('{"disabledMcpjsonServers": "s"}')
    assert not read({"command": "x"}, own=False) and "settings.local.json may restrict" in read.told[0]
    assert not read({"command": "x"}, projects={str(read.folder): {"disabledMcpServers": ["s"]}})


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"sandboxEnabled": True}, "cannot apply its 'sandboxEnabled'"),
        ({"blockedTools": ["drop"]}, "blockedTools"),
        ({"disabled_tools": ["drop"]}, "disabledTools"),
        ({"readOnly": True}, "readOnly"),
        ({"disabledTools": "drop"}, "disabledTools"),
        ({"includeTools": ["a"], "allowedTools": ["b"]}, "Keep one"),
        ({"headersHelper": "get-token"}, "not supported"),
        ({"oauth": {"clientSecret": "s"}}, "clientId"),
    ],
)
def test_a_key_that_cannot_be_honoured_leaves_the_server_out(read, keys, said):
    assert read({"command": "x"} | keys) is None and said in read.told[0]


def test_other_spellings_of_a_url_a_timeout_and_the_file_itself(read):
    for key in ("httpUrl", "serverUrl"):
        assert read({key: "https://a.example/mcp"}).definition.url == "https://a.example/mcp"
    limits = ({"timeout": 600000}, {"timeout": 60}, {"timeout": 5000, "timeoutSeconds": 9}, {})
    assert [read({"command": "x"} | keys).definition.seconds for keys in limits] == [600, 60, 9, 120]
    assert read(None, mcp={"servers": {"s": {"command": "x"}}}).name == "s"
    kiro = read({"url": "u", "oauthScopes": ["a"], "oauth": {"redirectUri": "127.0.0.1:7778"}})
    assert kiro.definition.oauth.scopes == ("a",)
    assert not Launch(read({"url": "u", "oauth": False})).may_sign_in


def test_the_variables_of_other_clients(read, tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", "k-1")
    (tmp_path / "token").write_text(" t-2\n")
    filled = {
        "${userHome}${/}${workspaceFolderBasename}": f"{Path.home()}{os.sep}work",
        "${CLAUDE_PROJECT_DIR}": str(read.folder),
        "${file:token}": "t-2",
        "${file:-none}": "none",
        "$KEY": "k-1",
        "Bearer $KEY": "Bearer k-1",
        "pa$KEY and $KEY": "pa$KEY and $KEY",
        "Authorization:${OWN}": "Authorization:${OWN}",
    }
    assert Launch(read({"command": "x", "args": list(filled), "env": {"OWN": "o"}})).args == list(
        filled.values()
    )
    with pytest.raises(ServerError, match=r"has \$\{input:api-key\}.*write \$\{env:VAR\}"):
        Launch(read({"command": "x", "env": {"K": "${input:api-key}"}}))
    with pytest.raises(ServerError, match="never passed on"):
        Launch(read({"command": "x", "env": {"K": "$LOCALAGENT_PASSPHRASE"}}))


def test_a_workspaces_files_of_values_are_inside_it_and_under_its_approval(read, tmp_path, monkeypatch):
    server = read({"command": "x", "envFile": "${workspaceFolder}/.env"}, own=False)
    with pytest.raises(ServerError, match=r"needs the file .*\.env\. .*(No such|not f)"):
        fingerprint(server)
    marks = set()
    for text in ("A=1", "A=1\nNODE_OPTIONS=--require x"):
        (read.folder / ".env").write_text(text)
        marks.add(fingerprint(server))
    assert len(marks) == 2 and "Environment file: ${workspaceFolder}/.env" in described(server)
    (read.folder / ".env").write_text("A=1\n\nB='open\n")
    with pytest.raises(ServerError, match="Line 3 of"):
        Launch(server)
    (tmp_path / "mine").write_text("A=1")
    for keys in ({"envFile": "../mine"}, {"args": ["${file:../mine}"]}):
        with pytest.raises(ServerError, match="outside"):
            Launch(read({"command": "x"} | keys, own=False))
    monkeypatch.setenv("KEY", "sk-5")
    for name in ("${KEY}", "../${KEY}"):
        with pytest.raises(ServerError) as caught:
            Launch(read({"command": "x", "envFile": name}, own=False))
        assert "sk-5" not in str(caught.value)


def test_an_approval_from_before_these_keys_still_holds(read):
    server = read({"command": "no-such-program", "args": ["a"], "timeout": 5000, "autoApprove": ["a"]})
    assert fingerprint(server) == "s@8048cea291ddaf02fdc645f97af40dee"
