"""The agent loop: ask the model, run its calls, and repeat until it answers or meets a limit."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing, suppress

from msgspec.structs import replace

from localagent.agent.instructions import EMPTY_TURN, SYSTEM
from localagent.agent.repetition import CallWatch, TextWatch
from localagent.agent.stalling import reminder
from localagent.agent.stopping import Stop
from localagent.agent.toolbox import Toolbox
from localagent.agent.transcript import Transcript
from localagent.agent.waiting import unless
from localagent.agent.window import Window
from localagent.contracts.errors import ContextOverflowError, LimitError, LocalAgentError
from localagent.contracts.events import Done, Event, Notice, Reasoning, Step, Text, ToolCall, ToolResult
from localagent.contracts.generation import Chunk, Reply, Request
from localagent.contracts.messages import Call, Message
from localagent.contracts.protocols import Engine
from localagent.contracts.text import encodable

_GO_ON = "Go on with --continue"
_TRY_AGAIN = "Reword the task, or try a larger model."


class Agent:
    """`request` is the template for every step, and holds the session's history without a system message.

    `record` stores each new message as it happens.
    """

    def __init__(
        self,
        engine: Engine,
        toolbox: Toolbox,
        request: Request,
        *,
        max_steps: int,
        max_seconds: float,
        record: Callable[..., None],
    ) -> None:
        self._engine = engine
        self._toolbox = toolbox
        self._template = replace(request, tools=toolbox.specs)
        self._max_steps = max_steps
        self._max_seconds = max_seconds
        self._transcript = Transcript(request.messages, record)

    async def prepare(self) -> None:
        await self._engine.prepare(self._request(()))

    async def run(self, task: str, interrupt: asyncio.Event) -> AsyncGenerator[Event, None]:
        """The events of one task, ending with `Done`."""
        with Stop(interrupt, self._max_seconds) as stop:
            try:
                async with aclosing(self._steps(task, stop)) as events:
                    async for event in events:
                        yield event
            except LimitError as error:
                stop.end("limit", str(error))
            except LocalAgentError as error:
                stop.end("error", str(error))
            except Exception as error:
                stop.end("error", f"A fault in localagent ended the task: {error!r}. Please report it.")
            finally:
                # Where the store is what failed, the next load repairs the history.
                with suppress(LocalAgentError):
                    self._transcript.close_calls()
        yield Done(stop.status, stop.answer, self._template.session or None, stop.reason)

    async def _steps(self, task: str, stop: Stop) -> AsyncGenerator[Event, None]:
        transcript = self._transcript
        transcript.add(Message("user", encodable(task)))
        window = Window(transcript.messages, len(transcript.messages) - 1)
        watch, reminded = CallWatch(), ""
        for _ in range(self._max_steps):
            if stop.is_set():
                return
            reply = None
            async with aclosing(self._generate(window, stop)) as chunks:
                async for chunk in chunks:
                    if isinstance(chunk, Reply):
                        reply = chunk
                    else:
                        yield chunk
            if reply is None:
                stop.end("error", "The engine ended its reply without finishing it. Try again.")
                return
            message = reply.message
            stop.answer = message.content
            if message.content or message.reasoning or message.calls or reply.finish == "stop":
                transcript.add(message)
            if reply.finish == "interrupted":
                stop.set()
            elif reply.finish == "length":
                stop.end("limit", f"The reply was cut off. {_GO_ON}, or raise --max-tokens or --context.")
            async with aclosing(self._call_tools(message.calls, watch, stop)) as events:
                async for event in events:
                    yield event
            remind = "" if message.calls else reminder(message.content)
            if watch.stuck:
                stop.end("limit", f"{watch.stuck} {_TRY_AGAIN}")
            elif remind == reminded == EMPTY_TURN:
                stop.end("error", f"The model gave an empty reply twice. {_TRY_AGAIN}")
            elif remind and remind != reminded and not stop.is_set():
                transcript.add(Message("user", remind))
            elif not message.calls:
                stop.end("answered")
            reminded = remind
        stop.end("limit", f"Stopped at the step limit ({self._max_steps}). {_GO_ON}, or raise --max-steps.")

    async def _generate(self, window: Window, stop: Stop) -> AsyncGenerator[Chunk, None]:
        """One model call, tried again with a trimmed prompt if the whole does not fit."""
        watches = {Text: TextWatch(), Reasoning: TextWatch()}
        for trimmed in (False, True):
            try:
                async with aclosing(self._engine.generate(self._request(window.view()), stop)) as chunks:
                    async for chunk in chunks:
                        if isinstance(chunk, Text | Reasoning) and watches[type(chunk)].loops(chunk.text):
                            stop.end("limit", f"The model kept repeating the same text. {_TRY_AGAIN}")
                        elif isinstance(chunk, Step):  # Another attempt may follow, and write the same text.
                            watches = {kind: TextWatch() for kind in watches}
                        yield chunk
                return
            except ContextOverflowError:
                if trimmed:
                    raise
            notice = await unless(stop, window.shrink(lambda view: self._engine.measure(self._request(view))))
            if notice is None:
                return
            yield Notice(notice)

    async def _call_tools(
        self, calls: Sequence[Call], watch: CallWatch, stop: Stop
    ) -> AsyncGenerator[Event, None]:
        """Once the task is stopped, a call is not announced or run, but it still gets a result."""
        for number, call in enumerate(calls, 1):
            if announced := not stop.is_set():
                yield ToolCall(call.name, call.arguments)
            outcome = await self._toolbox.call(call, stop)
            content = watch.see(call, outcome, last=number == len(calls))
            self._transcript.add(Message("tool", content, call_id=call.id))
            if announced:
                yield ToolResult(call.name, outcome.ok, content, outcome.run_ms)

    def _request(self, messages: Sequence[Message]) -> Request:
        return replace(self._template, messages=(Message("system", SYSTEM), *messages))
