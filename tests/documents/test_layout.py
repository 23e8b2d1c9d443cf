import random
import re
import textwrap
from collections import Counter

import pytest

from localagent.documents.layout import Layout, Rule, Word

PROSE = (
    "The {} shall keep the premises in good order and report any damage without delay. "
    "Repairs under 150 euros are paid at once, and all others by the owner."
)


def typed(page, step=12):
    """The words of a page as a typewriter sets it. A blank line counts half."""
    words, y = [], 0
    for line in textwrap.dedent(page).split("\n"):
        for word in re.finditer(r"\S+", line):
            words.append(Word(word[0], word.start() * 5, y, word.end() * 5, y + 10, exact=True))
        y += step if line.strip() else step / 2
    return words


def read(page, rules=()):
    return Layout().text(typed(page), rules).split("\n")


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("order", ["across", "down", "backward", "shuffled"])
def test_columns_are_read_in_turn_between_a_title_and_a_footer(count, order):
    columns = [textwrap.wrap(PROSE.format(who), 30) for who in ("first", "other", "third")[:count]]
    title = "A title that runs over every one of the columns below"
    body = ["".join(line.ljust(34) for line in row) for row in zip(*columns, strict=True)]
    words = typed("\n".join([title, "", *body, *[""] * 8, "Linde Ltd".ljust(40) + "Page 1"]))
    if order == "shuffled":
        random.Random(1).shuffle(words)
    elif order != "across":
        words.sort(key=lambda word: word.left // 170, reverse=order == "backward")
    lines = [line for column in columns for line in column]
    assert Layout().text(words).split("\n") == [title, *lines, "Linde Ltd | Page 1"]


@pytest.mark.parametrize(
    "values",
    [
        ("1,200.00", "310.00", "45.00"),
        ("1 200,00 €", "310,00 €", "45,00 €"),
        ("1,200.00 euros net of tax", "310.00 euros net of tax", "45.00 euros net of tax"),
        ("Paid in full by bank transfer", "Still open at the end of May", "Waived by the head office"),
    ],
)
def test_labels_stay_beside_their_values_even_if_the_file_draws_them_apart(values):
    labels = ("Consulting for the month of March", "Travel and lodging in Hamburg.", "printing of the report")
    rows = list(zip(labels, values, strict=True))
    words = typed("\n".join(f"{label:40}{value:>30}" for label, value in rows))
    words.sort(key=lambda word: word.left > 190)
    assert Layout().text(words).split("\n") == [" | ".join(row) for row in rows]


@pytest.mark.parametrize("end", ["?", "."])
@pytest.mark.parametrize(("line", "drop"), [(0, 0), (0, 3), (1, -2)])
def test_answers_typed_onto_a_form_stay_with_their_questions(end, line, drop):
    answers = ["Yes", "Twice a year", "No", "Never"]
    words = typed(
        "\n".join(f"Has item {n} been checked by the\nowner of the building{end}" for n in range(4))
    )
    for n, answer in enumerate(answers):
        top = 24 * n + 12 * line + drop
        words.append(Word(answer, 250, top, 250 + 5 * len(answer), top + 10, exact=True))
    parts = Layout().text(words).split("Has item")[1:]
    assert all(answer in part for answer, part in zip(answers, parts, strict=True))


def test_values_a_little_above_their_labels_stay_beside_them():
    words = typed("Name\nStreet\nTown", step=14)
    words += [
        Word(text, 90, 14 * n - 3, 120, 14 * n + 7, exact=True)
        for n, text in enumerate(["Ada", "Elm", "Ulm"])
    ]
    assert Layout().text(words) == "Name | Ada\nStreet | Elm\nTown | Ulm"


TABLES = {
    "names at the left, figures at the right": (
        """
        Item      Debit          Credit
        Rent               800
        Refund                            120""",
        ["Item | Debit | Credit", "Rent | 800 |", "Refund | | 120"],
    ),
    "wrapped cells": (
        """
        Date    Text                     Out     In
        2 May   Card payment to the     8.50
                Corner Shop
        3 May   Salary                        2,400
                Refund                           12""",
        [
            "Date | Text | Out | In",
            "2 May | Card payment to the Corner Shop | 8.50 |",
            "3 May | Salary | | 2,400",
            "| Refund | | 12",
        ],
    ),
    "the amount on an entry's last line": (
        """
        Date    Text          Out     In
        1 May   Fee          1.00
        2 May   GROCER
                LONDON       8.50
                ACME LTD
                SALARY             2,400""",
        [
            "Date | Text | Out | In",
            "1 May | Fee | 1.00 |",
            "2 May | GROCER LONDON | 8.50 |",
            "| ACME LTD SALARY | | 2,400",
        ],
    ),
    "groups of columns": (
        """
                     2025            2026
        Region   Plan    Real    Plan    Real
        North      10      12              14""",
        ["Region | 2025 Plan | 2025 Real | 2026 Plan | 2026 Real", "North | 10 | 12 | | 14"],
    ),
    "a group's name over the middle one of its columns": (
        """
                        2025                 2026
        Region   Jan    Feb    Mar    Jan    Feb    Mar
        North     10     12            14     15     16""",
        [
            "Region | 2025 Jan | 2025 Feb | 2025 Mar | 2026 Jan | 2026 Feb | 2026 Mar",
            "North | 10 | 12 | | 14 | 15 | 16",
        ],
    ),
    "sections and currency signs": (
        """
                       2026       2025
        Assets
          Cash     $  1,200   $    900
          Loans                   (40)""",
        ["| 2026 | 2025", "Assets", "Cash | $ 1,200 | $ 900", "Loans | | (40)"],
    ),
    "cells of prose": (
        """
        The supplier may deliver the     We order six weeks early and
        tables late.                     keep a second supplier ready
                                         for the whole of the year.

        Prices may rise before the       A reserve of ten percent is
        order is placed and exceed       kept back.
        the budget.

        Staff may leave during the       Each team is asked early, and
        move.                            travel is paid.""",
        [
            "The supplier may deliver the tables late. | "
            "We order six weeks early and keep a second supplier ready for the whole of the year.",
            "Prices may rise before the order is placed and exceed the budget. | "
            "A reserve of ten percent is kept back.",
            "Staff may leave during the move. | Each team is asked early, and travel is paid.",
        ],
    ),
    "leaders": ("Rent . . . . . . . 800\nHeat ............. 1200", ["Rent | 800", "Heat | 1200"]),
    "a list": ("1.   Notice is given\n2.   Keys go back", ["1. Notice is given", "2. Keys go back"]),
    "double spaces": (
        "It is typed.  It has two spaces after each stop.\nAnd it goes on a while.  Then it ends.",
        ["It is typed. It has two spaces after each stop.", "And it goes on a while. Then it ends."],
    ),
}


@pytest.mark.parametrize("name", TABLES)
def test_cells_keep_their_places(name):
    page, rows = TABLES[name]
    assert read(page) == rows


def test_rows_far_apart_keep_their_columns():
    rows = ["Item    A     B     C", *["Rent    1"] * 5, "Sale                3", "Rent    1"]
    assert Layout().text(typed("\n".join(rows), step=25)).endswith("Sale | | | 3\nRent | 1 | |")


def test_a_figure_centred_beside_a_wrapped_cell_keeps_its_column():
    words = typed(
        "Item                 Out     In\nRent                 800\nRefund of the fee\nfor the keys"
    )
    words.append(Word("120", 140, 30, 155, 40, exact=True))
    assert Layout().text(words) == "Item | Out | In\nRent | 800 |\nRefund of the fee for the keys | | 120"


def test_rules_say_which_lines_are_one_row():
    page = "Name    Role\nAda     Chair\nLind    Treasurer\nBo      Clerk"
    rules = [Rule(35, 0, 35, 48), *(Rule(0, y, 90, y) for y in (11, 35))]
    assert read(page, rules) == ["Name | Role", "Ada Lind | Chair Treasurer", "Bo | Clerk"]
    assert read(page) == ["Name | Role", "Ada | Chair", "Lind | Treasurer", "Bo | Clerk"]


@pytest.mark.parametrize("top", [24, 36, 48], ids=["top", "middle", "bottom"])
def test_a_label_that_is_merged_down_stands_in_each_of_its_rows(top):
    words = typed(
        "Room     Day    Fee\n         Mon     80\n         Fri     95\nYard     Sat     40", step=24
    )
    words.append(Word("Hall", 0, top, 20, top + 10, exact=True))
    rules = [Rule(35, 0, 35, 90), Rule(0, 17, 99, 17), Rule(35, 41, 99, 41), Rule(0, 65, 99, 65)]
    assert (
        Layout().text(words, rules) == "Room | Day | Fee\nHall | Mon | 80\nHall | Fri | 95\nYard | Sat | 40"
    )


@pytest.mark.parametrize("margin", [0, 30])
def test_a_table_keeps_its_columns_on_the_next_page(margin):
    layout = Layout()
    layout.text(typed("Item     Debit   Credit   Balance\nRent       800               100"))
    words = typed("Refund           120       270\nGift              30       300")
    for word in words:
        word.left, word.right = word.left + margin, word.right + margin
    assert layout.text(words).split("\n") == [
        "[The table goes on. Its columns: Item | Debit | Credit | Balance]",
        "Refund | | 120 | 270",
        "Gift | | 30 | 300",
    ]
    assert layout.text(typed("Name     Hours   Breaks   Days\nAda          8                 5")).startswith(
        "Name"
    )


@pytest.mark.parametrize(
    ("page", "text"),
    [
        ("the code KX-\nRT40 at north-\nwind.example", "the code KX-RT40 at north-wind.example"),
        ("a well-\nknown case", "a well-known case"),
        ("Maintenance is mainte-\nnance.", "Maintenance is maintenance."),
        ("resign or re-sign, re-\nsign", "resign or re-sign, re-sign"),
        ("mainte\u00ad\nnance", "maintenance"),
        ("owed 12.50-\nnext line", "owed 12.50-\nnext line"),
    ],
)
def test_a_hyphen_goes_only_if_the_file_shows_that_it_breaks_a_word(page, text):
    assert Layout().text(typed(page)) == text


def test_text_from_right_to_left_keeps_its_order():
    assert read("Acme Ltd עם 900 השכירות דמי") == ["דמי השכירות 900 עם Acme Ltd"]
    assert read("זכות   חובה   פריט\n 120          החזר") == ["פריט | חובה | זכות", "החזר | | 120"]
    assert read("The words עולם שלום mean hello") == ["The words שלום עולם mean hello"]


@pytest.mark.parametrize(
    ("pieces", "text"),
    [
        (".|ريال| |١|,|٢٥٠| |بمبلغ", "بمبلغ ١,٢٥٠ ريال."),
        ("٢٠٢٤|/|٠٣|/|١٥| |بتاريخ", "بتاريخ ٢٠٢٤/٠٣/١٥"),
        ('(|מ|"|מע| |כולל|)| |,|שלום', 'שלום, (כולל מע"מ)'),
        ("20| |-| |10| |בין", "בין 10 - 20"),
    ],
    ids=["an amount", "a date", "punctuation", "two figures"],
)
def test_pieces_that_touch_in_a_line_from_right_to_left_are_joined(pieces, text):
    words, left = [], 0
    for piece in pieces.split("|"):
        words += [Word(piece, left, 0, left + 5 * len(piece), 10, exact=True)] * (piece != " ")
        left += 5 * len(piece)
    assert Layout().text(words) == text


def test_no_arrangement_loses_a_word():
    chance, layout = random.Random(7), Layout()
    for _ in range(150):
        words = []
        for number in range(chance.randrange(1, 70)):
            text = chance.choice(["{}.00", "Name{}", "and so w{} goes on.", "x{}:"]).format(1000 + number)
            left, top = chance.randrange(6) * 80 + chance.choice([0, 0, 25]), chance.randrange(30) * 7
            words.append(
                Word(text, left, top, left + 5 * len(text), top + chance.choice([10, 10, 7]), exact=True)
            )
        rules = [Rule(0, y, 500, y) for y in chance.sample(range(200), chance.randrange(6))]
        found = Counter(re.findall(r"1\d{3}", layout.text(words, rules)))
        assert all(found[str(1000 + number)] for number in range(len(words)))
