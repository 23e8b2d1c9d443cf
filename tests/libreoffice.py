"""LibreOffice, as a second reader of the files that the product writes."""

import os
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import pytest

CSV = "csv:Text - txt - csv (StarCalc):44,34,76"
"""The first sheet as it is shown, in UTF-8."""
TEXT = "txt:Text (encoded):UTF8"


@cache
def _profile():
    """Making one takes most of a second, so a process keeps it."""
    return tempfile.TemporaryDirectory(prefix="libreoffice-")


def convert(files, to="pdf"):
    """Converts `{name: bytes}` in one call, and returns the results by the same names.

    `to` is `pdf`, `CSV`, `TEXT` or another of soffice's targets. A file that does not open fails the test.
    Starting takes seconds, so give it all of a test module's files at once.
    """
    if not (program := shutil.which("soffice")):
        stop = pytest.fail if os.environ.get("CI") and os.name == "posix" else pytest.skip
        stop("needs the system packages libreoffice-writer and libreoffice-calc")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        sources = {name: folder / f"{number}{Path(name).suffix}" for number, name in enumerate(files)}
        for name, path in sources.items():
            path.write_bytes(files[name])
        profile = f"-env:UserInstallation={Path(_profile().name).as_uri()}"
        options = ("--headless", "--norestore", "--convert-to", to, "--outdir", folder / "out")
        ran = subprocess.run(
            [program, profile, *options, *sources.values()],
            env=os.environ | {"LC_ALL": "C.UTF-8"},
            capture_output=True,
            timeout=500,
        )
        made = {
            name: folder / "out" / f"{path.stem}.{to.partition(':')[0]}" for name, path in sources.items()
        }
        failed = [name for name, path in made.items() if not path.exists()]
        assert not failed, f"LibreOffice did not open {failed}: {ran.stderr.decode(errors='replace')}"
        return {name: path.read_bytes() for name, path in made.items()}
