"""Where sentences end, and which part of each is for the model."""

from keras_tfm.text.typed.arrays import Array, Runs, equal, take
from keras_tfm.text.typed.characters import ALPHANUMERIC, BLANKS, LETTERS, STOPS, Kind
from keras_tfm.text.typed.lexicon import Form, Use
from keras_tfm.text.typed.profile import Profile
from keras_tfm.text.typed.spans import tags
from keras_tfm.text.typed.text import Text
from keras_tfm.text.typed.words import Words


def sentences_of(text: Text, words: Words, is_copied: Array, profile: Profile) -> Runs:
    """An edge is a run of its own, and so is a line break if sentences are split."""
    is_edge = text.is_(Kind.EDGE)
    opens = is_edge | text.before(is_edge)
    if not profile.applies("sentences"):
        return Runs(opens)
    is_break = text.is_(Kind.EDGE, Kind.LINE)
    splits = is_break | text.before(is_break | _ends(text, words, is_copied, Runs(is_break)))
    if profile.has_tags:
        splits &= ~Runs(is_edge).has(tags(text))
    return Runs(opens | splits)


def _ends(text: Text, words: Words, is_copied: Array, lines: Runs) -> Array:
    """The last character of each ending, which is stops and then any closing quotes."""
    is_stop, is_alphanumeric = text.is_(*STOPS) & ~is_copied, text.is_(*ALPHANUMERIC)
    is_straight = text.is_in('"')
    closes = text.is_(Kind.CLOSER) | text.is_(Kind.QUOTE) & ~text.after(is_alphanumeric)
    closes |= is_straight & equal(lines.so_far(is_straight) % 2, 0)
    is_ending = take(is_stop, text.latest(~closes))
    endings = text.runs_of(is_ending)
    length = endings.spread(endings.ends - endings.starts)

    coming = text.earliest(is_alphanumeric | text.is_(Kind.EDGE, Kind.LINE))
    is_opener = (equal(words.use, Use.OPENER) | equal(words.use, Use.MINOR)) & text.is_(Kind.UPPER)
    opener_comes = take(is_opener & ~text.after(text.is_(Kind.DOT)), coming)
    is_dot = text.is_(Kind.DOT) & equal(length, 1)
    is_known = ~equal(words.usual_form, Form.UNKNOWN)

    is_apart = text.after(text.is_(Kind.SPACE, Kind.EMOJI, Kind.UNSPACED))
    is_apart |= text.after(is_opener) & text.before(is_known & (words.length > 2))  # "runs.The"

    # "J. Smith", "z. B." and "am 3. Mai", but not "He is 25. She is 30." or a list's "1."
    is_digit = text.is_(Kind.DIGIT)
    is_ordinal = is_digit & ~text.before(is_digit, 2) & (lines.so_far(text.is_(*LETTERS)) > 0)
    is_initial = equal(words.length, 1) & text.is_(Kind.LOWER, Kind.UPPER)
    goes_on = is_dot & text.before(is_ordinal | is_initial) & ~opener_comes
    goes_on |= is_dot & text.before(words.inside & equal(words.use, Use.ABBREVIATION))
    is_label = equal(words.form, Form.CAPITAL) & (words.length <= 3)  # "No. 5"
    goes_on |= is_dot & text.before(is_label) & take(is_digit, coming)
    # '"Stop!" he said', "well... no", and an abbreviation that the model has not seen
    may_be_short = is_dot & text.before(words.inside & ~is_known & (words.length <= 4))
    is_pause = endings.has(closes | equal(text.codes, ord("…"))) | text.is_(Kind.DOT) & (length > 1)
    goes_on |= (is_pause | may_be_short) & take(text.is_(Kind.LOWER) & ~is_copied, coming)

    is_last = is_ending & ~text.after(is_ending)
    return is_last & (endings.has(text.is_(Kind.WIDE_STOP)) | is_apart & ~goes_on)


def bodies(text: Text, sentences: Runs, is_copied: Array, profile: Profile) -> Array:
    """Each sentence that has words to translate, less any bullets, emoji and quotes around it."""
    is_word = may_open = may_close = ~text.is_(*BLANKS)
    if profile.applies("spans"):
        is_solid = ~text.is_(*BLANKS, Kind.EMOJI)
        chunks, is_alphanumeric = text.runs_of(is_solid), text.is_(*ALPHANUMERIC)
        so_far = sentences.so_far(is_alphanumeric)
        is_marker = chunks.has(text.is_in(")") & (so_far <= 2) & (chunks.so_far(is_solid) <= 3))
        is_solid &= ~(is_marker & (chunks.count(is_solid) <= 3))  # "a)"
        is_solid &= ~_enclosing(text, sentences, is_copied)
        may_open = is_solid & chunks.has(is_alphanumeric)
        may_close = may_open | is_solid & chunks.has(text.is_(*STOPS) | is_copied)
        is_word = is_solid & text.is_(*LETTERS, Kind.DIGIT)
    has_words = sentences.has(is_word & ~is_copied)
    return has_words & (sentences.so_far(may_open) > 0) & (sentences.to_come(may_close) > 0)


def _enclosing(text: Text, sentences: Runs, is_copied: Array) -> Array:
    """Quotes and brackets at a sentence's ends, if it has none within."""
    is_letter, is_blank = text.is_(*ALPHANUMERIC), text.is_(*BLANKS)
    is_sign = (text.is_(Kind.QUOTE, Kind.CLOSER) | text.is_in("(")) & ~is_copied
    is_sign &= ~(text.is_in("'") | equal(text.codes, ord("’"))) | ~text.before(is_letter)
    is_outer = (sentences.so_far(is_letter) < 1) & text.before(is_blank)
    is_outer |= (sentences.to_come(is_letter | text.is_(*STOPS)) < 1) & text.after(is_blank)
    return is_sign & ~sentences.has(is_sign & ~is_outer)
