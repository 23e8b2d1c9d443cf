"""Checks an answer against what the model has seen."""

import re
from decimal import Decimal

_GIVES_UP = re.compile(
    r"\b(?:(?:could|can|did|do|does|is|was|are)(?: ?not|n't|'t) (?:\w+ )?"
    r"(?:find|found|locate|have|contain|mention|specif|provide|list|includ|availab|determine)|"
    r"unable to|no (?:information|mention|record|match))",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")


def gives_up(answer: str) -> bool:
    return bool(_GIVES_UP.search(answer[:300]))


def invented_number(text: str, sources: str) -> str:
    """A number in `text` that is not in `sources`, even rounded. Single digits are too common to judge."""
    known = {value for written in _NUMBER.findall(sources) for value in _readings(written)}
    known |= {Decimal(digits) for digits in re.findall(r"\d{1,20}", sources)}
    for written in _NUMBER.findall(text):
        values = _readings(written)
        if len(written) > 1 and values and not any(_rounds_from(value, known) for value in values):
            return str(written)
    return ""


def _readings(written: str) -> set[Decimal]:
    """1,234 is a whole number in one country and a fraction in the next."""
    forms = (written.replace(",", ""), written.replace(".", "").replace(",", "."))
    return {Decimal(form) for form in forms if form.count(".") <= 1 and len(form) <= 24}


def _rounds_from(value: Decimal, known: set[Decimal]) -> bool:
    unit = Decimal(1).scaleb(int(value.as_tuple().exponent))
    return any(abs(value - other) < unit or value == other * 100 for other in known)
