"""What the wording of a task or an answer suggests. The words are English; other tasks give no cue."""

import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Self

_LONGEST_TASK = 1500
"""A longer one holds pasted text, whose words say nothing of what is wanted."""

_CLAUSE = r"(?:^|[.,:;?!\n]\s*|\w\.\w+\s+|\b(?:and|then|please|you|also|to|now|just)\s+)"
_VERBS = (
    r"(?:set|change|edit|update|replace|fix|correct|rename|move|delete|remove|create|save|append|get rid|"
    r"erase|insert|put|store|enable|disable|turn|switch|bump|raise|lower|increase|decrease|mark|copy|record|"
    r"export|add(?! up| (?:\S+ ){1,4}(?:up|together))|(?:write|make)(?=.*(?:\w\.\w{1,5}\b|\bfile\b)))\s"
)
_CHANGE = re.compile(_CLAUSE + _VERBS, re.IGNORECASE)
_MAYBE_CHANGE = re.compile(rf"\b{_VERBS}|\b(?:should (?:be|say)|instead|write|make)\b", re.IGNORECASE)
_EVERY = re.compile(r"\b(?:all|every\w*|each|both|throughout|replace|rename|occurrences?)\b", re.IGNORECASE)
_VALUE = re.compile(r"(?:\bto |= ?)(\d+(?:\.\d+)*|true|false)(?![\w%/:-]|[.,]\w)", re.IGNORECASE)
_LOOKUP = re.compile(r"\b(?:find|tell|give|show|look|search|list|need|check)\b", re.IGNORECASE)
_QUESTION = re.compile(
    r"(?:^|[.,:;]\s*)(?:what|which|who|whose|when|where|why|how|is|are|do|does|did)\b", re.I
)
_SUM = re.compile(
    r"\b(?:total|sum|average|mean|median|how many|how much|how often|count|(?:^|the )number of|altogether|add up|"
    r"calculate|compute|work out|percent|difference|cost|"
    r"worth|spen[dt])\b|%",
    re.IGNORECASE,
)
_COMMAND = re.compile(
    r"\b(?:execute|shell|bash|powershell|terminal|command|script|git|tests?|build|compile|zip|unzip|"
    r"tar|chmod|grep|python|copy|(?:sort|convert|compress|extract)(?=.*\w\.\w))\b|`|" + _CLAUSE + r"run\s",
    re.IGNORECASE,
)
_WHOLE = re.compile(
    r"\b(?:summar|overview|outline|translat|proofread|review|explain|describe|about\W*$)", re.I
)
_FILING = re.compile(
    _CLAUSE + r"(?:rename|move|delete|remove|erase)\s+(?:the\s+)?(?:file\s+)?[\"'`]?([\w./-]+\.\w+)(?!\S*\w)",
    re.I,
)
_GIVES_UP = re.compile(
    r"\b(?:(?:could|can|did|do|does|is|was|are)(?: ?not|n't|'t) (?:\w+ )?"
    r"(?:find|found|locate|have|contain|mention|specif|provide|list|includ|availab|determine)|"
    r"unable to|no (?:information|mention|record|match))",
    re.IGNORECASE,
)
_WORD = re.compile(r"\w[\w.@/:-]+\w")
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_FILLER = re.compile(
    "about|and|any|are|can|check|could|did|does|find|for|from|give|has|have|how|its|look|many|much|need|our|"
    "please|should|show|tell|that|the|there|this|was|were|what|when|where|which|who|whom|whose|why|will|with|"
    "would|you|your"
)


@dataclass(frozen=True)
class Cues:
    change: bool = False
    """It tells the model to change something."""
    question: bool = False
    """It only asks."""
    lookup: bool = False
    """It is after a fact, and has no word that might order a change."""
    sums: bool = False
    command: bool = False
    whole: bool = False
    """It is about a text as a whole, and not one fact in it."""
    everywhere: bool = False
    """It may mean every place where a text occurs."""
    values: tuple[str, ...] = ()
    """What it wants things set to."""
    filed: tuple[str, ...] = ()
    """Files to move or delete, whose content does not matter."""
    keywords: tuple[str, ...] = ()

    @classmethod
    def of(cls, task: str) -> Self:
        if len(task) > _LONGEST_TASK:
            return cls(command=True, whole=True, everywhere=True)
        task = task.strip()
        question = bool(_QUESTION.search(task))
        # In "How do I reset and update it?", nobody is told to update anything.
        orders = re.sub(r"(?i)(?:^|(?<=[.?!] ))(?:how|what|which|when|where|why|who)\b[^?]*\?", "", task)
        change = bool(_CHANGE.search(orders.strip()))
        words = (word for word in _WORD.findall(task.casefold()) if not _FILLER.fullmatch(word))
        return cls(
            change,
            question and not _CHANGE.search(task),
            (question or bool(_LOOKUP.search(task))) and not _MAYBE_CHANGE.search(task),
            bool(_SUM.search(task)),
            bool(_COMMAND.search(task)),
            bool(_WHOLE.search(task)),
            bool(_EVERY.search(task.replace("everything else", ""))),
            tuple(_VALUE.findall(task.casefold())),
            tuple(_FILING.findall(task.casefold())),
            tuple(dict.fromkeys(words)),
        )

    def found_in(self, text: str) -> bool:
        """Whether `text` is about the task: it has two of its keywords at least, and about half."""
        text = text.casefold()
        count = sum(bool(re.search(rf"\b{re.escape(word[:5])}", text)) for word in self.keywords)
        return count >= min(2, len(self.keywords)) > 0 and 5 * count >= 2 * len(self.keywords)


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
