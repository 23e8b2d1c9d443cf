"""`localagent` on a machine with a made-up card, and with a model that does the tour's task.

The real engine reads each prompt and generates. Its random reply is then swapped for the next of the calls.
TOUR_FAULT names a signal that ends it in a task, or a place where an exception quotes the markers.
"""

import json
import os
import signal

from msgspec.structs import replace

from localagent.cli import main
from localagent.contracts.events import Text
from localagent.contracts.generation import INTERRUPTED
from localagent.contracts.messages import Call, Message
from localagent.hardware import machine
from localagent.routing.router import Router
from localagent.runtime import Runtime
from rigs.tour.desk import ANSWER, CALLS
from rigs.tour.markers import CONTENT, MARKERS
from tests.support import cards

FAULT = os.environ.get("TOUR_FAULT", "")
_generate = Router.generate


def fail(*_):
    held = " ".join(MARKERS.values())
    raise KeyError(held)


async def generate(self, request, emit, stop):
    if request.background:
        reply = await _generate(self, replace(request, max_tokens=2), emit, stop)
        found = json.dumps({"who": CONTENT, "quotations": [CONTENT]})
        return replace(reply, message=Message("assistant", found), finish="stop")
    reply = await _generate(self, request, emit, stop)
    if FAULT.startswith("SIG"):
        signal.raise_signal(signal.Signals[FAULT])
        return INTERRUPTED
    if FAULT == "task":
        fail()
    if FAULT or request.messages[-1].role == "tool":
        await emit(Text(f"\n\n{ANSWER}"))
        return replace(reply, message=Message("assistant", ANSWER), finish="stop")
    calls = tuple(Call(f"call_{at}", *call) for at, call in enumerate(CALLS))
    return replace(reply, message=Message("assistant", calls=calls), finish="stop")


def fail_on_f12():
    from textual.app import App

    on_event = App.on_event

    async def handle(self, event):
        if getattr(event, "key", "") == "f12":
            fail()
        await on_event(self, event)

    App.on_event = handle


machine.Hardware.read = lambda *_: cards.machine(cards.card(24 * cards.GIB))
Router.generate = generate
if FAULT == "command":
    Runtime.__exit__ = fail
if FAULT == "app":
    fail_on_f12()
main()
