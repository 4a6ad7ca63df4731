"""What each character is, by Unicode alone."""

import enum
import functools
import itertools
import re
import sys
import unicodedata
from typing import NamedTuple

import numpy as np

from keras_tfm.text.scripts import UNSPACED_SCRIPTS, script_of

CODE_POINTS = sys.maxunicode + 1

# The control characters up to this one are the rules' own, and are in no input or output.
LAST_RESERVED = 8
RESERVED = re.compile(f"[\0-{chr(LAST_RESERVED)}]")
EDGE = "\0"  # before, between and after texts
STAND_INS = "\1\2\3\4"  # for a sentence's spans in turn; any vocabulary with bytes can write them


class Kind(enum.IntEnum):
    EDGE = 0
    LINE = enum.auto()
    SPACE = enum.auto()
    LOWER = enum.auto()
    UPPER = enum.auto()
    CASELESS = enum.auto()
    UNSPACED = enum.auto()  # a letter of a script without spaces
    FOREIGN = enum.auto()  # a letter of a script that the model does not translate
    DIGIT = enum.auto()
    EMOJI = enum.auto()
    SYMBOL = enum.auto()
    DOT = enum.auto()
    STOP = enum.auto()
    WIDE_STOP = enum.auto()  # needs no space after it
    CLOSER = enum.auto()
    QUOTE = enum.auto()  # opens in one language and closes in another
    PUNCTUATION = enum.auto()
    MARK = enum.auto()  # belongs to the character before it, as those below do
    JOINER = enum.auto()
    EMOJI_PART = enum.auto()
    INVISIBLE = enum.auto()


BLANKS = Kind.EDGE, Kind.LINE, Kind.SPACE
SPACED_LETTERS = Kind.LOWER, Kind.UPPER, Kind.CASELESS
LETTERS = *SPACED_LETTERS, Kind.UNSPACED
ALPHANUMERIC = *LETTERS, Kind.FOREIGN, Kind.DIGIT
STOPS = Kind.DOT, Kind.STOP, Kind.WIDE_STOP
PUNCTUATION = Kind.CLOSER, Kind.QUOTE, Kind.PUNCTUATION

_BY_CATEGORY = {
    **{"Ll": Kind.LOWER, "Lu": Kind.UPPER, "Lt": Kind.UPPER, "Lo": Kind.CASELESS},
    **dict.fromkeys(("Lm", "Mn", "Mc", "Me"), Kind.MARK),
    **dict.fromkeys(("Cc", "Cf"), Kind.INVISIBLE),
    **{"Zs": Kind.SPACE, "Nd": Kind.DIGIT, "Pe": Kind.CLOSER},
}
# Character classes, which overrule the categories. A later one overrules an earlier one.
_BY_NAME = {
    Kind.EMOJI: "\u231a\u231b\u23e9-\u23fa\u2600-\u27bf\u2b05-\u2b55\U0001f000-\U0001faff",
    Kind.INVISIBLE: "\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef",
    Kind.EMOJI_PART: "\ufe0e\ufe0f\U000e0020-\U000e007f",
    Kind.JOINER: "\u200c\u200d",
    Kind.PUNCTUATION: "-,;:(/&",
    Kind.CLOSER: "”’",
    Kind.QUOTE: "\"'“‘„‚«»‹›＂「『",
    Kind.DOT: ".．",
    Kind.STOP: "!?…‼⁇⁈⁉؟۔։\u037e",
    Kind.WIDE_STOP: "。｡！？।॥።፧။។៕᠃",
    Kind.SPACE: "\t\x1c-\x1f",
    Kind.LINE: "\n\v\f\r\x85\u2028\u2029",
    Kind.EDGE: EDGE,
}
_ASSIGNED = range(0x40000), range(0xE0000, 0xE01F0)  # the planes that are not empty or private


class Unicode(NamedTuple):
    kinds: np.ndarray  # by code point
    scripts: dict[str, np.ndarray]  # the code points of each one's letters
    cased: str  # the letters that have two cases


def codes_of(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le"), "<i4")


def text_of(codes: np.ndarray) -> str:
    return codes.astype("<i4").tobytes().decode("utf-32-le")


@functools.cache
def unicode() -> Unicode:
    every = np.concatenate(_ASSIGNED)
    every = every[(every < 0xD800) | (every > 0xDFFF)]
    text = text_of(every)
    kinds = np.full(CODE_POINTS, Kind.SYMBOL, "uint8")
    categories = map(unicodedata.category, text)
    kinds[every] = list(map(_BY_CATEGORY.get, categories, itertools.repeat(Kind.SYMBOL)))
    for kind, members in _BY_NAME.items():
        kinds[codes_of("".join(re.findall(f"[{members}]+", text)))] = kind

    letters: dict[str, list[str]] = {}
    for letter in text_of(np.flatnonzero(np.isin(kinds, SPACED_LETTERS))):
        letters.setdefault(script_of(letter), []).append(letter)
    scripts = {name: codes_of("".join(members)) for name, members in letters.items()}
    cased = text_of(np.flatnonzero(np.isin(kinds, (Kind.LOWER, Kind.UPPER))))
    for name in scripts.keys() & UNSPACED_SCRIPTS:
        kinds[scripts[name]] = Kind.UNSPACED
    return Unicode(kinds, scripts, cased)


@functools.cache
def character_class(*kinds: Kind) -> str:
    """Those kinds, for the inside of a regular expression's brackets."""
    changes = np.flatnonzero(np.diff(np.isin(unicode().kinds, kinds), prepend=0, append=0))
    return "".join(rf"\U{start:08x}-\U{end - 1:08x}" for start, end in changes.reshape(-1, 2))
