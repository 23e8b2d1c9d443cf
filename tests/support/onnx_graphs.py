"""Writes a Llama as an ONNX graph, with the operators of the Phi builds or with those of Optimum."""

from collections.abc import Callable
from itertools import count

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

BLOCK = 32


class Exporter:
    def __init__(self, config: dict, weight: Callable[[str], np.ndarray], *, fused: bool, bits=0, half=False):
        """`fused` takes onnxruntime's own operators, and `bits` packs the matrices for one of them."""
        self.config, self.weight, self.fused, self.bits = config, weight, fused, bits
        self.dtype = np.float16 if half else np.float32
        self.float = TensorProto.FLOAT16 if half else TensorProto.FLOAT
        self.heads, self.groups = config["num_attention_heads"], config["num_key_value_heads"]
        self.head_size = config["hidden_size"] // self.heads
        self.nodes, self.constants, self.numbers = [], [], count()

    def model(self) -> ModelProto:
        config, value = self.config, helper.make_tensor_value_info
        inputs = [
            value(name, TensorProto.INT64, ["batch_size", length])
            for name, length in (("input_ids", "n"), ("attention_mask", "total"), ("position_ids", "n"))
        ]
        outputs = [value("logits", self.float, ["batch_size", "n", config["vocab_size"]])]
        self.prepare()
        table = self.weight("model.embed_tokens.weight")
        hidden = self.op("Gather", self.real(table), "input_ids")
        for layer in range(config["num_hidden_layers"]):
            hidden = self.layer(hidden, layer)
            for kind in ("key", "value"):
                for values, name, length in (
                    (inputs, "past_key_values", "past"),
                    (outputs, "present", "total"),
                ):
                    shape = ["batch_size", self.groups, length, self.head_size]
                    values.append(value(f"{name}.{layer}.{kind}", self.float, shape))
        self.op("Identity", self.product(self.norm(hidden, "model.norm.weight"), table), outputs=["logits"])
        graph = helper.make_graph(self.nodes, "main_graph", inputs, outputs, self.constants)
        sets = [helper.make_opsetid("", 14), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=sets, ir_version=7)

    def op(self, kind, *inputs, outputs=None, **attributes):
        outputs = outputs or [f"{kind}_{next(self.numbers)}"]
        self.nodes.append(helper.make_node(kind, inputs, outputs, **attributes))
        return outputs[0]

    def constant(self, array, dtype=None):
        self.constants.append(numpy_helper.from_array(np.asarray(array, dtype), f"c{next(self.numbers)}"))
        return self.constants[-1].name

    def real(self, array):
        return self.constant(array, self.dtype)

    def ints(self, value):
        return self.constant(value, np.int64)

    def prepare(self):
        """What all layers share."""
        speeds = float(self.config["rope_theta"]) ** -(np.arange(0, self.head_size, 2) / self.head_size)
        angles = np.outer(np.arange(self.config["max_position_embeddings"]), speeds)
        width = self.op("Gather", self.op("Shape", "attention_mask"), self.ints(1))
        if self.fused:
            self.turns = self.real(np.cos(angles)), self.real(np.sin(angles))
            last = self.op("Sub", self.op("ReduceSum", "attention_mask", self.ints([1])), self.ints([1]))
            self.lengths = [self.op("Cast", length, to=TensorProto.INT32) for length in (last, width)]
            return
        rows = (self.op("Gather", self.real(np.tile(f(angles), 2)), "position_ids") for f in (np.cos, np.sin))
        self.turns = [self.op("Unsqueeze", row, self.ints([1])) for row in rows]
        places = self.op("Range", self.ints(0), width, self.ints(1))
        ahead = self.op("Greater", places, self.op("Unsqueeze", "position_ids", self.ints([1, 3])))
        self.mask = self.op("Where", ahead, self.real(-6e4), self.real(0))

    def layer(self, hidden, layer):
        def project(name, source):
            return self.product(source, self.weight(f"model.layers.{layer}.{name}_proj.weight"))

        normed = self.norm(hidden, f"model.layers.{layer}.input_layernorm.weight")
        attend = self.grouped_attention if self.fused else self.plain_attention
        attended = attend(layer, *(project(f"self_attn.{name}", normed) for name in "qkv"))
        hidden = self.op("Add", hidden, project("self_attn.o", attended))
        normed = self.norm(hidden, f"model.layers.{layer}.post_attention_layernorm.weight")
        gate = project("mlp.gate", normed)
        gated = self.op("Mul", self.op("Mul", gate, self.op("Sigmoid", gate)), project("mlp.up", normed))
        return self.op("Add", hidden, project("mlp.down", gated))

    def norm(self, hidden, name):
        scale, epsilon = self.real(self.weight(name)), self.config["rms_norm_eps"]
        if self.fused:
            return self.op(
                "SimplifiedLayerNormalization", hidden, scale, epsilon=epsilon, axis=-1, stash_type=1
            )
        mean = self.op("ReduceMean", self.op("Mul", hidden, hidden), axes=[-1])
        return self.op(
            "Mul", self.op("Div", hidden, self.op("Sqrt", self.op("Add", mean, self.real(epsilon)))), scale
        )

    def product(self, source, matrix):
        if not self.bits:
            return self.op("MatMul", source, self.real(matrix.T))
        middle, blocks = 1 << self.bits - 1, matrix.reshape(len(matrix), -1, BLOCK)
        scales = np.maximum(np.abs(blocks).max(-1, keepdims=True), 1e-4) / (middle - 1)
        packed = (np.rint(blocks / scales) + middle).astype(np.uint8)
        if self.bits == 4:
            packed = packed[..., ::2] | packed[..., 1::2] << 4
        sizes = {"N": matrix.shape[0], "K": matrix.shape[1], "bits": self.bits, "block_size": BLOCK}
        weights = self.constant(packed), self.real(scales.ravel())
        return self.op("MatMulNBits", source, *weights, domain="com.microsoft", accuracy_level=4, **sizes)

    def grouped_attention(self, layer, query, key, value):
        query, key = (
            self.op("RotaryEmbedding", part, "position_ids", *self.turns, domain="com.microsoft")
            for part in (query, key)
        )
        return self.op(
            "GroupQueryAttention",
            *(
                query,
                key,
                value,
                f"past_key_values.{layer}.key",
                f"past_key_values.{layer}.value",
                *self.lengths,
            ),
            outputs=[f"attended_{layer}", f"present.{layer}.key", f"present.{layer}.value"],
            domain="com.microsoft",
            num_heads=self.heads,
            kv_num_heads=self.groups,
        )

    def plain_attention(self, layer, query, key, value):
        def by_head(part):
            split = self.op("Reshape", part, self.ints([0, 0, -1, self.head_size]))
            return self.op("Transpose", split, perm=[0, 2, 1, 3])

        def turned(part):
            halves = self.op(
                "Gather", part, self.ints(np.roll(range(self.head_size), self.head_size // 2)), axis=3
            )
            swapped = self.op("Mul", halves, self.real(np.repeat([-1, 1], self.head_size // 2)))
            return self.op("Add", self.op("Mul", part, self.turns[0]), self.op("Mul", swapped, self.turns[1]))

        def cached(kind, part):
            past, present = f"past_key_values.{layer}.{kind}", f"present.{layer}.{kind}"
            group_of_head = self.ints(np.arange(self.heads) // (self.heads // self.groups))
            return self.op(
                "Gather", self.op("Concat", past, part, outputs=[present], axis=2), group_of_head, axis=1
            )

        keys = self.op("Transpose", cached("key", turned(by_head(key))), perm=[0, 1, 3, 2])
        scores = self.op(
            "Mul", self.op("MatMul", turned(by_head(query)), keys), self.real(self.head_size**-0.5)
        )
        shares = self.op("Softmax", self.op("Add", scores, self.mask), axis=-1)
        mixed = self.op(
            "Transpose", self.op("MatMul", shares, cached("value", by_head(value))), perm=[0, 2, 1, 3]
        )
        return self.op("Reshape", mixed, self.ints([0, 0, -1]))
