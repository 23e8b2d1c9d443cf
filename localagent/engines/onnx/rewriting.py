"""Makes a graph ready for a session that has no files to read and needs few rows of logits."""

from collections.abc import Mapping

from onnx import ModelProto, NodeProto, TensorProto, helper

from localagent.catalog.onnx_graph import Graph

FIRST_ROW = "localagent.first_row"
"""The input that `keep_last_rows` adds: a negative index."""
_PRODUCTS = ("MatMul", "MatMulNBits")
_ROW_BY_ROW = ("Cast", "Identity", "Tanh", "Add", "Mul", "Div")
# onnxruntime reads small tensors, such as shapes, before it looks at the files that it was given.
_SMALL = 1024


def detach_files(graph: Graph, data: Mapping[str, memoryview]) -> None:
    """Afterwards only the main graph's large weights name a file, and each of those is in `data`.

    onnxruntime takes no others from memory, and would look for them on the disk.
    """
    main = {id(tensor): tensor for tensor in graph.model.graph.initializer}
    for tensor, span in graph.external:
        content = data[span.file][span.offset :][: span.length]
        tensor.ClearField("external_data")
        if id(tensor) in main and len(content) > _SMALL:
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in (("location", span.file), ("offset", span.offset), ("length", span.length)):
                if value is not None:
                    tensor.external_data.add(key=key, value=str(value))
        else:
            tensor.data_location, tensor.raw_data = TensorProto.DEFAULT, bytes(content)


def keep_last_rows(model: ModelProto, logits: str) -> bool:
    """Cut the rows before the output matrix. False where the graph's end is not of a known shape.

    As exported, a graph gives logits for every token: 3 GiB for a prompt of 8K with Phi-4's vocabulary.
    """
    graph = model.graph
    if not (tail := _tail(model, logits)):
        return False
    product, kept = tail[-1], "localagent.rows"
    graph.input.append(helper.make_tensor_value_info(FIRST_ROW, TensorProto.INT64, [1]))
    for name, value in (("end", 1 << 30), ("axis", -2)):
        graph.initializer.append(helper.make_tensor(f"{kept}.{name}", TensorProto.INT64, [1], [value]))
    graph.node.append(
        helper.make_node("Slice", [product.input[0], FIRST_ROW, f"{kept}.end", f"{kept}.axis"], [kept], kept)
    )
    product.input[0] = kept
    # Buffers are reused between values whose declared shapes match, and these no longer do.
    changed = {node.output[0] for node in tail}
    for declared in (*graph.value_info, *graph.output):
        if declared.name in changed:
            declared.type.tensor_type.ClearField("shape")
    return True


def takes_largest(model: ModelProto, name: str) -> bool:
    """Whether the graph looks for the largest value of the input `name`."""
    nodes = model.graph.node
    same = {name} | {node.output[0] for node in nodes if node.op_type == "Cast" and name in node.input}
    return any(node.op_type == "ReduceMax" and not same.isdisjoint(node.input[:1]) for node in nodes)


def _tail(model: ModelProto, logits: str) -> list[NodeProto]:
    """The nodes from the logits back to the output matrix, if nothing but constants joins on the way."""
    makers = {name: node for node in model.graph.node for name in node.output}
    tail: list[NodeProto] = []
    node = makers.get(logits)
    while node is not None and node.input and len(tail) < 8:
        tail.append(node)
        if node.op_type in _PRODUCTS:
            return tail
        computed = [makers[name] for name in node.input if name in makers and makers[name].input]
        if node.op_type not in _ROW_BY_ROW or len(computed) != 1:
            break
        node = computed[0]
    return []
