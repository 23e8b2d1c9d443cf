"""Finds the reasoning and the tool calls that a server left unparsed in a reply's text."""

from collections.abc import Sequence

from localagent.contracts.events import Reasoning, Text
from localagent.contracts.messages import Call, Message, ToolSpec
from localagent.prompt.dialects import NATIVE
from localagent.prompt.dialects.base import Dialect
from localagent.prompt.dialects.hermes import HERMES
from localagent.prompt.markers import Spelling
from localagent.prompt.parser import ReplyParser, Triggers
from localagent.prompt.quotes import Place, Sources
from localagent.remote.failures import RemoteError

MAX_CALLS = 128
MAX_CALL_CHARACTERS = 4 << 20

_PLAIN = Spelling({})
_SLICE = 1024
_BARE = '{"name":'
"""How a Hermes call begins, once a server has dropped its markers as special tokens."""
_BEGINNINGS = {marker: dialect for dialect in NATIVE for marker in (dialect.think_open, *dialect.framing)}


def _fed(parser: ReplyParser, text: str) -> list[Text | Reasoning]:
    """Feeds the parser in slices: it is made for tokens, and copies the rest of a piece at each marker."""
    return [event for at in range(0, len(text), _SLICE) for event in parser.feed(text[at : at + _SLICE])]


class Content:
    """Text from the first opener on is held back, since only the end shows whether it is a call.

    It is one if it names a tool in `tools` in one of `dialects`, is no quotation, and the server returned no
    call of its own.
    """

    def __init__(self, tools: Sequence[ToolSpec], dialects: Sequence[Dialect], sources: Sources) -> None:
        self._tools, self._dialects, self._sources = tools, dialects, sources
        self._openers = Triggers(o for dialect in dialects for o in dialect.openers(tools))
        self._thinking: ReplyParser | None = None
        self._place = Place()
        self.shown: list[str] = []
        self.dialect = HERMES
        """In which the calls were written."""
        self._beginning = self._pending = ""
        self._held: list[str] = []
        self._held_size = 0

    def feed(self, text: str) -> list[Text | Reasoning]:
        if self._thinking:
            return self._sift(_fed(self._thinking, text))
        start = self._beginning = (self._beginning + text).lstrip("\n")
        if any(marker != start and marker.startswith(start) for marker in _BEGINNINGS):
            return []
        return self._begin()[1]

    def finish(self, reasoning: str, *, has_calls: bool, cut: bool) -> tuple[list[Text | Reasoning], Message]:
        """`reasoning` is what the server marked as such."""
        thinking, events = (self._thinking, []) if self._thinking else self._begin()
        last, thought = thinking.finish(complete=False)
        events += self._sift(last)
        rest, reasoning = self._pending + "".join(self._held), reasoning + thought.reasoning
        calls: tuple[Call, ...] = ()
        if self._held and not has_calls and (calls := self._bare_call(rest)):
            rest = ""
        elif self._held and not has_calls:
            around, calls = self._read(rest, self._place)
            rest = rest if not calls else "\n" + around if around and self.shown else around
        elif not (has_calls or cut or self.shown or rest):
            # Some models write their call without leaving the reasoning. Earlier calls there are only ideas.
            calls = tuple(call for call in self._read(reasoning, Place())[1][-1:] if self._can_run(call))
        events += self._show(rest)
        return events, Message("assistant", "".join(self.shown), reasoning, calls)

    def _begin(self) -> tuple[ReplyParser, list[Text | Reasoning]]:
        """How the text begins shows whose markers its reasoning has."""
        known = (dialect for marker, dialect in _BEGINNINGS.items() if self._beginning.startswith(marker))
        self._thinking = ReplyParser(next(known, HERMES), _PLAIN, ())
        return self._thinking, self.feed(self._beginning)

    def _sift(self, events: list[Text | Reasoning]) -> list[Text | Reasoning]:
        return [
            e for event in events for e in (self._pass(event.text) if isinstance(event, Text) else [event])
        ]

    def _pass(self, text: str) -> list[Text]:
        if self._held:
            self._held.append(text)
            self._held_size += len(text)
            if self._held_size > MAX_CALL_CHARACTERS:
                raise RemoteError(f"A tool call grew past {MAX_CALL_CHARACTERS >> 20} MiB. Check the server.")
            return []
        text, events = self._pending + text, []
        if self._may_be_bare and (start := text.lstrip()[: len(_BARE)]) and _BARE.startswith(start):
            self._held, self._pending = ([text], "") if start == _BARE else ([], text)
            return []
        while True:
            at, opener = self._openers.find(text, final=False)
            ready = text[:at].rstrip() if at < len(text) else text
            events += self._show(ready)
            self._pending = text[len(ready) :]
            if not opener:
                return events
            place = self._place.copy()
            place.add(text[len(ready) : at])
            if not place.in_quotation:
                self._held, self._pending = [self._pending], ""
                return events
            events += self._show(text[len(ready) : at] + opener)
            text = text[at + len(opener) :]

    @property
    def _may_be_bare(self) -> bool:
        return bool(self._tools) and not self.shown and HERMES in self._dialects

    def _bare_call(self, text: str) -> tuple[Call, ...]:
        """The call that is all of the reply, unless the model copied it from somewhere."""
        text = text.strip()
        if not (self._may_be_bare and text.startswith(_BARE) and '"arguments"' in text):
            return ()
        if self._sources.hold('"name"', text.removeprefix('{"name"')):
            return ()
        around, calls = self._read(f"{HERMES.call_openers[0]}\n{text}\n{HERMES.call_close}", Place())
        return calls if not around and all(map(self._can_run, calls)) else ()

    def _show(self, text: str) -> list[Text]:
        self._place.add(text)
        self.shown += [text] * bool(text)
        return [Text(text)] * bool(text)

    def _read(self, text: str, place: Place) -> tuple[str, tuple[Call, ...]]:
        """The calls in the dialect that makes the most of `text`, and the text around them."""
        best, around = (0, 0), ""
        calls: tuple[Call, ...] = ()
        for dialect in self._dialects:
            if not any(opener in text for opener in dialect.openers(self._tools)):
                continue
            if text.count(dialect.call_end) > MAX_CALLS:
                raise RemoteError(f"The reply has more than {MAX_CALLS} tool calls. Check the server.")
            parser = ReplyParser(dialect, _PLAIN, self._tools, sources=self._sources, place=place.copy())
            _fed(parser, text)
            message = parser.finish(complete=False)[1]
            score = sum(map(self._can_run, message.calls)), sum(map(self._declared, message.calls))
            if score > best:
                best, around, calls, self.dialect = score, message.text, message.calls, dialect
        return around, calls

    def _declared(self, call: Call) -> bool:
        return any(tool.name == call.name for tool in self._tools)

    def _can_run(self, call: Call) -> bool:
        return self._declared(call) and not call.error
