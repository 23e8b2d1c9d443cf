"""calculate: Python in Monty, an interpreter with no files, network or environment, in its own process.

Code that names a file tool asks this process for what it needs, through `code.program`.
"""

import ast
import re
import textwrap
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING

from pydantic import Field

from localagent.contracts.errors import ToolError
from localagent.contracts.messages import Call
from localagent.contracts.protocols import Action, Result, Traits
from localagent.contracts.text import encodable
from localagent.documents.tables.cells import figure
from localagent.tools.base import Arguments, BaseTool
from localagent.tools.code.functions import NO_RESULT, functions_in

if TYPE_CHECKING:
    from pydantic_monty import MontyError

SECONDS, MEMORY = 10, 128 << 20
_MAX_CODE, _MAX_PRINTED, _SHOWN = 20_000, 1 << 20, 2000
_MODULES = ("math", "datetime", "statistics", "decimal", "itertools", "collections", "json", "re", "random")
_MEMBERS = {
    "math": "sqrt floor ceil log log2 log10 exp sin cos tan radians degrees pi e factorial comb gcd prod",
    "datetime": "date timedelta",
    "statistics": "mean median stdev",
    "decimal": "Decimal",
    "collections": "Counter",
}
_FOR_FILES = {"open", "pandas", "pd", "openpyxl", "sqlite3"}
_FOR_TEXTS = {"csv", "pathlib"}
"""Of use only beside the functions that read files."""
_NO_FILES = "calculate cannot open files. Use query_table for a table, or read_file for a text."
_NOISY = re.compile(r"(?<![\w.])\d+\.\d*(?:0{6}|9{6})\d{1,4}(?![\w.]\d|\w)")


class CalculateArguments(Arguments):
    code: str = Field(description="What it prints and its last value are the result.")


class Calculate(BaseTool[CalculateArguments]):
    name = "calculate"
    description = "Evaluate Python arithmetic."
    details = (
        f"It has no open() or network. These need no import: {', '.join(_MODULES)}. "
        "To work on many files in one call, the code can call read_file(path), which gives all its text; "
        "list_dir(path), which gives paths from the workspace, a folder's ending in /; search(text, path), "
        "which gives dicts of path, line and text; and query_table(path, sql), which gives all rows as "
        "dicts. A failed read raises OSError. write_file, edit_file, append_file, edit_sheet, move_file, "
        "copy_file, delete_file and chart take the tools' arguments, and are queued: after the code ends, "
        "they are made in order, all or none."
    )
    arguments = CalculateArguments
    traits = Traits(reach="workspace")

    def plan(self, arguments: CalculateArguments) -> Action:
        if len(arguments.code) > _MAX_CODE:
            raise ToolError(f"The code is over {_MAX_CODE} characters. Use query_table for many numbers.")
        room = self.context.profile().size(_SHOWN)

        def start() -> _Run:
            return _Run(_prepared(encodable(arguments.code), room), room)

        if functions := functions_in(arguments.code):
            from localagent.tools.code.program import Program

            program = Program(self.context, self.name, functions)
            return Action("read", "Calculate", lambda: program.run(start), cancel=program.cancel)
        run = start()
        return Action("read", "Calculate", lambda: Result(run.result({}, 0) or NO_RESULT), cancel=run.cancel)


def is_arithmetic(call: Call) -> bool:
    """Whether it is a calculation that can reach no file."""
    return call.name == Calculate.name and not functions_in(str(call.arguments.get("code")))


def _prepared(code: str, room: int) -> str:
    """With the imports that it leaves out, and ending in an expression that gives its result as text."""
    fenced = re.fullmatch(r"(?s)\s*```(?:py\w*)?(.*)```\s*", code)
    code = textwrap.dedent(fenced[1] if fenced else code).strip()
    # Python reads `200 * 15% + 5` as a remainder.
    if re.search(r"\d%\s*([-+*/)]|of\b|$)", re.sub(r"""#.*|"[^"]*"|'[^']*'""", "''", code)):
        raise ToolError("% is not per cent in Python. Write 15% as 0.15.")
    try:
        module = ast.parse(code)
        _check(module, code)
        module.body[-1:] = _giving_result(module.body[-1], room) if module.body else []
        return "\n".join([*_imports(module), ast.unparse(module)])
    except SyntaxError as error:
        advice = (
            "Use query_table for SQL."
            if re.match("(?i)select ", code)
            else "Write plain Python, such as 1200 * 0.15."
        )
        raise ToolError(f"The code is not valid at line {error.lineno}: {error.msg}. {advice}") from None
    except (ValueError, RecursionError, MemoryError):
        raise ToolError("The code is nested too deeply, or is not text. Simplify it.") from None


def _check(module: ast.Module, code: str) -> None:
    """Refuses files, and two slips that Python would answer with a wrong number."""
    names = _free_names(module)
    for node in ast.walk(module):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names |= {getattr(node, "module", None) or alias.name for alias in node.names}
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitXor):
            raise ToolError("^ is not a power in Python. Write ** instead.")
    if names & _FOR_FILES or (names & _FOR_TEXTS and not functions_in(code)):
        raise ToolError(_NO_FILES)
    if re.fullmatch(r"[\d\s.,+*/()%-]+", code) and re.search(r"\d,\d", code):
        raise ToolError("Write numbers without commas, such as 1200.5.")


def _free_names(module: ast.Module) -> set[str]:
    used: set[str] = set()
    bound: set[str] = set()
    for node in ast.walk(module):
        if isinstance(node, ast.Name):
            (used if isinstance(node.ctx, ast.Load) else bound).add(node.id)
        elif isinstance(node, ast.alias):
            bound.add(node.asname or node.name)
    return used - bound


def _imports(module: ast.Module) -> list[str]:
    names = _free_names(module)
    lines = [f"import {name}" for name in _MODULES if name in names]
    lines += [
        f"from {home} import {name}"
        for home, members in _MEMBERS.items()
        for name in members.split()
        if name in names
    ]
    # `datetime` is written both for the module and for its class.
    if "datetime" in names and not re.search(r"\bdatetime\.(date|datetime|time\w*)\b", ast.unparse(module)):
        lines.append("from datetime import datetime")
    return lines


def _giving_result(last: ast.stmt, room: int) -> list[ast.stmt]:
    """Makes the last statement give its value as text, cut inside the sandbox's memory limit."""
    kept: list[ast.stmt]
    match last:
        case ast.Expr(value) | ast.Return(ast.expr() as value):
            kept = []
        case ast.Assign([value, *_]) | ast.AugAssign(value) | ast.AnnAssign(value):
            kept = [last]
        case ast.For(body=[*_, ast.AugAssign(value)]):
            kept = [last]
        case _:
            return [last]
    result = f"_ = ({ast.unparse(value)})\n_ if _ is None or isinstance(_, float) else str(_)[:{room + 1}]"
    return [*kept, *ast.parse(result).body]


class _Run:
    def __init__(self, code: str, room: int) -> None:
        self._code, self._room = code, room
        self._lock = threading.Lock()
        self._stopped = self._printed = ""
        self._size = 0
        self._worker: int | None = None

    def cancel(self) -> None:
        self.stop("The calculation was cancelled.")

    def stop(self, reason: str) -> None:
        import psutil

        with self._lock, suppress(psutil.Error):
            self._stopped = reason
            if self._worker:
                psutil.Process(self._worker).kill()

    def _print(self, _stream: str, text: str) -> None:
        self._printed += text[: self._room + 1 - len(self._printed)]
        self._size += len(text)
        if self._size > _MAX_PRINTED:
            self.stop("The code printed too much. Print only the result.")

    def result(self, functions: Mapping[str, Callable[..., object]], most_calls: int) -> str:
        from pydantic_monty import MontyError

        try:
            value = self._evaluate(functions, most_calls)
        except MontyError as error:
            raise ToolError(self._stopped or _explained(error, functions=bool(functions))) from None
        text = self._printed + (
            "" if value is None else figure(value) if isinstance(value, float) else str(value)
        )
        cut = f"\n[Cut at {self._room} characters. Print less.]" if len(text) > self._room else ""
        text = _NOISY.sub(_tidied, text[: self._room]).strip()
        return text + cut

    def _evaluate(self, functions: Mapping[str, Callable[..., object]], most_calls: int) -> object:
        from pydantic_monty import Monty

        offset = datetime.now().astimezone().utcoffset()
        with (
            Monty(max_processes=1, request_timeout=SECONDS + 5) as pool,
            pool.checkout(
                limits={
                    "max_feed_duration_secs": SECONDS,
                    "max_memory": MEMORY,
                    # A call also looks up its name, and other things than calls wait for this process.
                    "max_suspensions": 2 * most_calls + 1000,
                },
                os_policy={
                    "sleep": "zero",
                    "timezone": {"offset_seconds": int(offset.total_seconds()) if offset else 0},
                },
            ) as session,
        ):
            with self._lock:
                if self._stopped:
                    raise ToolError(self._stopped)
                self._worker = session.worker_pid
            try:
                return session.feed_run(
                    self._code, external_lookup=dict(functions), print_callback=self._print
                )
            finally:
                with self._lock:
                    self._worker = None


def _tidied(found: re.Match[str]) -> str:
    """Only what looks like a float's own digits is rounded, so an exact decimal stays as it is."""
    noisy = len(found[0].lstrip("0.")) > 15 and repr(float(found[0])) == found[0]
    return figure(float(found[0])) if noisy else found[0]


def _explained(error: "MontyError", *, functions: bool) -> str:
    from pydantic_monty import MontyCrashedError

    crashed = isinstance(error, MontyCrashedError)
    if isinstance(error, MontyCrashedError) and not error.timed_out:
        return "The interpreter stopped unexpectedly. Try a smaller calculation."
    cause = TimeoutError() if crashed else error.exception()
    match cause:
        case TimeoutError():
            return f"The calculation took over {SECONDS} s. Try a smaller one."
        case MemoryError():
            return "The calculation used too much memory. Try a smaller one."
        case PermissionError():
            return _NO_FILES
        case OSError() if functions:
            return str(cause)
        case NotImplementedError() if "cannot suspend" in str(cause):
            return "A tool cannot be called in map(), filter() or a key. Use a loop or a comprehension."
        case ImportError():
            return f"{cause}. Use plain Python, or: {', '.join(_MODULES)}."
        case NameError() if not functions:
            return f"{cause}. Type the numbers into the code, or use query_table for a table's columns."
    return f"{type(cause).__name__}: {str(cause)[:300]}. Correct the code."
