"""Writes docs/commands.md from the command tree: python -m tests.manual.reference"""

import re

from typer.main import get_command

from localagent.cli import app
from tests.manual.pages import ROOT

TREE = get_command(app)
FILE = ROOT / "docs" / "commands.md"
_HEAD = """# Commands

`localagent COMMAND --help` prints the same text. `python -m tests.manual.reference` writes this page from it.
Flags win over [settings](settings.md), and [scripting](scripting.md) has the exit codes.
"""


def commands(command=TREE, name="localagent"):
    """Every command and group, by its full name."""
    yield name, command
    for word, child in getattr(command, "commands", {}).items():
        yield from commands(child, f"{name} {word}")


def shown(command):
    return [parameter for parameter in command.params if not parameter.hidden]


def reference():
    index = " · ".join(f"[{name}](#{name})" for name in TREE.commands)
    parts, tables = [_HEAD, f"{index}\n"], {}
    for name, command in list(commands())[1:]:
        about = " ".join(command.help.split())
        if name.count(" ") == 1:
            parts.append(f"## {name.split()[1]}\n")
        if hasattr(command, "commands"):
            continue
        arguments = [p.metavar for p in shown(command) if p.param_type_name == "argument"]
        rows = [_row(parameter) for parameter in shown(command) if parameter.help != "Print JSON."]
        usage = " ".join([name, *arguments, *["[--json]"] * (len(rows) < len(shown(command)))])
        parts.append(f"**`{usage}`** {about}\n")
        table = "\n".join(["| Option | Meaning |", "|---|---|", *rows, ""])
        if len(rows) > 3 and tables.setdefault(table, name) != name:
            parts.append(f"It takes the options of `{tables[table]}`.\n")
        elif len(rows) > 3:
            parts.append(table)
        elif rows:
            parts.append(
                "".join(re.sub(r"\| (.*`) \| (.*) \|", r"- \1: \2\n", row) for row in rows).replace(
                    "\\|", "|"
                )
            )
    return "\n".join(parts)


def _row(parameter):
    if parameter.param_type_name == "argument":
        name = parameter.metavar.strip("[]")
    else:
        choices = "|".join(getattr(parameter.type, "choices", ()))
        value = "" if parameter.is_flag else f" {parameter.metavar or choices}"
        name = " / ".join(parameter.opts + parameter.secondary_opts) + value
    default = f" Default: {parameter.default}." if parameter.default and parameter.show_default else ""
    cells = (f"`{name}`", re.sub(r"[*<]", r"\\\g<0>", parameter.help) + default)
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


if __name__ == "__main__":
    FILE.write_text(reference(), encoding="utf-8", newline="\n")
