import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from localagent.contracts.profile import ModelProfile
from localagent.tools.reading import ReadFile
from localagent.tools.sourcing import READ_ALL
from tests.support.tasks import Tools, build, plan


@pytest.fixture
def tools(tmp_path):
    return Tools(tmp_path)


def without_offers(text):
    return text.partition("\n[You can also call")[0]


SAVED = [
    *(("Zoë 東京 🦉", encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-32")),
    *(
        (text, "cp1252")
        for text in ("naïve", "The rent’s £900 a month", "Señor Muñoz, à bientôt", "temp 20°C")
    ),
    ("Привет, это файл настроек", "cp1251"),
    ("Příliš žluťoučký kůň úpěl", "cp1250"),
    ("这是配置文件，请不要修改", "gbk"),
    ("これは設定ファイルです", "cp932"),
    ("Привет, это файл настроек", "koi8_r"),
    ("Привет, это файл настроек", "cp866"),
    ("هذا هو ملف الإعدادات الخاص بالبرنامج", "cp1256"),
    ("นี่คือไฟล์การตั้งค่า กรุณาอย่าแก้ไข", "cp874"),
    ("hello world", "utf-16-le"),
]


@pytest.mark.parametrize(("text", "encoding"), SAVED)
def test_text_is_read_and_found_in_the_encoding_it_was_saved_with(tools, tmp_path, text, encoding):
    (tmp_path / "a.txt").write_bytes(f"n=1\r\n{text}\r\n".encode(encoding))
    assert re.sub(r"^\[Not UTF-8.*\n", "", tools.read_file(path="a.txt")) == f"n=1\n{text}\n"
    assert tools.search(text=text) == f"  n=1\na.txt:2: {text}"


@pytest.mark.parametrize("rows", [20_000, 200_000], ids=["after 200 kB", "after 2 MB"])
@pytest.mark.parametrize(
    ("text", "encoding"), [("café fermé", "cp1252"), ("нет такого файла", "cp866"), ("Zoë 東京", "utf-8")]
)
def test_the_first_accent_may_come_late(tools, tmp_path, rows, text, encoding):
    (tmp_path / "a.txt").write_bytes(b"plain line\n" * rows + f"{text}\n".encode(encoding))
    assert tools.read_file(path="a.txt", line=rows + 1).endswith(f"{text}\n")
    assert f"a.txt:{rows + 1}: {text}" in tools.search(text=text)


@pytest.mark.parametrize("data", [b"\x7fELF\x02\x01\x01\0\0\0", b"PK\x03\x04" + bytes(30), bytes(99)])
def test_a_binary_file_is_refused_and_counted_by_search(tools, tmp_path, data):
    (tmp_path / "a").write_bytes(data)
    assert "not a text file" in tools.read_file(path="a")
    assert tools.search(text="P").endswith("[Files not searched (not text, or unreadable): 1 (a).]")


def test_mistakes_are_answered_with_the_next_step(tools, tmp_path):
    (tmp_path / "Notes.txt").write_text("one\ntwo\n")
    (tmp_path / "empty").touch()
    assert tools.read_file(path="work/notes.md").endswith("Did you mean Notes.txt?")
    assert "list_dir" in tools.read_file(path=".") and "read_file" in tools.list_dir(path="empty")
    assert tools.read_file(path="empty") == "[The file is empty.]"
    assert tools.read_file(path="Notes.txt", line=0) == "one\ntwo\n"
    assert "only 2 lines" in tools.read_file(path="Notes.txt", line=3)
    assert "only 2 lines" in tools.read_file(path="Notes.txt", line=10**30)
    assert "negative" in tools.read_file(path="Notes.txt", line=-5)
    assert "ends before" in tools.read_file(path="Notes.txt", column=6)


def test_a_long_file_says_how_to_get_the_rest(tools, tmp_path):
    (tmp_path / "log").write_text("".join(f"line {n:04}\n" for n in range(1, 2001)))
    first = tools.read_file(path="log")
    assert "line 0150\n[Lines 1-150 of 2000. For more, use line=151. The file has " in first
    assert first.endswith("use search.]")
    assert tools.read_file(path="log", line=1).endswith("[Lines 1-600 of 2000. For more, use line=601.]")
    assert tools.read_file(path="log", line=2000) == "line 2000\n"


def test_following_the_notes_gives_every_character_once(tmp_path, monkeypatch):
    tools = Tools(tmp_path, profile=ModelProfile(room=8))
    monkeypatch.setattr("localagent.workspace.text.BLOCK", 5)

    @given(st.lists(st.text("aé", max_size=20), min_size=2, max_size=8).map("\n".join))
    def check(text):
        (tmp_path / "a").write_text(text, "utf-8", newline="\r\n")
        seen, place = "", {}
        while True:
            page, *note = re.split(r"\n(?=\[The line)|(?=\[Lines)", tools.read_file(path="a", **place))
            seen += page
            if not note:
                break
            place = {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", note[0])}
        assert seen == text

    check()


def test_a_listing_is_sorted_paged_and_uses_whole_paths(tools, tmp_path):
    (tmp_path / "d" / "Sub").mkdir(parents=True)
    for n in range(120):
        (tmp_path / "d" / f"f{n:03}").touch()
    assert "d/f099\n[Entries 1-100 of 121. For more, use start=101.]\n[You can" in tools.list_dir(path="d")
    assert tools.list_dir(path="d", start=120) == "d/f119\nd/Sub/"
    assert tools.list_dir(path="d/Sub") == "[The folder is empty.]"


def test_long_markdown_comes_with_an_outline_that_skips_code(tools, tmp_path):
    (tmp_path / "a.md").write_text("Guide\n===\n```\n# comment\n```\n" + "text\n" * 2000 + "## Fees\n9\n")
    assert tools.read_file(path="a.md").startswith(
        "[Outline:]\nGuide (line=1)\n  Fees (line=2006)\n[The text:]"
    )
    assert tools.read_file(path="a.md", line=2006) == "## Fees\n9\n"


def test_a_long_outline_says_how_much_it_leaves_out(tools, tmp_path):
    (tmp_path / "a.md").write_text("".join(f"# Part {n}\ntext\n" for n in range(900)))
    shown = tools.read_file(path="a.md")
    assert shown.count("(line=") + int(re.search(r"left out: (\d+)", shown)[1]) == 900 and len(shown) < 2600


def test_a_file_is_known_once_its_pages_add_up_and_it_has_not_changed(tmp_path):
    tool, path = build(ReadFile, tmp_path), tmp_path / "a"

    def known_after(**place):
        plan(tool, path="a", **place).run()
        return tool.workspace.knows(path)

    path.write_text("123456789\n" * 1200)
    assert [known_after(), known_after(line=700), known_after(line=151)] == [False, False, True]
    path.write_text("123456789\n" * 1201)
    assert not known_after(line=700)


def test_a_table_shows_its_columns_and_a_line_gives_its_rows(tools, tmp_path):
    import openpyxl

    (tmp_path / "a.csv").write_text("item,cost\nrent,900\n")
    assert "query_table" in tools.read_file(path="a.csv")
    assert without_offers(tools.read_file(path="a.csv", line=1)) == "item,cost\nrent,900\n"
    book = openpyxl.Workbook()
    for row in (["item", "cost"], [], ["rent", 900]):
        book.active.append(row)
    book.create_sheet("Staff").append(["Ada", "cook"])
    book.save(tmp_path / "a.xlsx")
    assert "query_table" in tools.read_file(path="a.xlsx")
    assert without_offers(tools.read_file(path="a.xlsx", line=2)).endswith(
        "3: rent | 900\n[For the sheet Staff, use page=2.]"
    )
    assert without_offers(tools.read_file(path="a.xlsx", page=2)) == "[Sheet Staff, by row:]\n1: Ada | cook"
    assert "  item | cost\na.xlsx sheet Sheet row 3: rent | 900" in tools.search(text="rent")


def test_one_bad_byte_does_not_garble_the_rest_of_a_utf8_file(tools, tmp_path):
    (tmp_path / "log").write_bytes(b"cut \xc3\n" + "Größe für Zoë à Köln".encode())
    assert tools.read_file(path="log") == "cut \ufffd\nGröße für Zoë à Köln"


def test_a_range_gives_its_pages_and_says_how_to_get_those_that_do_not_fit(tools, tmp_path):
    from tests.support.documents import pdf

    pages = [
        "\n".join(f"sheet {page} line {line} of the text" for line in range(70)) for page in range(1, 16)
    ]
    (tmp_path / "a.pdf").write_bytes(pdf(pages))

    def shown(page):
        result = tools.read_file(path="a.pdf", page=page)
        last = result.removesuffix(f"\n{READ_ALL}").rpartition("\n")[2]
        return [int(n) for n in re.findall(r"sheet (\d+) line 69", result)], last

    assert tools.read_file(path="a.pdf", page="3-4").startswith("[Page 3]\nsheet 3 line 0")
    assert shown("3-7")[0] == shown(" 3 – 7")[0] == [3, 4, 5, 6, 7]
    assert shown("4") == shown(4) == shown(4.0) == shown("4-4") and shown(4)[0] == [4]
    assert shown("14-99")[0] == shown("14-")[0] == [14, 15]
    assert shown("1-14")[1].startswith('[Pages 1-10 of 15. For more, use page="11-14".')
    assert "only 15 pages" in tools.read_file(path="a.pdf", page="16-17")
    assert all('such as "3-7"' in tools.read_file(path="a.pdf", page=page) for page in ("7-3", "x", -1, [1]))


def test_a_range_gives_a_workbooks_sheets(tools, tmp_path):
    import openpyxl

    book = openpyxl.Workbook()
    book.active.append(["cover"])
    for name in "ABC":
        book.create_sheet(name).append([name.lower(), 1])
    book.save(tmp_path / "a.xlsx")
    assert without_offers(tools.read_file(path="a.xlsx", page="2-3")) == (
        "[Sheet A, by row:]\n1: a | 1\n[Sheet B, by row:]\n1: b | 1\n[For the sheet C, use page=4.]"
    )


def test_text_with_no_pages_of_its_own_is_cited_and_turned_by_parts(tools, tmp_path):
    (tmp_path / "a.html").write_text("".join(f"<p>{f'word{n} ' * 400}" for n in range(5)) + "<p>Code 5821")
    assert "a.html part 5: Code 5821" in tools.search(text="5821")
    assert "[Part 1 of 5. For more, use page=2." in tools.read_file(path="a.html")
    assert "Code 5821" in tools.read_file(path="a.html", page=5)
    assert "only 5 parts" in tools.read_file(path="a.html", page=6)


def test_a_call_can_name_the_code_page_but_cannot_garble_other_text(tools, tmp_path):
    (tmp_path / "a.txt").write_bytes("Größe".encode("cp850"))
    assert 'give another as "encoding"' in tools.read_file(path="a.txt")
    assert tools.read_file(path="a.txt", encoding="CP850") == "Größe"
    assert "not a known encoding" in tools.read_file(path="a.txt", encoding="rot13")
    for text, encoding in (("Zoë", "cp1251"), ("iban", "utf-16-le")):
        (tmp_path / "a.txt").write_text(text, "utf-8")
        assert tools.read_file(path="a.txt", encoding=encoding) == text
