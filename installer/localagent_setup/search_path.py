"""Edits of Windows' PATH that leave every other entry as it was written."""

import ntpath


def has(value: str, folder: str) -> bool:
    return any(_same(entry, folder) for entry in value.split(";"))


def added(value: str, folder: str) -> str:
    """`removed` gives the first value back, a closing semicolon included."""
    if not value:
        return folder
    return f"{value}{folder};" if value.endswith(";") else f"{value};{folder}"


def removed(value: str, folder: str) -> str:
    return ";".join(entry for entry in value.split(";") if not _same(entry, folder))


def _same(entry: str, folder: str) -> bool:
    expanded = ntpath.expandvars(entry.strip().strip('"'))
    return ntpath.normcase(ntpath.normpath(expanded)) == ntpath.normcase(ntpath.normpath(folder))
