"""One model call, with the conversation made to fit the context first if need be."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress

from msgspec.structs import replace

from localagent.agent.instructions import SYSTEM
from localagent.agent.repetition import TextWatch
from localagent.agent.stopping import TRY_AGAIN, Stop
from localagent.agent.summary import summary_request
from localagent.agent.transcript import Transcript
from localagent.agent.waiting import unless
from localagent.agent.window import Window
from localagent.contracts.errors import ContextOverflowError
from localagent.contracts.events import Notice, Reasoning, Step, Text
from localagent.contracts.generation import Chunk, Reply, Request
from localagent.contracts.messages import Message
from localagent.contracts.protocols import Engine


def with_messages(template: Request, messages: Sequence[Message]) -> Request:
    return replace(template, messages=(Message("system", SYSTEM), *messages))


class Stepper:
    """For the task that is the last of the transcript's messages."""

    def __init__(self, engine: Engine, transcript: Transcript, stop: Stop) -> None:
        self._engine, self._transcript, self._stop = engine, transcript, stop
        self._window = Window(transcript.messages, len(transcript.messages) - 1, transcript.notes.context)

    async def step(self, template: Request) -> AsyncGenerator[Chunk, None]:
        with suppress(ContextOverflowError):
            async with aclosing(self._generate(template)) as chunks:
                async for chunk in chunks:
                    yield chunk
            return
        shrinking = self._window.shrink(lambda view: self._engine.measure(with_messages(template, view)))
        notice = await unless(self._stop, shrinking)
        if notice is None:
            return
        yield Notice(notice)
        for stage in (self._summarise, self._generate):
            async with aclosing(stage(template)) as chunks:
                async for chunk in chunks:
                    yield chunk

    async def _generate(self, template: Request) -> AsyncGenerator[Chunk, None]:
        watches = {Text: TextWatch(), Reasoning: TextWatch()}
        request = with_messages(template, self._window.view())
        async with aclosing(self._engine.generate(request, self._stop)) as chunks:
            async for chunk in chunks:
                if isinstance(chunk, Text | Reasoning) and watches[type(chunk)].loops(chunk.text):
                    self._stop.end("limit", f"The model kept repeating the same text. {TRY_AGAIN}")
                elif isinstance(chunk, Step):  # Another attempt may follow, and write the same text.
                    watches = {kind: TextWatch() for kind in watches}
                yield chunk

    async def _summarise(self, template: Request) -> AsyncGenerator[Chunk, None]:
        """The notes are stored, so the session's next task neither writes them again nor misses the cache."""
        window, old = self._window, self._transcript.notes
        gone = window.left_out(old.covers)
        if not gone or not window.notes_tokens:
            return
        plain = replace(
            template, tool_choice="none", only_tool="", think=False, max_tokens=window.notes_tokens
        )
        asking = summary_request(
            with_messages(plain, ()), old.context, [*gone.values()], self._engine.measure
        )
        if not (request := await unless(self._stop, asking)):
            return
        async with aclosing(self._engine.generate(request, self._stop)) as chunks:
            async for chunk in chunks:
                if not isinstance(chunk, Reply | Text | Reasoning):
                    yield chunk
                elif isinstance(chunk, Reply) and chunk.finish != "interrupted" and chunk.message.content:
                    window.notes = chunk.message.content.strip()
                    self._transcript.keep_notes(window.notes, covers=max(gone) + 1)
                    yield Notice(f"The model keeps this summary of the earlier messages: {window.notes}")
