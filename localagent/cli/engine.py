"""`localagent engine`: the builds of llama.cpp, and the process that holds the model."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from localagent.cli.flags import Json
from localagent.cli.terminal import open_runtime, say, say_json, say_table
from localagent.contracts.errors import LocalAgentError, UsageError

_STATUS_FIELDS = ("pid", "version", "context", "jobs", "idle_seconds", "keep_alive")

app = typer.Typer(no_args_is_help=True, help="Install builds of the engine, and inspect or end its process.")


@app.command()
def install(
    kind: Annotated[
        Literal["cuda", "vulkan", "cpu"] | None,
        Argument(
            metavar="[cuda|vulkan|cpu]",
            help="The kind of build. Default: the best for the card and its driver.",
        ),
    ] = None,
    place: Annotated[
        Path | None,
        Option(
            "--from",
            metavar="PATH",
            help="A folder of libraries, a wheel, a wheelhouse or the source release. No network.",
        ),
    ] = None,
    source: Annotated[bool, Option("--source", help="Compile it for this machine.")] = False,
    cuda: Annotated[
        Literal["11", "12", "13"] | None,
        Option(metavar="11|12|13", help="The CUDA version. Default: by the driver and card."),
    ] = None,
    index: Annotated[str, Option(metavar="URL", help="A mirror of llama-cpp-python's wheel index.")] = "",
    package_index: Annotated[
        str,
        Option(metavar="URL", help="A mirror for NVIDIA's wheels and the source."),
    ] = "",
) -> None:
    """Install a build for a GPU, and generate a token with it."""
    from localagent.engine.builds import manage
    from localagent.engine.builds.installing import InstallRequest
    from localagent.models.library import has_default

    if cuda and (source or kind not in (None, "cuda")):
        raise UsageError(
            "--cuda chooses among the prebuilt CUDA builds. Leave it out, or install one of those."
        )
    request = InstallRequest(
        "cuda" if cuda else kind, place and place.absolute(), cuda, source, True, index, package_index
    )
    with open_runtime() as runtime:
        say(manage.install(runtime, request, runtime.hardware, runtime.resident.retire))
        try:
            if has_default(runtime.folders.models) and (model := runtime.library.default()):
                runtime.user.tell(f"Loading {model.name}.")
                runtime.check_model(model.sealed)
                say(f"{model.name} generated a token too.")
        except LocalAgentError as error:
            raise LocalAgentError(f"The build stays, but the default model did not run. {error}") from None


@app.command()
def remove(
    kind: Annotated[
        Literal["cuda", "vulkan", "cpu"], Argument(metavar="cuda|vulkan|cpu", help="The kind of build.")
    ],
) -> None:
    """Delete an installed build. The one that came with localagent stays."""
    from localagent.engine.builds import manage

    with open_runtime() as runtime:
        say(manage.remove(runtime, kind, runtime.resident.retire))


@app.command()
def status(as_json: Json = False) -> None:
    """Show the process, its model and queue, and the builds. These are tried in the order shown."""
    from localagent.config.sizes import format_size
    from localagent.engine.builds.manage import list_builds
    from localagent.engine.daemon.client import engine_status

    with open_runtime() as runtime:
        found, builds = engine_status(runtime.folders.engine), list_builds(runtime.folders)
    route = found.placement.route if found and found.placement else None
    parallel = found.placement.options.sequences if found and found.placement else None
    if as_json:
        fields = {name: getattr(found, name, None) for name in _STATUS_FIELDS}
        loaded = {name: getattr(route, name, None) for name in ("model", "path", "backend")}
        say_json({"running": found is not None} | fields | loaded | {"parallel": parallel, "builds": builds})
        return
    if not found:
        say("The engine is not running. The next task starts it.")
    else:
        say(f"The engine is running as process {found.pid}, version {found.version}.")
        if route and found.context:
            where = f"{route.path} ({route.backend})"
            say(f"It holds {route.model} on {where}, context {found.context:,}, parallel {parallel}.")
        if found.jobs:
            say(f"Requests running or waiting: {found.jobs}.")
        else:
            say(f"It has been idle for {found.idle_seconds:.0f} s, and ends at {found.keep_alive:.0f} s.")
    say("")
    say_table(
        ("BUILD", "FROM", "SIZE", "STATE"),
        [
            (
                b.kind,
                b.source or b.origin,
                format_size(b.bytes),
                b.problem or ("first choice" if b.first else "spare"),
            )
            for b in builds
        ],
    )


@app.command()
def stop() -> None:
    """End the engine and free its memory. A request that is running fails."""
    from localagent.engine.daemon.client import stop_engine

    with open_runtime() as runtime:
        say(
            "The engine has stopped." if stop_engine(runtime.folders.engine) else "The engine is not running."
        )
