"""What a text's script means for its layout: its direction, and the language that chooses its glyphs."""

import re
from collections.abc import Iterator
from typing import Literal

import regex

_RTL = r"[\p{bc=R}\p{bc=AL}]"
_LTR = r"\p{bc=L}"
_WORDS = regex.compile(rf"(?<!\S)\S*(?:://|@)\S*|({_RTL})\S*|({_LTR})\S*")
_COMPLEX = "[\u0900-\u0fff\u1000-\u109f\u1780-\u17ff]"
"""The scripts of South and South-East Asia."""
_ISLANDS = {
    True: regex.compile(rf"{_LTR}(?:[^\p{{bc=R}}\p{{bc=AL}}\n]*[{_LTR}0-9])?\p{{M}}*"),
    False: regex.compile(rf"{_RTL}(?:[^{_LTR}\n]*{_RTL})?\p{{M}}*"),
}
_LANGUAGES = {
    "he-IL": "[\u05d0-\u05ea]",
    "ur-PK": "[\u0679\u0688\u0691\u06ba\u06d2]",
    "fa-IR": "[\u06a9\u06cc]",
    "ar-SA": "[\u0621-\u064a]",
    "th-TH": "[\u0e01-\u0e5b]",
    "hi-IN": "[\u0904-\u0939]",
}

Script = Literal["plain", "rtl", "complex"]


def is_rtl(text: str, *, otherwise: bool = False) -> bool:
    """Whether most of its words run from right to left. The first word alone may be a foreign name."""
    found = [] if text.isascii() and not otherwise else _WORDS.findall(text)
    rtl, ltr = (sum(bool(word[side]) for word in found) for side in (0, 1))
    if rtl and ltr:
        return rtl * 2 >= ltr if otherwise else rtl >= ltr
    return bool(rtl) or (otherwise and not regex.search(_LTR, text))


def stretches(text: str, *, rtl: bool) -> Iterator[tuple[int, Script]]:
    """Where each stretch of one script ends, in a paragraph that runs right to left if `rtl`."""
    done = 0
    for start, end in (*(found.span() for found in _ISLANDS[rtl].finditer(text)), (len(text),) * 2):
        for first, last, reverse in ((done, start, rtl), (start, end, not rtl)):
            for found in () if reverse else re.compile(f"{_COMPLEX}+").finditer(text, first, last):
                yield from ((found.start(), "plain"), (found.end(), "complex"))
            yield last, "rtl" if reverse else "plain"
        done = end


def east_asian_language(text: str) -> str:
    """Japanese, Korean and the two kinds of Chinese draw many of the same characters differently."""
    if re.search("[\u3041-\u30fa]", text):
        return "ja-JP"
    if re.search("[\uac00-\ud7a3]", text):
        return "ko-KR"
    if not (han := "".join(set(re.findall("[\u4e00-\u9fff]", text)))):
        return ""
    traditional = len(han.encode("big5", "ignore")) > len(han.encode("gb2312", "ignore"))
    return "zh-TW" if traditional else "zh-CN"


def complex_language(text: str) -> str:
    return next((language for language, letters in _LANGUAGES.items() if re.search(letters, text)), "")
