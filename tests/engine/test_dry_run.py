from contextlib import closing

import pytest
from msgspec.structs import replace

from localagent.contracts.placement import IMAGINED_CARD, Options
from localagent.engine.llama.dry_run import DryRun
from localagent.engine.out_of_memory import vram_ran_out
from localagent.models.pull import fetch_outline
from localagent.models.wanted import parse_wanted
from tests.support.allocation import predicted_and_allocated
from tests.support.hub import hub
from tests.support.runners import sealed
from tests.support.standins import KINDS

__all__ = ["hub"]

BEST = Options(32768, threads=1, devices=())
SMALLEST = Options(8192, 1, "q8_0", False, 128, devices=())
WIDE = replace(BEST, sequences=8)


@pytest.mark.parametrize("options", [BEST, SMALLEST, WIDE], ids=["best", "smallest", "wide"])
@pytest.mark.parametrize("kind", [*KINDS, "smollm"])
def test_weights_cache_and_compute_are_each_predicted_within_two_percent(standin, smollm, kind, options):
    predicted, allocated, _ = predicted_and_allocated(smollm if kind == "smollm" else standin(kind), options)
    assert min(allocated) > 0
    assert predicted == pytest.approx(allocated, rel=0.02)


def test_only_attention_layers_are_charged_for_the_context(standin):
    def growth(kind):
        with closing(DryRun(sealed(standin(kind)))) as dry_run:
            return dry_run.need(BEST).cache_bytes - dry_run.need(replace(BEST, context=16384)).cache_bytes

    # Each has four layers, of which one sees the whole context, with 64 keys and 64 values of 2 bytes.
    assert growth("qwen35") == growth("gemma4") == 16384 * 128 * 2


def test_a_further_sequence_costs_its_recurrent_state_or_its_window_and_no_more_context(standin):
    def caches(kind):
        with closing(DryRun(sealed(standin(kind)))) as dry_run:
            return [dry_run.need(replace(BEST, sequences=count)).cache_bytes for count in (1, 9, 17)]

    assert len(set(caches("hermes"))) == 1
    one, nine, seventeen = caches("qwen35")
    assert nine - one == pytest.approx(seventeen - nine, rel=0.02) and nine > one
    assert caches("gemma4")[2] > caches("gemma4")[0]


@pytest.mark.parametrize("layers", [1, 3, 4])
def test_experts_in_ram_leave_the_card(standin, layers):
    on_card = replace(BEST, devices=(IMAGINED_CARD,))
    with closing(DryRun(sealed(standin("qwen35moe")))) as dry_run:
        whole, split = dry_run.need(on_card), dry_run.need(replace(on_card, experts_in_ram=layers))
    moved = sum(dry_run.facts.expert_bytes[:layers])
    assert whole.weights_bytes - split.weights_bytes == split.ram_weights_bytes == moved > 0


def test_a_header_from_the_hub_gives_the_figures_of_the_whole_model(standin, hub):
    gguf = standin("qwen35")
    hub.publish("toy/hybrid", {"hybrid-Q4_K_M.gguf": gguf.read_bytes()})
    outline = fetch_outline(parse_wanted("toy/hybrid"))
    assert len(outline.header) < outline.size / 4
    with closing(DryRun(outline)) as remote, closing(DryRun(sealed(gguf))) as local:
        assert remote.need(BEST) == local.need(BEST)


@pytest.mark.parametrize(
    ("line", "proof"),
    [
        ("allocating 4096.00 MiB on device 0: cudaMalloc failed: out of memory", True),
        ("CUDA error: out of memory", True),
        ("ggml_vulkan: vk::Device::allocateMemory: ErrorOutOfDeviceMemory", True),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED", True),
        ("cudaMalloc failed: device is busy or unavailable\nfailed to allocate CUDA0 buffer", False),
        ("ggml_vulkan: Device memory allocation of size 1 failed.\nggml_vulkan: ErrorDeviceLost", False),
        ("CUDA error: an illegal memory access was encountered", False),
        ("failed to allocate 512.00 MiB of pinned memory: out of memory", False),
        ("alloc_tensor_range: failed to allocate CUDA_Host buffer of size 1", False),
        ("unable to allocate CPU buffer", False),
    ],
)
def test_only_the_gpus_own_report_proves_that_vram_ran_out(line, proof):
    assert vram_ran_out(line) is proof
