"""Where a request's sampling settings come from."""

import pytest

from localagent.contracts.generation import Sampling
from localagent.engines.decoding.families import settle


def settled(architecture, think=False, asked=None, **in_file):
    metadata = {"general.architecture": architecture} | {
        f"general.sampling.{k}": v for k, v in in_file.items()
    }
    sampling = settle(asked or Sampling(), lambda key: metadata.get(key, ""), think)
    return sampling.temperature, sampling.top_k, sampling.top_p, sampling.presence_penalty


@pytest.mark.parametrize(
    ("architecture", "think", "expected"),
    [
        ("qwen35", False, (0.7, 20, 0.8, 1.5)),
        ("qwen35moe", True, (1.0, 20, 0.95, 1.5)),
        ("qwen3moe", False, (0.7, 20, 0.8, 0)),
        ("qwen3", True, (0.6, 20, 0.95, 0)),
        ("gemma4", False, (1.0, 64, 0.95, 0)),
        ("gpt-oss", True, (1.0, 40, 1.0, 0)),
        ("smollm3", False, (0.6, 40, 0.95, 0)),
        ("llama", False, (0.7, 40, 0.95, 0)),
    ],
)
def test_each_family_has_its_own_defaults(architecture, think, expected):
    assert settled(architecture, think) == expected


def test_the_request_wins_over_the_family_and_the_family_over_the_file():
    asked = Sampling(temperature=0, presence_penalty=0)
    assert settled("qwen35", asked=asked, temp="0.3", top_k="5") == (0, 20, 0.8, 0)
    assert settled("llama", temp="0.300000", top_k="5") == (0.3, 5, 0.95, 0)


@pytest.mark.parametrize("value", ["nan", "inf", "-1", "warm", "1e9"])
def test_a_senseless_value_in_the_file_is_passed_over(value):
    assert settled("llama", temp=value, top_k=value, top_p=value) == settled("llama")
