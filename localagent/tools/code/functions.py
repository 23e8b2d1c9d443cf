"""Tells from its text whether code can reach files."""

import re

READING = ("read_file", "list_dir", "search", "query_table")
CHANGING = ("write_file", "edit_file", "append_file", "edit_sheet", "move_file", "copy_file", "delete_file")
NO_RESULT = "[No result. End the code with the value that you want.]"
_NAMED = re.compile(rf"(?<![\w.])({'|'.join((*READING, *CHANGING))})\s*[(,)]")


def functions_in(code: str) -> set[str]:
    """Code gets no function that it does not spell out, so the gate can judge a stored call by this alone."""
    return set(_NAMED.findall(code))
