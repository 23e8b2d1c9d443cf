"""Tables that invite a wrong sum give the right one, or a warning."""

import pytest

ROWS = [["item", "kilos", "size"], ["a", 1.125, "1,5"], ["b", 2.375, "2,5"]]
KILOS = "SELECT sum(kilos) AS kilos FROM t"


def test_a_workbook_number_keeps_its_value_beside_decimal_commas(tables):
    tables.workbook("a.xlsx", Stock=ROWS)
    assert tables.query(KILOS, "a.xlsx") == "kilos: 3.5"
    assert tables.query("SELECT sum(size) AS size FROM t", "a.xlsx") == "size: 4"


@pytest.mark.parametrize("content", [ROWS, [dict(zip(ROWS[0], row, strict=True)) for row in ROWS[1:]]])
def test_a_json_number_keeps_its_value_beside_decimal_commas(tables, content):
    assert tables.over(content, KILOS, "a.json") == "kilos: 3.5"


def test_text_with_a_decimal_comma_does_not_multiply_the_numbers_in_its_column(tables):
    tables.workbook("a.xlsx", Stock=[["item", "kilos"], ["a", 1.125], ["b", "2,5"], ["c", 3]])
    assert tables.query(KILOS, "a.xlsx").startswith("kilos: 4.125\n[Warning: kilos has 1 value")


@pytest.mark.parametrize(
    "ending", ["Subtotal,65\nTax,6\nAmount due,71", "Total,65\nMedian,20\nMax,35", "All,65"]
)
def test_a_closing_line_that_is_counted_brings_a_warning(tables, ending):
    result = tables.over(f"item,kilos\na,10\nb,20\nc,35\n{ending}\n", KILOS)
    assert "Warning: counted as data, but may be a total" in result


def test_a_last_row_with_such_a_name_that_does_not_add_up_is_plain_data(tables):
    assert tables.over("item,kilos\na,10\nb,20\nTax,35\n", KILOS) == "kilos: 65"


@pytest.mark.parametrize(
    ("condition", "warned"),
    [
        ("sent BETWEEN '2024-01-01' AND '2024-01-31'", True),
        ("sent <= '2024-01-31'", True),
        ("sent::DATE BETWEEN '2024-01-01' AND '2024-01-31'", False),
        ("sent < '2024-02-01'", False),
    ],
)
def test_a_range_that_cuts_off_its_last_day_says_so(tables, condition, warned):
    result = tables.over("sent,kilos\n2024-01-31 10:00,5\n2024-01-02 09:00,6\n", f"{KILOS} WHERE {condition}")
    assert result.startswith("kilos: 6\n[Warning: sent has times") if warned else result == "kilos: 11"
