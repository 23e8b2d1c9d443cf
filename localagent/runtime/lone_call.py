"""One tool call outside any session, for a tool that calls the model."""

import asyncio
from datetime import date
from functools import partial

from localagent.contracts.events import Emit
from localagent.contracts.messages import Call
from localagent.contracts.protocols import Result
from localagent.onboarding.model_choice import choose_model
from localagent.privacy.gate import Gate
from localagent.routing.router import Router
from localagent.runtime.core import Runtime
from localagent.runtime.tasks import model_for_jobs
from localagent.system.waiting import in_background
from localagent.tools.context import ToolContext
from localagent.tools.task_model import Model, TaskModel
from localagent.tools.toolbox import Toolbox


async def call_with_model(
    runtime: Runtime,
    gate: Gate,
    context: ToolContext,
    toolbox: Toolbox,
    call: Call,
    emit: Emit,
    stop: asyncio.Event,
) -> Result:
    """`gate` is the one that watches `context`. No model is chosen or fetched until the call is approved."""

    async def find() -> Model:
        router = await in_background(lambda: Router(runtime, gate, partial(choose_model, runtime)))
        await router.foresee("")
        return await model_for_jobs(router, "")

    context.model = TaskModel(find, emit, "", date.today().isoformat())
    return await toolbox.call(call, stop)
