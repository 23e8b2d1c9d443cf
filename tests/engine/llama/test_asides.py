"""The questions beside a conversation: their examples are read once, and cost the conversation nothing."""

import pytest
from msgspec.structs import replace

from localagent.contracts.messages import Message
from tests.engine.llama.driving import ask, is_real, read, words
from tests.support.runners import cache_place, generate, new_runner

OPENING = 12


def question(number, length, asked, **fields):
    examples = words(length, f"example {number}"), Message("assistant", "yes")
    return ask(Message("system", words(9, number)), *examples, words(4, asked), aside=True, **fields)


@pytest.mark.parametrize(
    ("kind", "sequences", "kept"),
    [
        ("smollm", 1, "all"),
        ("smollm", 4, "all"),
        ("qwen35-mtp", 1, "all"),
        ("qwen35-mtp", 2, "nothing"),
        ("gemma4", 8, "all"),
        ("gemma4", 1, "nothing"),
        ("hermes", 1, "prefixes"),
        ("hermes", 3, "nothing"),
    ],
)
def test_five_sets_of_examples_and_a_conversation_are_each_read_once(
    gguf, kind, sequences, kept, tmp_path, tolerance
):
    place = replace(cache_place(tmp_path), sessions=kept == "all")
    fields, options = {"session": "s", "stored": kept != "nothing"}, {"sequences": sequences, "context": 2048}
    lengths = [20] * 5 if is_real(kind) else [150, 300, 280, 260, 400]
    messages, length = [Message("system", words(30, "rules"))], 0

    def take_a_step(runner):
        nonlocal length
        messages.append(Message("user", words(5, length)))
        reply = generate(runner, ask(*messages, **fields))
        assert reply.usage.cached_tokens >= length - OPENING
        messages.append(reply.message)
        length = reply.usage.prompt_tokens
        runner.rest()

    def unread_examples(runner, asked):
        requests = [question(number, size, asked, **fields) for number, size in enumerate(lengths)]
        return [
            runner.prompt(request).fixed > generate(runner, request).usage.cached_tokens
            for request in requests
        ]

    with new_runner(gguf, place, **options) as runner:
        take_a_step(runner)
        assert all(unread_examples(runner, "first"))
        take_a_step(runner)
        assert not any(unread_examples(runner, "second"))
        take_a_step(runner)
        assert read(runner, question(0, lengths[0], "third", **fields))[1] < tolerance
    assert len(list(tmp_path.glob("prefix-*"))) == (0 if kept == "nothing" else 6)
    if kept == "all":
        with new_runner(gguf, place, **options) as runner:
            assert not any(unread_examples(runner, "fourth"))
            take_a_step(runner)


@pytest.mark.parametrize("kind", ["hermes"])
@pytest.mark.parametrize(("sequences", "passing"), [(1, "aside"), (3, "aside"), (3, "background")])
def test_a_conversation_of_any_size_is_held_while_it_makes_way(gguf, sequences, passing, monkeypatch):
    """With several sequences, it does so on a backend that would attend to its cells."""
    monkeypatch.setattr("localagent.engine.decoding.slots._MOST_PARKED_BYTES", 0)
    first = ask(words(300, "chat"), session="s", stored=False)
    with new_runner(gguf, sequences=sequences, context=1024) as runner:
        runner.context.skips_other_cells = False
        reply = generate(runner, first)
        for number in range(2):
            generate(runner, replace(question(number, 50, "which"), **{"aside": False, passing: True}))
        later = replace(first, messages=(*first.messages, reply.message, Message("user", "More.")))
        assert generate(runner, later).usage.cached_tokens >= reply.usage.prompt_tokens - OPENING
