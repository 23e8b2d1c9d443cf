"""`localagent models`: fetch, import, check and remove sealed models."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from localagent.cli import model_keys
from localagent.cli.terminal import JsonFlag, open_runtime, say, say_json, say_table, warn

if TYPE_CHECKING:
    from localagent.catalog.candidates import Candidate
    from localagent.catalog.library import Entry, Installed
    from localagent.runtime import Runtime

app = typer.Typer(no_args_is_help=True, help="Fetch, import, check and remove sealed models.")
app.add_typer(model_keys.app, name="keys")

Name = Annotated[str, typer.Argument(help="A name from `models list`.")]
NewName = Annotated[str, typer.Option("--name", help="The name to install it under.")]


@app.command("list")
def list_(json: JsonFlag = False) -> None:
    """List the installed models, unfinished and broken ones included."""
    from localagent.config.sizes import format_size
    from localagent.runtime import shelf

    with open_runtime() as runtime:
        entries = shelf.entries(runtime)
        default = runtime.library.default_entry() if entries else None
    chosen = default.slot.id if default else ""
    if json:
        say_json([_describe(entry, entry.slot.id == chosen) for entry in entries])
    elif not entries:
        warn("No model is installed. See `localagent models catalog` and `localagent models find`.")
    else:
        rows = []
        for entry in entries:
            row = _describe(entry, entry.slot.id == chosen)
            state, size = entry.state + (", default" if row["default"] else ""), format_size(entry.disk_bytes)
            rows.append([entry.name, state, size, row["architecture"], row["quant"], row["source"]])
        say_table(["NAME", "STATE", "ON DISK", "ARCHITECTURE", "QUANT", "SOURCE"], rows)
        for entry in entries:
            if entry.problem:
                warn(f"{entry.name}: {entry.problem}")


@app.command()
def show(name: Name, json: JsonFlag = False) -> None:
    """Show where a model came from: its source, revision, hash, licence and signer."""
    from localagent.config.sizes import format_size

    with open_runtime() as runtime:
        entry, default = runtime.library.entry(name), runtime.library.default_entry()
    row = _describe(entry, default is not None and default.slot.id == entry.slot.id)
    if json:
        say_json(row)
        return
    signed = entry.record.signed if entry.record else None
    facts = [
        ("State", entry.state + (", default" if row["default"] else "")),
        ("On disk", format_size(entry.disk_bytes)),
        *((key.title(), row[key]) for key in ("architecture", "quant", "source", "revision", "licence")),
        ("SHA-256", row["sha256"]),
        ("Signed by", f"{signed.name} (key {signed.key_id})" if signed else "no verified signature"),
    ]
    say_table(["Name", entry.name], [(label, value or "unknown") for label, value in facts])
    if entry.problem:
        warn(entry.problem)


@app.command()
def catalog(json: JsonFlag = False) -> None:
    """List the models that `pull` knows by name, and which suit this machine."""
    from msgspec.structs import asdict

    from localagent.catalog.known import best_first, read_catalog
    from localagent.config.sizes import format_size
    from localagent.runtime.planner import memory_for_models, read_machine

    with open_runtime() as runtime:
        memory, known = memory_for_models(runtime, read_machine(runtime)), read_catalog()
    best = best_first(memory)[0]
    if json:
        say_json([asdict(model) | {"suits": model.suits(memory), "best": model == best} for model in known])
        return
    rows = []
    for model in known:
        size = format_size(model.size) if model.size else "?"
        suits = "best" if model == best else "yes" if model.suits(memory) else "no"
        rows.append(
            [model.name, size, f"{model.vram_gib} GiB" if model.vram_gib else "-", suits, model.about]
        )
    say_table(["NAME", "DOWNLOAD", "VRAM", "SUITS", "KIND"], rows)


@app.command()
def pull(
    target: Annotated[
        str, typer.Argument(metavar="NAME", help="A catalog name, OWNER/REPO[:QUANT] or a link.")
    ],
    file: Annotated[
        str, typer.Option(help="The GGUF, or the ONNX build's folder, to take from the repository.")
    ] = "",
    quant: Annotated[str, typer.Option(help="Such as Q4_K_M. For safetensors: Q4_0, Q8_0 or F16.")] = "",
    revision: Annotated[str, typer.Option(help="A branch, tag or commit.")] = "",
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
        str, typer.Argument(help="A GGUF, an ONNX graph, a folder, or a name from `models find`.")
    ] = "",
    name: NewName = "",
    quant: Annotated[str, typer.Option(help="For safetensors: Q4_0, Q8_0 or F16.")] = "",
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
        if name and len(candidates) > 1:
            names = ", ".join(candidate.name for candidate in candidates)
            raise UsageError(f"--name fits one model, and these are several: {names}. Give the path of one.")
        failed = False
        for candidate in candidates:
            try:
                model = shelf.seal_copy(runtime, candidate, runtime.user, name=name, quant=quant, trust=trust)
                _announce(runtime, model)
            except (ModelError, EngineError) as error:
                warn(f"Error: {error}" if len(candidates) == 1 else f"Error: {candidate.name}: {error}")
                failed = True
    if failed:
        raise typer.Exit(1)


@app.command()
def find(json: JsonFlag = False) -> None:
    """List the models that Ollama, LM Studio and the Hugging Face cache hold."""
    from localagent.catalog.stores import find_models
    from localagent.config.sizes import format_size

    found = find_models()
    if json:
        named = ((f, {"name": f.candidate.name, "path": str(f.candidate.path)}) for f in found)
        say_json([row | {"store": f.store, "bytes": f.size, "problem": f.problem} for f, row in named])
        return
    for other in found:
        if other.problem:
            warn(f"Left out {other.candidate.name}: {other.problem}")
    if rows := [
        [f.candidate.name, f.store, format_size(f.size), f.candidate.path] for f in found if not f.problem
    ]:
        say_table(["NAME", "STORE", "SIZE", "PATH"], rows)
    else:
        warn("Ollama, LM Studio and the Hugging Face cache hold no model that can be imported.")


@app.command()
def export(
    name: Name,
    path: Annotated[str, typer.Argument(help="A file, or a folder to write into.")],
    force: Annotated[bool, typer.Option("--force", help="Replace files that exist.")] = False,
) -> None:
    """Write a model's plain GGUF or ONNX folder, byte for byte. The copy is not encrypted."""
    import os

    from localagent.catalog.contents import export_model

    with open_runtime() as runtime:
        model, target = runtime.library.get(name), Path(os.path.expanduser(path))  # noqa: PTH111
        if path.endswith(("/", os.sep)):
            target.mkdir(parents=True, exist_ok=True)
        for written in export_model(model, target, runtime.user, force=force):
            say(str(written))


@app.command()
def verify(
    name: Annotated[str, typer.Argument(help="By default, every model.")] = "", json: JsonFlag = False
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


def _describe(entry: Entry, default: bool) -> dict[str, object]:
    record = entry.record
    return {
        "name": entry.name,
        "state": entry.state,
        "default": default,
        "disk_bytes": entry.disk_bytes,
        "architecture": record.architecture if record else "",
        "quant": record.quant if record else "",
        "source": record.source if record else "",
        "revision": (record and record.revision) or "unknown",
        "licence": (record and record.licence) or "unknown",
        "sha256": record.sha256 if record and record.ready else "",
        "signed_by": record.signed if record and record.ready else None,
        "files": [{"bytes": p.size, "sha256": p.sha256} for p in record.parts]
        if record and record.ready
        else [],
        "problem": entry.problem,
    }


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
