"""How hard a template is told to think."""

import pytest

from localagent.contracts.messages import Message
from localagent.prompt.template import ChatTemplate
from tests.support.standins_vocab import QWEN38_EFFORT

QUESTION = [Message("user", "Hello")]


@pytest.fixture
def qwen38(template):
    return ChatTemplate(QWEN38_EFFORT + template("Qwen3.5-4B").source, "Qwen3.8")


def test_qwen38_is_known_by_its_template(template, llama_source, qwen38):
    names = [path.stem for path in (llama_source / "models" / "templates").glob("*.jinja")]
    assert [name for name in names if template(name).is_qwen38] == []
    assert (qwen38.is_qwen38, qwen38.dialect.name) == (True, "qwen-xml")


@pytest.mark.parametrize(
    ("asked", "word"), [("", "medium"), ("low", "low"), ("medium", "medium"), ("high", "xhigh")]
)
def test_qwen38_gets_its_own_word_for_each_effort(qwen38, asked, word):
    assert qwen38.render(QUESTION, think=True, effort=asked).startswith(f"Effort: {word}.")
    assert "Effort" not in qwen38.render(QUESTION, effort=asked)


@pytest.mark.parametrize(
    ("think", "asked", "word"), [(True, "", "medium"), (True, "high", "high"), (False, "high", "low")]
)
def test_harmony_always_gets_an_effort(template, think, asked, word):
    assert f"Reasoning: {word}\n" in template("openai-gpt-oss-120b").render(
        QUESTION, think=think, effort=asked
    )


def test_another_template_gets_only_an_effort_that_was_asked_for_and_that_it_takes(template):
    def render(effort):
        return template("tencent-Hy3").render(QUESTION, think=True, effort=effort)

    assert "reasoning_effort:high" in render("high")
    assert render("medium") == render("") != render("high")  # It raises on `medium`.
