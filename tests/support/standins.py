"""Small random-weight GGUFs with a real family's architecture, chat template and marker tokens.

They talk nonsense, but their caches, templates and tokenizers behave as the real ones do.
"""

import functools
from pathlib import Path

import gguf
import numpy as np

from tests.support import standins_gemma, standins_vocab, standins_weights
from tests.support.downloads import cached, llama_source, source_of

KINDS = {
    "qwen35": (standins_vocab.qwen35, standins_weights.qwen35),
    "qwen35moe": (standins_vocab.qwen35, standins_weights.qwen35moe),
    "qwen35-mtp": (standins_vocab.qwen35, standins_weights.qwen35_mtp),
    "gemma4": (standins_vocab.gemma4, standins_gemma.gemma4),
    "hermes": (standins_vocab.hermes, standins_weights.qwen3),
    "harmony": (standins_vocab.harmony, standins_weights.llama),
}
HEADS = {"gemma4-head": (standins_vocab.gemma4, standins_gemma.gemma4_head)}
"""Prediction heads in files of their own. They run only beside their model."""


@functools.cache
def standin(kind: str) -> Path:
    if kind not in KINDS | HEADS:
        raise ValueError(f"no stand-in is called {kind!r}; choose from {', '.join(KINDS | HEADS)}")
    source = llama_source()  # Its path changes with the locked version.
    recipe = source, source_of("tests.support.standins")
    return cached(f"standin-{kind}.gguf", recipe, lambda path: _write(kind, source / "models", path))


def _write(kind: str, models: Path, path: Path) -> None:
    make_tokenizer, make_weights = (KINDS | HEADS)[kind]
    tokenizer = make_tokenizer(models)
    weights = make_weights(len(tokenizer["tokenizer.ggml.tokens"]))
    writer = gguf.GGUFWriter(path, weights.architecture)
    writer.add_name(f"standin-{kind}")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    metadata = {f"{weights.architecture}.{key}": value for key, value in weights.metadata.items()}
    for key, value in (metadata | tokenizer).items():
        # llama.cpp wants counts unsigned, where the writer's default is signed.
        value_type = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        writer.add_key_value(key, value, value_type)
    for name, tensor in weights.tensors.items():
        writer.add_tensor(name, tensor if tensor.dtype == np.float16 else tensor.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
