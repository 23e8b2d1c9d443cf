"""The stand-ins have the properties that other tests rely on, as llama.cpp alone sees them."""

import contextlib
import ctypes
import functools

import llama_cpp as llama
import numpy as np
import pytest

from tests.support.standins import KINDS

NOISE = 0.02
"""The most that batching, and so rounding, moves a logit."""
PARTIAL_ONLY = 1
"""The part of a cache that cannot be rewound: recurrent state, or a sliding window."""
CONTROL, USER_DEFINED = llama.LLAMA_TOKEN_ATTR_CONTROL, llama.LLAMA_TOKEN_ATTR_USER_DEFINED

QWEN = {
    "control": "<|im_start|> <|im_end|> <|endoftext|>",
    "user_defined": "<tool_call> </tool_call> <tool_response> </tool_response> <think> </think>",
    "stops": "<|im_end|> <|endoftext|>",
}
GEMMA = {
    "control": "<|turn> <turn|> <|tool> <tool|> <|think|> <|tool_response>",
    "user_defined": '<|tool_call> <tool_call|> <tool_response|> <|"|> <|channel> <channel|>',
    "stops": "<turn|> <|tool_response>",
}
HARMONY = {
    "control": "<|call|> <|return|>",
    "user_defined": "<|start|> <|end|> <|message|> <|channel|> <|constrain|>",
    "stops": "<|call|> <|return|>",
}


@pytest.fixture(scope="module")
def load(standin):
    """Loads each model once, for the whole module."""
    with contextlib.ExitStack() as stack:

        @functools.cache
        def load(kind):
            params = llama.llama_model_default_params()
            params.load_mtp, params.n_gpu_layers = True, 0
            model = llama.llama_model_load_from_file(str(standin(kind)).encode(), params)
            assert model
            stack.callback(llama.llama_model_free, model)
            return model

        llama.llama_backend_init()
        yield load


@pytest.fixture
def context(load):
    with contextlib.ExitStack() as stack:
        yield lambda kind, **options: stack.enter_context(contextlib.closing(Context(load(kind), options)))


class Context:
    def __init__(self, model, options):
        params = llama.llama_context_default_params()
        options = {"n_ctx": 2048, "n_threads": 1, "n_threads_batch": 1, "swa_full": False} | options
        for name, value in (options | {"n_outputs_max": 1}).items():
            setattr(params, name, value)
        self.handle = llama.llama_init_from_model(model, params)
        assert self.handle
        self.batch = llama.llama_batch_ext_init(self.handle)
        self.memory = llama.llama_get_memory(self.handle)
        self.size = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))
        self.width = llama.llama_model_n_embd_out(model)

    def close(self):
        llama.llama_batch_ext_free(self.batch)
        llama.llama_free(self.handle)

    def feed(self, tokens, rows=None, start=None):
        """The logits after `tokens`. A draft head also takes the hidden row before each token."""
        start = start or llama.llama_memory_seq_pos_max(self.memory, 0) + 1
        llama.llama_batch_ext_clear(self.batch)
        for position, token in enumerate(tokens, start):
            index = llama.llama_batch_ext_add_token(self.batch, 0, token)
            llama.llama_batch_ext_set_pos(self.batch, index, ctypes.byref(llama.llama_pos(position)))
            if rows is not None:
                row = llama.llama_embd(
                    rows[index].ctypes.data_as(ctypes.POINTER(ctypes.c_float)), 1, self.width
                )
                assert llama.llama_batch_ext_set_embd_state(self.batch, index, row)
        llama.llama_batch_ext_set_output_logits(self.batch, index, True)
        assert llama.llama_process(self.handle, llama.LLAMA_PROCESS_TYPE_DECODE, self.batch) == 0
        return np.ctypeslib.as_array(llama.llama_get_logits_ith(self.handle, -1), (self.size,)).copy()

    def hidden(self, count):
        return np.ctypeslib.as_array(
            llama.llama_get_embeddings_nextn(self.handle), (count, self.width)
        ).copy()

    def greedy(self, prompt, count):
        tokens = [int(self.feed(prompt).argmax())]
        while len(tokens) < count:
            tokens.append(int(self.feed(tokens[-1:]).argmax()))
        return tokens

    def take_partial_state(self, other):
        size = llama.llama_state_seq_get_size_ext(other.handle, 0, PARTIAL_ONLY)
        state = (ctypes.c_uint8 * size)()
        llama.llama_state_seq_get_data_ext(other.handle, state, size, 0, PARTIAL_ONLY)
        assert llama.llama_state_seq_set_data_ext(self.handle, state, size, 0, PARTIAL_ONLY) == size


def text(seed, count):
    return np.random.default_rng(seed).integers(300, 4000, count).tolist()


def error(first, second):
    return np.abs(first - second).max()


def tokenize(vocab, string):
    data = string.encode()
    tokens = (llama.llama_token * (len(data) + 1))()
    return tokens[: llama.llama_tokenize(vocab, data, len(data), tokens, len(tokens), False, True)]


@pytest.mark.parametrize(
    ("kind", "architecture", "template", "markers"),
    [
        ("qwen35", "qwen35", "Qwen3.5-4B", QWEN),
        ("qwen35moe", "qwen35moe", "Qwen3.5-4B", QWEN),
        ("qwen35-mtp", "qwen35", "Qwen3.5-4B", QWEN),
        ("gemma4", "gemma4", "google-gemma-4-31B-it", GEMMA),
        ("hermes", "qwen3", "Qwen-Qwen3-0.6B", QWEN),
        ("harmony", "llama", "openai-gpt-oss-120b", HARMONY),
    ],
)
def test_it_has_its_familys_template_and_markers(load, llama_source, kind, architecture, template, markers):
    model = load(kind)
    name = ctypes.create_string_buffer(32)
    llama.llama_model_meta_val_str(model, b"general.architecture", name, len(name))
    assert name.value.decode() == architecture
    original = (llama_source / "models" / "templates" / f"{template}.jinja").read_text(encoding="utf-8")
    assert llama.llama_model_chat_template(model, None).decode() == original
    vocab = llama.llama_model_get_vocab(model)
    for group, attribute in (("control", CONTROL), ("user_defined", USER_DEFINED)):
        for marker in markers[group].split():
            [token] = tokenize(vocab, marker)
            assert llama.llama_vocab_get_attr(vocab, token) & attribute, marker
            assert llama.llama_vocab_is_eog(vocab, token) == (marker in markers["stops"].split()), marker


@pytest.mark.parametrize("kind", KINDS)
def test_any_text_survives_its_tokenizer(load, kind):
    vocab = llama.llama_model_get_vocab(load(kind))
    english = "Read the file and then write the answer in the other file."
    assert len(tokenize(vocab, english)) < len(english) / 3
    original = f'{english}\n\t{{"naïve": "試験 🦉"}}'
    tokens = tokenize(vocab, original)
    array, data = (llama.llama_token * len(tokens))(*tokens), ctypes.create_string_buffer(200)
    size = llama.llama_detokenize(vocab, array, len(tokens), data, len(data), False, True)
    assert data.raw[:size].decode() == original


@pytest.mark.parametrize("kind", KINDS)
def test_old_context_moves_the_logits_far_more_than_batching_does(context, kind):
    start, rest = text(1, 100), text(2, 500)
    whole = context(kind).feed(start + rest)
    pieces = context(kind)
    for piece in (start, rest[:-12], rest[-12:-2], rest[-2:-1]):
        pieces.feed(piece)
    assert error(pieces.feed(rest[-1:]), whole) < NOISE
    assert error(context(kind).feed(text(3, 100) + rest), whole) > 5 * NOISE


@pytest.mark.parametrize(
    ("kind", "shared"), [("qwen35", 300), ("qwen35moe", 300), ("qwen35-mtp", 300), ("gemma4", 40)]
)
def test_each_half_of_the_cache_carries_old_context(context, kind, shared):
    right, wrong_partial, wrong_rest, wrong = (context(kind) for _ in range(4))
    for each, seed in ((right, 1), (wrong_partial, 1), (wrong_rest, 3), (wrong, 3)):
        each.feed(text(seed, 200) + text(2, shared))
    wrong_partial.take_partial_state(wrong)
    wrong_rest.take_partial_state(right)
    expected = right.feed([500])
    assert error(wrong_partial.feed([500]), expected) > 5 * NOISE
    assert error(wrong_rest.feed([500]), expected) > 5 * NOISE


@pytest.mark.parametrize("kind", KINDS)
def test_an_8_bit_cache_gives_similar_logits(context, kind):
    small = context(kind, type_k=llama.GGML_TYPE_Q8_0, type_v=llama.GGML_TYPE_Q8_0)
    assert 0 < error(small.feed(text(1, 200)), context(kind).feed(text(1, 200))) < 0.5


@pytest.mark.parametrize("kind", KINDS)
def test_greedy_output_does_not_repeat_itself(context, kind):
    assert len(set(context(kind).greedy(text(1, 30), 40))) > 30


@pytest.mark.parametrize(
    ("inputs", "least", "most"), [("both", 0.65, 0.95), ("a stale row", 0, 0.1), ("a wrong token", 0, 0.1)]
)
def test_the_draft_head_predicts_the_model_from_both_inputs(context, inputs, least, most):
    main, head = context("qwen35-mtp"), context("qwen35-mtp", ctx_type=llama.LLAMA_CONTEXT_TYPE_MTP)
    llama.llama_set_embeddings_nextn(main.handle, True, False)
    llama.llama_set_embeddings_nextn(head.handle, True, True)
    prompt = text(1, 30)
    token = int(main.feed(prompt).argmax())
    rows = np.vstack([np.zeros((1, main.width), np.float32), main.hidden(len(prompt))])
    head.feed(prompt, rows[:-1])
    hits = []
    for wrong in text(2, 60):
        row = rows[-2] if inputs == "a stale row" else rows[-1]
        draft = head.feed([wrong if inputs == "a wrong token" else token], [row]).argmax()
        token = int(main.feed([token]).argmax())
        rows = np.vstack([rows, main.hidden(1)])
        hits.append(draft == token)
    assert least <= np.mean(hits) <= most


@pytest.mark.parametrize(
    ("inputs", "least", "most"),
    [("all", 0.7, 0.99), ("a stale row", 0, 0.15), ("a wrong token", 0, 0.15), ("another cache", 0, 0.45)],
)
def test_gemmas_head_predicts_the_model_from_the_token_the_row_and_the_cache(context, inputs, least, most):
    main, other = context("gemma4"), context("gemma4")
    shared = other if inputs == "another cache" else main
    head = context("gemma4-head", ctx_type=llama.LLAMA_CONTEXT_TYPE_MTP, ctx_other=shared.handle)
    llama.llama_set_embeddings_nextn(main.handle, True, False)
    llama.llama_set_embeddings_nextn(head.handle, True, True)
    prompt = text(1, 100)
    other.feed(text(3, 100))
    token = int(main.feed(prompt).argmax())
    rows, hits = main.hidden(len(prompt)), []
    for position, wrong in enumerate(text(2, 60), len(prompt)):
        row = rows[-2] if inputs == "a stale row" else rows[-1]
        draft = head.feed([wrong if inputs == "a wrong token" else token], [row], position).argmax()
        token = int(main.feed([token]).argmax())
        other.feed([wrong])
        rows = np.vstack([rows, main.hidden(1)])
        hits.append(draft == token)
    assert least <= np.mean(hits) <= most
