"""What is known of Excel's functions: their arguments, and which ones are not left to the calculator."""

import re
from functools import cache


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# A letter for each argument: v is a value, t a value that is read as text, and r a range or an array.
# Capitals can be left out. Each * at the end repeats one more of the last letters.
_SIGNATURES = {
    "": "TODAY NOW PI RAND NA TRUE FALSE",
    "V": "ROW COLUMN",
    "v": "ABS INT SIGN SQRT EXP LN LOG10 FACT EVEN ODD SIN COS TAN ASIN ACOS ATAN RADIANS DEGREES NOT N T "
    "YEAR MONTH DAY HOUR MINUTE SECOND ISOWEEKNUM DATEVALUE TIMEVALUE VALUE CHAR UNICHAR ISBLANK ISNUMBER "
    "ISTEXT ISNONTEXT ISLOGICAL ISERROR ISERR ISNA ISEVEN ISODD ERROR.TYPE",
    "vV": "TRUNC LOG WEEKDAY WEEKNUM ROMAN INDIRECT HYPERLINK",
    "vv": "ROUND ROUNDUP ROUNDDOWN MROUND CEILING FLOOR MOD QUOTIENT POWER EDATE EOMONTH DAYS TEXT "
    "IFERROR IFNA RANDBETWEEN",
    "vVV": "CEILING.MATH FLOOR.MATH FIXED NUMBERVALUE",
    "vVVV": "SEQUENCE",
    "vvV": "IF YEARFRAC DAYS360",
    "vvVVV": "ADDRESS",
    "vvv": "DATE TIME DATEDIF SLN CONVERT",
    "vvvVV": "PMT PV FV NPER",
    "vvvVVV": "RATE",
    "vvvvVV": "IPMT PPMT",
    "vvV*": "CHOOSE",
    "vvVV**": "IFS",
    "vvvV*": "SWITCH",
    "t": "LEN TRIM CLEAN UPPER LOWER PROPER CODE UNICODE",
    "tV": "LEFT RIGHT",
    "tv": "REPT",
    "tt": "EXACT",
    "ttV": "FIND SEARCH",
    "tvv": "MID",
    "tvvt": "REPLACE",
    "tttV": "SUBSTITUTE",
    "tT*": "CONCATENATE",
    "trVVVV": "TEXTBEFORE TEXTAFTER",
    "trRVVV": "TEXTSPLIT",
    "r": "ROWS COLUMNS COUNTBLANK TRANSPOSE",
    "rR*": "SUM PRODUCT AVERAGE AVERAGEA MIN MAX MINA MAXA COUNT COUNTA MEDIAN MODE MODE.SNGL STDEV STDEV.S "
    "STDEV.P STDEVP VAR VAR.S VAR.P VARP SUMSQ GEOMEAN AND OR XOR SUMPRODUCT CONCAT HSTACK VSTACK",
    "rr": "CORREL SLOPE INTERCEPT RSQ FREQUENCY",
    "rv": "COUNTIF LARGE SMALL PERCENTILE PERCENTILE.INC PERCENTILE.EXC QUARTILE QUARTILE.INC QUARTILE.EXC",
    "rV": "IRR",
    "rVV": "UNIQUE TOCOL TOROW",
    "rVVV": "SORT",
    "rrV": "FILTER XIRR",
    "rrVRV**": "SORTBY",
    "rrR*": "CHOOSECOLS CHOOSEROWS",
    "rvR": "SUMIF AVERAGEIF",
    "rvV": "TAKE DROP",
    "rvVV": "INDEX",
    "rvvVV": "OFFSET",
    "rvRV**": "COUNTIFS",
    "rrvRV**": "SUMIFS AVERAGEIFS MAXIFS MINIFS",
    "rrr": "DSUM DCOUNT DAVERAGE DMAX DMIN DGET",
    "vrV": "MATCH RANK RANK.EQ RANK.AVG",
    "vrVV": "XMATCH",
    "vrR": "LOOKUP",
    "vrR*": "SUBTOTAL NPV",
    "vrr": "FORECAST FORECAST.LINEAR XNPV",
    "vrvV": "VLOOKUP HLOOKUP",
    "vrrVVV": "XLOOKUP",
    "vvR": "NETWORKDAYS WORKDAY",
    "vvVR": "NETWORKDAYS.INTL WORKDAY.INTL",
    "vvrR*": "AGGREGATE TEXTJOIN",
}
SIGNATURES = {name: signature for signature, names in _SIGNATURES.items() for name in names.split()}

GIVE_ARRAYS = _names(
    "FILTER SORT SORTBY UNIQUE SEQUENCE RANDARRAY TRANSPOSE FREQUENCY TEXTSPLIT HSTACK VSTACK TAKE DROP "
    "TOCOL TOROW CHOOSECOLS CHOOSEROWS EXPAND WRAPROWS WRAPCOLS MAP SCAN REDUCE BYROW BYCOL MAKEARRAY "
    "GROUPBY PIVOTBY TRIMRANGE MMULT MINVERSE MUNIT MODE.MULT LINEST LOGEST TREND GROWTH REGEXEXTRACT "
    "ANCHORARRAY"
)
VOLATILE = _names("TODAY NOW RAND RANDBETWEEN RANDARRAY")
FETCHING = _names(
    "WEBSERVICE IMAGE RTD STOCKHISTORY IMPORTCSV IMPORTTEXT TRANSLATE DETECTLANGUAGE COPILOT PY "
    "CUBEKPIMEMBER CUBEMEMBER CUBEMEMBERPROPERTY CUBERANKEDMEMBER CUBESET CUBESETCOUNT CUBEVALUE"
)
"""They send their arguments somewhere, without a click."""
LEFT_TO_EXCEL = FETCHING | _names(
    # The library lacks these.
    "AMORDEGRC AMORLINC AREAS BAHTTEXT BYCOL BYROW COUPDAYBS COUPDAYS COUPDAYSNC COUPNCD COUPNUM COUPPCD "
    "DISC DURATION ENCODEURL EXPAND FILTERXML FORECAST.ETS FVSCHEDULE GETPIVOTDATA INFO INTRATE ISOMITTED "
    "JIS LAMBDA MAKEARRAY MAP MDETERM MDURATION MINVERSE MMULT MUNIT ODDFPRICE ODDFYIELD ODDLPRICE "
    "ODDLYIELD PERCENTOF PERMUTATIONA PHONETIC PRICEDISC PRICEMAT PROB RECEIVED REDUCE REGEXEXTRACT "
    "REGEXREPLACE REGEXTEST SCAN TRIMRANGE VDB WRAPCOLS WRAPROWS YIELDDISC YIELDMAT "
    # These look at more than values, or at the user's locale.
    "CELL ISFORMULA FORMULATEXT SHEET SHEETS DOLLAR"
)


def bare(name: str) -> str:
    """A function's name as a person types it."""
    return re.sub(r"^(?:_XL(?:FN|WS)\.)+", "", name.upper())


def takes(name: str, count: int) -> str | None:
    """A letter for each of that many arguments. None if the function's signature forbids that count."""
    signature = SIGNATURES[name]
    kinds, step = signature.rstrip("*"), signature.count("*")
    least = sum(map(str.islower, kinds))
    if count < least or ((count - least) % step if step else count > len(kinds)):
        return None
    return (kinds + kinds[len(kinds) - step :] * count)[:count].lower()


@cache
def is_calculable(name: str) -> bool:
    import formualizer

    if name in LEFT_TO_EXCEL or name in SIGNATURES:
        return name in SIGNATURES
    book = formualizer.Workbook()
    book.add_sheet("S")
    try:
        book.set_formula("S", 1, 1, f"={name}(B1)")
        result = book.evaluate_cell("S", 1, 1)
    except Exception:  # The library names no class for all of its errors.
        return False
    return not (isinstance(result, dict) and result.get("kind") in ("Name", "NImpl"))
