"""`localagent models`: fetch, import, check and remove sealed models."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from localagent.cli import model_keys, model_listing
from localagent.cli.model_listing import Name
from localagent.cli.terminal import JsonFlag, open_runtime, say, say_json, warn

if TYPE_CHECKING:
    from localagent.catalog.candidates import Candidate
    from localagent.catalog.library import Installed
    from localagent.runtime import Runtime

app = typer.Typer(no_args_is_help=True, help="Fetch, import, check and remove sealed models.")
app.add_typer(model_keys.app, name="keys")
app.command("list")(model_listing.list_)
app.command()(model_listing.show)
app.command()(model_listing.catalog)
app.command()(model_listing.find)

NewName = Annotated[str, typer.Option("--name", metavar="NAME", help="The name to install it under.")]


@app.command()
def pull(
    target: Annotated[
        str, typer.Argument(metavar="NAME", help="A catalog name, OWNER/REPO[:QUANT] or a link.")
    ],
    file: Annotated[
        str,
        typer.Option(
            metavar="PATH", help="The GGUF, or the ONNX build's folder, to take from the repository."
        ),
    ] = "",
    quant: Annotated[
        str,
        typer.Option(
            metavar="Q", help="The quantisation, such as Q4_K_M. For safetensors: Q4_0, Q8_0 or F16."
        ),
    ] = "",
    revision: Annotated[str, typer.Option(metavar="REF", help="A branch, tag or commit.")] = "",
    name: NewName = "",
) -> None:
    """Download a model from the Hugging Face Hub, sealed as it arrives. Run it again to resume."""
    from localagent.catalog.wanted import parse_wanted
    from localagent.runtime import shelf

    wanted = parse_wanted(target, file=file, quant=quant, revision=revision)
    with open_runtime() as runtime:
        _announce(runtime, shelf.pull(runtime, wanted, runtime.user, name=name))


@app.command("import")
def import_(
    path: Annotated[
        str,
        typer.Argument(
            metavar="[PATH]", help="A GGUF, an ONNX graph, a folder, or a name from `models find`."
        ),
    ] = "",
    name: NewName = "",
    quant: Annotated[
        str, typer.Option(metavar="Q", help="What safetensors are converted to: Q4_0, Q8_0 or F16.")
    ] = "",
    head: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Gemma 4's prediction head. Default: an mtp-*.gguf beside it."),
    ] = None,
    signature: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Require this OpenSSF model signature.")
    ] = None,
    key: Annotated[
        Path | None, typer.Option(metavar="PEM", help="Require a signature by this public key.")
    ] = None,
    no_verify: Annotated[bool, typer.Option("--no-verify", help="Ignore any signature beside it.")] = False,
) -> None:
    """Seal a copy of a model that is on this machine. With no path, offer what other programs hold."""
    from localagent.catalog.verifying import Trust
    from localagent.contracts.errors import EngineError, ModelError, UsageError
    from localagent.runtime import shelf
    from localagent.runtime.trust import for_import

    if no_verify and (signature or key):
        raise UsageError("--no-verify contradicts --signature and --key. Leave one of them out.")
    with open_runtime() as runtime:
        trust = Trust(ignored=True) if no_verify else for_import(runtime, signature, key)
        candidates = shelf.importable(path, runtime.user) if path else _offer(runtime)
        if (name or head) and len(candidates) > 1:
            names = ", ".join(candidate.name for candidate in candidates)
            flag = "--name" if name else "--head"
            raise UsageError(f"{flag} fits one model, and these are several: {names}. Give the path of one.")
        failed = False
        for candidate in candidates:
            try:
                model = shelf.seal_copy(
                    runtime, candidate, runtime.user, name=name, quant=quant, trust=trust, head=head
                )
                _announce(runtime, model)
            except (ModelError, EngineError) as error:
                warn(f"Error: {error}" if len(candidates) == 1 else f"Error: {candidate.name}: {error}")
                failed = True
    if failed:
        raise typer.Exit(1)


@app.command()
def export(
    name: Name,
    path: Annotated[str, typer.Argument(metavar="PATH", help="A file, or a folder to write into.")],
    force: Annotated[bool, typer.Option("--force", help="Replace files that exist.")] = False,
) -> None:
    """Write a model's plain GGUF or ONNX folder, byte for byte. The copy is not encrypted."""
    import os

    from localagent.catalog.contents import export_model
    from localagent.runtime.leftovers import staging_in

    with open_runtime() as runtime:
        model, target = runtime.library.get(name), Path(os.path.expanduser(path))  # noqa: PTH111
        if path.endswith(("/", os.sep)):
            target.mkdir(parents=True, exist_ok=True)
        with staging_in([target if target.is_dir() else target.parent], runtime.folders, runtime.vault):
            files = export_model(model, target, runtime.user, force=force)
    for written in files:
        say(str(written))


@app.command()
def verify(
    name: Annotated[str, typer.Argument(metavar="[NAME]", help="The model to check. Default: all.")] = "",
    json: JsonFlag = False,
) -> None:
    """Read every byte and compare it with the recorded hash. Exits with 1 unless all is well."""
    from localagent.catalog.contents import verify_model
    from localagent.contracts.errors import DamagedError, ModelError
    from localagent.runtime import shelf

    problems = {}
    with open_runtime() as runtime:
        for entry in [runtime.library.entry(name)] if name else shelf.entries(runtime):
            try:
                verify_model(entry.installed(), runtime.user)
                problems[entry.name] = ""
            except (DamagedError, ModelError) as error:
                problems[entry.name] = str(error)
                warn(f"Error: {error}")
            if not json:
                say(f"{entry.name}: {'FAILED' if problems[entry.name] else 'ok'}")
    if json:
        say_json([{"name": key, "ok": not problem, "problem": problem} for key, problem in problems.items()])
    elif not problems:
        warn("No model is installed.")
    if any(problems.values()):
        raise typer.Exit(1)


@app.command()
def remove(name: Name) -> None:
    """Delete a model, even an unfinished or broken one. What it was imported from is left alone."""
    from localagent.runtime import shelf

    with open_runtime() as runtime:
        removed, default = shelf.remove(runtime, name)
        say(f"Removed {removed.name}.")
        if default:
            say(f"The default model is now {default.name}.")


@app.command()
def use(name: Name) -> None:
    """Make a model the default."""
    from localagent.runtime import shelf

    with open_runtime() as runtime:
        model = runtime.library.use(name)
        say(f"The default model is now {model.name}.")
        if warning := shelf.overruled(runtime, model):
            warn(warning)


def _announce(runtime: Runtime, model: Installed) -> None:
    if signed := model.record.signed:
        say(f"{model.name} has a valid signature by {signed.name} (key {signed.key_id[:16]}).")
    default = runtime.library.default_entry()
    if default and default.slot.id == model.slot.id:
        say(f"{model.name} is installed, and is the default model.")
    else:
        say(f"{model.name} is installed. `localagent models use {model.name}` makes it the default.")


def _offer(runtime: Runtime) -> list[Candidate]:
    from localagent.catalog.stores import find_models
    from localagent.config.sizes import format_size
    from localagent.contracts.errors import UsageError

    found = [held for held in find_models() if not held.problem]
    if not found:
        raise UsageError("Give a path. Ollama, LM Studio and the Hugging Face cache hold no model to offer.")
    if not runtime.user.present:
        names = ", ".join(held.candidate.name for held in found)
        raise UsageError(f"Give a path, or the name of a model that another program holds: {names}.")
    return [
        held.candidate
        for held in found
        if runtime.user.confirm(f"Import {held.candidate.name} ({format_size(held.size)}) from {held.store}?")
    ]
