"""Many requests at once on one router: a real engine process and loopback endpoints, with made-up cards."""

import asyncio
import re
import threading
import time
from datetime import date
from itertools import count

import pytest

from localagent.config.settings import load_settings
from localagent.contracts.errors import LimitError, ModelError, NoEndpointError, OutOfVramError
from localagent.contracts.events import Step
from localagent.contracts.generation import Request
from localagent.contracts.messages import Message
from localagent.engine.daemon import wire
from localagent.engine.daemon.client import EngineClient
from localagent.hardware.machine import Hardware
from localagent.latency.steps import CANCELLED, read_steps
from localagent.privacy.audit import AuditTable
from localagent.privacy.spending import SpendingTable
from localagent.remote.records import EndpointTable
from localagent.routing.router import AT_ONCE_REMOTE, Router
from localagent.runtime import Runtime
from localagent.system.turns import Turns
from tests.support import cards
from tests.support.cards import GIB, card, machine
from tests.support.endpoint import answer, refusal, register, serving
from tests.support.gate import Person
from tests.support.installed import install

MANY = 5


class Job:
    """One conversation's router, with requests like a bulk tool's."""

    def __init__(self, runtime, workspace, *, session=True):
        self.session = runtime.store.create_session(str(workspace), "task").id if session else ""
        gate, self.events = runtime.open_gate(), []
        self.guard = gate.guard(workspace, lambda: self.session)
        self.runtime, self.fetches = runtime, []
        self.router = Router(runtime, gate, self._model)

    def _model(self):
        if model := self.runtime.library.default():
            return model.sealed
        self.fetches.append(None)
        raise ModelError("You declined the download.")

    async def ask(self, text, max_tokens=2):
        async def emit(event):
            self.events.append(event)

        messages = Message("system", "Read it."), Message("user", text)
        request = Request(messages, max_tokens=max_tokens, session=self.session, background=True)
        return await self.router.generate(request, emit, asyncio.Event())

    def run(self, texts=None, **options):
        """The reply or the error for each text."""
        return at_once(self.ask(text, **options) for text in texts or map(str, range(MANY)))


def at_once(calls):
    async def gather():
        return await asyncio.gather(*calls, return_exceptions=True)

    return asyncio.run(gather())


def together(turn):
    """An endpoint's turn that is played only once all the requests have arrived."""
    barrier = threading.Barrier(MANY)
    return lambda request: (barrier.wait(30), turn(request))[1]


@pytest.fixture
def local(standin):
    install(standin("hermes"))
    with Runtime() as runtime:
        yield runtime


@pytest.fixture
def far(monkeypatch):
    """Gives a runtime with no card and no model, and its endpoint's server."""
    cards.install(monkeypatch, machine(discrete=False))
    with serving() as server, Runtime() as runtime:

        def start(turn="ok", user=None, settings=None, **fields):
            register(runtime, server, **fields)
            runtime.settings, runtime.user = load_settings(**settings or {}), user or runtime.user
            server.turns = [turn]
            return runtime, server

        yield start


def test_requests_of_several_routers_share_one_plan_however_the_free_memory_wavers(
    local, tmp_path, monkeypatch
):
    readings = count()
    monkeypatch.setattr(Hardware, "read", lambda *_: machine(card(8 * GIB - next(readings) * GIB // 2)))
    jobs = Job(local, tmp_path), Job(local, tmp_path)
    replies = at_once(job.ask(str(number)) for number in range(3) for job in jobs)
    assert [reply.usage.output_tokens for reply in replies] == [2] * 6
    assert asyncio.run(jobs[0].router.parallel(jobs[0].session)) == 16
    assert next(readings) == 1
    assert [step.error for step in read_steps(local.database)] == [None] * 6


def test_a_way_that_runs_out_of_memory_is_loaded_for_one_request_alone(local, tmp_path, monkeypatch):
    cards.install(monkeypatch, machine(card(8 * GIB)))
    send, engine, sent, loads = EngineClient.send, threading.Lock(), [], []

    def failing(self, job, interrupted=lambda: False):
        if isinstance(job, wire.Generate):
            sent.append(job.target.placement.options)
            if sent[0] == job.target.placement.options:
                with engine:
                    deadline = time.monotonic() + 10
                    while (loads or len(sent) < MANY) and not interrupted() and time.monotonic() < deadline:
                        time.sleep(0.005)
                    loads.extend([] if interrupted() else [job])
                    raise OutOfVramError("cudaMalloc failed: out of memory")
        return send(self, job, interrupted)

    monkeypatch.setattr(EngineClient, "send", failing)
    job = Job(local, tmp_path)
    assert [reply.finish for reply in job.run()] == ["length"] * MANY
    assert (len(loads), len(set(sent))) == (1, 2)
    errors = [step.error for step in read_steps(local.database) if step.error != CANCELLED]
    assert errors == ["cudaMalloc failed: out of memory", *[None] * MANY]


def test_the_user_is_asked_once_for_the_whole_home_and_the_requests_then_overlap(far, tmp_path):
    def echo(request):
        text = request.messages[-1]["content"]
        return answer(text, tokens=(100 + int(text[0]), 7))

    runtime, server = far(together(echo), user := Person(True), consented=False)
    jobs, texts = [Job(runtime, tmp_path)] * 3 + [Job(runtime, tmp_path)] * 2, []
    texts += [f"{n} from user{n}@example.org to boss@example.org" for n in range(MANY)]
    replies = at_once(map(Job.ask, jobs, texts))
    assert len(user.asked) == 1 and [reply.message.text for reply in replies] == texts
    assert "example.org" not in "".join(request.text for request in server.requests)
    bodies = [request.text for request in server.requests if request.messages[-1]["content"][0] < "3"]
    assert len({re.search(r"from (\S+)", body)[1] for body in bodies}) == 3
    assert len({re.search(r"to (\[\w+)", body)[1] for body in bodies}) == 1
    assert sorted(step.prompt_tokens for step in read_steps(runtime.database)) == [100, 101, 102, 103, 104]
    assert len(AuditTable(runtime.database).records()) == MANY


def test_a_refusal_is_not_asked_again_for_each(far, tmp_path):
    runtime, server = far(user=(user := Person(False)), consented=False)
    job = Job(runtime, tmp_path)
    assert all(isinstance(error, NoEndpointError) for error in job.run())
    assert (len(user.asked), len(job.fetches), server.requests) == (1, 1, [])


def test_one_outage_is_one_failure_of_the_endpoint(far, tmp_path):
    runtime, _ = far(together(lambda _: refusal(404)))
    assert all(isinstance(error, NoEndpointError) for error in Job(runtime, tmp_path).run())
    stored = EndpointTable(runtime.database).get("mock")
    assert (stored.strikes, stored.resting_until) == (1, 0)


def test_refusals_of_too_long_a_reply_that_arrive_together_only_shorten_it(far, tmp_path):
    refuse = together(lambda _: refusal(400, "This model's maximum context length is 4096 tokens."))
    runtime, _ = far(lambda request: refuse(request) if request.body["max_tokens"] == 4096 else "ok")
    assert [reply.message.text for reply in Job(runtime, tmp_path).run(max_tokens=4096)] == ["ok"] * MANY


@pytest.mark.parametrize(("cap", "answered"), [(1000, MANY), (250, 3)])
def test_the_daily_cap_goes_by_what_is_spent_and_not_by_what_is_reserved(far, tmp_path, cap, answered):
    runtime, _ = far(answer("ok", tokens=(90, 10)), settings={"daily_tokens": cap})
    errors = [isinstance(reply, LimitError) for reply in Job(runtime, tmp_path).run(max_tokens=2000)]
    assert errors.count(False) == answered
    assert SpendingTable(runtime.database).spent(date.today().isoformat()).unpriced_tokens == 100 * answered


def test_a_bulk_jobs_text_counts_towards_the_tasks_budget(far, tmp_path):
    runtime, server = far(settings={"remote_task_bytes": 2500})
    Job(runtime, tmp_path).run([f"{number}{'x' * 999}" for number in range(MANY)])
    assert len(server.requests) == 2


def test_a_stranger_that_may_have_no_files_gets_none_of_a_bulk_job(far, tmp_path):
    runtime, server = far(kind="decentralized")
    [error] = Job(runtime, tmp_path).run(["Invoice 7, for the roof"])
    assert "not trusted" in str(error) and server.requests == []


@pytest.mark.parametrize("session", [True, False])
def test_the_file_behind_a_bulk_jobs_text_is_judged_whole(far, tmp_path, session):
    runtime, server = far(settings={"private_globs": ["*.own"]})
    (tmp_path / "staff.csv").write_text("name,passport number\nAna,X4410927\n")
    (tmp_path / "diary.own").write_text("Dear diary")
    job = Job(runtime, tmp_path, session=session)
    job.guard.touch(tmp_path / "staff.csv", folder=False)
    job.run(["Ana,X4410927"])
    job.guard.touch(tmp_path / "diary.own", folder=False)
    [error] = job.run(["Dear diary"])
    assert [request.messages[-1]["content"] for request in server.requests] == ["Ana,[ID_1]"]
    assert "diary.own" in str(error)
    assert len([event for event in job.events if isinstance(event, Step)]) == 1


@pytest.mark.parametrize(("setting", "width"), [(0, AT_ONCE_REMOTE), (9, 9)])
def test_an_endpoint_is_worth_a_few_requests_unless_the_setting_says_more(far, tmp_path, setting, width):
    runtime, server = far(settings={"parallel": setting})
    job = Job(runtime, tmp_path)
    assert (asyncio.run(job.router.parallel(job.session)), server.requests) == (width, [])


def test_turns_come_in_order_past_those_who_leave_and_on_any_loop():
    turns, order = Turns(), []

    async def take(name, stop=None):
        async with turns.take(stop) as in_turn:
            await asyncio.sleep(0)
            order.append((name, in_turn))

    async def queue():
        stop = asyncio.Event()
        async with turns.take():
            tasks = [asyncio.create_task(take(*given)) for given in ("a", "b", ("c", stop), "d")]
            await asyncio.sleep(0)
            tasks[0].cancel()
            stop.set()
            await tasks[2]
        await asyncio.wait(tasks)

    asyncio.run(queue())
    asyncio.run(queue())
    assert order == [("c", False), ("b", True), ("d", True)] * 2
