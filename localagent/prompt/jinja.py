"""Runs a model's chat template, which is code from outside, within limits of time and memory.

Jinja's immutable sandbox keeps it from the rest of the program. On top of that, `costs` bounds each single
operation, and a `Meter` that ticks between operations bounds their sum.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import wraps
from typing import Any

from jinja2 import Undefined, nodes, pass_context
from jinja2.compiler import CodeGenerator
from jinja2.ext import Extension, loopcontrols
from jinja2.lexer import Token, TokenStream
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Joiner
from jinja2.visitor import NodeTransformer

from localagent.prompt import costs
from localagent.prompt.costs import Cost, afford, refuse, weigh
from localagent.prompt.meter import Meter

# The largest chat template that ships with llama.cpp has 51,000 characters and 9,000 tokens.
_MOST_CHARACTERS = 1_000_000
_MOST_TOKENS = 40_000
_MOST_NAMES = 1000
_COMPILE_SECONDS = 5.0
_MOST_JSON_SPACING = 16
_LAZY_LIST: type[Iterator[Any]] = type(iter([]))
# `autoescape` evaluates its argument while it is compiled, and the others need a second template.
_BARRED = (
    nodes.EvalContextModifier,
    nodes.Block,
    nodes.Extends,
    nodes.Include,
    nodes.Import,
    nodes.FromImport,
)


class _Syntax(Extension):
    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        """`{% generation %}` marks the text that training learns from. Here it changes nothing."""
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)

    def filter_stream(self, stream: TokenStream) -> Iterator[Token]:
        """Parts of both compilers take the square of a program's length, and cannot be stopped."""
        names = set()
        for count, token in enumerate(stream):
            if count == _MOST_TOKENS:
                refuse(f"it has more than {_MOST_TOKENS:,} names, values and operators")
            if token.type == "name":
                names.add(token.value)
                if len(names) > _MOST_NAMES:
                    refuse(f"it has more than {_MOST_NAMES:,} different names")
            yield token


def _through(name: str, node: nodes.Node, *more: nodes.Node) -> nodes.Filter:
    return nodes.Filter(node, name, list(more), [], None, None, lineno=node.lineno)


def _unrolled(value: Any) -> Any:
    """What a filter such as `map` gave is weighed as the list that it stands for."""
    return list(value) if isinstance(value, _LAZY_LIST) else value


class _Hooks(NodeTransformer):
    """Passes through filters what the sandbox has no hook for."""

    def visit(self, node: nodes.Node, *_: Any, **__: Any) -> nodes.Node:
        if isinstance(node, _BARRED):
            refuse(f"line {node.lineno} has a tag that chat templates may not use")
        match self.generic_visit(node):
            case nodes.For() as loop:
                loop.body.insert(0, nodes.ExprStmt(_through("_tick", nodes.Const(None, lineno=loop.lineno))))
                loop.test = loop.test and _through("_tick", loop.test)
            case nodes.Concat(nodes=parts):
                return _through("_concat", *parts)
            case nodes.Getitem(arg=nodes.Slice()):
                return _through("_tick", node)
            case nodes.Compare(ops=[nodes.Operand(op="eq" | "ne", expr=nodes.Const())]):
                pass  # It costs no more than the constant is long.
            case nodes.Compare() as comparison:
                comparison.expr = _through("_weighed", comparison.expr)
                for operand in comparison.ops:
                    searched = operand is comparison.ops[-1] and operand.op in ("in", "notin")
                    operand.expr = _through("_searched" if searched else "_weighed", operand.expr)
            case nodes.Pair() as pair:
                pair.key = _through("_weighed", pair.key)
            case nodes.Call() | nodes.Filter() | nodes.Test() as call if call.dyn_args:
                call.dyn_args = _through("list", call.dyn_args)
        return node


class _Generator(CodeGenerator):
    environment: "_Sandbox"

    def visit(self, node: nodes.Node, *arguments: Any, **keywords: Any) -> Any:
        self.environment.meter.tick()
        return super().visit(node, *arguments, **keywords)


class _Sandbox(ImmutableSandboxedEnvironment):
    code_generator_class = _Generator
    intercepted_binops = frozenset(costs.OPERATORS)

    def __init__(self) -> None:
        super().__init__(
            trim_blocks=True, lstrip_blocks=True, optimized=False, extensions=[_Syntax, loopcontrols]
        )
        self.meter = Meter(_COMPILE_SECONDS)
        # A `finalize` that needs the context also keeps Jinja from evaluating output while it compiles.
        self.finalize = pass_context(lambda _, value: self._weighed(value))
        self.filters["tojson"] = self._to_json
        self.filters = self._allowed(self.filters, costs.FREE_FILTERS, costs.FILTERS) | {
            "_tick": self.meter.tick,
            "_weighed": self._weighed,
            "_searched": lambda value: value if isinstance(value, dict) else self._weighed(value),
            "_concat": lambda *parts: self.concat(str(self._weighed(part)) for part in parts),
        }
        self.tests = self._allowed(self.tests, costs.FREE_TESTS, costs.TESTS)
        self.globals["raise_exception"] = refuse

    def concat(self, parts: Iterable[str]) -> str:
        kept, length = [], 0
        for part in parts:
            kept.append(part)
            if (length := length + len(part)) > costs.MOST:
                refuse("it writes too much text")
        return "".join(kept)

    def getitem(self, obj: Any, argument: Any) -> Any:
        return super().getitem(obj, self._weighed(argument))

    def call(self, context: Context, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        self.meter.tick()
        if isinstance(function, Macro | LoopContext | Joiner | Undefined):
            return super().call(context, function, *arguments, **keywords)
        method = getattr(function, "__wrapped__", function)  # The sandbox wraps `format`.
        name = getattr(method, "__name__", "") if callable(function) else ""
        if name not in costs.FUNCTIONS:
            refuse(f"it calls {name or 'a value'}, which chat templates may not call")
        keywords.pop("_loop_vars", None)
        owner = (method.__self__,) if hasattr(method, "__self__") else ()
        operands = self._paid(name, costs.FUNCTIONS[name], (*owner, *arguments), keywords)
        return self._checked(function(*operands[len(owner) :], **keywords))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator != "+" or not type(left) is type(right) is str:
            afford(costs.OPERATORS[operator](left, right))
        return self._checked(self.binop_table[operator](left, right))

    def _allowed(
        self, given: Mapping[str, Any], free: Iterable[str], priced: Mapping[str, Cost | None]
    ) -> dict[str, Any]:
        guarded = {name: self._guarded(name, given[name], cost) for name, cost in priced.items()}
        return guarded | {name: given[name] for name in free}

    def _guarded(self, name: str, function: Callable[..., Any], cost: Cost | None) -> Callable[..., Any]:
        first = int(hasattr(function, "jinja_pass_arg"))

        @wraps(function)
        def guarded(*arguments: Any, **keywords: Any) -> Any:
            operands = self._paid(name, cost, arguments[first:], keywords)
            result = function(*arguments[:first], *operands, **keywords)
            # A lazy result would do its work later, inside an operation that has not paid for it.
            if isinstance(result, Iterator):
                return iter([self.meter.tick(item) for item in result])
            return self._checked(result)

        return guarded

    def _paid(
        self, name: str, cost: Cost | None, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> list[Any]:
        """The arguments to go on with. Raises unless the operation can be afforded."""
        operands = list(map(_unrolled, arguments))
        if name not in costs.HOLDERS:
            afford(sum(map(weigh, (*operands[name in costs.SHALLOW :], *keywords.values()))))
        if cost:
            afford(cost(*operands, **keywords))
        return operands

    def _weighed(self, value: Any) -> Any:
        if type(value) is not str:
            weigh(value := _unrolled(value))
        return self.meter.tick(value)

    def _checked(self, value: Any) -> Any:
        costs.check_result(value)
        return self.meter.tick(value)

    def _to_json(
        self,
        value: Any,
        ensure_ascii: bool = False,
        indent: int | str | None = None,
        separators: tuple[str, str] | None = None,
        sort_keys: bool = False,
    ) -> str:
        spacings = (indent or "", *(separators or ()))
        if any((len(s) if isinstance(s, str) else s) > _MOST_JSON_SPACING for s in spacings):
            refuse("it builds a value that is too large")
        encoder = json.JSONEncoder(
            ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
        )
        if indent is None:
            return encoder.encode(value)
        return self.concat(self._weighed(part) for part in encoder.iterencode(value))


class Program:
    def __init__(self, source: str) -> None:
        if len(source) > _MOST_CHARACTERS:
            refuse(f"it is longer than {_MOST_CHARACTERS:,} characters")
        self._sandbox = sandbox = _Sandbox()
        tree = _Hooks().visit(sandbox.parse(source)).set_environment(sandbox)
        self._template = sandbox.from_string(tree)  # type: ignore[arg-type]

    def run(self, variables: Mapping[str, Any], seconds: float) -> str:
        self._sandbox.meter.restart(seconds)
        return self._sandbox.concat(self._template.generate(variables))
