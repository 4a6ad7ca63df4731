"""The tokenizer's rules for composing accents and tidying white space.

They are one longest-match table, which sentencepiece stores in its model. Python, a SavedModel
and a `.tflite` file all apply that same table, so they cannot disagree.
"""

import functools
import itertools
import sys
import unicodedata
from collections.abc import Iterator

SPACE_MARK = "\u2581"  # how sentencepiece writes a space
# A literal SPACE_MARK would decode as a space. It travels as an em space, which is free for
# the purpose because every real one has become a plain space.
ESCAPED_MARK = "\u2003"


def _spellings(character: str) -> Iterator[str]:
    """Every order of the character's marks, with any first few of them composed."""
    base, *marks = list(unicodedata.normalize("NFD", character))
    for order in itertools.permutations(marks):
        for count in range(len(order) + 1):
            head = unicodedata.normalize("NFC", base + "".join(order[:count]))
            yield head + "".join(order[count:])


@functools.cache
def normalization_rules() -> dict[str, str]:
    rules = {SPACE_MARK: ESCAPED_MARK}
    for character in map(chr, range(sys.maxunicode + 1)):
        if character.isspace():
            rules[character] = " "
        elif not unicodedata.is_normalized("NFD", character):
            composed = unicodedata.normalize("NFC", character)
            for spelling in (character, *_spellings(character)):
                if unicodedata.normalize("NFC", spelling) == composed:
                    rules[spelling] = composed
    return {spelling: result for spelling, result in rules.items() if spelling != result}


def as_table(rules: dict[str, str]) -> str:
    """Rules in sentencepiece's format: code points in hexadecimal, a tab between the sides."""

    def code_points(text: str) -> str:
        return " ".join(f"{ord(character):X}" for character in text)

    return "".join(f"{code_points(old)}\t{code_points(new)}\n" for old, new in rules.items())
