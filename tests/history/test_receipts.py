from msgspec.structs import replace

from localagent.contracts.events import Done
from localagent.contracts.messages import Message
from localagent.contracts.receipts import Source
from localagent.runtime import Runtime


def test_a_receipt_stays_with_its_own_task_until_text_is_erased():
    with Runtime() as runtime:
        store, session = runtime.store, runtime.store.create_session("/w", "One").id
        done = [Done("answered", "", session, sources=(Source(name, "", whole=True),)) for name in "ab\udcff"]
        said = [Message("user", "One"), Message("assistant", "Yes"), Message("user", "Two")]
        store.append(session, *said[:2])
        store.keep_receipt(done[0], 0)
        store.keep_receipt(done[1], 2)  # A task that stored nothing.
        store.append(session, said[2])
        store.keep_receipt(done[2], 2)
        assert store.with_receipts(session) == (said, {1: done[0], 2: done[2]})
        with store.database.transaction():
            store.rewrite(session, lambda each: replace(each, content="") if each.text == "One" else each)
        assert not store.with_receipts(session)[1]
