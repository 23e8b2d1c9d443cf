"""No chat template hangs the app or exhausts its memory. `tests/fuzz` tries random ones under real caps."""

import json
from datetime import date

import pytest

from localagent.contracts.errors import TemplateError
from localagent.contracts.messages import Message
from localagent.prompt import meter
from localagent.prompt.jinja import Program
from localagent.prompt.template import ChatTemplate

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
    *("'%9999999999s' | format('a')", "'%9999999999s' is even", "('%(a)s' * 99999) % {'a': s}"),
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
    *("5 | round(-(10 ** 9))", "s | round(9, 'ceil')", "[s] * 99999", "strftime_now('%999Y' * 99999)"),
    *("range(99999) | map(attribute='x', default=s) | join", "(s * 99).rfind('a' * 50000 ~ 'b' ~ s)"),
    *("(s * 99).strip('b' * 99999 ~ 'a')", "[{'a': s}, {'a': s}] | sort(attribute='a,' * 99999 ~ 'a')"),
    "dict(range(0, 99999 * (2 ** 61 - 1), 2 ** 61 - 1) | batch(2, 0))",
]
TAKEN_APART = [
    "[s]",
    "('' | safe) + s",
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
        "n.t == n.t[::-1]",
        "n.t in {}",
        "{}[n.t]",
        "{n.t: 1}",
        "{}.get(n.t)",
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


def refusal(source: str, seconds: float = 60) -> str:
    with pytest.raises(Exception) as caught:
        Program(source).run({"strftime_now": date.today().strftime}, seconds)
    return str(caught.value)


@pytest.mark.parametrize(
    "source",
    [
        pytest.param(f"{start}{{{{ {expression} }}}}", id=ascii(expression))
        for start, expressions in ((SHORT, TOO_LARGE), (LONG, TAKEN_APART), (TREE, EXPANDED))
        for expression in expressions
    ],
)
def test_an_operation_that_would_be_too_costly_is_refused_before_it_runs(source):
    assert "too large" in refusal(source)


@pytest.mark.parametrize("expression", BARRED)
def test_what_has_no_known_cost_is_refused(expression):
    problem = refusal(f"{SHORT}{TREE}{{{{ {expression} }}}}")
    assert any(words in problem for words in ("may not call", "No filter", "as data", "layout of a field"))


@pytest.mark.parametrize("source", ENDLESS, ids=range(len(ENDLESS)))
def test_endless_work_is_stopped_with_or_without_a_loop(source):
    assert "too long" in refusal(SHORT + source, seconds=0.05)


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
    assert "too much text" in refusal(SHORT + source)


def test_many_values_that_are_each_allowed_cannot_fill_the_memory(monkeypatch):
    monkeypatch.setattr(meter, "_MOST_BYTES", 32 << 20)
    source = "{% set n = namespace(t=0) %}{% for i in range(20000) %}{% set n.t = [n.t, s ~ i] %}{% endfor %}"
    assert "too much memory" in refusal(SHORT + source)


def test_a_deep_value_is_never_hashed_since_that_recurses_in_c_with_no_limit():
    source = "{% set n = namespace(t=0) %}{% for _ in range(1000) %}{% set n.t = (n.t,) %}{% endfor %}"
    assert "nests too deeply" in refusal(source + "{{ {}[n.t] }}")


def test_nothing_is_evaluated_while_a_template_is_compiled():
    assert Program("{% if false %}{{ 'a' | center(9999999999) }}{% endif %}ok").run({}, 60) == "ok"
    assert "may not use" in refusal("{% autoescape 'a' | center(9999999999) %}{% endautoescape %}")


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("a" * 1_000_001, "longer than 1,000,000 characters"),
        ("{{ f(" + "a=1, " * 50_000 + ") }}", "more than 40,000"),
        ("{% set " + ",".join(f"a{n}" for n in range(2000)) + " = x %}", "different names"),
        ("{{ " + "(" * 5000 + " }}", "recursion"),
        ("{% if 1 %}" * 2000, "recursion"),
        ("{{ 1" + " + 1" * 5000 + " }}", "recursion"),
        ("{{ raise_exception('a' * 10 ** 6) }}", "aaa"),
    ],
    ids=range(7),
)
def test_a_huge_or_deep_source_gets_a_short_refusal(source, problem):
    with pytest.raises(TemplateError, match=problem) as caught:
        ChatTemplate(source, "toy").render([Message("user", "Hello")])
    assert len(str(caught.value)) < 500


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("'%5s|%d%%' % ('a', 2) ~ '{:>3}{x}'.format(1, x=2)", "    a|2%  12"),
        ("[3, 1, 3] | unique | sort | map('string') | join('-')", "1-3"),
        ("([] | select) and 'a lazy result is true'", "a lazy result is true"),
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
def test_the_checks_change_no_result(expression, expected):
    assert Program(f"{{{{ {expression} }}}}").run({}, 60) == expected


def test_the_longest_conversation_still_renders(template):
    text = "a few words é\n" * 500_000
    assert text.strip() in template("Qwen3.5-4B").render([Message("user", text)])
