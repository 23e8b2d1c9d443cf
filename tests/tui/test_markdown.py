"""Markdown as rows."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from localagent.contracts.text import visible
from localagent.tui.markdown import Document

PARTS = [
    *(
        "word ",
        "two words",
        "\n",
        "\n\n",
        "# ",
        "- ",
        "1. ",
        "7. ",
        "> ",
        "```",
        "```python\n",
        "    ",
        "**",
        "`",
    ),
    *(
        "| a | b |\n",
        "|---|--:|\n",
        "---",
        "[x](y)",
        "![x](y)",
        "<b>",
        "[b ",
        "日本語",
        "\t",
        "\r",
        "\x1b",
        "&#13;",
    ),
]


def rows(text, width=40):
    return [row.plain.rstrip() for row in Document(width).rows(text)]


@given(st.lists(st.sampled_from(PARTS), max_size=30), st.integers(1, 9))
@example(
    ["a\n\n| a | b |\n|--|--|\n", *(f"| {n**3} | x |\n" for n in range(12)), "\n- one\n- two\n\nend\n"], 3
)
def test_a_streamed_answer_ends_as_it_would_look_whole(parts, step):
    text, growing = "".join(parts), Document(40)
    for end in range(0, len(text), step):
        growing.rows(text[:end])
    streamed = [row.plain.rstrip() for row in growing.rows(text)]
    assert streamed == rows(text)
    assert all(visible(row) == row for row in streamed)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("[bank](https://other.example)", ["bank (https://other.example)"]),
        ("![chart](https://x.example/a.png)", ["[image: chart] (https://x.example/a.png)"]),
        ("<!-- hidden -->", ["<!-- hidden -->"]),
        ("[a]: https://x.example", ["[a]: https://x.example"]),
        ("1. a\n1. b\n   - c", ["1. a", "2. b", "   • c"]),
        ("| a | b |\n|--|--:|\n| long | 10 |", ["a    │  b", "─────┼───", "long │ 10"]),
    ],
)
def test_nothing_is_hidden_and_links_show_their_address(text, shown):
    assert rows(text) == shown


@pytest.mark.parametrize(
    "text",
    [
        "x" * 5000,
        "```\n" + "x" * 500,
        "> " * 60 + "x",
        "- " * 60 + "x",
        "|a" * 30 + "|\n" + "|-" * 30 + "|\n|x|",
    ],
    ids=["word", "code", "quotes", "lists", "columns"],
)
def test_wide_and_deep_text_stays_within_the_width_and_is_all_there(text):
    shown = Document(70).rows(text)
    assert max(row.cell_length for row in shown) <= 70
    assert sum(row.plain.count("x") for row in shown) == text.count("x")
