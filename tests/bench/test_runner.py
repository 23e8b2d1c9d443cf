import asyncio
import sys
import time
from datetime import date
from pathlib import Path
from unittest import mock

import msgspec
import pytest

from benchmarks.known_server import SCENES, known_server
from localagent.bench import runner, texts
from localagent.bench.report.page import render
from localagent.bench.results import Load
from localagent.bench.saved import SavedRuns
from localagent.bench.script import read_script
from localagent.bench.turns import take_turn
from localagent.config.settings import Settings
from localagent.contracts.errors import StoreError, WithheldError
from localagent.contracts.messages import Call, Message
from localagent.latency.steps import read_steps
from localagent.privacy.audit import AuditTable
from localagent.privacy.sending import Sender
from localagent.privacy.spending import Amount, SpendingTable
from localagent.remote.records import EndpointTable
from localagent.runtime import Runtime
from tests.support.bench import measure
from tests.support.endpoint import (
    CUT,
    DONE,
    answer,
    calls,
    delta,
    finish,
    refusal,
    register,
    serving,
    stream,
    usage,
)
from tests.support.endpoint_runs import KEY, closed_port_url
from tests.support.gate import Person
from tests.support.installed import install


@pytest.fixture
def runtime():
    with Runtime() as runtime:
        yield runtime


def spent(runtime):
    return SpendingTable(runtime.database).spent(date.today().isoformat())


def register_known(runtime, server, **fields):
    with serving() as template:
        register(runtime, template, base_url=server.url, model="quick", **fields)


def test_the_failure_count_is_exact_with_a_hundred_lanes(runtime):
    with known_server() as server:
        register_known(runtime, server)
        [row] = measure(runtime, runs=200, concurrency=[100]).figures
    assert (server.asked, row.count, row.errors) == (
        {"quick": 200},
        200,
        {"status 503": 10, "dropped stream": 10},
    )
    assert (row.ttft_ms.count, row.connect_ms.count, row.gap_ms.count) == (180, 180, 180 * 7)
    assert row.ttft_ms.p50 >= 1000 * SCENES["quick"].first_token * 0.8
    assert len(AuditTable(runtime.database).records()) == 200


def test_requests_in_flight_cannot_pass_the_cap():
    with Runtime(Settings(daily_usd=0.01)) as runtime, known_server() as server:
        register_known(runtime, server, input_price=0.0, output_price=10.0)
        run = measure(runtime, runs=100, concurrency=[100])
        assert 0 < spent(runtime).usd <= 0.01
    # Each may write 64 tokens, for $0.00064.
    assert (run.status, len(run.samples), server.asked) == ("limit", 15, {"quick": 15})
    assert "daily_usd" in run.notes[0]


def test_a_cost_that_only_the_server_knows_is_reserved_too():
    billed = usage(100, 64)
    billed["usage"]["cost"] = 0.1
    turn = stream(delta(content="ok"), finish(), billed, DONE)
    with Runtime(Settings(daily_usd=1.0)) as runtime, serving(turn) as server:
        register(runtime, server)
        assert measure(runtime, warmup=1, runs=20, concurrency=[20]).status == "limit"
        assert 0.2 < spent(runtime).usd <= 1.0


def test_paths_alternate_and_a_failure_is_neither_retried_nor_held_against_the_endpoint(runtime):
    with serving("ok") as good, serving(refusal(429, retry_after=0)) as bad:
        register(runtime, good, "a")
        before = register(runtime, bad, "b")
        register(runtime, good, "gone", base_url=closed_port_url(), kind="cloud")
        run = measure(runtime, ["self-hosted", "gone"], runs=3)
    assert [s.case.target for s in run.samples] == ["a", "b", "gone", "b", "gone", "a", "gone", "a", "b"]
    assert [row.errors for row in run.figures] == [{}, {"status 429": 3}, {"no connection": 3}]
    assert (len(bad.requests), read_steps(runtime.database), runtime.store.sessions()) == (3, [], [])
    assert EndpointTable(runtime.database).get("b") == before


def test_a_cold_request_opens_as_none_did_before_and_a_cache_hit_is_reported(runtime):
    with serving(stream(delta(content="ok"), finish(), usage(500, 1, cached=400), DONE)) as server:
        register(runtime, server)
        run = measure(runtime, workloads=["tools"], cold_runs=3, runs=2)
    openings = [
        (r.messages[0]["content"][:8], r.body["tools"][0]["function"]["description"]) for r in server.requests
    ]
    assert [len(set(part)) for part in zip(*openings, strict=True)] == [4, 4] and openings[3] == openings[4]
    assert len({request.messages[1]["content"] for request in server.requests}) == 5
    assert [(row.case.phase, row.cache_hits) for row in run.figures] == [("warm", 0), ("cold", 3)]
    assert any("3 of 3 new prompts from a cache" in note for note in run.notes)


def test_the_gate_works_only_while_no_request_is_timed(runtime, monkeypatch):
    moments, record = [], Sender._record
    monkeypatch.setattr(
        Sender, "_record", lambda *given: (moments.append(len(server.requests)), record(*given))
    )
    with serving("ok") as server:
        register(runtime, server)
        measure(runtime, runs=8, concurrency=[2])
    assert (moments, len(server.requests)) == ([0] * 8, 8)


def test_a_run_says_when_this_process_could_not_keep_time(runtime):
    async def hog():
        while True:
            time.sleep(0.075)
            await asyncio.sleep(0)

    async def carry_out():
        hogging = asyncio.create_task(hog())
        run = await runner.Bench(
            runtime, read_script(None, paths=["mock"], runs=1, warmup=0, cold_runs=0)
        ).run(asyncio.Event())
        hogging.cancel()
        return run

    with serving("ok") as server, mock.patch.object(runner, "_LEAST_TICKS", 1):
        register(runtime, server)
        assert "too busy to read on time in 1 of 1" in asyncio.run(carry_out()).notes[0]


def test_a_late_start_counts_as_waiting():
    lateness = []

    async def job(ticket):
        due = await ticket.begin()
        lateness.append(time.perf_counter() - due)
        time.sleep(0.05)

    asyncio.run(take_turn([job] * 4, Load(None, 1e6), 0, asyncio.Event(), lambda: None))
    assert lateness[-1] >= 0.14


@pytest.mark.parametrize(
    ("kind", "turns"),
    [
        (
            "tools",
            [
                calls(("find_file", {"name": "a"})),
                calls(("set_timer", {"minutes": "x", "label": "y"})),
                calls(("other", {})),
                "No.",
            ],
        ),
        ("structured", ['{"item": "a", "quantity": 1, "urgent": true}', '{"item": "a"}', "{", "[" * 5000]),
    ],
)
def test_only_a_reply_that_fits_is_valid(runtime, kind, turns):
    with serving(*turns) as server:
        register(runtime, server)
        run = measure(runtime, workloads=[kind], runs=4)
    assert [sample.valid for sample in run.samples] == [True, False, False, False]
    assert (run.figures[0].valid_rate, run.figures[0].failures) == (0.25, 0)


def test_an_agent_task_runs_the_real_tools_and_is_checked_by_its_result(runtime):
    read = [calls(("read_file", {"path": name})) for name in texts.AGENT_FILES]
    edit = calls(("edit_file", {"path": "server.ini", "old": "8080", "new": "9140"}))
    script = [*read, edit, "It is 9140.", "It is 9140.", read[0], stream(delta(content="It"), CUT)]
    with serving(*script) as server:
        register(runtime, server)
        done, idle, lost = measure(runtime, workloads=["agent"], runs=3).samples
    assert "port 9140" in server.requests[1].messages[-1]["content"]
    assert (done.valid, done.calls, done.error, idle.valid, idle.error) == (True, 4, None, False, None)
    assert (lost.error, runtime.store.sessions()) == ("dropped stream", [])


def stored_session(runtime):
    session = runtime.store.create_session(str(Path.home()), "Mail ann@example.com").id
    runtime.store.append(
        session,
        Message("user", "Mail ann@example.com"),
        Message("assistant", calls=(Call("1", "read_file", {"path": "a"}),)),
        Message("tool", "the quarterly plan", call_id="1"),
        Message("assistant", "Sent."),
    )
    return session


def test_a_replay_sends_each_step_masked_and_leaves_the_session_alone(runtime):
    session = stored_session(runtime)
    with serving("ok") as server:
        register(runtime, server)
        measure(runtime, workloads=[{"session": session[:6]}], runs=2)
    assert [len(request.messages) for request in server.requests] == [2, 4]
    assert server.requests[0].messages[1]["content"] == "Mail [EMAIL_1]"
    assert len(runtime.store.messages(session)) == 4


@pytest.mark.parametrize("local", [True, False])
def test_a_session_that_may_not_go_somewhere_is_never_sent_there(runtime, local):
    session = stored_session(runtime)
    if local:
        runtime.open_gate().keep_local(session, "it touched the private file divorce.txt")
    with serving("ok") as server:
        register(runtime, server, kind="cloud" if local else "decentralized")
        run = measure(runtime, workloads=[{"session": session}, "chat"], runs=2, cold_runs=1)
    assert {sample.case.workload for sample in run.samples} == {"chat"} and len(server.requests) == 3
    assert "replay was withheld from mock" in run.notes[0] and "divorce" not in repr(run)


def test_a_session_that_becomes_local_in_the_middle_of_a_turn_is_sent_no_more(runtime):
    session = stored_session(runtime)

    def mark(request):
        runtime.open_gate().keep_local(session, "it touched a private file")
        return "ok"

    with serving(mark) as server:
        register(runtime, server)
        measure(runtime, workloads=[{"session": session}], runs=8, concurrency=[2])
    assert 1 <= len(server.requests) <= 2


def test_an_endpoint_needs_consent_and_is_asked_for_it_once():
    with serving("ok") as server:
        with Runtime() as runtime, pytest.raises(WithheldError, match="remote consent mock"):
            register(runtime, server, consented=False)
            measure(runtime)
        assert not server.requests
        with Runtime(user=(user := Person(True))) as runtime:
            assert len(measure(runtime, runs=4, concurrency=[4]).samples) == 4
    assert len(user.asked) == 1


def test_a_fault_of_ours_is_not_a_failure_of_the_path(runtime):
    runtime.database.query("DROP TABLE audit")
    with serving("ok") as server, pytest.raises(StoreError):
        register(runtime, server)
        measure(runtime)
    assert not server.requests


def test_a_saved_run_holds_no_prompt_and_no_key(runtime):
    prompt = "the quarterly plan"
    with serving(answer(prompt), refusal(400, f"Cannot take {prompt}")) as server:
        register(
            runtime, server, key=KEY, headers={"x-team": "hidden-team"}, extra_body={"user": "hidden-user"}
        )
        run = measure(runtime, workloads=[{"prompts": [prompt], "system": prompt}], runs=2)
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert server.requests[0].messages[1]["content"] == prompt
    text = msgspec.json.encode(run).decode()
    assert "status 400" in text and not any(secret in text for secret in (prompt, KEY, "hidden"))
    assert SavedRuns(runtime.database).find("last").samples == run.samples


def test_an_interruption_keeps_what_was_measured_and_charges_nothing_for_the_rest(runtime):
    with serving(answer("ok", tokens=(10, 1))) as server:
        register(runtime, server)
        run = measure(runtime, runs=10, rates=[0.001], show=lambda progress, interrupt: interrupt.set())
    assert (run.status, len(run.samples), len(server.requests)) == ("interrupted", 1, 1)
    assert spent(runtime) == Amount(0, 11)


def test_requests_at_one_time_share_a_token(runtime, tmp_path):
    program = f"open({str(tmp_path / 'runs')!r}, 'a').write('x'); print('token')"
    with serving("ok") as server:
        register(runtime, server, token_command=(sys.executable, "-c", program))
        assert measure(runtime, runs=3, concurrency=[3]).figures[0].failures == 0
    assert (tmp_path / "runs").read_text() == "x"


def test_the_local_path_loads_when_cold_queues_when_crowded_and_saves_no_cache(home, smollm, monkeypatch):
    install(smollm)
    counter, describe = iter(range(0, 10_000, 100)), runner.describe
    monkeypatch.setattr(runner, "read_joules", lambda: next(counter))
    monkeypatch.setattr(
        runner, "describe", lambda *given: msgspec.structs.replace(describe(*given), path="local-gpu")
    )
    with Runtime(
        Settings(context=512, threads=1, keep_alive=0, parallel=2, power_usd_per_kwh=0.36)
    ) as runtime:
        work = {"kind": "chat", "max_tokens": 4}
        run = measure(runtime, ["local"], workloads=[work], cold_runs=2, runs=3, concurrency=[3])
        assert read_steps(runtime.database) == []
    cold, warm = run.samples[:2], run.samples[2:]
    assert all(s.ttft_ms > s.load_ms > 0 and s.cached_tokens == 0 for s in cold)
    assert not any(s.load_ms or s.error for s in warm)
    assert all(len(s.gaps_ms) == s.output_tokens - 1 > 0 and s.ttft_ms >= s.wait_ms for s in run.samples)
    assert (run.figures[1].cost_basis, run.figures[1].cost_usd) == ("energy", 0.00002)
    assert run.targets[0].model_hash and "llama-cpp-python" in run.targets[0].engine_build
    assert not list(home.glob("cache/prompts/*"))
    assert (run.targets[0].parallel, run.figures[0].peak_in_flight) == (2, 3)
    assert any("3 requests in flight and wrote 2 at once" in note for note in run.notes)


@pytest.mark.parametrize("fields", [{}, {"extra_body": {"temperature": None}}])
def test_a_refused_temperature_is_no_failure_and_the_report_says_that_it_was_dropped(runtime, fields):
    def claude(received):
        return refusal(400, "`temperature` is deprecated.") if "temperature" in received.body else "ok"

    with serving(claude) as server:
        register(runtime, server, hourly_usd=2.0, **fields)
        run = measure(runtime, runs=3)
    [row] = run.figures
    assert (row.count, row.failures, row.cost_basis, {s.calls for s in run.samples}) == (3, 0, "hour", {1})
    assert all(words in render(run) for words in ("temperature of 0 was dropped", "0, except on mock"))
    assert EndpointTable(runtime.database).get("mock").quirks == ("no-temperature",) * (not fields)
