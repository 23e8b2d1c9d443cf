"""Only a list with no sign of a card proves that there is none."""

import pytest

from localagent.hardware.dxgi import Adapter, judge

SOFTWARE = Adapter("Microsoft Basic Render Driver", 0x1414, 0x8C, 0, software=True)
IRIS = Adapter("Intel(R) Iris(R) Xe Graphics", 0x8086, 0x9A49, 128 << 20)
RADEON = Adapter("AMD Radeon 780M", 0x1002, 0x15BF, 4 << 30)
RTX = Adapter("NVIDIA GeForce RTX 3060", 0x10DE, 0x2504, 12 << 30)


@pytest.mark.parametrize(
    ("adapters", "on_bus", "integrated", "verdict"),
    [
        ([], [], (), False),
        ([SOFTWARE], [], (), False),
        ([IRIS, SOFTWARE], [IRIS], (), False),
        ([IRIS, RTX, SOFTWARE], [IRIS, RTX], (), True),
        ([IRIS, SOFTWARE], [IRIS, RTX], (), True),
        ([SOFTWARE], [RADEON], (), None),
        ([RADEON], [RADEON], (), None),
        ([RADEON], [RADEON], (RADEON.description,), False),
    ],
)
def test_software_and_integrated_adapters_do_not_count_and_a_card_with_no_driver_does(
    adapters, on_bus, integrated, verdict
):
    assert judge(adapters, [(device.vendor, device.device) for device in on_bus], integrated) is verdict
