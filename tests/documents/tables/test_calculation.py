"""The cases in which the calculator by itself differs from Excel, and gives no error."""

from functools import cache

import pytest

from localagent.documents.tables.workbooks.calculating import Calculator, agree, open_book
from tests.support.workbooks import built

LEFT = None
CASES = {
    "0.1+0.2=0.3": True,
    "0.3-0.1-0.2": 0.0,
    '"Sum: "&(0.1+0.2)': "Sum: 0.3",
    "LEN(1/3)": 17.0,
    "FLOOR(2.3,0.1)": 2.3,
    'A3="ÄPFEL"': True,
    'LOWER(A3)&UPPER("straße é")&PROPER("éa-b")': "äpfelSTRAßE ÉÉa-B",
    'SEARCH("ä",A3)': 1.0,
    "SUMPRODUCT(LEN(A1:A3))": 14.0,
    'SUMPRODUCT(--ISNUMBER(SEARCH("l",A1:A3)))': 2.0,
    "SUMPRODUCT((MONTH(C1:C3)=2)*B1:B3)": 50.0,
    "SUMPRODUCT(ROW(A1:A3))": 6.0,
    "SUMPRODUCT(B1:B3>15)": 0.0,
    'SUMPRODUCT((A:A="pear")*(D:D=""))': 1.0,
    "COLUMNS(G15:H15)": 2.0,
    "INDEX(E:E,3)+INDEX(1:1,20)": 0.0,
    'SUMIF(E:E,"<>5",B:B)': 40.0,
    "LOOKUP(2,1/(B1:B3<>20),A1:A3)": "Äpfel",
    "CONCAT(_xlfn._xlws.FILTER(A1:B1,{0,1}))": "10",
    "_xlfn.AGGREGATE(15,6,B1:B3/(B1:B3>10),1)": 20.0,
    "SUBTOTAL(9,E1:E2)": 5.0,
    "SUM(Sales:Hidden!B1)": 11.0,
    "SUBTOTAL(109,Hidden!B1:B2)": LEFT,
    "SUMPRODUCT(1/COUNTIF(A1:A3,A1:A3))": LEFT,
    'TEXT(1234.5,"0.00E+00")': LEFT,
    'IFERROR(DATEVALUE("1/2/2024"),0)': LEFT,
    'IFERROR(VLOOKUP("b",{"c";"a";"b"},1),"")': LEFT,
    "IFERROR(SUM(B1:B3 B2:C2),0)": LEFT,
    "INDEX(_xlfn._xlws.SORT(A1:A3),1)": LEFT,
    "_xlfn.ISFORMULA(E1)": LEFT,
    "IFERROR(Missing,0)": LEFT,
}


@cache
def calculated():
    def fill(book, sheet):
        for row, cells in enumerate([["apple", 10, 45300], ["pear", 20, 45330], ["Äpfel", 30, 45331]]):
            sheet.write_row(row, 0, cells)
        sheet.write_formula("E1", "=SUBTOTAL(9,B1:B3)", None, 60)
        sheet.write("E2", 5)
        other = book.add_worksheet("Hidden")
        other.write_column("B1", [1, 2])
        other.set_row(1, options={"hidden": True})
        for row, formula in enumerate(CASES):
            sheet.write_formula(row, 7, formula)

    return Calculator(open_book(built(fill), "a.xlsx")).calculate([(0, row, 7) for row in range(len(CASES))])


@pytest.mark.parametrize(("row", "formula"), list(enumerate(CASES)))
def test_a_formula_has_excels_value_or_none(row, formula):
    value = calculated().values.get((0, row, 7))
    assert value == CASES[formula] if not CASES[formula] else agree(value, CASES[formula])
    assert ((0, row, 7) in calculated().doubts) == (CASES[formula] is LEFT)
