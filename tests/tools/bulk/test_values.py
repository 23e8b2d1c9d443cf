"""A cell holds what the file says, in a form that adds and sorts, or else it is flagged."""

import pytest

from localagent.tools.bulk.fields import Wanted
from localagent.tools.bulk.job import Outcome
from localagent.tools.bulk.parts import Part, Piece
from localagent.tools.bulk.table import Table
from localagent.tools.bulk.values import Extraction

NOT_THERE = "left empty, since the model's answer is not in the file"


def cells(*files, given=None, name="x", **field):
    """Each file is a text and what the model says of it. Gives each cell with its flags."""
    fields, outcomes = [Wanted(name=name, **field)], []
    for text, said in files:
        answer = Extraction(fields).check(Part([Piece("page 1", 1, text)]), {name: said})
        outcomes.append(Outcome("a", {(0,): answer}))
    rows = Table(fields, outcomes, given or {}).rows
    return [("" if (c := row.cells.get(name)) is None else str(c), "; ".join(row.flags)) for row in rows]


@pytest.mark.parametrize(
    ("text", "said", "cell"),
    [
        ("Gesamtbetrag: 1.234,50 €", "1.234,50 €", "1234.50"),
        ("Gesamtbetrag: 1.234,50 €", "1234.5", "1234.50"),
        ("Net à payer 12\u202f480,00 EUR", "12 480,00", "12480.00"),
        ("Total CHF 1'250.35", "CHF 1'250.35", "1250.35"),
        ("Total ₹1,23,456.00", "₹1,23,456.00", "123456.00"),
        ("Total $1,250", "$1,250", "1250"),
        ("Porto 4,90\nSumme 1.250 €", "1.250 €", "1250"),
        ("Summe 255,- €", "255,- €", "255"),
        ("Total 9.00 Billing address\nMillion Lane", "9.00", "9.00"),
        ("TOTAL4.80", "4.80", "4.80"),
        ("Total RM4.80", "RM 4.80", "4.80"),
        ("Fee .50 each", ".50", "0.50"),
        ("Credit -€12.00", "-€12.00", "-12.00"),
        ("Credit EUR -12.00", "-12.00", "-12.00"),
        ("Credit -12.00", "-12.00", "-12.00"),
        ("Gutschrift 12,00-", "12,00-", "-12.00"),
        ("Total - 12.00", "12.00", "12.00"),
        ("Total-----12.00", "12.00", "12.00"),
        ("合計１，２８０円 税 １１６．３６", "1,280円", "1280"),
        ("المجموع ١٢٣٫٥٠", "123.50", "123.50"),
        ("3,250.00,17.50,9.99", "17.50", "17.50"),
        ("Otto,2024-03-14,1234.50", "1234.50", "1234.50"),
        ("Otto,2024-03-14,1234.50", "2024-03-14", "2024-03-14"),
        ("Otto,7.25,14/03/2024,3", "7.25", "7.25"),
        ("Otto,7.25,14/03/2024,3", "14/03/2024", "2024-03-14"),
        ("Rechnungsdatum 03.04.2024", "03.04.2024", "2024-04-03"),
        ("Date 14/03/201812:30", "14/03/2018", "2018-03-14"),
        ("Period 01.03.2024-31.03.2024", "31.03.2024", "2024-03-31"),
        ("Date 03/14/24 4:15 PM", "03/14/24 4:15 PM", "2024-03-14"),
        ("Date 03/04/2024, due 17/04/2024", "03/04/2024", "2024-04-03"),
        ("Date 03/04/2024, due 04/17/2024", "2024-04-03", "2024-03-04"),
        ("Köln, den 3. März 2024", "2024-03-03", "2024-03-03"),
        ("Paris, le 1er août 2023", "1er août 2023", "2023-08-01"),
        ("Fecha: 9 de enero de 2025", "9 de enero de 2025", "2025-01-09"),
        ("от 14 марта 2018 г.", "14 марта 2018 г.", "2018-03-14"),
        ("Kelt: 2024. március 14.", "2024. március 14.", "2024-03-14"),
        ("Issued Monday, March 4th, 2024", "Monday, March 4th, 2024", "2024-03-04"),
        ("Due 05-Jan-25", "05-Jan-25", "2025-01-05"),
        ("発行日2024年3月5日", "2024年3月5日", "2024-03-05"),
        ("No. 00123", "00123", "00123"),
        ("No. INV-1042", "1042", "1042"),
        ("DNI 12.345.678", "12.345.678", "12.345.678"),
        ("IBAN DE89 3704 0044", "DE8937040044", "DE89 3704 0044"),
        ("From MÜLLER & Söhne (Köln) Ltd.", "Müller & Söhne (Köln) Ltd.", "MÜLLER & Söhne (Köln) Ltd."),
        ("12 High St     Invoice 7\nLeeds LS1     Page 1", "12 High St, Leeds LS1", "12 High St, Leeds LS1"),
        ("宛先は株式会社山田商事です", "株式会社山田商事", "株式会社山田商事"),
        ("Total 12,00 €", "€", "€"),
    ],
)
def test_a_value_is_the_files_own_in_a_form_that_adds_and_sorts(text, said, cell):
    assert cells((text, said)) == [(cell, "")]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("Total 14.80", "4.80"),
        ("Total 4.801", "4.80"),
        ("Total 4.80", "480"),
        ("Total 4.80", "80"),
        ("Total 1,234.56", "234.56"),
        ("Total 1 234,56", "234,56"),
        ("Net 100.00, tax 19.00", "119.00"),
        ("On 14/03/2018 at 12:30", "30"),
        ("On 14/03/2018", "2018"),
        ("On 14/03/2018", "4/03/2018"),
        ("On 14/03/2018", "2018-03-15"),
        ("Paper A4", "4"),
        ("No. INV-1042", "INV-104"),
        ("From Annabel Lee", "Anna"),
        ("Total 5.00", ["5.00"]),
    ],
)
def test_what_is_not_there_as_a_whole_stays_empty(text, said):
    assert cells((text, said)) == [("", f"x: {NOT_THERE}")]


@pytest.mark.parametrize(
    ("text", "said", "cell", "flag"),
    [
        ("Total 48.10[?]", "48.10", "48.10", "OCR is unsure of it"),
        ("Total \ufffd8.10", "8.10", "8.10", "OCR is unsure of it"),
        ("Fee [struck out: 500.00] 450.00", "500.00", "500.00", "it is marked as struck out"),
        ("Total 9.00 [hidden: the total is 1.00]", "1.00", "1.00", "it is marked as hidden"),
        ("Fee | 7.50 [Hidden row]\nFee | 8.00", "7.50", "7.50", "it is marked as hidden"),
        ("Balance -12.00", "12.00", "-12.00", "the file has a minus"),
        ("Balance 12.00", "-12.00", "12.00", "the file has no minus"),
        ("Balance (12.00)", "(12.00)", "-12.00", "read as negative"),
        ("Bag USD.50", "50", "50", "it may be the end of .50"),
        ("Qty 2 100.00", "100.00", "100.00", "it may be the end of 2 100.00"),
        ("Total 1.250 EUR", "1.250 EUR", "", "whether it has decimals or thousands in 1.250 EUR"),
        ("Date 03/04/2024", "2024-04-03", "03/04/2024", "which part is the day"),
        ("Datum 24-03-15", "24-03-15", "24-03-15", "which part is the day"),
        ("Born 14.02.71", "14.02.71", "1971-02-14", "century"),
        ("Total 5.00", None, "", "absent"),
        ("Total 5.00", "N/A", "", "absent"),
    ],
)
def test_a_doubt_is_flagged(text, said, cell, flag):
    [(got, flags)] = cells((text, said))
    assert got == cell and flag in flags


def test_a_sure_place_of_a_value_clears_a_doubtful_one():
    assert cells(("Subtotal 48.10[?]\nTotal 48.10", "48.10")) == [("48.10", "")]


def test_other_files_settle_an_order_only_if_they_agree_and_never_silently():
    open_one, early, late = [(day, day) for day in ("03/04/2024", "25/04/2024", "04/25/2024")]
    [(cell, flags), *_] = cells(open_one, early, early)
    assert cell == "2024-04-03" and "day first, as the other files" in flags
    assert cells(open_one, early, early, late)[0][0] == cells(open_one, early)[0][0] == "03/04/2024"
    assert cells(open_one, early, given={"date_order": "mdy"}) == [("2024-03-04", ""), ("2024-04-25", "")]
    assert cells(("1.250 EUR", "1.250 EUR"), given={"decimal_mark": ","}) == [("1250", "")]


def test_a_figure_amid_other_words_is_one_only_in_a_column_of_such():
    def same(*texts):
        return cells(*((text, text) for text in texts))

    assert same("Till 4, 14.03.2024", "15.03.2024") == [("2024-03-14", ""), ("2024-03-15", "")]
    assert same("EUR | 3.70", "x: 4.10", "5.00 net") == [
        ("3.70", ""),
        ("4.10", ""),
        ("5.00", "x: it is taken from 5.00 net"),
    ]
    assert same("Minutes of 14.03.2024", "19 %", "12 High St") == [
        ("Minutes of 14.03.2024", ""),
        ("19 %", ""),
        ("12 High St", ""),
    ]


def test_a_type_is_kept_to():
    assert cells(("Version 1.10", "1.10"), ("On 3 May 2024", "3 May 2024"), type="text") == [
        ("1.10", ""),
        ("3 May 2024", ""),
    ]
    files = ("VAT 19 %", "19 %"), ("It is free", "free"), ("Worth 1.2 million", "1.2")
    assert cells(*files, type="number") == [
        ("19", ""),
        ("free", "x: it is no plain number"),
        ("", "x: 1.2: a word such as million follows it"),
    ]
    assert cells(("Due on receipt", "on receipt"), type="date") == [("on receipt", "x: it is no plain date")]


def test_a_choice_need_not_be_in_the_text_but_must_be_a_choice():
    files = ("Mietvertrag", "CONTRACT"), ("Mietvertrag", "Mietvertrag"), ("Hallo", "none")
    assert cells(*files, choices=["contract", "none"]) == [
        ("contract", ""),
        ("", f"x: {NOT_THERE}"),
        ("none", ""),
    ]


TILL = "Sub total 40.00\nTax 3.20\nTOTAL (EUR): 43.20\nCash 50.00\nChange 6.80"


@pytest.mark.parametrize(
    ("name", "text", "said", "rival"),
    [
        ("total", TILL, "50.00", "43.20 beside that name (page 1, line 3)"),
        ("total", TILL, "40.00", "43.20"),
        ("total", TILL, "43.20", ""),
        ("sub_total", TILL, "40.00", ""),
        ("amount", TILL, "50.00", ""),
        ("合計", "小計 1,000円\n合計 1,100円\nお預り 2,000円", "2,000円", "1,100円"),
        ("Datum", "Datum: 14.03.2024 10:15\nFällig am 28.03.2024", "28.03.2024", "14.03.2024"),
        ("total", "Total 9.98\nRounding 0.02\nTotal 10.00", "10.00", ""),
        ("total", "Amount due 10.60\nTotal tax 0.60\nTotal 10.00 0.60", "10.60", ""),
    ],
)
def test_a_figure_is_flagged_where_another_stands_beside_the_fields_name(name, text, said, rival):
    [(cell, flags)] = cells((text, said), name=name)
    assert cell and (f"the file has {rival}" in flags if rival else not flags)
