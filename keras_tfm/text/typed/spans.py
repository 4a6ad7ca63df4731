"""What is copied and not translated."""

import string

import numpy as np

from keras_tfm.text.typed.arrays import Array, as_int, column, equal, row_sums, take
from keras_tfm.text.typed.characters import (
    ALPHANUMERIC,
    BLANKS,
    PUNCTUATION,
    SPACED_LETTERS,
    Kind,
    codes_of,
)
from keras_tfm.text.typed.profile import Profile
from keras_tfm.text.typed.text import Text

_ASCII_ALPHANUMERIC = string.ascii_letters + string.digits
_IN_LINKS = "!#$%&'()*+,-./:;=?@[]_~|{}"
_ENDS_A_LINK = "/#=_-~+%}"
_DOMAINS = "com", "org", "net", "edu", "gov", "app", "dev", "xyz"  # or any two letters
_FILE_TYPES = "pdf", "txt", "doc", "csv", "zip", "jpg", "png"
_FOLDED = codes_of("".join(map(chr, range(128))).lower())


def copied(text: Text, profile: Profile) -> Array:
    mask = text.codes < 0
    if profile.applies("numbers"):
        mask |= numbers(text, profile.month_signs)
    if profile.applies("spans"):
        mask |= links(text) | text.is_(Kind.FOREIGN, Kind.EMOJI, Kind.SYMBOL)
        if profile.alphabet:  # A word with a letter that it lacks is of no use to the model.
            is_part = text.is_(*SPACED_LETTERS, Kind.FOREIGN)
            mask |= is_part & text.runs_of(is_part).has(text.is_(Kind.FOREIGN))
    if profile.has_tags:
        mask &= ~tags(text)
    return mask | _bridges(text, mask)


def tags(text: Text) -> Array:
    """A language's tag, such as >>fra<<, at the start of a text."""
    opens = text.before(text.is_(Kind.EDGE)) & text.is_in(">") & text.after(text.is_in(">"))
    return text.runs_of(text.is_(*BLANKS)).has(opens)


def numbers(text: Text, month_signs: str) -> Array:
    """Digits with any sign, and codes such as A380."""
    is_digit = text.is_(Kind.DIGIT)
    is_unit = _is_among(text.codes, codes_of("°²³"))
    is_part = is_digit | is_unit | text.is_in(string.ascii_letters)
    runs = text.runs_of(is_part)
    mask = is_part & runs.has(is_digit | is_unit)
    if month_signs:
        is_month = _is_among(text.at(text.codes, runs.ends), codes_of(month_signs))
        is_teen = text.is_in("1") & text.after(text.is_in("012"))
        is_small = equal(runs.ends - runs.starts - as_int(take(is_teen, runs.starts)), 1)
        mask &= ~runs.spread(is_month & is_small)
    is_sign = text.is_in("-+.") & text.before(text.is_(*BLANKS) | text.is_in('("'))
    return mask | is_sign & text.after(mask & is_digit)


def links(text: Text) -> Array:
    """Addresses, @names, #tags, {fields} and file_names, without the punctuation around them."""
    is_letter = text.is_(*SPACED_LETTERS, Kind.FOREIGN, Kind.DIGIT)
    is_part = is_letter | text.is_in(_IN_LINKS + _ASCII_ALPHANUMERIC)
    runs = text.runs_of(is_part)

    folded = take(_FOLDED, text.ascii)
    next_three = (text.after(folded) * 128 + text.after(folded, 2)) * 128 + text.after(folded, 3)

    def is_followed_by(*triples: str) -> Array:
        keys = np.array([codes_of(triple) @ [128**2, 128, 1] for triple in triples], "int32")
        return _is_among(next_three, keys)

    is_small = text.is_in(string.ascii_lowercase)
    is_country = text.after(is_small) & text.after(is_small, 2) & ~text.after(is_letter, 3)
    is_domain = is_followed_by(*_DOMAINS, *_FILE_TYPES) & ~text.after(is_letter, 4) | is_country
    is_domain |= is_followed_by("inf") & text.after(text.is_in("o"), 4)
    is_telling = is_letter & is_followed_by("://") | text.is_in("wW") & is_followed_by("ww.")
    is_telling |= text.is_in(".") & text.before(is_letter) & is_domain
    is_telling |= text.is_in("_") & text.before(is_letter) & text.after(is_letter)
    is_at = text.is_in("@#{") & text.after(is_letter)

    has_begun = is_part & (runs.so_far(is_letter | is_at) > 0)
    depth = runs.so_far(as_int(text.is_in("(") & has_begun) - as_int(text.is_in(")")))
    closes_own = text.is_in(")") & (depth >= 0)
    may_end = is_letter | text.is_in(_ENDS_A_LINK) | closes_own
    return has_begun & runs.has(is_telling | is_at) & (runs.to_come(may_end) > 0)


def _is_among(values: Array, members: np.ndarray) -> Array:
    return row_sums(equal(column(values), members)) > 0


def _bridges(text: Text, mask: Array) -> Array:
    """What makes one span of two, as in "3.5", "10:30", "5 €" and a foreign phrase."""
    gaps = text.runs_of(mask)
    left, right = gaps.starts - 1, gaps.ends
    length = gaps.ends - gaps.starts
    is_foreign = text.is_(Kind.FOREIGN)
    is_phrase = text.at(is_foreign, left) & text.at(is_foreign, right)
    bridged = is_phrase & equal(gaps.totals(~text.is_(Kind.SPACE, *PUNCTUATION)), 0)
    bridged |= equal(gaps.totals(~text.is_(Kind.SPACE)), 0)
    is_whole = text.is_(*ALPHANUMERIC)
    is_tight = equal(length, 1) & text.at(is_whole, left) & text.at(is_whole, right)
    bridged |= is_tight & equal(gaps.totals(text.is_in(".,:/-'") | equal(text.codes, ord("–"))), 1)
    return gaps.spread(bridged)
