"""Refuses an Office file that a change would damage, or in which a change would be lost."""

import os
import sys
from pathlib import Path

from localagent.contracts.errors import ToolError
from localagent.documents.archive import COMPOUND, ENCRYPTED, ZIP, locked
from localagent.documents.editing.package import EditedPackage
from localagent.workspace.disk import open_unfollowed

_WORD = (".doc", ".dot", ".rtf", ".odt")
_WHOLE_STEM = 6
"""Word drops up to two letters from a longer name, where its owner file has `~$`."""


def open_for_editing(data: bytes, name: str) -> EditedPackage:
    """The package in `data`, unless it is encrypted, signed, in an old format, damaged or a bomb."""
    if data.startswith(COMPOUND):
        if ENCRYPTED in data:
            raise locked(name)
        raise ToolError(
            f"{name} is in an old Office format, which cannot be changed. "
            "Ask the user to save it as DOCX or XLSX."
        )
    if not data.startswith(ZIP):
        raise ToolError(
            f"{name} is not the Office file that its name says. Ask the user to save it as DOCX or XLSX."
        )
    package = EditedPackage(data, name)
    if _is_signed(package):
        raise ToolError(
            f"{name} is digitally signed, and any change would break the signature. "
            "Ask the user for a copy without one."
        )
    return package


def check_closed(path: Path, name: str) -> None:
    """Refuse a file that a program has open, and would save over. Call it again just before saving."""
    for owner, program in _owner_files(path):
        if os.path.lexists(owner):
            raise ToolError(
                f"{name} is open in {program}, so it was not changed. Ask the user to close it. "
                f"If it is closed, they can delete the leftover hidden file {owner.name} beside it."
            )
    if sys.platform == "win32" and _is_held(path):
        raise ToolError(
            f"{name} is open in another program, or Windows forbids changing it. Ask the user to close it."
        )


def _owner_files(path: Path) -> list[tuple[Path, str]]:
    dropped = min(2, max(0, len(path.stem) - _WHOLE_STEM)) if path.suffix.lower().startswith(_WORD) else 0
    return [
        (path.with_name(f".~lock.{path.name}#"), "LibreOffice"),
        (path.with_name(f"~${path.name[dropped:]}"), "Microsoft Office"),
        (path.with_name(f"~${path.name}"), "Microsoft Office"),
    ]


def _is_held(path: Path) -> bool:
    """Python reports a sharing violation as it does a lack of rights, or the opening of a folder."""
    try:
        os.close(open_unfollowed(path, os.O_RDWR))
    except OSError as error:
        return isinstance(error, PermissionError) and os.access(path, os.W_OK) and not path.is_dir()
    return False


def _is_signed(package: EditedPackage) -> bool:
    """A signature of the macros alone does not count, since they stay as they are."""
    named = (name.lower() for name in package.names())
    return any(name.startswith("_xmlsignatures/") and name.endswith(".xml") for name in named) or any(
        package.linked(origin, "signature") for origin in package.linked("", "origin")
    )
