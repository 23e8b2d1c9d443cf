"""Tells from its text whether code can reach files."""

import re

READING = ("read_file", "list_dir", "search", "query_table")
CHANGING = (
    "write_file",
    "edit_file",
    "append_file",
    "edit_sheet",
    "move_file",
    "copy_file",
    "delete_file",
    "chart",
)
NO_RESULT = "[No result. End the code with the value that you want.]"
# Unlike the other names, chart is a common word, so it counts only where it is called.
_NAMED = re.compile(rf"(?<![\w.])(?!chart(?!\())({'|'.join((*READING, *CHANGING))})\s*[(,)]")


def functions_in(code: str) -> set[str]:
    """Code gets no function that it does not spell out, so the gate can judge a stored call by this alone."""
    return set(_NAMED.findall(code))
