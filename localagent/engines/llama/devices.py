"""The GPUs that this build of llama.cpp can use."""

import ctypes
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any

from localagent.catalog.header import Tensor
from localagent.catalog.supported import TENSOR_TYPES
from localagent.contracts.errors import EngineError
from localagent.contracts.placement import Device
from localagent.engines.llama.native import ggml

_GPU, _INTEGRATED_GPU = 1, 2
_F32 = 0


class _Properties(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("description", c_char_p),
        ("free", c_size_t),
        ("total", c_size_t),
        ("type", c_int),
        ("pci", c_char_p),
        ("capabilities", ctypes.c_bool * 16),
    )


class _Arena(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("buffer", c_void_p), ("no_alloc", ctypes.c_bool))


def _every_device() -> list[int]:
    count = ggml("ggml", "ggml_backend_dev_count", c_size_t)()
    return list(map(ggml("ggml", "ggml_backend_dev_get", c_void_p, c_size_t), range(count)))


def _handles() -> dict[str, int]:
    name = ggml("ggml-base", "ggml_backend_dev_name", c_char_p, c_void_p)
    kind = ggml("ggml-base", "ggml_backend_dev_type", c_int, c_void_p)
    gpus = (device for device in _every_device() if kind(device) in (_GPU, _INTEGRATED_GPU))
    return {name(device).decode(): device for device in gpus}


def devices_in_use(gpus: tuple[str, ...] | None) -> list[int]:
    """The CPU's and those of `gpus`; None means all. Vulkan takes memory on any device that is touched."""
    unused = {handle for name, handle in _handles().items() if gpus is not None and name not in gpus}
    return [device for device in _every_device() if device not in unused]


def has_gpu() -> bool:
    return bool(_handles())


def list_devices() -> tuple[Device, ...]:
    """With their memory as it is now."""
    return tuple(_describe(name, handle) for name, handle in _handles().items())


def _describe(name: str, handle: int) -> Device:
    found = _Properties()
    ggml("ggml-base", "ggml_backend_dev_get_props", None, c_void_p, c_void_p)(handle, ctypes.byref(found))
    registry = ggml("ggml-base", "ggml_backend_dev_backend_reg", c_void_p, c_void_p)(handle)
    backend = ggml("ggml-base", "ggml_backend_reg_name", c_char_p, c_void_p)(registry).decode().lower()
    description, pci = found.description.decode(errors="replace"), (found.pci or b"").decode()
    return Device(name, backend, description, pci, found.type == _INTEGRATED_GPU, found.free, found.total)


def device_array(names: tuple[str, ...]) -> Any:
    """As llama.cpp takes it, with a null at the end."""
    handles = _handles()
    if missing := set(names) - handles.keys():
        raise EngineError(f"The GPU {min(missing)} has gone. Check its driver, and try again.")
    return (c_void_p * (len(names) + 1))(*(handles[name] for name in names))


def can_multiply(device: str, matrix: Tensor) -> bool:
    """llama.cpp's own test, with a batch of 512, of whether a weight may go on a device."""
    if device not in (handles := _handles()):
        return True
    kind = next(number for number, (name, *_) in TENSOR_TYPES.items() if name == matrix.type)
    arena = ggml("ggml-base", "ggml_init", c_void_p, _Arena)(_Arena(1 << 16, None, True))
    tensor = ggml("ggml-base", "ggml_new_tensor_2d", c_void_p, c_void_p, c_int, c_int64, c_int64)
    weight, batch = tensor(arena, kind, *matrix.shape[:2]), tensor(arena, _F32, matrix.shape[0], 512)
    product = ggml("ggml-base", "ggml_mul_mat", c_void_p, c_void_p, c_void_p, c_void_p)(arena, weight, batch)
    supports = ggml("ggml-base", "ggml_backend_dev_supports_op", ctypes.c_bool, c_void_p, c_void_p)
    supported = bool(supports(handles[device], product))
    ggml("ggml-base", "ggml_free", None, c_void_p)(arena)
    return supported
