"""What a model's header says about its size, by where llama.cpp puts each tensor."""

import re
from collections.abc import Callable, Iterator

from localagent.contracts.placement import Facts, Options
from localagent.models.gguf.header import Header, Tensor
from localagent.models.gguf.projectors import vision_tensors

_EXPERTS = r"\.ffn_(up|down|gate|gate_up)_(ch|)exps"
# Lookup tables stay in RAM, where a token reads one row of them.
_TABLES = re.compile(r"(per_layer_)?token_embd\.|position_embd\.|token_types\.")
_LAYER = re.compile(r"blk\.(\d+)\.")
_MOST_LAYERS = 512  # llama.cpp loads no more, whatever a header claims.
# An allowance for encoding the largest picture. llama.cpp's dry run of a projector has no C interface.
_PROJECTOR_COMPUTE_BYTES = 400 << 20


def experts_of(layers: int) -> str:
    """A pattern for the names of the first `layers` layers' experts, which llama.cpp can read too."""
    return rf"blk\.({'|'.join(map(str, range(layers)))}){_EXPERTS}"


def facts_of(header: Header) -> Facts:
    layers, main_layers = _number(header, "block_count"), _main_layers(header)
    experts = [0] * min(main_layers, _MOST_LAYERS)
    in_layers = in_head = in_output = 0
    for tensor, layer in _read_whole(header):
        if layer is None:
            in_output += tensor.size
        elif layer < main_layers:
            in_layers += tensor.size
            if layer < len(experts) and re.search(_EXPERTS, tensor.name):
                experts[layer] += tensor.size
        elif layer < layers:
            in_head += tensor.size
    used, count = _number(header, "expert_used_count"), _number(header, "expert_count")
    return Facts(
        layers=layers,
        trained_context=_number(header, "context_length"),
        layer_bytes=in_layers,
        output_bytes=in_output,
        head_bytes=in_head,
        expert_bytes=tuple(experts) if any(experts) else (),
        expert_share=used / count if 0 < used < count else 1.0,
        sliding=_number(header, "attention.sliding_window") > 0,
    )


def projector_bytes(projector: Header) -> int:
    return sum(tensor.size for tensor in vision_tensors(projector)) + _PROJECTOR_COMPUTE_BYTES


def has_prediction_layer(header: Header) -> bool:
    """Some files declare the layer and leave out its tensors."""
    return any(".nextn." in tensor.name for tensor in header.tensors)


def weight_bytes(
    header: Header, options: Options, *, on_gpu: bool, takes: Callable[[Tensor], bool]
) -> tuple[int, int]:
    """The weights on the device, and those beside it in RAM that every token reads.

    `takes` is asked about the output matrix, whose product can pass a device's limit on buffer size.
    """
    layers, output = _number(header, "block_count"), _output_name(header)
    loaded = layers if options.drafting else _main_layers(header)
    first_on_gpu = 0 if options.gpu_layers < 0 else layers + 1 - options.gpu_layers
    on_device = in_ram = 0
    for tensor, numbered in _read_whole(header) if on_gpu else _with_layers(header):
        if numbered is not None and numbered >= loaded:
            continue
        layer = layers if numbered is None else numbered
        if on_gpu and (
            layer < first_on_gpu
            or (layer < options.experts_in_ram and re.search(_EXPERTS, tensor.name))
            or (tensor.name == output and not takes(tensor))
        ):
            in_ram += tensor.size
        else:
            on_device += tensor.size
    return on_device, in_ram


def _with_layers(header: Header) -> Iterator[tuple[Tensor, int | None]]:
    """Each tensor, and its layer if it is in one."""
    for tensor in header.tensors:
        numbered = _LAYER.match(tensor.name)
        yield tensor, int(numbered[1]) if numbered else None


def _read_whole(header: Header) -> Iterator[tuple[Tensor, int | None]]:
    """The same without the lookup tables."""
    output = _output_name(header)
    return ((t, layer) for t, layer in _with_layers(header) if t.name == output or not _TABLES.match(t.name))


def _output_name(header: Header) -> str:
    """A model with no output matrix uses its embedding table, and the GPU gets a copy of that."""
    untied = any(tensor.name == "output.weight" for tensor in header.tensors)
    return "output.weight" if untied else "token_embd.weight"


def _main_layers(header: Header) -> int:
    return _number(header, "block_count") - _number(header, "nextn_predict_layers")


def _number(header: Header, key: str) -> int:
    return header.integer(f"{header.architecture}.{key}")
