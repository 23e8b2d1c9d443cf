"""The stand-ins' tokenizers, as GGUF metadata: real vocabularies with each family's markers and template."""

import struct
from pathlib import Path

from gguf import GGUFValueType, TokenType

SMALL = 4096
"""Ordinary tokens in a vocabulary that is cut down."""

# In the order of Qwen3's tokenizer.
QWEN_MARKERS = """
    <|endoftext|> <|im_start|> <|im_end|> <|object_ref_start|> <|object_ref_end|> <|box_start|> <|box_end|>
    <|quad_start|> <|quad_end|> <|vision_start|> <|vision_end|> <|vision_pad|> <|image_pad|> <|video_pad|>
    <tool_call> </tool_call> <|fim_prefix|> <|fim_middle|> <|fim_suffix|> <|fim_pad|> <|repo_name|>
    <|file_sep|> <tool_response> </tool_response> <think> </think>
"""
HARMONY_MARKERS = """
    <|startoftext|> <|endoftext|> <|return|> <|constrain|> <|channel|> <|start|> <|end|> <|message|> <|call|>
"""
QWEN38_EFFORT = """
{%- if enable_thinking %}
    {%- set level = reasoning_effort | default('xhigh') %}
    {%- if level not in ['low', 'medium', 'xhigh'] %}{{ raise_exception('No such effort') }}{% endif %}
    {{- 'Effort: ' ~ level ~ '.' }}
{%- endif %}
""".strip()
"""Put before Qwen3.5's template, it takes the efforts that Qwen3.8's does, and has the same default."""
SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
"""The struct format of each GGUF value type."""


def qwen35(models: Path) -> dict:
    bpe = _bpe(models, QWEN_MARKERS, eos="<|im_end|>", small=False)
    return bpe | _family(models, "qwen35", "Qwen3.5-4B")


def hermes(models: Path) -> dict:
    bpe = _bpe(models, QWEN_MARKERS, eos="<|im_end|>", small=True)
    return bpe | _family(models, "qwen2", "Qwen-Qwen3-0.6B")


def harmony(models: Path) -> dict:
    bpe = _bpe(models, HARMONY_MARKERS, eos="<|return|>", small=True)
    return bpe | _family(models, "gpt-4o", "openai-gpt-oss-120b")


def gemma4(models: Path) -> dict:
    return _read_tokenizer(models / "ggml-vocab-gemma-4.gguf") | _template(models, "google-gemma-4-31B-it")


def _family(models: Path, pretokenizer: str, template: str) -> dict:
    return {"tokenizer.ggml.pre": pretokenizer} | _template(models, template)


def _template(models: Path, name: str) -> dict:
    return {"tokenizer.chat_template": (models / "templates" / f"{name}.jinja").read_text(encoding="utf-8")}


def _bpe(models: Path, markers: str, *, eos: str, small: bool) -> dict:
    """Qwen's ordinary tokens, then the markers, then padding to the size of the original."""
    original = _read_tokenizer(models / "ggml-vocab-qwen35.gguf")
    count = SMALL if small else original["tokenizer.ggml.token_type"].count(TokenType.NORMAL)
    tokens = original["tokenizer.ggml.tokens"][:count] + markers.split()
    # llama.cpp's converter types a marker by its spelling.
    types = [TokenType.NORMAL] * count + [
        TokenType.CONTROL if marker.startswith("<|") else TokenType.USER_DEFINED for marker in tokens[count:]
    ]
    padding = [] if small else original["tokenizer.ggml.tokens"][len(tokens) :]
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.tokens": tokens + padding,
        "tokenizer.ggml.token_type": list(map(int, types + [TokenType.UNUSED] * len(padding))),
        # The first 256 tokens are bytes, and each merge makes the next token.
        "tokenizer.ggml.merges": original["tokenizer.ggml.merges"][: count - 256],
        "tokenizer.ggml.bos_token_id": count,
        "tokenizer.ggml.eos_token_id": tokens.index(eos),
        "tokenizer.ggml.padding_token_id": tokens.index("<|endoftext|>"),
        "tokenizer.ggml.add_bos_token": False,
    }


def _read_tokenizer(path: Path) -> dict:
    """gguf.GGUFReader makes arrays for every string, and takes most of a minute over these files."""
    with path.open("rb") as file:

        def number(code: str):
            return struct.unpack(f"<{code}", file.read(struct.calcsize(code)))[0]

        def value(kind: int):
            if kind == GGUFValueType.STRING:
                return file.read(number("Q")).decode()
            if kind == GGUFValueType.ARRAY:
                item = number("I")
                return [value(item) for _ in range(number("Q"))]
            return number(SCALARS[kind])

        file.seek(16)  # past the magic, the version and the count of tensors
        metadata = {value(GGUFValueType.STRING): value(number("I")) for _ in range(number("Q"))}
    return {key: item for key, item in metadata.items() if key.startswith("tokenizer.")}
