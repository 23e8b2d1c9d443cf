"""The stand-ins' architectures: seeded random weights, scaled so that old context shows in the logits.

Channel 0 of the residual stream is a positive constant that no block writes and the output ignores. It
gives a projection the bias that these architectures lack.
"""

import numpy as np

WIDTH, FFN, HEADS, KV_HEADS, HEAD = 64, 64, 4, 2, 32
K_HEADS, V_HEADS, CONV = 2, 4, 4
"""Of a recurrent layer, whose heads are also HEAD wide."""
EXPERTS, EXPERTS_USED = 8, 4
WINDOW = 64
LOGIT_SPREAD = 3.0
FOCUS = 2.0
"""The spread of attention scores. Even attention would average an old token away."""
HALF = WIDTH // 2


class Weights:
    """A model's metadata, without the architecture's prefix, and its tensors."""

    def __init__(self, architecture: str, layers: int, context: int, vocabulary: int) -> None:
        self.architecture = architecture
        self.rng = np.random.default_rng(0)
        self.metadata = {
            "block_count": layers,
            "context_length": context,
            "embedding_length": WIDTH,
            "feed_forward_length": FFN,
            "attention.head_count": HEADS,
            "attention.head_count_kv": KV_HEADS,
            "attention.key_length": HEAD,
            "attention.value_length": HEAD,
            "attention.layer_norm_rms_epsilon": 1e-6,
            "rope.freq_base": 1e6,
            "rope.dimension_count": HEAD,
        }
        embedding = self.rng.normal(0, 1, (vocabulary, WIDTH))
        embedding[:, 0] = 2
        embedding /= np.sqrt(np.mean(embedding**2, axis=1, keepdims=True))
        # The output reuses the embedding. Mixed signs keep a token from predicting itself.
        norm = np.resize([1.0, -1.0], WIDTH) * LOGIT_SPREAD / np.sqrt(WIDTH)
        norm[0] = 0
        self.tensors = {"token_embd.weight": embedding.astype(np.float16), "output_norm.weight": norm}

    def norms(self, layer: int, *names: str, size: int = WIDTH, gain: float = 1.0) -> None:
        for name in names:
            self.tensors[f"blk.{layer}.{name}.weight"] = np.full(size, gain)

    def matrix(self, layer: int, name: str, *shape: int, gain: float = 1.0) -> np.ndarray:
        """Maps inputs of unit size to outputs of size `gain`."""
        matrix = self.rng.normal(0, gain / np.sqrt(shape[-1]), shape)
        self.tensors[f"blk.{layer}.{name}.weight"] = matrix
        return matrix

    def output(self, layer: int, name: str, *shape: int, gain: float = 1.0) -> None:
        """A matrix that adds to the residual stream."""
        self.matrix(layer, name, *shape, gain=gain)[..., 0, :] = 0

    def attention(self, layer: int, *, queries: int = HEADS, focus: float = 1.0, gain: float = 1.0) -> None:
        self.norms(layer, "attn_norm")
        self.matrix(layer, "attn_q", queries * HEAD, WIDTH, gain=focus)
        self.matrix(layer, "attn_k", KV_HEADS * HEAD, WIDTH)
        self.matrix(layer, "attn_v", KV_HEADS * HEAD, WIDTH)
        self.output(layer, "attn_output", WIDTH, HEADS * HEAD, gain=gain)

    def head_norms(self, layer: int, size: int = HEAD, focus: float = FOCUS) -> None:
        self.norms(layer, "attn_q_norm", size=size, gain=focus)
        self.norms(layer, "attn_k_norm", size=size)

    def feed_forward(self, layer: int, suffix: str = "", *experts: int, gain: float = 1.0) -> None:
        self.matrix(layer, f"ffn_gate{suffix}", *experts, FFN, WIDTH)
        self.matrix(layer, f"ffn_up{suffix}", *experts, FFN, WIDTH)
        self.output(layer, f"ffn_down{suffix}", *experts, WIDTH, FFN, gain=gain)


def llama(vocabulary: int) -> Weights:
    weights = Weights("llama", 2, 131072, vocabulary)
    for layer in range(2):
        weights.attention(layer, focus=FOCUS)
        weights.norms(layer, "ffn_norm")
        weights.feed_forward(layer)
    return weights


def qwen3(vocabulary: int) -> Weights:
    weights = Weights("qwen3", 2, 40960, vocabulary)
    for layer in range(2):
        weights.attention(layer)
        weights.head_norms(layer)
        weights.norms(layer, "ffn_norm")
        weights.feed_forward(layer)
    return weights


def qwen35(vocabulary: int, gain: float = 1.0) -> Weights:
    weights = _hybrid("qwen35", vocabulary, gain)
    for layer in range(4):
        weights.feed_forward(layer, gain=gain / 2)
    return weights


def qwen35moe(vocabulary: int) -> Weights:
    weights = _hybrid("qwen35moe", vocabulary, 1.0)
    del weights.metadata["feed_forward_length"]
    weights.metadata |= {
        "expert_count": EXPERTS,
        "expert_used_count": EXPERTS_USED,
        "expert_feed_forward_length": FFN,
        "expert_shared_feed_forward_length": FFN,
    }
    for layer in range(4):
        # Rounding can swap the last expert chosen for the next. A sharp router gives that one little weight.
        weights.matrix(layer, "ffn_gate_inp", EXPERTS, WIDTH, gain=5.0)
        weights.feed_forward(layer, "_exps", EXPERTS, gain=0.25)
        weights.matrix(layer, "ffn_gate_inp_shexp", WIDTH)
        weights.feed_forward(layer, "_shexp")
    return weights


def _hybrid(architecture: str, vocabulary: int, gain: float) -> Weights:
    """Three recurrent layers, then one of attention: the real model's period."""
    weights = Weights(architecture, 4, 262144, vocabulary)
    weights.metadata |= {
        "full_attention_interval": 4,
        "rope.freq_base": 1e7,
        "rope.dimension_count": HEAD // 4,
        "rope.dimension_sections": [2, 1, 1, 0],
        "ssm.conv_kernel": CONV,
        "ssm.inner_size": V_HEADS * HEAD,
        "ssm.state_size": HEAD,
        "ssm.time_step_rank": V_HEADS,
        "ssm.group_count": K_HEADS,
    }
    for layer in range(3):
        _recurrent(weights, layer, gain)
    _gated_attention(weights, 3, gain)
    return weights


def _gated_attention(weights: Weights, layer: int, gain: float) -> None:
    weights.attention(layer, queries=2 * HEADS, gain=4 * gain)  # Each query comes with a gate.
    weights.head_norms(layer)
    weights.norms(layer, "post_attention_norm")


def _recurrent(weights: Weights, layer: int, gain: float) -> None:
    """A gated delta net whose heads remember for tens to thousands of tokens."""
    mixed = (2 * K_HEADS + V_HEADS) * HEAD
    weights.norms(layer, "attn_norm", "post_attention_norm")
    weights.norms(layer, "ssm_norm", size=HEAD)
    weights.matrix(layer, "attn_qkv", mixed, WIDTH)
    weights.matrix(layer, "attn_gate", V_HEADS * HEAD, WIDTH)
    weights.matrix(layer, "ssm_conv1d", mixed, CONV)
    weights.matrix(layer, "ssm_alpha", V_HEADS, WIDTH)
    # A head that writes strongly soon overwrites what it knew.
    weights.matrix(layer, "ssm_beta", V_HEADS, WIDTH, gain=0.5)[:, 0] = [0, -1.5, -2.5, -3.5]
    weights.tensors[f"blk.{layer}.ssm_a"] = np.array([-3e-2, -3e-3, -3e-4, -3e-5])
    weights.tensors[f"blk.{layer}.ssm_dt.bias"] = np.zeros(V_HEADS)
    weights.output(layer, "ssm_out", WIDTH, V_HEADS * HEAD, gain=gain)


def qwen35_mtp(vocabulary: int) -> Weights:
    """A model that its multi-token-prediction head predicts, but only from both of the head's inputs.

    A token's embedding is a code of signs in the first half of the stream. Layer 0 copies the previous
    token's code into the second half, and the other blocks add little, so the next token is nearly a
    function of the last two. The head rebuilds that pair: one code from the embedding that it is given, and
    the other from the first half of the hidden row. What the other blocks add makes it wrong now and then.
    """
    faint, head = 0.04, 4
    weights = qwen35(vocabulary, faint)
    weights.metadata |= {"block_count": head + 1, "nextn_predict_layers": 1}
    codes = np.zeros((vocabulary, WIDTH), np.float16)
    codes[:, :HALF] = weights.rng.choice([-1, 1], (vocabulary, HALF))
    codes[:, 0] = 1
    # The logits are spread more widely than the other stand-ins', so that the head is often confident.
    output = weights.tensors["token_embd.weight"] * np.float16(3 * LOGIT_SPREAD / np.sqrt(WIDTH))
    output[:, [0, HALF]] = 0
    weights.tensors |= {
        "token_embd.weight": codes,
        "output.weight": output,
        "output_norm.weight": np.ones(WIDTH),
    }
    _copy_previous_code(weights, 0)

    _gated_attention(weights, head, faint)
    weights.feed_forward(head, gain=faint / 2)
    weights.norms(head, "nextn.hnorm", "nextn.shared_head_norm")
    weights.norms(head, "nextn.enorm", gain=np.sqrt(0.5))  # Half of an embedding is zero.
    projection = np.zeros((WIDTH, 2 * WIDTH))
    projection[:HALF, :HALF] = projection[HALF:, WIDTH : WIDTH + HALF] = np.eye(HALF)
    weights.tensors[f"blk.{head}.nextn.eh_proj.weight"] = projection
    return weights


def _copy_previous_code(weights: Weights, layer: int) -> None:
    """Constant queries and keys, and a state that is overwritten at each token, pass the values through.

    The convolution delays them by one token. SiLU keeps positive values only, so each sign travels as a
    pair of opposite channels.
    """
    keys, values = 2 * K_HEADS * HEAD, V_HEADS * HEAD
    pairs = np.tile(np.kron(np.eye(HALF), [[1], [-1]]), (values // WIDTH, 1))
    qkv, gate, beta = np.zeros((keys + values, WIDTH)), np.zeros((values, WIDTH)), np.zeros((V_HEADS, WIDTH))
    qkv[:keys, 0], qkv[keys:, :HALF], gate[:, 0], beta[:, 0] = 10, 10 * pairs, 10, 10
    conv = np.zeros((keys + values, CONV))
    conv[:keys, -1] = conv[keys:, -2] = 1
    out = np.zeros((WIDTH, values))
    out[HALF:] = pairs.T / (20 * values / WIDTH)  # The gate is 10 √2, and an open channel √2.
    tensors = {"attn_qkv": qkv, "attn_gate": gate, "ssm_beta": beta, "ssm_conv1d": conv, "ssm_out": out}
    weights.tensors |= {f"blk.{layer}.{name}.weight": tensor for name, tensor in tensors.items()}
