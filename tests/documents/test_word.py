import zipfile

import pytest

from localagent.documents.office import OfficeReader
from tests.support.documents import W, paragraph, write_docx
from tests.support.tasks import Tools
from tests.support.word import cell, field, listed, numbering, p, row, run, span, symbol, table, tracked

STRUCK, HIDDEN = "<w:strike/>", "<w:vanish/>"
UP, DOWN = '<w:vertAlign w:val="superscript"/>', '<w:vertAlign w:val="subscript"/>'
OPEN = "[tracked change by Ann, not yet accepted:"
PAGE, TURN = '<w:r><w:br w:type="page"/></w:r>', "<w:r><w:lastRenderedPageBreak/></w:r>"


@pytest.fixture
def read(tmp_path):
    def read(body, extra=None, **parts):
        write_docx(tmp_path / "a.docx", body, **parts)
        with zipfile.ZipFile(tmp_path / "a.docx", "a") as archive:
            for name, data in (extra or {}).items():
                archive.writestr(name, data)
        return OfficeReader().read(tmp_path / "a.docx", "a.docx")

    return read


@pytest.fixture
def lines(read):
    return lambda body, **parts: "".join(read(body, **parts).pages).split("\n")


HALF = "<oMath><f><num><r><t>1</t></r></num><den><r><t>2</t></r></den></f></oMath>"
ROOT = "<oMath><f><num><rad><e><t>x</t></e></rad></num><den><sSup><e><t>y</t></e><sup><t>2</t></sup></sSup>"
ROOT += "<t>+1</t></den></f></oMath>"
TICKED = '<w:checkBox><w:default w:val="0"/><w:checked/></w:checkBox>'
ROOMS = '<w:ddList><w:result w:val="1"/><w:listEntry w:val="Attic"/><w:listEntry w:val="Garden"/></w:ddList>'
CONTROL = "<w:sdt><w:sdtPr>{}</w:sdtPr><w:sdtContent>{}</w:sdtContent></w:sdt>"
PARAGRAPHS = {
    f'The rent is 1100 euros. {OPEN} "900" changed to "1100"] Pay monthly.': (
        *("The rent is ", tracked("del", "900"), tracked("ins", "1100"), " euros. Pay monthly."),
    ),
    f'Pay 1 500,00 € {OPEN} "1 200,00" changed to "1 500,00"]': (
        *("Pay 1 ", tracked("del", "2"), tracked("ins", "5"), "00,00 €"),
    ),
    f'Tenants may smoke. {OPEN} deleted after "Tenants may": not]': (
        *("Tenants may ", tracked("del", "not "), "smoke."),
    ),
    f'Gas and water are free. {OPEN} inserted "and water"]': (
        "Gas",
        tracked("ins", " and water"),
        " are free.",
    ),
    f'租金为1100元。 {OPEN} "900" changed to "1100"]按月支付。': (
        *("租金为", tracked("del", "900"), tracked("ins", "1100"), "元。按月支付。"),
    ),
    f"{OPEN} deleted: No pets.]": (f'<w:ins w:author="Bo">{tracked("del", "No pets.")}</w:ins>',),
    f"No pets. {OPEN} moved here]": (tracked("moveTo", "No pets."),),
    "The fee is [struck out: 500] 350 euros.": (
        "The fee is ",
        run("5", STRUCK),
        run("00", STRUCK),
        "350 euros.",
    ),
    "[struck out: Pets are allowed.]": (run("Pets are allowed.", "<w:dstrike/>"),),
    "Still live": (
        run("Still live", f'<w:strike w:val="0"/><w:rPrChange><w:rPr>{STRUCK}</w:rPr></w:rPrChange>'),
    ),
    "Price: 700. [hidden: Lowest: 550.]": ("Price: 700.", run(" Lowest: 550.", HIDDEN)),
    "10^3 litres, 10^-6 m": ("10", run("3", UP), " litres, 10", run("-6", '<w:position w:val="6"/>'), " m"),
    "$250 ^1 a year": ("$250", run("1", UP), " a year"),
    "CO2 on the 21st": ("CO", run("2", DOWN), " on the 21", run("st", UP)),
    "Small print": (run("Small print", UP),),
    "Add 2 1/2 cups.": ("Add 2", HALF, " cups."),
    "Add 2 3/4 cups.": ("Add 2", run("3", UP), "/", run("4", DOWN), " cups."),
    "Add 2 1/3 cups.": ("Add 2", field(r"EQ \f(1,3)"), " cups."),
    "(√x)/(y^2 +1)": (ROOT,),
    "−18 °C, 50 µm, 20×30": (
        *(symbol("Symbol", "F02D"), "18 °C, 50 ", run("m", '<w:rFonts w:ascii="Symbol"/>'), "m, 20"),
        *(field(r'SYMBOL 180 \f "Symbol"'), "30"),
    ),
    "a [unknown symbol] [unknown symbol]": ("a ", symbol("Webdings", "F0E1"), " ", symbol("Odd", "F041")),
    "[x] Late [ ] Cot": (symbol("Wingdings", "F0FE"), "Late ", symbol("Wingdings", "F0A8"), " Cot"),
    "[ ] Yes [x] No": (
        *(field("FORMCHECKBOX", form="<w:checkBox/>"), " Yes ", field("FORMCHECKBOX", form=TICKED), " No"),
    ),
    "Room: Garden": ("Room: ", field("FORMDROPDOWN", form=ROOMS)),
    "[x] Agreed": (CONTROL.format('<checkbox><checked val="1"/></checkbox>', run("●")), "Agreed"),
    "Name: [not filled in: Type here]": ("Name: ", CONTROL.format("<w:showingPlcHdr/>", run("Type here"))),
    "See the terms (https://a.example/t#fees), clause 4, a.example": (
        *("See ", field(r'HYPERLINK "https://a.example/t" \l "fees" \o "Tip"', "the terms"), ", clause "),
        *(field(r"REF _Ref1 \r \h", "4"), ", ", field('HYPERLINK "https://a.example/"', "a.example")),
    ),
}


@pytest.mark.parametrize("shown", PARAGRAPHS, ids=range(len(PARAGRAPHS)))
def test_a_paragraph_reads_as_word_shows_it(lines, shown):
    assert lines(p(*PARAGRAPHS[shown])) == [shown]


def test_a_link_has_its_address(tmp_path):
    import docx

    document = docx.Document()
    key = document.part.relate_to("https://example.org/hall", "hyperlink", is_external=True)
    link = f'<w:hyperlink {W} id="{key}">{run("this page")}</w:hyperlink>'
    document.add_paragraph("Book on ")._p.append(docx.oxml.parse_xml(link))
    document.save(tmp_path / "a.docx")
    assert Tools(tmp_path).read_file(path="a.docx") == "Book on this page (https://example.org/hall)"


def test_each_piece_of_a_long_struck_passage_is_marked(read):
    pages = read(p(run("Pets are allowed here. " * 400, STRUCK))).pages
    assert len(pages) > 2 and all(page.count("[struck out:") >= page.count("Pets") / 14 for page in pages)


def test_styles_strike_and_hide(lines):
    styles = f"""<w:style w:styleId="Base"><w:rPr>{STRUCK}</w:rPr></w:style>
        <w:style w:styleId="Old"><w:basedOn w:val="Base"/></w:style>
        <w:style w:styleId="Secret"><w:rPr>{HIDDEN}</w:rPr></w:style>"""
    old = p("a ", run("b", '<w:strike w:val="false"/>'), style='<w:pStyle w:val="Old"/>')
    assert lines(old + p(run("c", '<w:rStyle w:val="Secret"/>')), styles=styles) == [
        "[struck out: a] b",
        "[hidden: c]",
    ]


def test_lists_restart_continue_and_nest(lines):
    shape = numbering(("decimal", "%1."), ("lowerLetter", "(%2)"), ("lowerRoman", "%1.%2.%3"))
    items = [(1, 0), (1, 1), (1, 1), (1, 2), (3, 0), (1, 1), (2, 0), (2, 0)]
    assert lines("".join(paragraph("x", listed(*item)) for item in items), numbering=shape) == [
        *("1. x", "  (a) x", "  (b) x", "    1.b.i x", "2. x", "  (a) x", "7. x", "8. x"),
    ]


def test_headings_take_numbers_from_their_styles(lines):
    shape = numbering(
        ("upperRoman", "Article %1"), ("decimalZero", "%1.%2", '<w:isLgl/><w:pStyle w:val="H2"/>')
    )
    styles = f"""<w:style w:styleId="H1"><w:name w:val="heading 1"/><w:pPr>{listed()}</w:pPr></w:style>
        <w:style w:styleId="H2"><w:name w:val="heading 2"/><w:pPr><w:numPr><w:numId w:val="1"/></w:numPr>
        </w:pPr></w:style>"""
    kinds = [("H1", ""), ("H1", listed(0)), ("H1", ""), ("H2", "")]
    body = "".join(paragraph("x", f'<w:pStyle w:val="{style}"/>{own}') for style, own in kinds)
    assert lines(body, numbering=shape, styles=styles) == [
        "# Article I x",
        "# x",
        "# Article II x",
        "## 2.01 x",
    ]


def test_a_deleted_or_hidden_clause_takes_no_number(lines):
    gone = p(tracked("del", "Pets"), style=f'{listed()}<w:rPr><w:del w:author="Ann"/></w:rPr>')
    hidden = p(run("Spare", HIDDEN), style=f"{listed()}<w:rPr>{HIDDEN}</w:rPr>")
    body = paragraph("Rent", listed()) + gone + hidden + paragraph("Keys", listed())
    assert lines(body, numbering=numbering(("decimal", "%1."))) == [
        *("1. Rent", f"{OPEN} deleted: Pets]", "[hidden: Spare]", "2. Keys"),
    ]


def test_merged_cells_keep_each_value_in_its_column(lines):
    start, goes_on = '<w:vMerge w:val="restart"/>', cell("", "<w:vMerge/>")
    body = table(
        row("Room", "Day", "Fee", "Deposit"),
        row(cell("Hall", start), "Monday", "80", cell("20", start)),
        row(goes_on, "Friday", "95", goes_on),
        row(cell("Garden", span(2)), "40", "10"),
        row("215", "30", properties='<w:gridBefore w:val="2"/>'),
        row(cell("All in euros", span(4))),
    )
    assert lines(body) == [
        "Room | Day | Fee | Deposit",
        "Hall | Monday | 80 | 20",
        "Hall | Friday | 95 | 20 (merged)",
        "Garden | Garden | 40 | 10",
        "| | 215 | 30",
        "All in euros",
    ]


def test_borders_that_almost_line_up_make_one_column(lines):
    body = table(row("Item", cell("Fee", span(2))), row(cell("Tea", span(2)), "3"), widths=(2000, 15, 2000))
    assert lines(body) == ["Item | Fee", "Tea | 3"]


def test_inner_tables_stacked_figures_and_tracked_rows(lines):
    body = table(
        row("Hall", table(row("Day", "80"), row("Night", "95"))),
        row(paragraph("Tea") + paragraph("Urn"), paragraph("12") + paragraph("300")),
        row("Shed", "5", properties='<w:del w:author="Ann"/>'),
        row("Yard", "7", properties='<w:ins w:author="Ann"/>'),
    )
    assert lines(body) == [
        *("Hall | (inner table 1)", "  (inner table 1)", "  Day | 80", "  Night | 95", "Tea; Urn | 12; 300"),
        *(f"{OPEN} deleted: Shed | 5]", f"Yard | 7 {OPEN} inserted]"),
    ]


def test_boxes_notes_and_comments_come_once_and_near_their_place(lines):
    box = f"<w:txbxContent>{paragraph('In a box')}</w:txbxContent>"
    marks = '<w:r><w:footnoteReference w:id="5"/><w:endnoteReference w:id="2"/><w:commentReference w:id="0"/>'
    shapes = f"<AlternateContent><Choice>{box}</Choice><Fallback>{box}</Fallback></AlternateContent></w:r>"
    assert lines(
        p("Pay 200", marks + shapes) + paragraph("Next"),
        footnotes=f'<w:footnote w:id="0"><w:p/></w:footnote><w:footnote w:id="5">{p("Net")}</w:footnote>',
        endnotes=f'<w:endnote w:id="2">{p("Source")}</w:endnote>',
        comments=f'<w:comment w:id="0" w:author="Bo">{p("Too low")}</w:comment>',
        footer=p("Page ", field("PAGE", "1")),
    ) == [
        *(
            "Pay 200[^1][^i] [comment: Too low (Bo)]",
            "[^1] Footnote: Net",
            "[^i] Endnote: Source",
            "In a box",
        ),
        *("Next", "Footer: Page #"),
    ]


def counted(pages, characters=100):
    counts = f"<Pages>{pages}</Pages><CharactersWithSpaces>{characters}</CharactersWithSpaces>"
    return {"docProps/app.xml": f"<Properties>{counts}</Properties>"}


def test_breaks_that_come_to_the_stated_count_are_real_pages(read):
    rows = table(row("a", "b"), row(p(TURN, "c"), p(TURN, "d")))
    document = read(p("One", PAGE) + p(TURN, "Two ", TURN, "three") + rows, counted(4))
    assert (document.unit, document.pages) == ("page", ("One", "Two ", "three\na | b", "c | d"))


@pytest.mark.parametrize("extra", [None, counted(1), counted(5), counted(3, characters=5)])
def test_other_breaks_are_not_called_pages(read, tmp_path, extra):
    body = p("Welcome to the club.", PAGE) + p("Fees are due.", PAGE) + p("The gate code is 5821.")
    assert read(body, extra).unit == "part"
    assert "page" not in Tools(tmp_path).search(text="5821")


WHITE, SHADE = run("Low", '<w:color w:val="FFFFFF"/>'), '<w:shd w:val="clear" w:fill="1F4E79"/>'
BEHIND = '<w:r><w:drawing><w:anchor behindDoc="1"/></w:drawing></w:r>'


@pytest.mark.parametrize(
    ("body", "hidden"),
    [
        (p(WHITE), True),
        (table(row(cell(p(WHITE), '<w:shd w:val="clear" w:fill="auto"/>'), "b")), True),
        (p(WHITE, style=SHADE), False),
        (p(WHITE.replace("</w:rPr>", f"{SHADE}</w:rPr>")), False),
        (p(WHITE.replace("</w:rPr>", '<w:highlight w:val="red"/></w:rPr>')), False),
        (table(row(cell(p(WHITE), SHADE), "b")), False),
        (f'<w:tbl><w:tblPr><w:tblStyle w:val="Dark"/></w:tblPr>{row(p(WHITE), "b")}</w:tbl>', False),
        (p(f"<w:r><w:pict><w:txbxContent>{p(WHITE)}</w:txbxContent></w:pict></w:r>"), False),
        (p(BEHIND, WHITE), False),
    ],
    ids=["page", "cell", "paragraph", "run", "highlight", "shaded cell", "table style", "box", "shape"],
)
def test_white_text_is_hidden_unless_something_lies_behind_it(lines, body, hidden):
    styles = f'<w:style w:styleId="Dark"><w:tblStylePr><w:tcPr>{SHADE}</w:tcPr></w:tblStylePr></w:style>'
    text = "".join(lines(body, styles=styles))
    assert "Low" in text and ("[hidden: Low]" in text) == hidden
