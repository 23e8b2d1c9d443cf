"""What the quickest commands import, which is most of the time that they take."""

import subprocess
import sys

import pytest
from typer.main import get_command

from localagent.cli import _only
from localagent.engine.daemon.client import engine_status, stop_engine
from localagent.tools.catalog import CLASSES
from localagent.tools.registry import TOOLS
from tests.support.installed import eventually, install

HEAVY = {"pydantic", "rich", "textual", "httpx2", "numpy", "mcp", "duckdb", "jsonschema", "llama_cpp"}
HEAVY |= {"asyncio"}


@pytest.mark.parametrize(
    ("arguments", "needed"), [(["--help"], set()), (["stats", "--since", "7d"], {"pydantic"})]
)
def test_a_quick_command_imports_no_heavy_library(cli, arguments, needed):
    lines = cli(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}
    assert "typer" in imported and imported & HEAVY == needed


def test_reading_plain_text_imports_no_reader_of_tables_and_no_other_tool(cli, tmp_path):
    (work := tmp_path / "work").mkdir()
    (work / "a.txt").write_text("one,two\n1,2\n")
    arguments = "tool", "read_file", '{"path": "a.txt"}', "--workspace", work
    result = cli(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "one,two" in result.stdout
    assert "documents.paging" in result.stderr
    assert "tables.preview" not in result.stderr and "tools.registry" not in result.stderr


def test_each_tool_is_listed_under_its_own_name():
    assert [tool.name for tool in TOOLS] == list(CLASSES)


def test_the_engine_does_not_import_pydantic():
    modules = ("daemon.worker", "decoding.decode", "llama.dry_run", "onnx.runner")
    imports = ", ".join(f"localagent.engine.{name}" for name in modules)
    subprocess.run(
        [sys.executable, "-c", f"import sys, {imports}; sys.exit('pydantic' in sys.modules)"], check=True
    )


def test_only_the_named_command_is_built_and_a_mistyped_one_still_gets_its_neighbour(cli):
    assert [list(get_command(_only(name)).commands) for name in ("stats", "eval", "models")] == [
        ["stats"],
        ["eval"],
        ["models"],
    ]
    assert "'stats'" in cli("stat", expect=2).stderr


@pytest.mark.parametrize("command", [["run", " "], ["serve", "--host", "no such host"]])
def test_the_engine_is_started_before_the_rest_of_the_command(cli, standin, home, command):
    install(standin("hermes"))
    try:
        assert cli(*command, env={"LOCALAGENT_KEEP_ALIVE": "60"}, expect=None).returncode
        eventually(lambda: engine_status(home / "engine"))
    finally:
        stop_engine(home / "engine")
