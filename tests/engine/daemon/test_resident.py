"""The real engine process, with a small stand-in model."""

import asyncio
import os
import signal
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from multiprocessing.connection import Client
from pathlib import Path

import psutil
import pytest
from msgspec.structs import replace

from localagent.contracts.errors import DamagedError, EngineError, OutOfVramError, UsageError
from localagent.contracts.events import Progress, Route, Text
from localagent.contracts.generation import Fit, Reply, Request
from localagent.contracts.messages import Message
from localagent.contracts.placement import IMAGINED_CARD, Options
from localagent.engine.daemon import address, process, wire
from localagent.engine.daemon.client import EngineClient, LocalEngine, engine_status, stop_engine
from localagent.engine.daemon.listener import Job
from localagent.engine.daemon.worker import Worker
from localagent.engine.decoding.decode import Runner
from localagent.engine.llama.context import Context
from tests.support.installed import eventually, install
from tests.support.runners import cache_place, sealed

SHORT = Request((Message("user", "Hello"),), max_tokens=4)
ENDLESS = Request(
    (Message("user", "Hello"),), schema={"type": "string", "minLength": 200_000}, max_tokens=30_000
)


def target(model, **options):
    route = Route("local-cpu", "cpu", model.name, "")
    return wire.Target(model, wire.Placement("", Options(threads=1, **options), route), None)


@pytest.fixture
def folder(home):
    yield home / "engine"
    stop_engine(home / "engine")


@pytest.fixture
def toy(standin):
    return target(sealed(standin("hermes")))


def ask(folder, where, request=SHORT, keep_alive=60):
    with closing(EngineClient(folder, keep_alive)) as client:
        return client.ask(wire.Generate(where, request), Reply)


def outcome_of(worker, job):
    """Run one job in the test's own process."""
    worker._waiting.append(job)
    while not (ended := list(worker._advance())):
        pass
    return ended[0][1]


def writing(folder, where, interrupted=lambda: False):
    answers = EngineClient(folder, 60).send(wire.Generate(where, ENDLESS), interrupted)
    next(answer for answer in answers if isinstance(answer, Text))
    return answers


def test_commands_that_start_at_once_share_one_engine_and_one_load(folder, toy):
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: ask(folder, toy), range(4)))
    assert sorted(reply.usage.load_ms > 0 for reply in replies) == [False, False, False, True]
    assert engine_status(folder).placement.route.model == toy.model.name


def test_an_engine_that_was_started_early_takes_the_first_job(folder, toy, monkeypatch):
    started, start = [], process.start
    monkeypatch.setattr(process, "start", lambda *args: started.append(start(*args)) or started[-1])
    with closing(EngineClient(folder, 60)) as client:
        client.start()
        assert client.ask(wire.Generate(toy, SHORT), Reply).usage.output_tokens == 4
        client.start()
    assert len(started) == 1


def test_a_gpu_is_warmed_up_once_at_load_and_a_long_wait_is_reported(toy, tmp_path, monkeypatch):
    on_card = target(toy.model, devices=(IMAGINED_CARD,))
    jobs = [Job(wire.Generate(where, SHORT)) for where in (toy, on_card, on_card)]
    warm_up, heard = Runner.warm_up, []

    def compiling(runner):
        while getattr(answer := jobs[1].answers.get(timeout=60), "phase", "") != "warming":
            pass
        heard.append(answer)
        warm_up(runner)

    monkeypatch.setattr(Runner, "warm_up", compiling)
    worker = Worker(tmp_path / "log")
    replies = [outcome_of(worker, job) for job in jobs]
    worker._unload()
    assert heard == [Progress("warming", 1)]
    assert [reply.usage.output_tokens for reply in replies] == [4, 4, 4]


def test_a_head_that_does_not_load_is_reported_to_the_plan_and_to_a_test_load(standin, tmp_path, monkeypatch):
    where, log = target(sealed(standin("gemma4"), standin("gemma4-head")), context=256), tmp_path / "log"
    worker, said = Worker(log), ["allocating 90.00 MiB on device 0: cudaMalloc failed: out of memory"]

    def refusing(*_):
        log.write_text(said.pop() if said else "")

    monkeypatch.setattr(Context, "prediction_context", refusing)
    assert outcome_of(worker, Job(wire.Generate(where, SHORT))).kind == "OutOfVramError"
    assert outcome_of(worker, Job(wire.Check(where))).kind == "ModelError"
    assert isinstance(outcome_of(worker, Job(wire.Generate(where, SHORT))), Reply)
    worker._unload()


def test_commands_that_want_different_models_take_turns(folder, toy, standin):
    other = target(sealed(standin("harmony")))
    loads = [ask(folder, where).usage.load_ms > 0 for where in (toy, other, other, toy)]
    assert loads == [True, True, False, True]


def test_jobs_run_in_the_order_of_arrival(folder, toy):
    running = writing(folder, toy)
    first, second = (EngineClient(folder, 60).send(wire.Generate(toy, SHORT)) for _ in range(2))
    for waiting in (first, second):
        assert [next(waiting), next(waiting)] == [wire.Accepted(), Progress("waiting")]
    assert engine_status(folder).jobs == 3
    running.close()
    # Only the later of two equal prompts finds all but its last token in the cache.
    later, earlier = list(second)[-1].usage, list(first)[-1].usage
    assert later.cached_tokens == later.prompt_tokens - 1 >= earlier.cached_tokens


def test_requests_run_beside_each_other_and_a_count_of_tokens_waits_for_none(folder, toy):
    wide = target(toy.model, sequences=2)
    with closing(EngineClient(folder, 60)) as client, closing(writing(folder, wide)) as first:
        assert Progress("waiting") not in list(client.send(wire.Generate(wide, SHORT)))
        with closing(writing(folder, wide)):
            # Other options need the context for themselves, and no later request gets ahead of them.
            other, later = (client.send(wire.Generate(where, SHORT)) for where in (toy, wide))
            for waiting in (other, later):
                assert [next(waiting), next(waiting)] == [wire.Accepted(), Progress("waiting")]
            assert client.ask(wire.Measure(wide, SHORT), Fit).prompt_tokens > 1
        assert isinstance(next(first), Text) and engine_status(folder).jobs >= 3
        first.close()
        assert [list(answers)[-1].usage.load_ms > 0 for answers in (other, later)] == [True, True]


def test_many_awaited_requests_each_have_their_own_events_stop_and_wait(folder, toy):
    async def one(engine, request, stops=False):
        events, stop = [], asyncio.Event()

        async def emit(event):
            events.append(event)
            if stops and isinstance(event, Text):
                stop.set()

        reply = await engine.generate(request, emit, stop)
        assert "".join(event.text for event in events if isinstance(event, Text)) == reply.message.text
        return reply

    async def many(engine):
        bulk = [replace(SHORT, max_tokens=3 + at, background=True, measuring=True) for at in range(9)]
        return await asyncio.gather(one(engine, ENDLESS, stops=True), *(one(engine, ask) for ask in bulk))

    with closing(EngineClient(folder, 60)) as client:
        stopped, *replies = asyncio.run(many(LocalEngine(client, target(toy.model, sequences=3))))
    assert stopped.finish == "interrupted"
    assert [reply.usage.output_tokens for reply in replies] == list(range(3, 12))
    assert all(reply.timeline.queue_ms > 0 for reply in replies)


def test_a_session_is_forgotten_only_once_its_request_has_ended(toy, tmp_path):
    worker, where = Worker(tmp_path / "log"), replace(toy, cache=cache_place(tmp_path / "caches"))
    jobs = [Job(wire.Generate(where, replace(SHORT, session="aa"))), Job(wire.Forget("aa"))]
    worker._waiting += jobs
    assert [job for _ in range(9) for job, _ in worker._advance()] == jobs
    worker._unload()
    assert not list((tmp_path / "caches").glob("session-*"))


def test_a_client_that_vanishes_or_stops_reading_holds_up_nobody(folder, toy):
    writing(folder, toy).close()
    deaf = EngineClient(folder, 60).send(wire.Generate(toy, replace(ENDLESS, max_tokens=2000)))
    next(deaf)
    assert ask(folder, toy).finish == "length"


def test_an_interrupt_ends_the_reply_and_keeps_its_text(folder, toy):
    flag = []
    answers = writing(folder, toy, lambda: bool(flag))
    flag.append(True)
    reply = list(answers)[-1]
    assert reply.finish == "interrupted"
    assert reply.message.content


if sys.platform == "win32":  # There `os.kill` sets the exit code.
    CRASHES = [(0xC0000005 - 2**32, "memory access"), (0xC000001D - 2**32, "newer processor")]
else:
    CRASHES = [
        (signal.SIGKILL, "killed"),
        (signal.SIGSEGV, "Segmentation fault"),
        (signal.SIGILL, "newer processor"),
    ]


@pytest.mark.parametrize(("number", "cause"), CRASHES)
def test_a_crash_is_explained_and_the_next_request_gets_a_new_engine(folder, toy, number, cause):
    answers = writing(folder, toy)
    os.kill(engine_status(folder).pid, number)
    with pytest.raises(EngineError, match=cause) as caught:
        list(answers)
    assert not isinstance(caught.value, OutOfVramError)
    assert ask(folder, toy).usage.output_tokens == 4


def test_an_abort_after_cudas_report_is_exhausted_vram(folder, toy):
    answers = writing(folder, toy)
    with address.log_file(folder).open("a") as log:
        log.write("CUDA error: out of memory\n")
    os.kill(engine_status(folder).pid, signal.SIGABRT)
    with pytest.raises(OutOfVramError):
        list(answers)


def test_a_library_that_cannot_be_loaded_is_named(folder, toy, monkeypatch, tmp_path):
    monkeypatch.setenv("LLAMA_CPP_LIB_PATH", str(tmp_path))
    with pytest.raises(EngineError, match="LLAMA_CPP_LIB_PATH"):
        ask(folder, toy)


def test_a_damaged_model_fails_its_job_and_not_the_engine(folder, toy, standin):
    model = install(standin("harmony"))
    blob = Path(model.files[0].path)
    data = bytearray(blob.read_bytes())
    data[len(data) // 2] ^= 1
    blob.write_bytes(data)
    with pytest.raises(DamagedError):
        ask(folder, target(model))
    pid = engine_status(folder).pid
    ask(folder, toy)
    assert engine_status(folder).pid == pid


def test_an_upgrade_replaces_the_engine_once_its_work_is_done(folder, toy, monkeypatch):
    old_work = EngineClient(folder, 60).send(wire.Generate(toy, replace(ENDLESS, max_tokens=300)))
    next(old_work)
    old = engine_status(folder).pid
    monkeypatch.setattr("localagent.__version__", "99.0")
    with ThreadPoolExecutor(1) as pool:
        old_answers = pool.submit(list, old_work)
        ask(folder, toy)
    assert engine_status(folder).pid != old
    assert old_answers.result()[-1].finish == "length"


def test_the_engine_ends_when_idle_and_leaves_no_socket(folder, toy):
    ask(folder, toy, keep_alive=1.5)
    endpoint = Path(address.read_address(folder).endpoint)
    eventually(lambda: not process.is_running(folder))
    assert sys.platform == "win32" or not endpoint.parent.exists()
    assert engine_status(folder) is None


def test_a_keep_alive_of_zero_lasts_between_steps_and_ends_with_the_command(folder, toy):
    with closing(EngineClient(folder, 0)) as client:
        loads = [client.ask(wire.Generate(toy, SHORT), Reply).usage.load_ms > 0 for _ in range(2)]
    assert loads == [True, False]
    assert not process.is_running(folder)


def test_stop_fails_the_running_request_and_waits_for_the_end(folder, toy):
    answers = writing(folder, toy)
    assert stop_engine(folder)
    with pytest.raises(EngineError, match="told to stop"):
        list(answers)
    assert not stop_engine(folder)


def test_stop_ends_an_engine_that_hangs(folder, toy, monkeypatch):
    ask(folder, toy)
    psutil.Process(engine_status(folder).pid).suspend()
    monkeypatch.setattr(address, "PATIENCE", 0.2)
    with pytest.raises(EngineError, match="engine stop"):
        ask(folder, toy)
    assert stop_engine(folder)


def test_the_engine_is_private_holds_no_passphrase_and_writes_no_core(folder, toy, monkeypatch):
    monkeypatch.setenv("LOCALAGENT_PASSPHRASE", "not for the engine")
    ask(folder, toy)
    found = address.read_address(folder)
    assert address.connect(replace(found, secret=b"guess")) is None
    with Client(found.endpoint):  # One that never answers the challenge blocks nobody.
        assert engine_status(folder).pid == found.pid
    if sys.platform == "win32":  # tests/system checks who may open the pipe and the folder.
        return
    assert stat.S_IMODE(address.address_file(folder).stat().st_mode) == 0o600
    assert stat.S_IMODE(Path(found.endpoint).parent.stat().st_mode) == 0o700
    limits = Path(f"/proc/{found.pid}/limits").read_text()
    assert any(f"Max core file size        {size} " in limits for size in (0, 1))
    if os.geteuid() == 0:  # The process is closed to its own user.
        assert "LOCALAGENT_PASSPHRASE" not in psutil.Process(found.pid).environ()


def test_text_that_is_not_unicode_is_refused_before_an_engine_starts(folder, toy):
    with pytest.raises(UsageError, match="Unicode"):
        ask(folder, toy, Request((Message("user", "\ud800"),)))
    assert not process.is_running(folder)


def test_a_job_that_was_only_waiting_outlives_another_jobs_crash(folder, toy):
    running = writing(folder, toy)
    waiting = EngineClient(folder, 60).send(wire.Generate(toy, SHORT))
    next(waiting)
    psutil.Process(engine_status(folder).pid).kill()
    assert list(waiting)[-1].usage.output_tokens == 4
    running.close()


def test_a_command_that_outlives_an_upgrade_leaves_the_new_engine_alone(folder, toy, monkeypatch):
    old = EngineClient(folder, 60)
    old.ask(wire.Generate(toy, SHORT), Reply)
    monkeypatch.setattr("localagent.__version__", "99.0")
    ask(folder, toy)
    new = engine_status(folder).pid
    with pytest.raises(EngineError, match="upgraded"):
        old.ask(wire.Generate(toy, SHORT), Reply)
    assert engine_status(folder).pid == new


def test_libraries_that_were_built_again_are_another_build(tmp_path, monkeypatch):
    monkeypatch.setenv("LLAMA_CPP_LIB_PATH", str(tmp_path))
    before = address.this_build()
    (tmp_path / "libggml-cuda.so").touch()
    assert address.this_build() != before


@pytest.mark.linux("Windows cannot move a folder with open files")
def test_an_engine_whose_home_is_deleted_leaves_without_a_trace(folder, toy, home):
    cached = replace(toy, cache=cache_place(home / "cache/prompts"))
    ask(folder, cached, replace(SHORT, session="abc"))
    orphan = psutil.Process(engine_status(folder).pid)
    home.rename(home.with_name("deleted"))
    ask(folder, toy)
    with suppress(psutil.NoSuchProcess):
        eventually(lambda: orphan.status() == psutil.STATUS_ZOMBIE)
    assert engine_status(folder).pid != orphan.pid
    assert not (home / "cache").exists()


def test_sessions_that_take_turns_keep_their_caches_and_are_both_saved(folder, toy, home):
    cached = replace(toy, cache=cache_place(home / "cache/prompts"))
    requests = [replace(SHORT, messages=(Message("user", f"{name} " * 200),), session=name) for name in "ab"]
    for request in requests:
        ask(folder, cached, request)
    for _ in range(2):
        usages = [ask(folder, cached, request).usage for request in requests]
        assert [usage.prompt_tokens - usage.cached_tokens for usage in usages] == [1, 1]
        stop_engine(folder)
