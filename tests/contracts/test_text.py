import unicodedata

from localagent.contracts.text import visible

DIRECTING = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


def test_every_control_but_tab_and_line_feed_becomes_a_symbol_and_nothing_else_changes():
    for character in map(chr, range(0x3000)):
        control = unicodedata.category(character) == "Cc" and character not in "\t\n"
        if control or unicodedata.bidirectional(character) in DIRECTING or character in "\u061c\u200e\u200f":
            assert visible(character).isprintable() and visible(character)
        else:
            assert visible(character) == character
