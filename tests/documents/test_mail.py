import base64
import io
import re

import pytest

from localagent.documents import reader
from localagent.documents.reader import format_of
from localagent.tools.sourcing import READ_ALL
from tests.support.documents import locked_pdf, paragraph, pdf, write_docx
from tests.support.mail import compound, eml, mbox, message, msg, properties
from tests.support.tasks import Tools

ORDER = b"item,qty\nBrass hinge,48\nOak peg,2\n"
HEAD = "From: ada@alder.example\nTo: bo@birch.example\nSubject: Order\n"
MAY_FIRST = 133590276000000000


@pytest.fixture
def tools(tmp_path):
    return Tools(tmp_path)


@pytest.fixture
def read(tools, tmp_path):
    def read(data, name="a.eml", **place):
        (tmp_path / name).write_bytes(data)
        return tools.read_file(path=name, **place)

    return read


@pytest.mark.parametrize("end", [b"\n", b"\r\n"])
@pytest.mark.parametrize("name", ["a.eml", "original_msg.txt"])
def test_headers_and_quoted_printable_are_decoded(read, tools, end, name):
    data = (
        b"From: ada@alder.example\nSubject: =?utf-8?q?Caf=C3=A9?=\n booking\nMIME-Version: 1.0\n"
        b"Content-Type: text/plain; charset=utf-8\nContent-Transfer-Encoding: quoted-printable\n\n"
        b"The room is 125=\n0 =E2=82=AC at the Caf=C3=A9 Linde.\n"
    )
    assert read(data.replace(b"\n", end), name) == (
        "From: ada@alder.example\nSubject: Café booking\n\nThe room is 1250 € at the Café Linde."
    )
    assert f"{name} part 1: The room is 1250 €" in tools.search(text="1250 €")


@pytest.mark.parametrize(
    ("text", "encoding", "label"),
    [
        ("Цена 5 рублей", "koi8-r", "koi8-r"),
        ("“Rent” is 9 €", "cp1252", "iso-8859-1"),
        ("Größe für Zoë", "utf-8", "us-ascii"),
        ("Größe für Zoë", "cp1252", "utf-8"),
        ("見積書です", "iso-2022-jp", "ISO-2022-JP"),
        ("朱镕基的报价", "gbk", "gb2312"),
        ("견적서 똠", "cp949", "ks_c_5601-1987"),
        ("ราคา", "cp874", "windows-874"),
        ("מחיר", "iso-8859-8", "iso-8859-8-i"),
        ("Łódź", "utf-8", "x-unknown"),
        ("Größe 5 €", "utf-7", "unicode-1-1-utf-7"),
        ("①髙", "cp932", "Windows-31J"),
        ("価格", "cp932", "x-sjis"),
        ("€ 恒", "cp950", "big5"),
    ],
)
def test_a_charset_is_read_as_mail_programs_mean_it(read, text, encoding, label):
    data = text.encode(encoding)
    word = b"=?%b?B?%b?=" % (label.encode(), base64.b64encode(data))
    raw = word if data.isascii() else data
    mail = b"From: %b <a@b.example>\nSubject: %b\nContent-Type: text/plain; charset=%b\n\n%b"
    assert read(mail % (word, raw, label.encode(), data)) == (
        f"From: {text} <a@b.example>\nSubject: {text}\n\n{text}"
    )


@pytest.mark.parametrize("end", ["\r", "\n"])
def test_lines_that_a_relay_or_an_old_program_changed_are_still_joined(read, end):
    mail = f"{HEAD}Content-Transfer-Encoding: quoted-printable\n\nRent 125=  \n0"
    assert read(mail.replace("\n", end).encode()) == f"{HEAD}\nRent 1250"


def test_japanese_mail_from_windows_keeps_its_own_signs(read):
    mail = f"{HEAD}Content-Type: text/plain; charset=iso-2022-jp\n\n\x1b$B-!1_\x1b(I12\x1b(B"
    assert read(mail.encode()) == f"{HEAD}\n①円ｱｲ"


@pytest.mark.parametrize("lost", range(400, 404))
@pytest.mark.parametrize("forwarded", [False, True])
def test_half_an_attached_table_is_never_summed(read, tools, forwarded, lost):
    mail = message("See it.", {"order.csv": ORDER * 20})
    shown = read((eml("Here.", {"": mail}) if forwarded else mail.as_bytes())[:-lost])
    assert "order.csv.part" in shown and "Brass hinge,48" in shown and "cut short" in shown
    path = "a.eml/Order.eml" if forwarded else "a.eml"
    assert tools.query_table(path=path, sql="SELECT count(*) FROM t").startswith("Error")


def test_the_body_is_the_one_that_a_person_sees(read):
    mail = message("View this mail in a browser.")
    mail.add_alternative("<p>Fee: <b>350</b> &euro;</p><style>p {}</style>", subtype="html")
    assert read(mail.as_bytes()) == f"{HEAD}\nFee: 350 €"
    flowed = "Content-Type: text/plain; format=flowed\n\nsix \nweeks of \nnotice\n-- \nAda"
    assert read(f"{HEAD}{flowed}".encode()) == f"{HEAD}\nsix weeks of notice\n-- \nAda"


def test_a_small_attachment_is_shown_found_and_queried(read, tools):
    assert read(eml("The locker code is 7394.", {"order.csv": ORDER})) == (
        f"{HEAD}Attachments: order.csv\n\nThe locker code is 7394.\n"
        "[Attachment order.csv. For totals, use query_table with path a.eml/order.csv:]\n"
        "item,qty\nBrass hinge,48\nOak peg,2"
    )
    assert "a.eml part 1: The locker code is 7394." in tools.search(text="7394")
    assert "a.eml part 2 (attachment order.csv): Brass hinge,48" in tools.search(text="brass hinge")
    assert "Brass hinge" in tools.search(text="hinge", path="a.eml/order.csv")
    assert "Brass hinge,48" in tools.read_file(path="a.eml/order.csv")
    assert tools.read_file(path="a.eml/order.csv", line=3).partition("\n[You can")[0] == "Oak peg,2\n"
    assert "50" in tools.query_table(path="a.eml/order.csv", sql="SELECT sum(qty) FROM t")
    assert "50" in tools.query_table(path="a.eml", sql="SELECT sum(qty) FROM t")
    assert "It has: order.csv." in tools.read_file(path="a.eml/other.csv")


def test_attachments_are_read_in_every_format_and_never_reach_the_disk(read, tools, tmp_path):
    import openpyxl

    write_docx(tmp_path / "terms", paragraph("Notice is six weeks."))
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for row in (["item", "cost"], ["rent", 900], ["heat", 70]):
        book.active.append(row)
    book.save(saved)
    inner = message("Forwarded words.", {"deep.pdf": pdf(["Deposit 4471"])}, subject="Re: a/b")
    files = {"a.pdf": pdf(["one", "two"]), "terms.docx": (tmp_path / "terms").read_bytes(), "": inner}
    (tmp_path / "terms").unlink()
    shown = read(
        eml("Hello", files | {"costs.xlsx": saved.getvalue(), "b.pdf": locked_pdf(), "c.bin": bytes(9)})
    )
    assert "Attachments: a.pdf, terms.docx, Re_ a_b.eml, costs.xlsx, b.pdf, c.bin\n" in shown
    assert "[Attachment a.pdf, page 1:]\none\n[Attachment a.pdf, page 2:]\ntwo\n" in shown
    assert "[Attachment terms.docx:]\nNotice is six weeks." in shown
    assert "Forwarded words.\n[Attachment Re_ a_b.eml/deep.pdf:]\nDeposit 4471" in shown
    assert "a.eml/costs.xlsx:]\nitem | cost\nrent | 900" in shown
    assert "b.pdf is locked with a password" in shown and "c.bin is not a text file" in shown
    assert tools.read_file(path="a.eml/Re_ a_b.eml/deep.pdf") == "Deposit 4471"
    assert tools.read_file(path="a.eml/a.pdf", page=2) == "two"
    assert "970" in tools.query_table(path="a.eml/costs.xlsx", sql="SELECT sum(cost) FROM t")
    assert "(attachment costs.xlsx, sheet Sheet): heat | 70" in tools.search(text="heat")
    assert [file.name for file in tmp_path.iterdir()] == ["a.eml"]


def test_a_long_mail_still_shows_its_small_attachments_and_gives_pages_for_the_others(read, tools):
    report = pdf(["\n".join(f"sheet {page} line {line}" for line in range(70)) for page in range(1, 9)])
    shown = read(eml("> an older message\n" * 500, {"report.pdf": report, "code.txt": b"Door 5821"}))
    assert shown.endswith(f"[Attachment code.txt:]\nDoor 5821\n{READ_ALL}") and len(shown) < 7000
    page = int(re.search(r"Attachment report.pdf \(page=(\d+)\)", shown)[1])
    assert tools.read_file(path="a.eml", page=page).startswith("[Attachment report.pdf, page 1:]\nsheet 1")
    assert f"part {page + 6} (attachment report.pdf, page 7): sheet 7" in tools.search(text="sheet 7 line 69")


def test_a_short_mail_shows_the_start_of_a_long_attachment(read):
    report = pdf(
        ["\n".join(f"sheet {page} line {line} of the text" * 2 for line in range(70)) for page in "123"]
    )
    shown = read(eml("See the report.", {"report.pdf": report}))
    assert "sheet 1 line 69" in shown
    assert shown.endswith(f"use page=3. To find something, use search.]\n{READ_ALL}")


def test_attachments_get_names_that_are_usable_and_their_own(read, tools):
    parts = [
        'Content-Type: text/plain; charset=cp1250; name="=?utf-8?q?=C5=81=C3=B3d=C5=BA.txt?="\n\nŁódź',
        "Content-Disposition: attachment; filename*=utf-8''..%2F..%2Fx.txt\n\nfirst",
        'Content-Disposition: attachment; filename="C:\\\\Temp\\\\X.txt"\n\nsecond',
        "Content-Type: text/csv\n\nLunch,12",
        "Content-Type: application/pkcs7-signature; name=smime.p7s\n\nxx",
        "Content-Type: application/ms-tnef; name=winmail.dat\n\nxx",
        "Content-Type: image/png; name=logo.png\nContent-ID: <1>\n\n",
    ]
    body = "".join(f"\n--b\n{part}" for part in parts)
    shown = read(f"{HEAD}Content-Type: multipart/mixed; boundary=b\n{body}\n--b--".encode("cp1250"))
    assert "Attachments: Łódź.txt, x.txt, X (3).txt, attachment.csv\nPictures in the text: logo.png" in shown
    assert "[Attachment Łódź.txt:]\nŁódź" in shown and "winmail.dat is Outlook's packing" in shown
    assert tools.read_file(path="a.eml/X (3).txt") == "second"


def test_an_encrypted_message_says_so(read):
    assert "is encrypted" in read(f"{HEAD}Content-Type: application/pkcs7-mime\n\nMIAG".encode())


def test_what_lies_past_a_limit_is_named_and_can_be_read_by_its_path(read, tools, tmp_path, monkeypatch):
    mail = message("innermost")
    for _ in range(7):
        mail = message("outer", {"": mail})
    shown = read(mail.as_bytes())
    assert "innermost" not in shown and "they lie too deep" in shown
    assert "innermost" in tools.read_file(path="a.eml/Order.eml/Order.eml")
    monkeypatch.setattr(reader, "_MAX_ATTACHMENTS", 2)
    monkeypatch.setattr(reader, "_MAX_ATTACHED", 10)
    shown = read(eml("x", {"1.txt": b"one " * 99 + b"end", "2.txt": b"two", "3.txt": b"three"}), "b.eml")
    assert "two" in shown and "three" not in shown and "Only the start of 1.txt" in shown
    assert tools.read_file(path="b.eml/3.txt") == "three"
    with (tmp_path / "huge.eml").open("wb") as file:
        file.write(HEAD.encode())
        file.truncate(49 << 20)
    assert "has over 48 MiB" in tools.read_file(path="huge.eml")


@pytest.mark.parametrize("name", ["a.mbox", "Inbox"])
def test_a_mailbox_gives_each_message_with_its_attachments(read, tools, name):
    first = eml("One.\n\nFrom 9:00 to 10:00 we meet.\nBring tea.\n>From here.", {"order.csv": ORDER})
    deleted = b"X-Mozilla-Status: 0009\n" + eml("Deleted words")
    shown = read(
        mbox(first, deleted, eml("Two.", {"order.csv": b"item,qty\nNail,7\n"}, subject="More")), name
    )
    assert re.findall("# Message.*", shown) == ["# Message 1: Order", "# Message 2: More"]
    assert "From 9:00 to 10:00 we meet.\nBring tea.\nFrom here." in shown and "Deleted" not in shown
    assert f"{name} part 4 (attachment 2/order.csv): Nail,7" in tools.search(text="nail")
    assert "7" in tools.query_table(path=f"{name}/2/order.csv", sql="SELECT sum(qty) FROM t")
    assert "1/order.csv, 2/order.csv" in tools.query_table(path=name, sql="SELECT sum(qty) FROM t")


@pytest.mark.parametrize(
    "text",
    [
        "From: Ada\nTo: Bo\nSubject: Draft\nDate: today\n\nDear Bo",
        "Received: 3 boxes\nFrom: the mill\n",
        f"From {'a1' * 20} Mon Sep 17 00:00:00 2001\nFrom: Ada\nMIME-Version: 1.0\n\n+x",
        "From the desk of Ada\n\nMIME-Version: 1.0",
    ],
)
def test_text_that_only_looks_like_mail_stays_text(read, text):
    assert read(text.encode(), "a.txt", line=1) == text


@pytest.mark.parametrize("name", ["a.msg", "renamed.doc"])
def test_outlooks_file_gives_its_people_body_files_and_forwarded_messages(read, tools, name):
    inner = properties(
        {0x37: "Keys", 0x1000: "Door 5821"}, 24, attachments=[{0x3707: "n.txt", 0x3701: b"Note"}]
    )
    data = msg(
        {
            0x37: "Café",
            0x0C1A: "Ek, Åsa",
            0x0C1F: "/O=FIRM/CN=ASA",
            0x5D01: "asa@firm.example",
            0x39: MAY_FIRST,
        }
        | {0x1000: "plain", 0x1013: "<p>Цена 9".encode("cp1251"), 0x3FDE: 1251},
        recipients=[{0x0C15: 1, 0x3001: "Bo", 0x39FE: "bo@birch.example"}, {0x0C15: 2, 0x3001: "Cy"}],
        attachments=[{0x3707: "order.csv", 0x3701: ORDER * 200}, {0x3701: inner}],
    )
    shown = read(data, name)
    assert (
        "From: Ek, Åsa <asa@firm.example>\nTo: Bo <bo@birch.example>\nCc: Cy\n"
        "Date: Wed, 01 May 2024 09:00:00 +0000\nSubject: Café\nAttachments: order.csv, Keys.eml\n\nЦена 9\n"
    ) in shown
    assert "Door 5821" in shown and tools.read_file(path=f"{name}/Keys.eml/n.txt") == "Note"


@pytest.mark.parametrize(("text", "page"), [("Счёт", 1251), ("報價單", 950), ("ราคา", 874)])
def test_outlooks_older_files_are_read_in_their_code_page(read, text, page):
    data = msg({0x37: text, 0x1000: text, 0x3FFD: page}, code_page=f"cp{page}")
    assert read(data, "a.msg") == f"Subject: {text}\n\n{text}"


def test_a_body_that_outlook_kept_only_as_rtf_is_read(read):
    from compressed_rtf import compress

    body = compress(rb"{\rtf1\ansi\ansicpg1252 The caf\'e9 closes at 1{\b 8}:30.}")
    assert read(msg({0x37: "Hours", 0x1009: body}), "a.msg") == "Subject: Hours\n\nThe café closes at 18:30."


def test_html_that_outlook_wrapped_in_rtf_keeps_its_cells_and_marks(read):
    from compressed_rtf import compress

    page = r"<table><tr><td>Tea</td><td></td><td>5</td><tr><td>@</td><td><s>9</s></td><td>7</td></table>"
    body = re.sub("<.*?>", lambda tag: rf"{{\*\htmltag84 {tag[0]}}}\htmlrtf \par\htmlrtf0 ", page)
    body = body.replace("@", r"\htmlrtf {\f1 \htmlrtf0 \'d7\'e0\'e9\htmlrtf }\htmlrtf0 ")
    rtf = rf"{{\rtf1\ansi\ansicpg1252\fromhtml1{{\fonttbl{{\f1\fcharset204 Arial;}}}}{body}}}"
    assert read(msg({0x37: "Tea", 0x1009: compress(rtf.encode())}), "a.msg") == (
        "Subject: Tea\n\nTea | | 5\nЧай | [struck out: 9] | 7"
    )


def test_compound_files_are_told_apart_by_their_parts(tmp_path):
    parts = {"outlook": "__properties_version1.0", "workbook": "Workbook", "office": "WordDocument"}
    for form, part in parts.items():
        (tmp_path / "a").write_bytes(compound({"Data": bytes(20_000), part: b"x"}))
        assert format_of(tmp_path / "a", "a") == form


def test_an_attached_message_that_has_lost_its_boundaries_keeps_its_accents(read):
    inner = "Subject: Old\nContent-Type: multipart/mixed; boundary=gone\n\nGrüße aus Köln\n"
    parts = f"--b\n\nSee below.\n--b\nContent-Type: message/rfc822\n\n{inner}--b--\n"
    shown = read(f"{HEAD}Content-Type: multipart/mixed; boundary=b\n\n{parts}".encode())
    assert "See below." in shown and "Grüße aus Köln" in shown
