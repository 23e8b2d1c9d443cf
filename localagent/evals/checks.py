"""Decides whether a task was done, from the text, numbers and settings in its answer and its files."""

import configparser
import json
import re
import tomllib
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

import regex

from localagent.contracts.text import repeats_too_much
from localagent.evals.contents import text_of
from localagent.evals.format import AnswerCheck, FileCheck, Task, TextCheck

_COUNTING = {
    "en": "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen twenty",
    "de": "null eins zwei drei vier fünf sechs sieben acht neun zehn elf zwölf dreizehn vierzehn fünfzehn "
    "sechzehn siebzehn achtzehn neunzehn zwanzig",
    "es": "cero uno dos tres cuatro cinco seis siete ocho nueve diez once doce trece catorce quince "
    "dieciséis diecisiete dieciocho diecinueve veinte",
    "fr": "zéro un deux trois quatre cinq six sept huit neuf dix onze douze treize quatorze quinze "
    "seize dix-sept dix-huit dix-neuf vingt",
}
NUMBER_WORDS = {
    language: {word: number for number, word in enumerate(words.split())}
    for language, words in _COUNTING.items()
}
# The parts of a date, a time, an address or a name such as INV-204 are not numbers.
_COMPOUND = re.compile(r"\d+(?:[:/-]\d+)+|\d+(?:\.\d+){3}|\b(?!EUR|USD|GBP|CHF)[A-Za-z]+[-_]?\d+")
_DIGIT_RUN = re.compile(r"(?:(?<![\w)])[-−][$€£]?)?\d+(?:(?:[.,'’]|[ \xa0\u2009\u202f](?=\d{3}(?!\d)))\d+)*")
_NUMBER_STYLES = [
    (re.compile(rf"(\d+|[1-9]\d{{0,2}}(?:[{groups}'’\s]\d{{3}})+)(?:[{mark}](\d+))?"))
    for groups, mark in ((",", "."), (".", ","))
]


Files = Mapping[str, bytes]
_REGEX_SECONDS = 5
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n")
_TYPOGRAPHY = str.maketrans("‘’‐‑–", "''---", "*`")


def validate(task: Task, files: Files) -> None:
    """Raise ValueError for a check that cannot work."""
    answer = task.answer or AnswerCheck()
    if not (task.expect or answer.contains or answer.lacks or answer.regex or answer.number is not None):
        raise ValueError("nothing is checked: give it `answer` or `expect`")
    if answer.rivals and not answer.contains:
        raise ValueError("rivals needs contains")
    for check in (answer, *task.expect.values()):
        if repeats_too_much(check.regex):
            raise ValueError(f"the regex {check.regex[:60]!r} repeats too much: use * or + for large counts")
        try:
            regex.compile(check.regex)
        except Exception as error:  # Its parser raises many types.
            raise ValueError(f"the regex {check.regex[:60]!r} is not valid: {error}") from None
    for name, check in task.expect.items():
        for needed in (check.same_as, name * check.keeps_lines):
            if needed and needed not in files:
                raise ValueError(f"the check of {name} needs {needed}, which is not among the task's files")
        if check.values:
            try:
                _settings_before(name, files)
            except ValueError as error:
                raise ValueError(f"{name} cannot be read as settings: {error}") from None


def unmet(task: Task, answer: str, before: Files, after: Files, language: str = "") -> list[str]:
    """What the task asked for and did not get. The answer may spell a number in English or `language`."""
    faults = _answer(task.answer, answer, language) if task.answer else ()
    problems = [f"the answer {problem}" for problem in faults]
    for name, check in task.expect.items():
        problems += (f"{name} {problem}" for problem in _file(check, name, before, after.get(name)))
    return problems


def side_effects(task: Task, before: Files, after: Files) -> list[str]:
    """The changes to files that the task does not name."""
    return [
        f"{name} was {'created' if name not in before else 'changed' if name in after else 'removed'}"
        for name in sorted({*before, *after} - {*task.expect})
        if before.get(name) != after.get(name)
    ]


def _answer(check: AnswerCheck, text: str, language: str) -> Iterator[str]:
    if len(text) > check.max_length:
        yield f"is longer than {check.max_length:,} characters"
    yield from _text(check, text, language)
    if check.rivals and all(_holds(text, words) for words in check.contains):
        # The verdict is in the first or the last sentence that names a candidate.
        candidates = (*check.contains, *check.rivals)
        naming = [s for s in _SENTENCE_END.split(text) if any(_holds(s, words) for words in candidates)]
        if all(any(_holds(s, rival) for rival in check.rivals) for s in naming[:1] + naming[-1:]):
            yield f"does not choose {check.contains[0]!r} over its rivals"


def _text(check: TextCheck, text: str, language: str = "") -> Iterator[str]:
    yield from (f"lacks {words!r}" for words in check.contains if not _holds(text, words))
    yield from (f"contains {words!r}" for words in check.lacks if _holds(text, words))
    try:
        if not regex.search(check.regex, text, regex.IGNORECASE | regex.MULTILINE, timeout=_REGEX_SECONDS):
            yield f"does not match {check.regex}"
    except TimeoutError:
        yield f"takes too long to match against {check.regex}"
    if check.number is not None and not any(
        abs(found - check.number) <= check.tolerance + 1e-9 for found in numbers_in(text, language)
    ):
        yield f"lacks the number {check.number:.15g}"


def _holds(text: str, words: str) -> bool:
    """Whether `text` has `words` as whole words, whatever the case, spacing and emphasis."""
    text, words = (" ".join(part.translate(_TYPOGRAPHY).casefold().split()) for part in (text, words))
    start, end = r"\b" * words[:1].isalnum(), r"\b" * words[-1:].isalnum()
    return bool(re.search(start + re.escape(words) + end, text))


def _file(check: FileCheck, name: str, before: Files, data: bytes | None) -> Iterator[str]:
    if check.absent or data is None:
        if check.absent != (data is None):
            yield "is still there" if check.absent else "is missing"
        return
    if check.same_as and data != before[check.same_as]:
        yield f"does not hold what {check.same_as} held"
    try:
        text, old = text_of(name, data), text_of(name, before[name]) if name in before else ""
    except ValueError as error:
        yield str(error)
        return
    yield from _text(check, text)
    if check.equals is not None and _lines(text) != _lines(check.equals):
        yield "does not hold the expected text"
    lost = (Counter(_lines(old)) - Counter(_lines(text))).total()
    if check.keeps_lines and lost:
        yield f"lost {lost} of its lines"
    if check.values:
        wanted = dict(_flattened(check.values))
        yield from _values(wanted, name, text, _settings_before(name, before))
        # JSON has no comments to lose, and may be laid out anew.
        if lost > len(wanted) and not name.lower().endswith(".json"):
            yield f"has {lost} lines changed or removed"


def _values(changes: dict[str, object], name: str, text: str, old: dict[str, object]) -> Iterator[str]:
    try:
        found = _settings_in(name, text)
    except ValueError as error:
        yield f"is no longer valid: {error}"
        return
    wanted = old | changes
    for key, value in wanted.items():
        if key not in found:
            yield f"lacks {key}"
        elif not _same(found[key], value):
            yield f"has {key} = {found[key]!r} in place of {value!r}"
    yield from (f"gained {key}" for key in found if key not in wanted)


def _settings_before(name: str, files: Files) -> dict[str, object]:
    return _settings_in(name, text_of(name, files[name])) if name in files else {}


def _lines(text: str) -> list[str]:
    return [line.rstrip() for line in text.splitlines() if line.strip()]


def numbers_in(text: str, language: str = "") -> Iterator[float]:
    """The numbers in a text, however they are written. One such as 1,250 gives both of its readings."""
    for run in _DIGIT_RUN.findall(_COMPOUND.sub(";", text.replace("{,}", ","))):
        sign, digits = (-1 if run[0] in "-−" else 1), run.lstrip("-−$€£")
        readings = _readings(digits) or [n for part in re.split(r"[,\s]", digits) for n in _readings(part)]
        yield from (sign * reading for reading in readings)
    # Not in every language at once: "once" and "seize" are English words too.
    spelled = NUMBER_WORDS["en"] | NUMBER_WORDS.get(language, {})
    yield from (spelled[word] for word in re.findall(r"[\w-]+", text.lower()) if word in spelled)


def _readings(digits: str) -> list[float]:
    matches = filter(None, (style.fullmatch(digits) for style in _NUMBER_STYLES))
    return [float(re.sub(r"\D", "", match[1]) + "." + (match[2] or "0")) for match in matches]


def _settings_in(name: str, text: str) -> dict[str, object]:
    """A settings file's values by dotted key. Raises ValueError where it is not valid for its kind."""
    import yaml

    suffix = PurePosixPath(name).suffix.lower()
    try:
        if suffix == ".json":
            return dict(_flattened(json.loads(text, object_pairs_hook=_unique)))
        if suffix == ".toml":
            return dict(_flattened(tomllib.loads(text)))
        if suffix in (".yaml", ".yml"):
            return dict(_flattened(yaml.safe_load(text)))
        return _assignments(text)
    except (configparser.Error, yaml.YAMLError, RecursionError) as error:
        raise ValueError(" ".join(str(error).split())) from None


def _flattened(value: object, key: str = "") -> Iterator[tuple[str, object]]:
    if isinstance(value, dict) and (value or not key):
        for name, item in value.items():
            yield from _flattened(item, f"{key}.{name}" if key else str(name))
    else:
        yield key, value


def _same(found: object, wanted: object) -> bool:
    """Compare settings with their types: 30 is not "30", nor 1 true. INI and .env values have no type."""
    if isinstance(found, _Untyped):
        return found.lower() == str(wanted).lower() if isinstance(wanted, bool) else found == str(wanted)
    return found == wanted and isinstance(found, bool) == isinstance(wanted, bool)


class _Untyped(str):
    pass


class _CaseKeepingParser(configparser.ConfigParser):
    def optionxform(self, optionstr: str) -> str:
        return optionstr


def _assignments(text: str) -> dict[str, object]:
    """INI, .env and their like. Keys above the first section have no prefix."""
    parser = _CaseKeepingParser(interpolation=None, default_section="", inline_comment_prefixes=("#", ";"))
    parser.read_string(f"[.]\n{text}")
    return {
        f"{section}.{key.removeprefix('export ')}".lstrip("."): _Untyped(value.strip("\"'"))
        for section in parser.sections()
        for key, value in parser[section].items()
    }


def _unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
    if len(result := dict(pairs)) < len(pairs):
        raise ValueError("a key appears twice")
    return result
