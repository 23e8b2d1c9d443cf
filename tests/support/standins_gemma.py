"""The stand-ins for Gemma 4 and for its prediction head, which is a model of its own."""

import numpy as np

from tests.support.standins_weights import FFN, FOCUS, HALF, HEAD, HEADS, KV_HEADS, WIDTH, WINDOW, Weights

SLIDING = [True, True, True, False]
"""A head reads the caches of the last two layers, and expects a sliding one and then a global one."""
FAINT = 0.02
WIDE = WIDTH + HALF
"""The head's width: the model's stream, then room for half of a hidden row."""


def gemma4(vocabulary: int) -> Weights:
    """As in the real model, a global layer has wider heads, fewer KV heads, and uses its keys as values.

    Blocks write only to the second half of the stream, so the first half stays the token's own code.
    Layer 0 adds the previous token's code to the second half.
    """
    weights = Weights("gemma4", len(SLIDING), 262144, vocabulary)
    weights.metadata |= {
        "attention.head_count_kv": [KV_HEADS if slides else 1 for slides in SLIDING],
        "attention.key_length": 2 * HEAD,
        "attention.value_length": 2 * HEAD,
        "attention.key_length_swa": HEAD,
        "attention.value_length_swa": HEAD,
        "attention.sliding_window": WINDOW,
        "attention.sliding_window_pattern": SLIDING,
        "attention.shared_kv_layers": 0,
        "embedding_length_per_layer_input": 0,
        "final_logit_softcapping": 30.0,
        "rope.dimension_count": 2 * HEAD,
        "rope.dimension_count_swa": HEAD,
        "rope.freq_base_swa": 1e4,
    }
    # Gemma multiplies its embedding by the root of the width.
    weights.tensors["token_embd.weight"] /= np.float16(np.sqrt(WIDTH))
    weights.tensors["output_norm.weight"] *= np.sqrt(WIDTH)
    weights.tensors["rope_freqs.weight"] = np.where(np.arange(HEAD) < HEAD // 4, 1.0, 1e30)
    for layer, slides in enumerate(SLIDING):
        head = HEAD if slides else 2 * HEAD
        weights.attention(layer, queries=HEADS * head // HEAD)
        if not slides:
            weights.output(layer, "attn_output", WIDTH, HEADS * head)
            del weights.tensors[f"blk.{layer}.attn_v.weight"]
        weights.head_norms(layer, head, FOCUS / np.sqrt(head))  # Gemma does not scale its scores.
        weights.norms(layer, "ffn_norm")
        weights.norms(layer, "post_attention_norm", gain=FAINT if layer == 1 else 0.4)
        weights.norms(layer, "post_ffw_norm", gain=FAINT if layer == 0 else 0.4)
        weights.norms(layer, "layer_output_scale", size=1)
        weights.feed_forward(layer)
        for name in ("attn_output", "ffn_down"):
            weights.tensors[f"blk.{layer}.{name}.weight"][:HALF] = 0
    _copy_previous_code(weights)
    return weights


def _copy_previous_code(weights: Weights) -> None:
    """Queries and keys are constant, and the keys are turned one position on, so the last token wins."""
    angles = weights.metadata["rope.freq_base_swa"] ** (-np.arange(HEAD // 2) / (HEAD // 2))
    fast = np.tile(np.arange(HEAD // 2) < 6, 2)
    queries, keys = np.zeros((HEAD, WIDTH)), np.zeros((HEAD, WIDTH))
    queries[:, 0] = fast * np.repeat([1, 0], HEAD // 2)
    keys[:, 0] = fast * np.concatenate([np.cos(angles), np.sin(angles)])
    values = np.eye(HEAD, WIDTH)
    values[0, 0] = 0  # A hidden row lacks the constant channel, so a head could not copy that.
    tensors = {
        "attn_q": np.tile(queries, (HEADS, 1)),
        "attn_k": np.tile(keys, (KV_HEADS, 1)),
        "attn_v": np.tile(values, (KV_HEADS, 1)),
        "attn_output": np.eye(WIDTH, HEADS * HEAD, -HALF),
    }
    weights.tensors |= {f"blk.0.{name}.weight": tensor for name, tensor in tensors.items()}
    weights.head_norms(0, focus=3.0)
    weights.norms(0, "post_attention_norm", gain=np.sqrt(0.5))


def gemma4_head(vocabulary: int) -> Weights:
    """A head that drafts `gemma4`'s greedy token nine times in ten, but seldom from a wrong token or row.

    With another conversation's cache it is right one time in three.

    It is a copy of the model. It has no caches of its own, so layer 0 takes the previous token's code from
    the hidden row, layer 1 does not attend, and the last two layers attend to the model's caches. Those lack
    the token that the head is given, which makes it wrong now and then.
    """
    model, head = gemma4(vocabulary), Weights("gemma4-assistant", len(SLIDING), 262144, 0)
    head.metadata = model.metadata | {
        "embedding_length": WIDE,
        "embedding_length_out": WIDTH,
        "attention.shared_kv_layers": len(SLIDING),
        "nextn_predict_layers": len(SLIDING),
    }
    del head.metadata["final_logit_softcapping"]
    head.tensors = {
        name: _widened(name.split(".")[-2], tensor)
        for name, tensor in model.tensors.items()
        if not name.endswith(("attn_k.weight", "attn_v.weight", "attn_k_norm.weight"))
    }
    # The row's code is stored so faintly that it does not sway the norms.
    stored, first = 1e-3, model.tensors["output_norm.weight"][:HALF]
    before = np.zeros((WIDE, 2 * WIDTH))
    before[:WIDTH, :WIDTH] = np.eye(WIDTH)
    before[WIDTH + 1 :, WIDTH + 1 : WIDTH + HALF] = np.diag(stored / first[1:])
    gate = np.zeros((FFN, WIDE))
    gate[:, 0] = 1
    head.tensors |= {
        "nextn.pre_projection.weight": before,
        "nextn.post_projection.weight": np.eye(WIDTH, WIDE),
        "blk.0.ffn_norm.weight": np.ones(WIDE),
        "blk.0.ffn_gate.weight": gate,
        "blk.0.ffn_up.weight": np.eye(FFN, WIDE, WIDTH) / stored,
        "blk.0.ffn_down.weight": np.eye(WIDE, FFN, -HALF),
        "blk.0.post_ffw_norm.weight": head.tensors["blk.0.post_attention_norm.weight"],
    }
    for layer in (0, 1):
        head.norms(layer, "post_attention_norm", size=WIDE, gain=0.0)
    return head


def _widened(kind: str, tensor: np.ndarray) -> np.ndarray:
    """The tensor for a stream of WIDE channels, of which only the first WIDTH count."""
    if kind in ("attn_output", "ffn_down"):
        return np.pad(tensor, ((0, HALF), (0, 0)))
    if tensor.ndim == 2:
        return np.pad(tensor, ((0, 0), (0, HALF)))
    if kind.endswith("_norm") and kind != "attn_q_norm":
        return np.pad(tensor, (0, HALF)) * np.sqrt(WIDTH / WIDE)
    return tensor
