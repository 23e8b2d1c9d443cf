"""The real command, the real engine and a real model, through the official client."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import openai
import pytest

from tests.server.scripted import HELLO
from tests.support.installed import install

CITY = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo", "Lima"]}, "metric": {"type": "boolean"}},
    "required": ["city", "metric"],
    "additionalProperties": False,
}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": f"Gets the {name}.", "parameters": CITY}}
    for name in ("weather", "time")
]


@contextmanager
def serving(*arguments, **environment):
    command = [sys.executable, "-m", "localagent", "serve", "--port", "0", *arguments]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | environment, encoding="utf-8", **pipes) as process:
        try:
            line = process.stdout.readline()
            assert line.startswith("Serving "), process.stderr.read()
            process.url = line.split()[-1]
            yield process
        finally:
            process.terminate()


def last_words(process, signal_number):
    process.send_signal(signal_number)
    return "".join(process.communicate())


def test_a_whole_conversation_with_a_sealed_model(cli, smollm, monkeypatch):
    monkeypatch.setenv("LOCALAGENT_THREADS", "1")
    cli("models", "import", smollm, "--name", "smol")
    with serving("--context", "1024") as server:
        token = server.stdout.readline().removeprefix("Token: ").strip()
        client = openai.OpenAI(base_url=server.url, api_key=token, max_retries=0)

        def chat(messages, **fields):
            fields = {"temperature": 0, "max_tokens": 40} | fields
            return client.chat.completions.create(model="smol", messages=messages, **fields)

        assert [model.id for model in client.models.list()] == ["smol"]
        question = [{"role": "user", "content": "What is the capital of France?"}]
        whole = chat(question)
        assert "Paris" in whole.choices[0].message.content
        *chunks, counted = chat(question, stream=True, stream_options={"include_usage": True})
        assert "".join(c.choices[0].delta.content or "" for c in chunks) == whole.choices[0].message.content
        assert counted.usage.prompt_tokens_details.cached_tokens >= whole.usage.prompt_tokens - 1
        assert 0 < counted.timings["forward_passes"] <= counted.usage.completion_tokens
        assert "Paris" not in chat(question, stop="Paris").choices[0].message.content
        assert chat(question, max_tokens=2).choices[0].finish_reason == "length"
        drawn = [chat(HELLO, temperature=2, seed=seed, max_tokens=8) for seed in (1, 1, 2)]
        assert drawn[0].choices == drawn[1].choices != drawn[2].choices

        shaped = chat(question, response_format={"type": "json_schema", "json_schema": {"schema": CITY}})
        assert json.loads(shaped.choices[0].message.content).keys() == {"city", "metric"}

        asked = chat(HELLO, tools=TOOLS, tool_choice={"type": "function", "function": {"name": "time"}})
        (call,) = asked.choices[0].message.tool_calls
        assert (call.function.name, asked.choices[0].finish_reason) == ("time", "tool_calls")
        assert json.loads(call.function.arguments)["city"] in ("Oslo", "Lima")
        result = {"role": "tool", "tool_call_id": call.id, "content": "noon"}
        after = chat(
            [*HELLO, asked.choices[0].message, result], tools=TOOLS, tool_choice="none", max_tokens=4
        )
        assert after.choices[0].message.tool_calls is None
        assert after.usage.prompt_tokens_details.cached_tokens > asked.usage.prompt_tokens

        with pytest.raises(openai.BadRequestError) as caught:
            chat([{"role": "user", "content": "word " * 2000}], stream=True)
        assert caught.value.code == "context_length_exceeded"
        for schema in ({"$ref": "#/$defs/missing"}, {"type": "string", "pattern": "("}):
            with pytest.raises(openai.BadRequestError):
                chat(HELLO, stream=True, response_format={"type": "json_object", "schema": schema})

        assert "France" not in last_words(server, signal.SIGTERM)
    assert server.returncode == 0 or os.name == "nt"
    assert json.loads(cli("stats", "--json").stdout)[0]["count"] >= 10


@pytest.mark.skipif(os.name == "nt", reason="a test cannot send Ctrl+C to one process on Windows")
def test_a_given_token_is_never_shown_and_ctrl_c_ends_a_stream_with_an_error(cli, standin, monkeypatch):
    monkeypatch.setenv("LOCALAGENT_THREADS", "1")
    cli("models", "import", standin("qwen35"), "--name", "hybrid")
    with serving("--model", "hybrid", "--context", "4096", LOCALAGENT_SERVE_TOKEN="open-sesame") as server:
        client = openai.OpenAI(base_url=server.url, api_key="open-sesame", max_retries=0)
        thinking = {"chat_template_kwargs": {"enable_thinking": True}}
        stream = client.chat.completions.create(
            model="gpt-4o", messages=HELLO, stream=True, temperature=1, seed=1, extra_body=thinking
        )
        first = next(stream)
        assert (first.model, first.choices[0].delta.content) == ("hybrid", None)
        assert first.choices[0].delta.reasoning_content
        output = last_words(server, signal.SIGINT)
        with pytest.raises(openai.APIError, match="stopping"):
            list(stream)
    assert server.returncode == 130
    assert "open-sesame" not in output
    assert "Traceback" not in output


def test_mistakes_at_the_start_are_explained(cli, served):
    assert "in use" in cli("serve", "--port", served.port, expect=1).stderr
    assert "models pull" in cli("serve", "--port", 0, "--model", "missing", expect=1).stderr


def test_each_start_makes_a_token_of_its_own(standin):
    install(standin("hermes"))
    tokens = set()
    for _ in range(2):
        with serving() as server:
            tokens.add(server.stdout.readline().removeprefix("Token: ").strip())
    assert len(tokens) == 2 and min(map(len, tokens)) > 32
