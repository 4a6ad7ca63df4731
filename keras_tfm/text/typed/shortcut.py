"""A quick test for a plain sentence, which the rules would leave as it is. Most input is that."""

import functools

import numpy as np

from keras_tfm.text.typed.arrays import Array, take
from keras_tfm.text.typed.characters import LETTERS, PUNCTUATION, STOPS, Kind
from keras_tfm.text.typed.profile import Profile

LONGEST_PLAIN = 1024  # characters
_TROUBLE = 4 * LONGEST_PLAIN


def doubts(codes: Array, profile: Profile) -> Array:
    """A number for each two neighbours. A short text is plain if they add up to 0 or less."""
    kinds = profile.kinds_as_typed(codes)
    table = _doubts(profile.applies("case"), profile.has_capitals)
    return take(table, kinds[:-1] * len(Kind) + kinds[1:])


@functools.cache
def _doubts(recases: bool, has_capitals: bool) -> np.ndarray:
    table = np.full((len(Kind), len(Kind)), _TROUBLE, "int32")
    inner = [*LETTERS, Kind.SPACE, *PUNCTUATION]
    table[np.ix_(inner, [*inner, *STOPS])] = 0
    table[Kind.EDGE, LETTERS] = table[[*LETTERS, *STOPS], Kind.EDGE] = 0
    table[Kind.PUNCTUATION, Kind.PUNCTUATION] = _TROUBLE  # as in "://"
    table[LETTERS, Kind.CLOSER] = _TROUBLE  # as in "a)"
    if recases and has_capitals:  # A title has at least as many capitals as small words.
        table[inner, Kind.UPPER], table[Kind.SPACE, Kind.LOWER] = 5, -4
        table[Kind.UPPER, Kind.UPPER] = table[Kind.EDGE, Kind.LOWER] = _TROUBLE
    elif recases:
        table[:, Kind.UPPER] = _TROUBLE
    return table.ravel()
