"""The sampling settings that each family's makers publish."""

from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import asdict

from localagent.contracts.generation import Sampling

# Where a family names no top_k, llama.cpp's 40 stands in: it bounds the work per token.
_FALLBACK = Sampling(temperature=0.7, top_k=40, top_p=0.95, min_p=0, presence_penalty=0, frequency_penalty=0)
_SMOLLM3, _GEMMA, _GPT_OSS = Sampling(0.6, top_p=0.95), Sampling(1.0, 64, 0.95), Sampling(1.0, top_p=1.0)
_QWEN35_PLAIN = Sampling(0.7, 20, 0.8, presence_penalty=1.5)

# Without thinking, then with it.
_QWEN38 = _QWEN35_PLAIN, Sampling(1.0, 20, 0.95, presence_penalty=0)
# By the start of the GGUF's architecture name.
_PUBLISHED = {
    "qwen35": (_QWEN35_PLAIN, Sampling(1.0, 20, 0.95, presence_penalty=1.5)),
    "qwen3": (Sampling(0.7, 20, 0.8), Sampling(0.6, 20, 0.95)),
    "gemma": (_GEMMA, _GEMMA),
    "gpt-oss": (_GPT_OSS, _GPT_OSS),
    "smollm3": (_SMOLLM3, _SMOLLM3),
}


def settle(asked: Sampling, metadata: Callable[[str], str], think: bool, *, qwen38: bool = False) -> Sampling:
    """Fill in `asked` from the family's settings, then the GGUF's own, then general ones."""
    architecture = metadata("general.architecture")
    published = (pair[think] for name, pair in _PUBLISHED.items() if architecture.startswith(name))
    family = _QWEN38[think] if qwen38 else next(published, Sampling())
    layers = (_FALLBACK, _from_file(metadata), family, asked)
    return Sampling(
        **{key: value for layer in layers for key, value in asdict(layer).items() if value is not None}
    )


def _from_file(metadata: Callable[[str], str]) -> Sampling:
    def number(key: str, most: float) -> float | None:
        with suppress(ValueError):
            if 0 <= (value := float(metadata(f"general.sampling.{key}"))) <= most:
                return value
        return None

    top_k = number("top_k", 1000)
    return Sampling(number("temp", 5), int(top_k) if top_k else None, number("top_p", 1), number("min_p", 1))
