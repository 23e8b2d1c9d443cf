"""The command line of installer/gpu-check."""

import argparse
import os
import signal
import sys
from importlib.util import find_spec
from pathlib import Path

from gpu_check.layout import BUNDLE, ROOT, WORK, CheckError
from gpu_check.stages import STAGES, Check, Plan

_EXITS = {"failed": 1, "unfinished": 3, "missed": 4}


def _path(text: str) -> Path:
    return Path(text).absolute()


def _stage(text: str) -> str:
    if text not in STAGES:
        raise argparse.ArgumentTypeError(f"choose from {', '.join(STAGES)}")
    return text


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("installer/gpu-check", description="Check localagent on a GPU, offline.")
    commands = parser.add_subparsers(dest="command", required=True)
    add = commands.add_parser("bundle", help="pack what the check needs; this takes a network").add_argument
    add("--bundle", type=_path, default=BUNDLE, metavar="FOLDER", help="default: dist/gpu-bundle")
    add("--python", default="3.12", metavar="X.Y", help="the other machine's Python (default: %(default)s)")
    add("--sdist", type=_path, metavar="FILE", help="llama-cpp-python's source release, if you have it")
    add = commands.add_parser("run", help="run the stages that have no verdict yet").add_argument
    add(
        "stages", nargs="*", type=_stage, metavar="STAGE", help=f"run only these, afresh: {', '.join(STAGES)}"
    )
    add("--bundle", type=_path, default=BUNDLE, metavar="FOLDER", help="default: dist/gpu-bundle")
    add("--work", type=_path, default=WORK, metavar="FOLDER", help="default: dist/gpu-work")
    add("--out", type=_path, default=os.environ.get("OUT") or None, help="default: $OUT, or WORK/out")
    add("--minutes", type=float, default=9.5, help="stop by then, to go on later (default: %(default)s)")
    add("--backend", choices=("cuda", "cpu"), default="cuda", help="cpu is a rehearsal")
    add("--architecture", default="", metavar="N", help="such as 89-real (default: the card's)")
    add("--binaries", type=_path, metavar="FOLDER", help="libraries and llama-server, in place of building")
    add("--model", type=_path, metavar="GGUF", help="a real model, in place of the made-up one")
    add("--size", choices=("9b", "3b", "small"), default="9b", help="of the made-up model (default: 9b)")
    add("--rounds", type=int, choices=(1, 2, 3), default=3, help="of each timing (default: %(default)s)")
    return parser


def _bundle(given: argparse.Namespace) -> int:
    if not (find_spec("localagent") and find_spec("uv")):
        python = ROOT / ".venv" / "bin" / "python"
        if not python.exists() or Path(sys.prefix) == python.parents[1]:
            raise CheckError("Bundling needs the development tools. Run `python3 installer/dev.py setup`.")
        os.execv(python, [str(python), *sys.argv])
    from gpu_check.bundle import make_bundle

    make_bundle(given.bundle, given.python, given.sdist)
    return 0


def _run(given: argparse.Namespace) -> int:
    names = ("bundle", "work", "backend", "architecture", "binaries", "model", "size", "rounds")
    out = given.out or given.work / "out"
    check = Check(Plan(out=out, seconds=given.minutes * 60, **{name: getattr(given, name) for name in names}))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        check.run(given.stages)
    finally:
        check.save()
    print(f"{check.summary()}\nThe results are in {out}.")
    statuses = {result["status"] for result in check.results.values()}
    return next((code for status, code in _EXITS.items() if status in statuses), 0)


def main() -> None:
    given = _parser().parse_args()
    try:
        if sys.platform != "linux":
            raise CheckError(
                "This check runs on Linux. Elsewhere, use `localagent doctor` and `localagent bench`."
            )
        sys.exit((_bundle if given.command == "bundle" else _run)(given))
    except (CheckError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
