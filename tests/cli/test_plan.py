import json

import pytest

from tests.support.endpoint import serving
from tests.support.hub import hub
from tests.support.installed import install

__all__ = ["hub"]


@pytest.fixture
def plan(cli):
    return lambda *arguments: json.loads(cli("plan", "--json", *arguments).stdout)


def test_a_card_with_room_runs_it_and_one_without_sends_it_to_the_endpoint(cli, plan, smollm):
    install(smollm)
    with serving() as server:
        cli("remote", "add", *server.arguments(kind="decentralized"), "--yes")
        roomy, tight, small = plan("--vram", "8GiB"), plan("--vram", "800MiB"), plan("--vram", "600MiB")
    assert server.requests == []
    assert (roomy["path"], roomy["context"], roomy["vram_free_bytes"]) == ("local-gpu", 8192, 8 << 30)
    assert roomy["need"]["cache_bytes"] == 8192 * 30 * 192 * 2 * 2
    assert (tight["path"], "8-bit cache" in tight["reason"]) == ("local-gpu", True)
    assert (small["path"], small["verdict"]) == ("decentralized", "insufficient")
    assert "qwen3.5-9b" in roomy["catalog_fits"]
    assert "qwen3.8-27b" not in roomy["catalog_fits"]


def test_the_text_shows_a_bar_and_the_catalog(cli, standin):
    install(standin("hermes"))
    text = cli("plan", "--vram", "6GiB").stdout
    assert all(
        part in text for part in ("local-gpu", "parallel 16", "#=+", "free  -----", "weights", "qwen3.5-4b")
    )


def test_drafting_outlasts_the_cache_and_half_the_context(plan, standin, monkeypatch):
    install(standin("qwen35-mtp"))
    roomy = plan("--vram", "8GiB")
    monkeypatch.setenv("LOCALAGENT_PARALLEL", "1")
    plans = [plan("--vram", "8GiB")]
    assert (roomy["parallel"], plans[0]["parallel"]) == (16, 1)
    assert roomy["need"]["cache_bytes"] > plans[0]["need"]["cache_bytes"]
    while plans[-1]["drafting"]:
        plans.append(plan("--vram", f"{sum(plans[-1]['need'].values()) + (512 << 20) - 1}B"))
    *drafting, last = plans
    assert [(p["cache_type"], p["context"]) for p in (drafting[0], drafting[-1])] == [
        ("f16", 32768),
        ("q8_0", 16384),
    ]
    assert (last["verdict"], last["drafting"], "no drafting" in last["reason"]) == ("fits", False, True)


def test_the_speed_is_an_estimate_from_the_bandwidth_or_is_said_to_be_unknown(cli, plan, hub):
    nine = ("--model", "qwen3.5-9b", "--vram", "12GiB")
    slow, fast, unknown = plan(*nine, "--bandwidth", "360"), plan(*nine, "--bandwidth", "1008"), plan(*nine)
    assert 45 < slow["estimated_tokens_per_second"] < 60 < 120 < fast["estimated_tokens_per_second"] < 150
    assert "an estimate before drafting" in slow["speed_basis"] and "360 GB/s" in slow["speed_basis"]
    assert unknown["estimated_tokens_per_second"] is None
    assert "--bandwidth" in unknown["speed_basis"]
    expected = f"Expect about {slow['estimated_tokens_per_second']:.0f} tokens a second: an estimate before"
    assert expected in cli("plan", *nine, "--bandwidth", "360").stdout
    assert "The speed is unknown" in cli("plan", *nine).stdout


def test_a_model_that_is_not_downloaded_is_planned_from_its_header_or_else_its_size(plan, hub, standin):
    hub.publish("toy/hybrid", {"hybrid-Q4_K_M.gguf": standin("qwen35").read_bytes()})
    assert plan("--model", "toy/hybrid", "--vram", "2GiB")["basis"] == "dry run on the header"
    guess = plan("--model", "qwen3.5-9b", "--vram", "24GiB")
    assert (guess["basis"], guess["need"]["weights_bytes"]) == ("catalog estimate", 5_868_826_976)


def test_bad_values_are_named(cli):
    assert "8GiB" in cli("plan", "--vram", "plenty", expect=2).stderr
    assert "--bandwidth" in cli("plan", "--bandwidth", "0", expect=2).stderr
    assert "absent" in cli("plan", "--model", "absent", expect=1).stderr
