"""The list of tools. It only names them, so that a lone call can import its own and no other."""

from pkgutil import resolve_name
from typing import Any

from localagent.tools.base import BaseTool

CLASSES = {
    "read_file": "reading:ReadFile",
    "search": "search:Search",
    "list_dir": "listing:ListDir",
    "query_table": "query:QueryTable",
    "calculate": "calculating:Calculate",
    "edit_file": "editing:EditFile",
    "append_file": "editing:AppendFile",
    "write_file": "writing:WriteFile",
    "move_file": "moving:MoveFile",
    "delete_file": "moving:DeleteFile",
    "edit_sheet": "sheets:EditSheet",
    "chart": "charting:Chart",
    "copy_file": "copying:CopyFile",
    "organize": "organizing:Organize",
    "extract": "extracting:Extract",
    "summarize": "summarizing:Summarize",
    "remember": "remembering:Remember",
    "shell": "shell:Shell",
    "fetch": "fetch:Fetch",
    "skill": "skills:UseSkill",
    "mcp": "mcp.gateway:Gateway",
}
"""Their order is part of the cached prefix."""


def load(name: str) -> type[BaseTool[Any]]:
    tool: type[BaseTool[Any]] = resolve_name(f"{__package__}.{CLASSES[name]}")
    return tool
