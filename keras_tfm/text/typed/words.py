"""The words of scripts that have spaces."""

from keras_tfm.text.typed.arrays import Array, as_int, equal, select, sums_before, take, where
from keras_tfm.text.typed.characters import SPACED_LETTERS, Kind
from keras_tfm.text.typed.lexicon import Form, keys_of
from keras_tfm.text.typed.profile import Profile
from keras_tfm.text.typed.text import Text


class Words:
    """Each attribute has a value for each position, which is that of the word there."""

    def __init__(self, text: Text, is_copied: Array, profile: Profile) -> None:
        is_part = text.is_(*SPACED_LETTERS) & ~is_copied
        is_apostrophe = text.is_in("'") | equal(text.codes, ord("’"))
        self.inside = is_part | is_apostrophe & text.before(is_part) & text.after(is_part)
        self.opens = self.inside & ~text.before(self.inside)
        runs = text.runs_of(self.inside)

        is_letter = is_part & ~text.is_mark
        letters = profile.bare(select(text.codes, is_letter | text.is_(Kind.EDGE)))
        starts = take(sums_before(is_letter | text.is_(Kind.EDGE)), runs.starts)
        length = runs.totals(is_letter)
        keys = keys_of(letters, starts, length)

        # Text in capitals often keeps its ß.
        small = runs.totals(is_letter & text.is_(Kind.LOWER) & ~equal(text.codes, ord("ß")))
        capitals = runs.totals(is_letter & text.is_(Kind.UPPER))
        is_capital = take(text.is_(Kind.UPPER), runs.starts) & ((small > 0) | equal(capitals, 1))
        has_one_more = runs.totals(text.is_(Kind.UPPER) & text.before(is_apostrophe))  # "Man'S"
        form = where(equal(small, 0), as_int(capitals > 0) * Form.UPPER, Form.UNKNOWN)
        form = where(equal(capitals, 0) & (small > 0), Form.LOWER, form)
        form = where(is_capital & (capitals <= 1 + has_one_more), Form.CAPITAL, form)

        usual, use = profile.lexicon.look_up(keys)
        self.key, self.length, self.form, self.usual_form, self.use = map(
            runs.spread, (keys, length, form, usual, use)
        )
