"""What the quickest commands import, which is most of the time that they take."""

import pytest

HEAVY = {"pydantic", "rich", "textual", "httpx2", "numpy", "mcp", "duckdb", "jsonschema", "llama_cpp"}


@pytest.mark.parametrize("arguments", [["--help"], ["stats", "--since", "7d"]])
def test_a_quick_command_imports_no_heavy_library(cli, arguments):
    lines = cli(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}
    assert "typer" in imported and not imported & HEAVY
