"""The fields of a chat completion's body that the server reads, with their types and bounds."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from localagent.contracts.messages import Json

MOST_TOKENS = 1 << 21
_Limit = Annotated[int, Meta(ge=1)]
_Share = Annotated[float, Meta(ge=0, le=1)]
_Penalty = Annotated[float, Meta(ge=-2, le=2)]
_Stop = Annotated[str, Meta(max_length=256)]


class Part(Struct):
    type: str
    text: str | None = None
    refusal: str | None = None


class Function(Struct):
    name: Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_.:-]{1,128}\Z")]
    description: str | None = None
    parameters: Json | None = None


class Tool(Struct):
    type: str = "function"
    function: Function | None = None


class _Invocation(Struct):
    name: str
    arguments: str | Json | None = None


class Call(Struct):
    function: _Invocation
    id: str | None = None


class Message(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[Part] | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[Call] | None = None
    tool_call_id: str | None = None


class _Schema(Struct):
    schema: Json | None = None


class Format(Struct):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _Schema | None = None
    schema: Json | None = None
    """Where clients of llama-server put it."""


class _StreamOptions(Struct):
    include_usage: bool | None = None


class _TemplateOptions(Struct):
    enable_thinking: bool | None = None
    reasoning_effort: str | None = None


class Body(Struct):
    messages: Annotated[list[Message], Meta(min_length=1, max_length=10_000)]
    model: Annotated[str, Meta(max_length=256)] | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    tools: Annotated[list[Tool], Meta(max_length=512)] | None = None
    tool_choice: Literal["none", "auto", "required"] | Tool | None = None
    parallel_tool_calls: bool | None = None
    response_format: Format | None = None
    stop: _Stop | Annotated[list[_Stop], Meta(max_length=16)] | None = None
    max_tokens: _Limit | None = None
    max_completion_tokens: _Limit | None = None
    temperature: Annotated[float, Meta(ge=0, le=5)] | None = None
    top_k: Annotated[int, Meta(ge=-1, le=MOST_TOKENS)] | None = None
    top_p: _Share | None = None
    min_p: _Share | None = None
    presence_penalty: _Penalty | None = None
    frequency_penalty: _Penalty | None = None
    seed: int | None = None
    reasoning_effort: str | None = None
    chat_template_kwargs: _TemplateOptions | None = None
