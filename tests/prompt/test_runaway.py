"""No chat template hangs the app or exhausts its memory. `rigs/fuzz` tries random ones under real caps."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from datetime import date

import psutil
import pytest

from localagent.contracts.errors import TemplateError
from localagent.contracts.messages import Message
from localagent.prompt import jinja
from localagent.prompt.template import ChatTemplate
from tests.support.wine import WINE

SHORT = "{% set s = 'a' * 100000 %}"
LONG = "{% set s = 'é😀' * 4000000 %}"
TREE = "{% set n = namespace(t=(0,)) %}{% for _ in range(60) %}{% set n.t = (n.t, n.t) %}{% endfor %}"
TOO_LARGE = [
    *("'a' * 10 ** 10", "[0] * 10 ** 9", "7 ** (10 ** 9)", "('f' * 10 ** 6) | int(base=16)"),
    *(
        "'%9999999999s' % 'a'",
        "'%.9999999999f' % 1",
        "'%*s' % (10 ** 10, 'a')",
        "'%(a)9999999999s' % {'a': 1}",
    ),
    *("'%9999999999s' | format('a')", "('%(a)s' * 99999) % {'a': s}"),
    *("'{:9999999999}'.format(1)", "('{0}' * 99999).format(s)", "('{a}' * 99999).format_map({'a': s})"),
    *(
        "'a' | center(10 ** 10)",
        "'a'.ljust(10 ** 10)",
        "'a'.zfill(10 ** 10)",
        "('a' | safe).center(10 ** 10)",
    ),
    *(
        "'a' | indent(10 ** 10)",
        "('a\\n' * 99999) | indent(s)",
        "s | join(s)",
        "s.join(s)",
        "([s] * 99999) | join",
    ),
    *("s | replace('a', s)", "s.replace('', s)", "[s] | map('replace', 'a', s) | list"),
    *("[1] | batch(10 ** 10, 0) | list", "[1] | slice(10 ** 10) | list", "([[0]] * 99999) | sum(start=[])"),
    *(
        "[1] | tojson(indent=10 ** 10)",
        "range(99999) | list | tojson(separators=(s, s))",
        "([s] * 99999) | tojson",
    ),
    *("s | round(9, 'ceil')", "[s] * 99999", "strftime_now('%999Y' * 99999)"),
    "range(99999) | map(attribute='x', default=s) | join",
    *("(s * 99).strip('b' * 99999 ~ 'a')", "[{'a': s}, {'a': s}] | sort(attribute='a,' * 99999 ~ 'a')"),
    "dict(range(0, 99999 * (2 ** 61 - 1), 2 ** 61 - 1) | batch(2, 0))",
]
TAKEN_APART = [
    "[s]",
    "s | list",
    "s | sort",
    "s | join",
    "s.split('é')",
    "s | batch(1)",
    "range(*s)",
]
EXPANDED = [
    *(
        "n.t",
        "n.t ~ ''",
        "{n.t: 1}",
        "'%s' % [n.t]",
    ),
    *("n.t | tojson", "[1] | map(n.t) | list", "{}.keys() - [n.t]", "raise_exception(n.t)"),
]
BARRED = [
    *("lipsum(10 ** 9)", "(1).to_bytes(10 ** 10)", "'\\t'.expandtabs(10 ** 9)", "s.translate({97: s})"),
    *(
        "s | wordwrap(1, wrapstring=s)",
        "'{:{}}'.format(1, 10 ** 10)",
        "dict.fromkeys(s)",
        "n",
        "'{0.t}'.format(n)",
    ),
    *("[n] | join(attribute='t')", "namespace(unsafe_callable=1, t=n.t)()"),
]
ENDLESS = [
    "{% for a in s %}{% for b in s %}{% endfor %}{% endfor %}",
    "{% for a in s %}{% for b in s if b == 'b' %}{% endfor %}{% endfor %}",
    "{% for a in [s] * 99 recursive %}{{ loop(s * 99) if loop.depth == 1 else '' }}{% endfor %}",
    "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(60) }}",
    "{% set s = s * 150 %}" + "{% if 'ab' in s %}{% endif %}" * 200,
    "{% set s = s * 150 %}" + "{% set t = s[::-1] %}" * 200,
]


HARMLESS = {
    "'%9999999999s' is even": "False",
    "5 | round(-(10 ** 9))": "0",
    "(s * 99).rfind('a' * 50000 ~ 'b' ~ s)": "-1",
    "n.t == n.t[::-1]": "True",
    "n.t in {}": "False",
    "{}[n.t]": "",
    "{}.get(n.t)": "None",
}
"""These would be costly in Python, but not in minijinja."""
STOPPED = "too long|too large|too much"


def render(source: str, seconds: float = 0.2) -> str:
    return jinja.render(source, {}, date.today(), seconds)


@pytest.fixture(autouse=True)
def quick_and_small():
    """Whatever a template does, it ends soon, takes none of our memory, and leaves the next one working."""
    start, held = time.monotonic(), psutil.Process().memory_info().rss
    yield
    assert time.monotonic() - start < 30 and psutil.Process().memory_info().rss - held < 256 << 20
    assert render("{{ 1 + 1 }}") == "2"


@pytest.mark.parametrize(
    ("start", "expression"),
    [
        pytest.param(start, expression, id=ascii(expression))
        for start, expressions in (
            (SHORT, TOO_LARGE),
            (LONG, TAKEN_APART),
            (TREE, EXPANDED),
            (SHORT + TREE, BARRED),
        )
        for expression in expressions
    ],
)
def test_an_operation_that_is_too_costly_is_refused(start, expression):
    with pytest.raises(
        TemplateError, match=f"{STOPPED}|unknown|invalid operation|too many arguments|Invalid format"
    ):
        render(f"{start}{{{{ {expression} }}}}")


@pytest.mark.parametrize(("expression", "expected"), HARMLESS.items())
def test_an_operation_that_only_looks_costly_gets_its_result(expression, expected):
    assert render(f"{SHORT}{TREE}{{{{ {expression} }}}}", 1) == expected


@pytest.mark.parametrize("source", ENDLESS, ids=range(len(ENDLESS)))
def test_endless_work_is_stopped_with_or_without_a_loop(source):
    with pytest.raises(TemplateError, match="too long"):
        render(SHORT + source, seconds=0.05)


@pytest.mark.parametrize(
    "source",
    [
        "{% set t %}{% for _ in s %}{{ s }}{% endfor %}{% endset %}",
        "{% macro f() %}{% for _ in s %}{{ s }}{% endfor %}{% endmacro %}{{ f() | length }}",
        "{% filter length %}{% for _ in s %}{{ s }}{% endfor %}{% endfilter %}",
        "{% set n = namespace(t=[0] * 99999) %}{% for _ in range(60) %}{% set n.t = [n.t] %}{% endfor %}"
        "{{ n.t | tojson(indent=16) }}",
    ],
)
def test_text_that_is_only_collected_is_bounded_too(source):
    with pytest.raises(TemplateError, match=STOPPED):
        render(SHORT + source)


@pytest.mark.skipif(WINE, reason="Wine does not enforce a job's memory limit")
def test_many_values_that_are_each_allowed_cannot_fill_the_memory():
    source = "{% set n = namespace(t=0) %}{% for i in range(20000) %}{% set n.t = [n.t, s ~ i] %}{% endfor %}"
    with pytest.raises(TemplateError, match="too much memory"):
        render(SHORT + source, 60)


def test_a_deep_value_cannot_overflow_our_stack():
    source = "{% set n = namespace(t=0) %}{% for _ in range(1000) %}{% set n.t = (n.t,) %}{% endfor %}"
    assert render(source + "{{ {}[n.t] }}", 2) == ""
    # Windows gives the worker a smaller stack, which this can overflow.
    with suppress(TemplateError) if sys.platform == "win32" else nullcontext():
        assert render("{{ 1" + " + 1" * 5000 + " }}", 2) == "5001"


def test_joining_safe_text_does_not_escape_or_grow_the_rest():
    assert render(LONG + "{{ (('' | safe) + s) | length }}", 1) == "8000000"


def test_nothing_costly_is_evaluated_while_a_template_is_compiled():
    assert render("{% if false %}{{ 'a' * 9999999999 }}{% endif %}ok") == "ok"
    with pytest.raises(TemplateError, match=STOPPED):
        render("{% autoescape 'a' * 9999999999 %}{% endautoescape %}")


def test_a_template_changes_only_its_own_copy_of_the_conversation():
    messages = [{"role": "user"}]
    jinja.render("{{ messages[0].clear() }}{{ messages.append(1) }}", {"messages": messages}, date.today(), 1)
    assert messages == [{"role": "user"}]


def test_each_thread_gets_its_own_text():
    numbers = [str(number) for number in range(200)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(render, numbers)) == numbers


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("a" * 1_000_001, "longer than 1,000,000 characters"),
        ("{{ f(" + "a=1, " * 50_000 + ") }}", "Too many arguments"),
        ("{% set " + ",".join(f"a{n}" for n in range(2000)) + " = x %}", "cannot unpack"),
        ("{{ " + "(" * 5000 + " }}", "recursion"),
        ("{% if 1 %}" * 2000, "recursion"),
        ("{{ raise_exception('a' * 10 ** 6) }}", "aaa"),
    ],
    ids=range(6),
)
def test_a_huge_or_deep_source_gets_a_short_refusal(source, problem):
    with pytest.raises(TemplateError, match=problem) as caught:
        ChatTemplate(source, "toy").render([Message("user", "Hello")])
    assert len(str(caught.value)) < 500


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("'%5s|%d%%' | format('a', 2) ~ '{:>3}{x}'.format(1, x=2)", "    a|2%  12"),
        ("[3, 1, 3] | unique | sort | map('string') | join('-')", "1-3"),
        ("'{\\n' | indent(4, first=true) ~ 'a\\n\\nb' | indent('>')", "    {\na\n\n>b"),
        ("'b' in ['A', 'B'] | map('lower')", "True"),
        ("[[1], [2]] | sum(start=[]) | batch(3, 0) | list", "[[1, 2, 0]]"),
        ("'a\\nb' | indent(2) | replace('b', 'c') | trim", "a\n  c"),
        (
            "{'b': [1], 'a': 'é'} | tojson(indent=1, sort_keys=true)",
            json.dumps({"a": "é", "b": [1]}, ensure_ascii=False, indent=1),
        ),
        ("dict({'a': 1}, b=2).items() | list", "[('a', 1), ('b', 2)]"),
    ],
)
def test_an_expression_gives_what_it_does_in_jinja2(expression, expected):
    assert render(f"{{{{ {expression} }}}}") == expected


def test_a_schema_does_not_hold_the_names_of_a_dictionarys_methods():
    source = "{% for s in all %}{{ 'items' in s }} {{ s.type and 'items' not in s }};{% endfor %}"
    schemas = [{"type": "string"}, {"type": "array", "items": {}}]
    assert jinja.render(source, {"all": schemas}, date.today(), 1) == "False True;True False;"


def test_the_longest_conversation_still_renders(template):
    text = "a few words é\n" * 500_000
    assert text.strip() in template("Qwen3.5-4B").render([Message("user", text)])
