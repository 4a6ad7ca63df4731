"""Gives the words of a sentence in upper, title or lower case the case that they usually have."""

from keras_tfm.text.typed.arrays import Array, Runs, equal, where
from keras_tfm.text.typed.characters import ALPHANUMERIC
from keras_tfm.text.typed.lexicon import Form, Use
from keras_tfm.text.typed.profile import Profile
from keras_tfm.text.typed.text import Text
from keras_tfm.text.typed.words import Words


def first_words(text: Text, words: Words, sentences: Runs) -> Array:
    """The first letter of each sentence that begins with a word."""
    return words.opens & equal(sentences.so_far(text.is_(*ALPHANUMERIC)), 1)


def recased(text: Text, words: Words, sentences: Runs, profile: Profile) -> tuple[Array, Array]:
    """The code points, and where the sentence was in capitals, as its translation should be."""

    def count(mask: Array) -> Array:
        return sentences.count(words.opens & mask)

    is_mixed, is_small, is_capital, is_upper = (equal(words.form, form) for form in Form)
    is_first, is_known = first_words(text, words, sentences), words.usual_form > Form.UNKNOWN
    usual = where(is_known, words.usual_form, profile.rare_form)
    is_loud = is_upper & (usual < Form.UPPER)
    is_shouted = (count(is_loud) > 0) & (count(is_small | is_capital & (words.length > 1)) < 1)
    if not profile.has_capitals:
        return where(words.inside, profile.lower(text.codes), text.codes), is_shouted

    # A title may keep its minor words small. "Go to New York" and "I met Bill Gates" are none.
    small, capitals = count(is_small), count(is_capital & ~is_first)
    odd = count(is_capital & ~is_first & equal(words.usual_form, Form.LOWER))
    is_title = (capitals >= small) & (2 * odd > small + 1)
    is_title &= count(is_small & (words.use < Use.MINOR)) < 1
    if profile.reads_lower_case:  # It knows names such as "The Rolling Stones", too.
        is_title &= odd > 2

    changes = is_shouted | is_known & is_title
    if not profile.reads_lower_case:
        is_hushed = count(is_mixed | is_capital | is_upper) < 1
        is_stressed = is_loud & (words.length > 2)  # where "US" and "IT" are words of their own
        changes |= is_hushed | is_known & is_stressed | is_first & is_small
    changes &= words.inside
    codes = where(changes, profile.lower(text.codes), text.codes)
    is_raised = equal(usual, Form.UPPER) | words.opens & equal(usual, Form.CAPITAL) | is_first
    return where(changes & is_raised, profile.upper(codes), codes), is_shouted
