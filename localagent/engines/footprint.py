"""What a model's header says about its size, by where llama.cpp puts each tensor."""

import re
from collections.abc import Callable

from localagent.catalog.header import Header, Tensor
from localagent.contracts.placement import Facts, Options

EXPERTS = r"\.ffn_(up|down|gate|gate_up)_(ch|)exps"
# Lookup tables stay in RAM, where a token reads one row of them.
_TABLES = re.compile(r"(per_layer_)?token_embd\.|position_embd\.|token_types\.")
_LAYER = re.compile(r"blk\.(\d+)\.")


def experts_of(layers: int) -> str:
    """A pattern for the names of the first `layers` layers' experts, which llama.cpp can read too."""
    return rf"blk\.({'|'.join(map(str, range(layers)))}){EXPERTS}"


def facts_of(header: Header) -> Facts:
    return Facts(
        layers=_number(header, "block_count"),
        trained_context=_number(header, "context_length"),
        expert_bytes=sum(tensor.size for tensor in header.tensors if re.search(EXPERTS, tensor.name)),
    )


def has_prediction_layer(header: Header) -> bool:
    """Some files declare the layer and leave out its tensors."""
    return any(".nextn." in tensor.name for tensor in header.tensors)


def weight_bytes(
    header: Header, options: Options, *, on_gpu: bool, takes: Callable[[Tensor], bool]
) -> tuple[int, int]:
    """The weights on the device, and those beside it in RAM that every token reads.

    `takes` is asked about the output matrix, whose product can pass a device's limit on buffer size.
    """
    layers = _number(header, "block_count")
    loaded = layers if options.drafting else layers - _number(header, "nextn_predict_layers")
    first_on_gpu = 0 if options.gpu_layers < 0 else layers + 1 - options.gpu_layers
    # A model with no output matrix uses its embedding table, and the GPU gets a copy of that.
    untied = any(tensor.name == "output.weight" for tensor in header.tensors)
    output = "output.weight" if untied else "token_embd.weight"
    on_device = in_ram = 0
    for tensor in header.tensors:
        numbered = _LAYER.match(tensor.name)
        layer = int(numbered[1]) if numbered else layers
        if numbered and layer >= loaded:
            continue
        if not on_gpu:
            on_device += tensor.size
        elif _TABLES.match(tensor.name) and tensor.name != output:
            continue
        elif (
            layer < first_on_gpu
            or (layer < options.experts_in_ram and re.search(EXPERTS, tensor.name))
            or (tensor.name == output and not takes(tensor))
        ):
            in_ram += tensor.size
        else:
            on_device += tensor.size
    return on_device, in_ram


def _number(header: Header, key: str) -> int:
    return header.integer(f"{header.architecture}.{key}")
