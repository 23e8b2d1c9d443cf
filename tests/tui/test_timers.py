import asyncio
import threading

from tests.support.app import drive


def test_more_timers_than_cores_can_wait_in_threads_as_they_do_on_windows(monkeypatch):
    async def use(rig):
        together = threading.Barrier(48)
        return await asyncio.gather(*(asyncio.to_thread(together.wait, 60) for _ in range(48)))

    assert sorted(drive(monkeypatch, use)) == list(range(48))
