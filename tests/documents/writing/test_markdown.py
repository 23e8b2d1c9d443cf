import pytest
from hypothesis import given
from hypothesis import strategies as st

from localagent.contracts.errors import ToolError
from localagent.documents.scripts import east_asian_language, is_rtl, stretches
from localagent.documents.writing.blocks import Listing, PageBreak, Paragraph, Picture, Span
from localagent.documents.writing.markdown import parse
from localagent.documents.writing.word import new_document


def blocks(text):
    return parse(text, lambda name: Picture(name.encode(), "png", 10, 10)).blocks


@pytest.mark.parametrize(
    "text",
    [
        "Ann Lee\n12 High Street\nLondon",
        "2*3*4 = 24",
        r"See \\server\share",
        r"In C:\My Files\_old\*.txt or \\server\share\.config",
        "[Name]: Smith",
        "Dear <name>, a<b>c and <script>x</script>",
        "3. Mai 2024",
        "____________",
        "#hashtag costs $5 and $6",
        "[x](javascript:run)",
    ],
)
def test_ordinary_writing_stays_as_it_is(text):
    [paragraph] = blocks(text)
    assert paragraph.text == text
    assert all(span == Span(span.text) for span in paragraph.spans)


@pytest.mark.parametrize(
    ("text", "spans"),
    [
        ("**注意：**请", [Span("注意：", bold=True), Span("请")]),
        (r"C:\\a\\b\\c, a\_b", [Span(r"C:\a\b\c, a_b")]),
        ("a<br>b", [Span("a"), Span("\n"), Span("b")]),
        ("m<sup>2</sup>!", [Span("m"), Span("2", rise=1), Span("!")]),
        ("***a***", [Span("a", bold=True, italic=True)]),
        ("https://a.example/x.", [Span("https://a.example/x", link="https://a.example/x"), Span(".")]),
        ("[plan](docs/plan.exe)", [Span("plan"), Span(" (docs/plan.exe)")]),
        ("![A](my chart (1).png)", [Span("A", picture=0)]),
        ("a\x00\x01&#1;b\ud800", [Span("a\ufffdb\ufffd")]),
        ("```markdown\n*a*\n```", [Span("a", italic=True)]),
        ("        Berlin", [Span("Berlin")]),
    ],
)
def test_what_models_write_is_read_as_meant(text, spans):
    assert blocks(text) == [Paragraph(spans, False)]


@pytest.mark.parametrize(
    ("text", "lists"),
    [
        ("1. a\n1. b\n1. c", [(1, 3)]),
        ("4. a\n5. b\n9. c", [(4, 2), (9, 1)]),
        ("1. a\n2. b\n1. c", [(1, 2), (1, 1)]),
    ],
)
def test_items_keep_their_numbers(text, lists):
    assert [(each.start, len(each.items)) for each in blocks(text)] == lists


def test_two_spaces_put_a_list_inside_a_numbered_item():
    first, second = blocks("1. a\n  - b\n2. c")
    assert isinstance(first.items[0][1], Listing) and second.start == 2


def test_a_line_below_a_table_is_no_row():
    table, line = blocks("a | b\n--|--\n1 | 2\nTotal due: 3")
    assert len(table.rows) == 2 and line.text == "Total due: 3"


def test_a_page_break_has_a_paragraph_to_itself():
    assert blocks("a\n\n\\newpage\n\n<!-- pagebreak -->")[1:] == [PageBreak(), PageBreak()]


def test_figures_stand_on_the_right_unless_the_table_says_otherwise():
    [table] = blocks("|a|b|c|\n|-|-|:-|\n|x|1,200.50|3|\n|y|n/a|4|")
    assert table.sides == ["left", "right", "left"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("|a|b|\n|-|-|\n|1|2|3|", "more cells than"),
        ("".join(f"{'  ' * depth}- a\n" for depth in range(12)), "at most 9 deep"),
        ("x" * 1_000_001, "at most 1,000,000"),
    ],
    ids=["cells", "depth", "size"],
)
def test_what_would_be_lost_is_refused(text, said):
    with pytest.raises(ToolError, match=said):
        blocks(text)


def test_a_wide_table_turns_the_page_and_no_figure_is_ever_broken(monkeypatch):
    def table(columns):
        return parse(f"{'|a' * columns}|\n{'|-' * columns}|\n{'|1,234,567.00' * columns}|", None)

    monkeypatch.setenv("LC_ALL", "de_DE.UTF-8")
    assert [table(columns).page() for columns in (3, 10)] == [(595.3, 841.9), (841.9, 595.3)]
    monkeypatch.setenv("LC_ALL", "en_US.UTF-8")
    assert table(3).page() == (612, 792)
    with pytest.raises(ToolError, match="14 columns is too wide"):
        new_document(table(14))


@pytest.mark.parametrize(
    ("text", "rtl"), [("iPhone הוא טלפון", True), ("The word שלום means peace", False), ("120", False)]
)
def test_most_words_decide_the_direction(text, rtl):
    assert is_rtl(text) == rtl


def test_a_very_long_row_of_signs_does_not_stall_the_choice_of_direction():
    assert is_rtl("─" * 500_000 + " שלום a@b.example")


def test_foreign_words_keep_their_order_inside_an_rtl_sentence():
    text, start, found = "זהו Word 365 (חדש).", 0, []
    for end, script in stretches(text, rtl=True):
        found += [(text[start:end], script)] * (end > start)
        start = end
    assert found == [("זהו ", "rtl"), ("Word 365", "plain"), (" (חדש).", "rtl")]


def test_the_east_asian_language_is_told_from_the_letters():
    texts = ["東京の天気", "这个问题", "這個問題", "서울", "Paris"]
    assert list(map(east_asian_language, texts)) == ["ja-JP", "zh-CN", "zh-TW", "ko-KR", ""]


PIECES = [*"*_`#>|-[]()!<&\\\n \t1.aש語ก\u0301", "\n\n", "<b>", "</b>", "1. ", "- ", "|-|\n", "http://a"]


@given(st.lists(st.sampled_from(PIECES), max_size=60).map("".join))
def test_any_text_makes_a_document(text):
    assert new_document(parse(text, lambda name: Picture(b"x", "png", 10, 10))).startswith(b"PK")
