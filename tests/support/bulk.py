"""Runs `extract` and `summarize` over real files, with a function in the place of the model."""

import asyncio
import csv
import json

from localagent.config.settings import Settings
from localagent.contracts.events import Route, Step, Text
from localagent.contracts.generation import Reply
from localagent.contracts.messages import Call
from localagent.contracts.profile import ModelProfile
from localagent.runtime import Runtime
from localagent.tools.opening import open_context, open_toolbox
from localagent.tools.task_model import Model, TaskModel
from tests.support.scripted import reply


def text_of(request):
    """The part that a request holds, without the lines above and below it."""
    return request.messages[-1].text.partition("\n")[2].rpartition("\n")[0]


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


class Bench:
    """`answer` takes a part's text, and gives an object, a text or a `Reply`, or raises. It may be async."""

    def __init__(self, folder, answer=None, *, parallel=1, name="toy", profile=None, **settings):
        self.folder, self.answer, self.requests, self.events = folder, answer, [], []
        self.runtime = Runtime(Settings(**{"approve": "edits"} | settings))
        self.context = open_context(self.runtime, folder)
        self.context.profile = lambda: profile or ModelProfile()
        self.route = Route("local-cpu", "cpu", name, "it is a test")
        self._box, self._parallel, self._tables = open_toolbox(self.context, optional=False), parallel, 0

    async def _generate(self, request, emit, stop):
        self.requests.append(request)
        await emit(self.route)
        said = self.answer(text_of(request))
        said = await said if asyncio.iscoroutine(said) else said
        if not isinstance(said, Reply):
            said = reply(content=said if isinstance(said, str) else json.dumps(said))
        await emit(Text(said.message.text))
        await emit(Step("local-cpu", "cpu", self.route.model, 9, 0, 1, 1, 0.0, 1.0, 2.0, None, None))
        return said

    def call(self, tool, /, **arguments):
        async def find():
            profile = self.context.profile()
            return Model(self._generate, profile, self._parallel, self.route, lambda route: route.model)

        async def emit(event):
            self.events.append(event)

        async def run():
            self.context.model, self.stop = TaskModel(find, emit, "", ""), asyncio.Event()
            return await self._box.call(Call("1", tool, arguments), self.stop)

        return asyncio.run(run())

    def table(self, fields, path="in", **arguments):
        """The rows of a new table. `result` is what the call gave."""
        self._tables += 1
        name = f"table{self._tables}.csv"
        while (self.folder / name).exists():
            name = f"_{name}"
        self.result = self.call("extract", path=path, fields=fields, save_as=name, **arguments)
        assert self.result.ok, self.result.content
        return rows_of(self.folder / name)

    def write(self, files):
        """Texts or bytes by name, under the folder `in`."""
        for name, content in files.items():
            (path := self.folder / "in" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
