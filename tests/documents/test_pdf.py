import pytest

from localagent.documents import pdf_pages
from localagent.documents.content import Scan
from localagent.documents.reader import Reader
from tests.support.documents import pdf, stream
from tests.support.tasks import Tools

FORM = "/AcroForm<</Fields[]/DR<</Font<</F 3 0 R>>>>>>"
TABLE = [(60, 700, "Item"), (180, 700, "Debit"), (300, 700, "Credit")]
TABLE += [(60, 684, "Rent"), (180, 684, "800"), (60, 668, "Refund"), (300, 668, "120")]
ROWS = "Item | Debit | Credit\nRent | 800 |\nRefund | | 120"
LONG = "the tenant keeps all of the rooms in good order and reports any damage soon"


def shown(*texts):
    return " ".join(f"BT /F 10 Tf {x} {y} Td ({text}) Tj ET" for x, y, text in texts)


def lines(*texts):
    return shown(*((60, 700 - 14 * at, text) for at, text in enumerate(texts)))


@pytest.fixture
def parts(tmp_path):
    def parts(content, annotations="", extra="", catalog=""):
        data = pdf(
            [stream(content.encode("cp1252"))], catalog=catalog, page_extra=f"/Annots[{annotations}]{extra}"
        )
        (tmp_path / "a.pdf").write_bytes(data)
        return next(part for part in pdf_pages.read_pages(tmp_path / "a.pdf", "a.pdf") if part.pages)

    return parts


@pytest.fixture
def read(parts):
    return lambda *arguments, **more: parts(*arguments, **more).pages[0]


def test_two_columns_are_read_one_after_the_other(read):
    left = ["The tenant pays a deposit of", "900 euros before moving in.", "It is returned within 30 days."]
    right = [
        "The landlord pays a fee of",
        "150 euros for each late repair.",
        "It is taken off the next rent.",
    ]
    texts = [(x, 700 - 14 * at, side[at]) for at in range(3) for x, side in ((60, left), (320, right))]
    assert read(shown(*texts)).split("\n") == left + right


def test_real_hyphens_stay_and_a_broken_word_is_found(read, tmp_path):
    text = read(
        lines(
            "Order KX-",
            "RT40 from accounts@north-",
            "wind.example for the mainte-",
            "nance in 10-",
            "15 days.",
        )
    )
    assert text == "Order KX-RT40 from accounts@north-wind.example for the mainte-nance in 10-15 days."
    assert "a.pdf page 1: Order" in Tools(tmp_path).search(text="maintenance")


@pytest.mark.parametrize(
    ("turn", "extra"),
    [
        ("", ""),
        ("", "/Rotate 90"),
        ("0 1 -1 0 750 0 cm", "/Rotate 90"),
        ("-1 0 0 -1 600 800 cm", "/Rotate 180"),
        ("0 -1 1 0 -200 800 cm", ""),
        ("0.999 0.04 -0.04 0.999 0 0 cm 3 Tr", ""),
    ],
    ids=["upright", "shown turned", "landscape", "upside down", "sideways", "a skewed scan's invisible text"],
)
def test_a_table_has_its_empty_cells_however_the_page_is_turned(read, turn, extra):
    assert read(f"{turn} {shown(*TABLE)}", extra=extra) == ROWS


def test_cells_that_are_drawn_as_one_string_are_parted(read):
    assert read("BT /F 10 Tf 60 700 Td [(Rent) -9000 (800)] TJ 0 -14 Td [(Heat) -9000 (120)] TJ ET") == (
        "Rent | 800\nHeat | 120"
    )


def test_a_figure_is_parted_from_the_text_that_a_spreadsheet_prints_behind_it(read):
    cells = [(60, 700, "Oak table"), (150, 700, "12"), (164, 700, "paid late"), (60, 686, "Stool")]
    assert (
        read(shown(*cells, (155.6, 686, "7"), (164, 686, "open")))
        == "Oak table | 12 | paid late\nStool | 7 | open"
    )


def test_comments_are_shown_where_they_stand(read):
    notes = """<</Subtype/Text/Contents(Moved to 17 May by the supplier.)/T(Bo)/Rect[360 695 380 715]>>
        <</Subtype/FreeText/Contents(Approved up to 4200 euros.)/Rect[60 640 300 660]>>
        <</Subtype/Text/Contents(Not shown)/F 2/Rect[60 640 80 660]>>
        <</Subtype/Highlight/Contents(Too high)/Rect[90 683 130 695]
        /QuadPoints[90 695 108 695 90 683 108 683]>>
        <</Subtype/StrikeOut/Rect[60 669 140 681]>>"""
    assert read(lines("Delivery is planned for 3 May.", "Fee is 900 euros.", "Pets are allowed."), notes) == (
        "Delivery is planned for 3 May. [comment: Moved to 17 May by the supplier. (Bo)]\n"
        "Fee is [highlighted: 900] [comment: Too high] euros.\n"
        "[struck out: Pets are allowed.] [comment: Approved up to 4200 euros.]"
    )


def test_a_forms_values_stand_beside_their_labels(read):
    def field(row, keys, left=170, width=150):
        box = f"{left} {697 - 28 * row} {left + width} {711 - 28 * row}"
        return f"<</Subtype/Widget/T(f{row}{left})/F 4{keys}/Rect[{box}]>>"

    labels = ("Name:", "Deposit:", "Pets allowed:", "Smoking allowed:", "Country:", "PIN:", "Room:")
    page = shown(
        *((60, 700 - 28 * at, label) for at, label in enumerate(labels)),
        (188, 532, "Hall"),
        (268, 532, "Garden"),
    )
    fields = [
        field(0, "/FT/Tx/V(Ada Example)"),
        field(1, "/FT/Tx/V(900)"),
        field(2, "/FT/Btn/V/Yes/AS/Yes", width=14),
        field(3, "/FT/Btn/V/Off/AS/Off", width=14),
        field(4, "/FT/Ch/Ff 131072/V(de)/Opt[[(fr)(France)][(de)(Germany)]]"),
        field(5, "/FT/Tx/Ff 8192/V(1234)"),
        field(6, "/FT/Btn/Ff 32768/AS/Off", width=14),
        field(6, "/FT/Btn/Ff 32768/AS/Garden", 250, 14),
    ]
    assert read(page, "".join(fields), catalog=FORM).split("\n") == [
        "Name: Ada Example",
        "Deposit: 900",
        "Pets allowed: [x]",
        "Smoking allowed: [ ]",
        "Country: Germany",
        "PIN: ****",
        "Room: [ ] Hall | [x] Garden",
    ]


def test_a_stamp_is_read_from_its_appearance(tmp_path):
    look = stream(
        shown((5, 5, "PAID 3 May")).encode(), "/Subtype/Form/BBox[0 0 200 40]/Resources<</Font<</F 3 0 R>>>>"
    )
    stamp = "/Annots[<</Subtype/Stamp/F 4/Rect[60 600 260 640]/AP<</N 9 0 R>>>>]"
    (tmp_path / "a.pdf").write_bytes(pdf(["Invoice 12", look], page_extra=stamp))
    assert list(pdf_pages.read_pages(tmp_path / "a.pdf", "a.pdf"))[1].pages == (
        "Invoice 12\n[stamp: PAID 3 May]",
    )


def with_font(font, content, letters):
    """A page whose font draws `letters` for the codes from `a` on."""
    pairs = "".join(f"<{97 + at:02x}><{ord(letter):04x}>" for at, letter in enumerate(letters))
    meanings = stream(f"{len(letters)} beginbfchar {pairs} endbfchar".encode())
    keys = f"/BaseFont/{font}/FirstChar 97/Widths[{'900 ' * 9}]/Encoding/WinAnsiEncoding/ToUnicode 9 0 R"
    fonts = f"/Resources<</Font<</G<</Type/Font/Subtype/Type1{keys}>>>>>>"
    return pdf([stream(content.encode()), meanings], page_extra=fonts)


@pytest.mark.parametrize(
    ("font", "letters", "texts", "text"),
    [
        ("ABCDEF+Wingdings-Regular", "\uf0fe\uf0a8", [(60, 700, "a"), (60, 686, "b")], "[x]\n[ ]"),
        (
            "Courier",
            "家賃敷金",
            [(60, 700, "c"), (60, 690, "d"), (80, 700, "a"), (80, 690, "b"), (80, 680, "b"), (60, 680, "d")],
            "家賃賃\n敷金金",
        ),
        ("Courier", "םולשרפס", [(60, 700, "abcd"), (100, 700, "efg")], "ספר שלום"),
        ("Courier", "\u2f08\u2f47\u2ed1", [(60, 700, "abc")], "人日長"),
        (
            "Courier",
            "3月15",
            [(60, 700, "a"), (71.5, 700, "b"), (83, 700, "cd"), (107, 700, "b")],
            "3月15 月",
        ),
    ],
    ids=["signs", "vertical", "Hebrew", "radicals for characters", "figures among characters"],
)
def test_other_scripts_and_fonts_of_signs(tmp_path, font, letters, texts, text):
    texts = sorted(texts, key=lambda at: at[0])
    (tmp_path / "a.pdf").write_bytes(with_font(font, shown(*texts).replace("/F", "/G"), letters))
    assert list(pdf_pages.read_pages(tmp_path / "a.pdf", "a.pdf"))[1].pages == (text,)


def test_a_printed_forms_boxes_are_read_only_if_one_is_ticked(read):
    page = f"{lines('Parking', 'Cot')} 45 699 9 9 re S 45 685 9 9 re S"
    assert read(page) == "Parking\nCot"
    assert read(f"{page} 46 703 m 49 700 l 53 707 l S") == "[x] Parking\n[ ] Cot"


@pytest.mark.parametrize(
    ("rule", "text"),
    [
        ("90 703 m 106.5 703 l S", "Fee is [struck out: 500] 350 euros"),
        ("60 702.5 95 0.6 re f", "[struck out: Fee is 500350 euros]"),
        ("60 698.5 m 155 698.5 l S", "Fee is 500350 euros"),
        ("20 703 m 580 703 l S", "Fee is 500350 euros"),
    ],
    ids=["part of a word", "a thin box", "an underline", "a chart's line"],
)
def test_a_line_through_text_strikes_it_out(read, rule, text):
    assert read(f"{lines('Fee is 500350 euros')} {rule}") == text


def test_words_inside_a_long_line_of_prose_can_be_struck(read):
    text = read(f"{lines(*[LONG] * 6)} 107 703 m 134 703 l S")
    assert text.split("\n") == [LONG.replace("keeps", "[struck out: keeps]"), *[LONG] * 5]


def test_raised_digits_are_kept_apart(read):
    raised = "/F 7 Tf 4 Ts ({}) Tj /F 10 Tf 0 Ts".format
    page = f"(10) Tj {raised(3)} ( litres on the 1) Tj {raised('st')} "
    page += f"( for $250) Tj {raised(1)} (, 2) Tj {raised(1)}"
    assert (
        read(f"BT /F 10 Tf 60 700 Td {page} /F 7 Tf (/2) Tj ET") == "10^3 litres on the 1st for $250^1, 2 1/2"
    )


def test_text_drawn_twice_for_bold_is_read_once(read):
    assert read(shown((60, 700, "Total 1100"), *TABLE[3:4], (60.4, 700, "Total 1100"))) == "Total 1100\nRent"


def test_a_watermark_stays_out_of_the_table(read):
    assert read(f"{shown(*TABLE)} BT /F 40 Tf 0.7 0.7 -0.7 0.7 150 640 Tm (DRAFT) Tj ET") == f"{ROWS}\nDRAFT"


@pytest.mark.parametrize(
    ("picture", "text", "part"),
    [
        ("600 0 0 800 0 0", lines("Scanned 3 May"), ""),
        ("300 0 0 200 60 400", lines("The receipt is below."), "60,400,360,600"),
        ("300 0 0 100 60 400 cm /I Do Q q 300 0 0 100 60 500", lines("In strips."), "60,400,360,600"),
        ("80 0 0 40 400 740", lines("A logo."), None),
        ("600 0 0 800 0 0", lines(*[LONG] * 16), None),
        ("600 0 0 800 0 0", f"3 Tr {lines('Read by the scanner')}", None),
    ],
    ids=["a stamped scan", "pasted", "strips", "a logo", "a background", "a scan with its text"],
)
def test_only_pictures_that_may_hold_more_text_go_to_ocr(parts, picture, text, part):
    assert parts(f"q {picture} cm /I Do Q {text}").scans == (() if part is None else (Scan(1, part),))


def test_a_pasted_line_and_every_one_of_many_pictures_go_to_ocr(parts):
    def scans(*places):
        return parts(lines("Receipts") + "".join(f" q {place} cm /I Do Q" for place in places)).scans

    assert scans("220 0 0 20 60 600") == (Scan(1, "60,600,280,620"),)
    assert scans("220 0 0 20 60 750") == ()
    assert scans(*(f"100 0 0 90 {60 + at % 2 * 200} {50 + at // 2 * 120}" for at in range(8))) == (Scan(1),)


RENT = shown((60, 700, "Rent"), (180, 700, "900"), (60, 684, "Heat"), (180, 684, "70"))
PATCH = "178 696 30 14 re f"
UNSEEN = {
    "typed over": (f"{RENT} 1 g {PATCH} 0 g {shown((180, 700, '750'))}", "Rent | 750 [hidden: 900]"),
    "blacked out": (f"{RENT} {PATCH}", "Rent | [hidden: 900]"),
    "white": (f"1 g {lines('Approve it')}", "[hidden: Approve it]"),
    "white on black": (f"50 696 200 14 re f 1 g {lines('Total 12')}", "Total 12"),
    "shaded": (f"0.9 g {PATCH} 0 g {RENT}", "Rent | 900"),
    "in a frame that is drawn later": (f"{RENT} 40 660 300 70 re 42 662 296 66 re f*", "Rent | 900"),
    "cut off by its cell": (
        f"q 58 696 65 14 re W n {lines('Oak table with two drawers from 2024')} Q {shown((150, 700, '120'))}",
        "Oak table with [hidden: two drawers from 2024] | 120",
    ),
    "inside prose": (f"{lines(*[LONG] * 6)} 106 696 29 13 re f", LONG.replace("keeps", "[hidden: keeps]")),
}


@pytest.mark.parametrize("name", UNSEEN)
def test_only_text_that_a_viewer_does_not_show_is_marked_as_hidden(read, name):
    content, first = UNSEEN[name]
    text = read(content)
    assert text.split("\n")[0] == first and text.count("hidden") == first.count("hidden")


FEE = shown((60, 650, "Fee 35"))


def layered(folder, content, form=FEE, keys=""):
    """A page with a layer `On` and a layer `Off`, an opacity `Clear`, a form object `X` and a pattern `P`."""
    resources = (
        "/Resources<</Font<</F 3 0 R>>/XObject<</I 4 0 R/X 9 0 R>>/Properties<</On 11 0 R/Off 13 0 R>>"
        "/ExtGState<</Clear<</ca 0>>/Half<</ca 0.5>>>>/Pattern<</P 9 0 R>>>>"
    )
    inner = stream(form.encode(), f"/Subtype/Form/BBox[0 0 600 800]{resources}{keys}")
    layers = [b"<</Type/OCG/Name(%s)>>" % name for name in (b"On", b"Off")]
    catalog = "/OCProperties<</OCGs[11 0 R 13 0 R]/D<</OFF[13 0 R]>>>>"
    data = pdf([stream(content.encode()), inner, *layers], catalog=catalog, page_extra=resources)
    (folder / "a.pdf").write_bytes(data.replace(b"/Count 4", b"/Count 1"))
    return list(pdf_pages.read_pages(folder / "a.pdf", "a.pdf"))[1]


@pytest.mark.parametrize(
    ("content", "keys", "is_hidden"),
    [
        (f"/OC/Off BDC {FEE} EMC", "", True),
        (f"/OC/On BDC {FEE} EMC", "", False),
        (f"/OC/Off BDC /OC/On BDC /P<</MCID 0>>BDC 2 Tr {FEE} EMC EMC EMC", "", True),
        (f"/OC/Off BDC {FEE} EMC /OC/On BDC {FEE} EMC", "", False),
        ("/X Do", "/OC 13 0 R", True),
        ("/X Do", "/OC 11 0 R", False),
        ("/OC/Off BDC /X Do EMC", "", True),
        (f"/Clear gs {FEE}", "", True),
        (f"/Clear gs 2 Tr {FEE}", "", False),
        (f"/Half gs {FEE}", "", False),
        ("/Clear gs /X Do", "/Group<</S/Transparency>>", True),
        (f"0 0 9 9 re W n {FEE}", "", True),
        (f"0 0 0 0 re W n {FEE}", "", True),
        (f"0 600 m 300 600 l 0 900 l W n {FEE}", "", False),
        ("0 0 9 9 re W n /X Do", "", True),
        ("/X Do", "/BBox[0 0 50 800]", True),
        ("50 620 100 30 re W n 1 0 0 1 0 -9 cm /X Do", "/Matrix[1 0 0 1 0 -9]", False),
        (f"q 600 0 0 800 0 0 cm /I Do Q 3 Tr {FEE}", "", False),
        (
            "".join(f"q 600 0 0 20 0 {y} cm /I Do Q " for y in range(0, 800, 20)) + f"/Clear gs {FEE}",
            "",
            False,
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_text_that_is_switched_off_transparent_or_clipped_away_is_hidden(tmp_path, content, keys, is_hidden):
    text = layered(tmp_path, f"{lines('Rent 900')} {content}", keys=keys).pages[0]
    assert text.split("\n") == ["Rent 900", "[hidden: Fee 35]" if is_hidden else "Fee 35"]


@pytest.mark.parametrize("step", [1, -1])
def test_of_two_layers_in_one_place_the_one_that_shows_is_read(tmp_path, step):
    layers = [f"/OC/{name} BDC {shown((180, 700, fee))} EMC " for name, fee in (("On", 750), ("Off", 900))]
    assert layered(tmp_path, "".join(layers[::step]) + lines("Rent")).pages == ("Rent | 750 [hidden: 900]",)


@pytest.mark.parametrize("turn", ["0.7 0.7 -0.7 0.7", "0 1 -1 0", "-1 0 0 -1"])
@pytest.mark.parametrize(("layer", "text"), [("On", "DRAFT"), ("Off", "[hidden: DRAFT]")])
def test_a_watermark_that_is_switched_off_is_hidden(tmp_path, turn, layer, text):
    mark = f"/OC/{layer} BDC BT /F 40 Tf {turn} 250 400 Tm (DRAFT) Tj ET EMC"
    assert layered(tmp_path, f"{lines('Rent 900')} {mark}").pages == (f"Rent 900\n{text}",)


@pytest.mark.parametrize(("side", "scans"), [(300, (Scan(1, "0,300,300,600"),)), (8, ())])
def test_a_picture_that_fills_a_shape_goes_to_ocr_unless_it_is_a_texture(tmp_path, side, scans):
    keys = f"/PatternType 1/PaintType 1/TilingType 1/BBox[0 0 {side} {side}]/XStep {side}/YStep {side}"
    content = f"{lines('Receipt')} /Pattern cs /P scn 0 300 300 300 re f"
    assert layered(tmp_path, content, f"{side} 0 0 {side} 0 0 cm /I Do", keys).scans == scans


@pytest.mark.parametrize("turn", ["", "0 1 -1 0 750 0 cm"])
@pytest.mark.parametrize(
    ("content", "text"),
    [
        ("[(Herr M) -111 (¨) 444 (uller caf) -111 (´) 444 (e)] TJ", "Herr Müller café"),
        ("[(Voil) -111 (`) 444 (a) -389 (´) 444 (el) -111 (`) 444 (eve)] TJ", "Voilà élève"),
        ("[(gar) -83 (¸) 416 (con, C) 527 (¸) -194 (a)] TJ", "garçon, Ça"),
        ("(Die) Tj 19.7 2 Td (¨) Tj -1.9 -2 Td (Ubung ist gut) Tj", "Die Übung ist gut"),
        ("(M) Tj 10.3 2 Td (¨) Tj -1.97 -2 Td (ULLER AG) Tj", "MÜLLER AG"),
        (
            "(it´s a ¨ or `a` and l´eau) Tj 0 -10 Td (HHHHHHHHHHHHH) Tj",
            "it´s a ¨ or `a` and l´eau\n" + "H" * 13,
        ),
    ],
)
def test_an_accent_joins_only_the_letter_that_it_is_set_on(read, turn, content, text):
    assert read(f"{turn} BT /F 10 Tf 60 700 Td {content} ET") == text


def test_white_letters_far_larger_than_the_page_do_not_make_it_damaged(read):
    assert "Rent" in read(f"{RENT} 1 g BT /F 90000 Tf -100 -100 Td (Draft) Tj ET")


def test_covered_text_is_found_on_a_turned_page(read):
    assert read(f"0 1 -1 0 750 0 cm {RENT} {PATCH}", extra="/Rotate 90") == "Rent | [hidden: 900]\nHeat | 70"


def test_text_under_a_box_that_was_added_in_a_viewer_is_marked_as_hidden(read):
    box = "<</Subtype/Square/F 4/C[0 0 0]{}/Rect[175 695 215 712]>>".format
    assert read(RENT, box("/IC[1 1 1]")) == "Rent | [hidden: 900]\nHeat | 70"
    assert read(RENT, box("")) == "Rent | 900\nHeat | 70"


@pytest.mark.parametrize(
    ("extra", "text", "part"),
    [
        ("/CropBox[0 0 300 800]", "Rent 900\n[hidden: Fee 70]", "100,300,300,500"),
        ("/CropBox[300 0 600 800]/Rotate 90", "Fee 70\n[hidden: Rent 900]", "300,300,500,500"),
        ("/CropBox[0 600 600 800]", "Rent 900 | Fee 70", None),
    ],
    ids=["the left half", "the right half, turned", "the top"],
)
def test_what_is_cropped_away_is_no_part_of_the_page(parts, extra, text, part):
    content = shown((60, 700, "Rent 900"), (360, 700, "Fee 70")) + " q 400 0 0 200 100 300 cm /I Do Q"
    page = parts(content, extra=extra)
    assert page.pages == (text,) and page.scans == ((Scan(1, part),) if part else ())


@pytest.mark.parametrize(("shapes", "scans"), [(900, (Scan(1),)), (150, ())], ids=["a page", "a logo"])
def test_letters_saved_as_shapes_go_to_ocr_though_a_footer_is_typed(parts, shapes, scans):
    letter = "q 1 0 0 1 {} {} cm 0 0 m 2 9 4 9 6 0 c 4 4 2 4 0 0 c f Q ".format
    content = "".join(letter(60 + at % 60 * 7, 600 - at // 60 * 14) for at in range(shapes))
    assert parts(content + lines(LONG)).scans == scans


def test_letters_that_their_font_does_not_name_are_shown_as_unknown(read):
    assert read(lines(LONG, "Total \\021\\022\\023 euros")) == f"{LONG}\nTotal \ufffd\ufffd\ufffd euros"


def test_names_that_read_upward_head_their_columns(read):
    names = "".join(
        f" BT /F 10 Tf 0 1 -1 0 {x} 700 Tm ({day}) Tj ET" for x, day in ((157, "Mon"), (187, "Fri"))
    )
    rows = shown((60, 700, "Name"), (60, 684, "Ada"), (150, 684, "8"), (60, 668, "Bo"), (180, 668, "7"))
    assert read(rows + names) == "Name | Mon | Fri\nAda | 8 |\nBo | | 7"


def test_a_fonts_own_raised_digits_are_kept_apart(tmp_path):
    font = "/Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding/ToUnicode 9 0 R"
    page = stream(lines("Fee $250², due", "²Net").replace("/F", "/G").encode("cp1252"))
    data = pdf(
        [page, stream(b"1 beginbfchar <b2><0032> endbfchar")],
        page_extra=f"/Resources<</Font<</G<<{font}>>>>>>",
    )
    (tmp_path / "a.pdf").write_bytes(data)
    assert list(pdf_pages.read_pages(tmp_path / "a.pdf", "a.pdf"))[1].pages == ("Fee $250^2, due\n2 Net",)


def test_a_link_has_its_address_unless_its_words_spell_it(read):
    links = "".join(
        f"<</Subtype/Link/Rect[60 {y - 3} {right} {y + 9}]/A<</S/URI/URI(https://{address})>>>>"
        for y, right, address in ((700, 101, "pay.example/7"), (686, 200, "alder.example/"))
    )
    assert read(lines("Pay here by May", "alder.example"), links) == (
        "Pay here (https://pay.example/7) by May\nalder.example"
    )


def test_the_files_in_a_pdf_are_read_and_found(tmp_path):
    names = "".join(f"({name})<</F({name})/EF<</F 9 0 R>>>>" for name in ("factur-x.xml", "terms.txt"))
    catalog = f"/Names<</EmbeddedFiles<</Names[{names}]>>>>"
    data = pdf(["Cover", stream(b"Notice is nine weeks.")], catalog=catalog)
    (tmp_path / "a.pdf").write_bytes(data.replace(b"/Count 2", b"/Count 1"))
    tools = Tools(tmp_path)
    assert tools.read_file(path="a.pdf") == "[Page 1]\nCover\n[Attachment terms.txt:]\nNotice is nine weeks."
    assert tools.read_file(path="a.pdf/terms.txt") == "Notice is nine weeks."
    assert "(attachment terms.txt): Notice is nine weeks." in tools.search(text="nine weeks")


def test_a_file_behind_a_paper_clip_is_read(tmp_path):
    clip = "/Annots[<</Subtype/FileAttachment/Rect[200 700 220 720]/FS<</F(terms.txt)/EF<</F 9 0 R>>>>>>]"
    data = pdf(["Cover", stream(b"Notice is nine weeks.")], page_extra=clip)
    (tmp_path / "a.pdf").write_bytes(data.replace(b"/Count 2", b"/Count 1"))
    assert Tools(tmp_path).read_file(path="a.pdf/terms.txt") == "Notice is nine weeks."


@pytest.mark.parametrize(
    ("lost", "pages", "gap"),
    [
        ([1], ("", "Two", "Three", "Four"), "Page 1 was not read"),
        ([2, 3], ("One", "", "", "Four"), "Pages 2-3 were not read"),
        ([3, 4], ("One", "Two"), "Pages 3-4 were not read"),
    ],
)
def test_a_damaged_page_does_not_cost_those_after_it(tmp_path, lost, pages, gap):
    data = pdf(["One", "Two", "Three", "Four"])
    for page in lost:
        data = data.replace(b"\n%d 0 obj\n<<" % (number := 4 + 2 * page), b"\n%d 0 obj\n  " % number)
    (tmp_path / "a.pdf").write_bytes(data)
    document = Reader().read(tmp_path / "a.pdf", "a.pdf", "pdf")
    assert document.pages == pages and [said.partition(":")[0] for said in document.gaps] == [gap]


@pytest.mark.parametrize("dynamic", [True, False])
def test_a_form_that_only_adobe_reader_draws_is_not_passed_off_as_its_placeholder(tmp_path, dynamic):
    catalog = "/AcroForm<</Fields[]/XFA 9 0 R>>" + "/NeedsRendering true" * dynamic
    (tmp_path / "a.pdf").write_bytes(pdf(["Please wait...", stream(b"<xdp/>")], catalog=catalog))
    assert ("answers were not read" in Tools(tmp_path).read_file(path="a.pdf")) == dynamic


@pytest.mark.parametrize("name", ["a.pdf", "a.docx", "a.odt"])
def test_a_document_whose_start_is_lost_is_called_damaged(tmp_path, name):
    (tmp_path / name).write_bytes(bytes(5000))
    assert f"{name} is damaged" in Tools(tmp_path).read_file(path=name)


def test_layout_gives_way_before_the_deadline_and_says_so(read, monkeypatch):
    monkeypatch.setattr(pdf_pages, "_LAYOUT_SECONDS", 0)
    remark, *rest = read(lines(*[LONG] * 6)).split("\n")
    assert "without its layout" in remark and rest == [LONG] * 6
