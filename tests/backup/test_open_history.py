import subprocess
import sys
from contextlib import closing

import pytest

from localagent.backup.history import snapshot
from localagent.contracts.errors import StoreError
from localagent.contracts.messages import Message
from localagent.history.store import Store
from localagent.store.database import Database

KEY = bytes(range(32))
# In another process, since closing the file here would drop SQLite's locks.
SPOIL = "import sys; file = open(sys.argv[1], 'r+b'); file.seek(-300, 2); file.write(b'spoilt'); file.close()"


@pytest.mark.parametrize("part", ["history.db", "history.db-wal"])
def test_damage_to_an_open_history_stops_its_backup(tmp_path, part):
    with closing(Database(tmp_path / "history.db", KEY)) as database:
        store = Store(database)
        session = store.create_session("/w", "Minutes").id
        store.append(session, Message("user", "Item one. " * 3000))
        if part == "history.db":
            assert database.empty_log()
        subprocess.run([sys.executable, "-c", SPOIL, tmp_path / part], check=True)
        with pytest.raises(StoreError, match="is damaged"):
            snapshot(tmp_path / "history.db", KEY, tmp_path, is_open=True)
