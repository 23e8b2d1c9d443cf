import pytest

from localagent.contracts.errors import UsageError
from localagent.evals import suite


def test_a_shared_file_counts_once_for_each_task_that_uses_it(tmp_path, monkeypatch):
    monkeypatch.setattr(suite, "_MAX_FILES_BYTES", 1 << 20)
    task = '[[task]]\nid = "t{}"\nprompt = "Go"\nuse = ["desk"]\nanswer = {{ contains = ["b"] }}\n'
    start = f'version = 1\n[shared.desk]\n"a.txt" = "{"a" * 400_000}"\n'
    file = tmp_path / "suite.toml"
    file.write_text(start + task.format(1) + task.format(2))
    assert len(suite.load_suite(file).cases) == 2
    file.write_text(start + task.format(1) + task.format(2) + task.format(3))
    with pytest.raises(UsageError, match="over 1 MiB"):
        suite.load_suite(file)
