import pytest
from msgspec.structs import replace

from localagent.contracts.placement import Card, Facts, Options
from localagent.routing.speed import times_slower, tokens_per_second

# Llama 2 7B in Q4_0, which takes 18 bytes for 32 weights. Its output matrix is Q6_K: 210 for 256.
LLAMA = Facts(32, 4096, 32 * (4 * 4096 + 3 * 11008) * 4096 * 18 // 32, output_bytes=32000 * 4096 * 210 // 256)
# A token reads 2 GB that are not experts, and 16 MB of each layer's 512.
MIXTURE = Facts(40, 4096, 22_480_000_000, expert_bytes=(512_000_000,) * 40, expert_share=8 / 256)


def card(gigabytes, device="A"):
    return Card(device, "cuda", "RTX", None, None, "nvml", gigabytes and gigabytes * 10**9)


def milliseconds(facts, *cards, in_ram=0, **options):
    placed = Options(devices=tuple(card.device for card in cards), **options)
    return 1000 / tokens_per_second(facts, placed, in_ram, cards)


@pytest.mark.parametrize(
    ("gigabytes", "published"),
    [(360, 76), (288, 64), (936, 158), (1008, 186), (1792, 290), (936, 164), (1008, 188), (1792, 264)],
    ids=["3060", "4060 Ti", "3090", "4090", "5090", "3090 Vulkan", "4090 Vulkan", "5090 Vulkan"],
)
def test_it_is_within_a_tenth_of_llama_cpps_public_scoreboards(gigabytes, published):
    assert 1000 / milliseconds(LLAMA, card(gigabytes)) == pytest.approx(published, rel=0.1)


def test_a_prediction_head_is_not_read_before_drafting():
    assert milliseconds(replace(LLAMA, head_bytes=10**9), card(360)) == milliseconds(LLAMA, card(360))


def test_only_the_experts_in_use_are_read():
    dense = Facts(40, 4096, 2_000_000_000 + 40 * 16_000_000)
    assert milliseconds(MIXTURE, card(360)) == pytest.approx(milliseconds(dense, card(360)))


def test_experts_in_ram_are_read_at_its_bandwidth():
    moved = milliseconds(MIXTURE, card(500), in_ram=30 * 512_000_000, experts_in_ram=30)
    assert moved - milliseconds(MIXTURE, card(500)) == pytest.approx(30 * 16 * (1 / 45 - 1 / 450))


def test_whole_layers_in_ram_count_only_their_experts_in_use_too():
    split = milliseconds(MIXTURE, card(500), in_ram=10 * 562_000_000, gpu_layers=31)
    assert split - milliseconds(MIXTURE, card(500)) == pytest.approx(10 * (50 + 16) * (1 / 45 - 1 / 450))


def test_several_cards_take_turns():
    fast, slow = milliseconds(LLAMA, card(1008)), milliseconds(LLAMA, card(288))
    assert milliseconds(LLAMA, card(1008), card(1008, "B"), shares=(1, 1)) == pytest.approx(fast)
    assert milliseconds(LLAMA, card(1008), card(288, "B"), shares=(3, 1)) == pytest.approx(
        (3 * fast + slow) / 4
    )


@pytest.mark.parametrize(
    ("facts", "devices"), [(LLAMA, ()), (LLAMA, ("B",)), (LLAMA, ("A", "B")), (Facts(32, 4096, 0), ("A",))]
)
def test_there_is_no_figure_without_each_bandwidth_and_the_weights(facts, devices):
    assert tokens_per_second(facts, Options(devices=devices), 0, [card(360), card(None, "B")]) is None


def test_times_slower_is_the_ratio_of_two_estimates_and_a_3060_stands_in_for_an_unknown_card():
    half, in_ram = Options(gpu_layers=17), LLAMA.layer_bytes // 2
    ratio = milliseconds(LLAMA, card(1008), in_ram=in_ram, gpu_layers=17) / milliseconds(LLAMA, card(1008))
    assert times_slower(LLAMA, half, in_ram, card(1008)) == pytest.approx(ratio)
    assert (
        times_slower(LLAMA, half, in_ram, card(None)) == times_slower(LLAMA, half, in_ram, card(360)) < ratio
    )
