"""Rules for a model whose training pairs are not to be had, from its vocabularies alone."""

import collections
import dataclasses
import math
import re

import numpy as np

from keras_tfm.text.normalization import SPACE_MARK
from keras_tfm.text.scripts import script_of
from keras_tfm.text.tokenizer import Tokenizer
from keras_tfm.text.typed.characters import LETTERS, PUNCTUATION, STOPS, Kind, text_of, unicode
from keras_tfm.text.typed.learning import letter_counts, share_of, with_words
from keras_tfm.text.typed.rules import TextRules

TAG = re.compile(r">>\w+<<")
_COPIED_SIGNS = "#*§@"  # that translators leave where they stand, the best first


def rules_of_vocabularies(source: Tokenizer, target: Tokenizer) -> TextRules:
    """Numbers are left to the model, which has learned to copy them, and needs their values."""
    pieces = _pieces(source)
    letters = letter_counts(list(pieces))
    by_script: collections.Counter[str] = collections.Counter()
    for letter, count in letters.items():
        by_script[script_of(letter)] += count
    has_tags = any(TAG.search(piece) for piece in pieces)
    cased = share_of(letters, Kind.LOWER, Kind.UPPER)
    rules = TextRules(
        scripts=tuple(sorted(x for x, count in by_script.items() if count > letters.total() / 500)),
        common=_readable(source, Kind.SYMBOL, *STOPS, *PUNCTUATION),
        alphabet=_readable(source, *LETTERS, Kind.DIGIT),
        has_capitals=share_of(letters, Kind.UPPER) > 0.002,
        spaced_output=share_of(letter_counts(list(_pieces(target))), Kind.UNSPACED) < 0.3,
        reads_lower_case=True,
        has_tags=has_tags,
    )
    rules = with_words(
        rules, {x[1:]: math.exp(score) for x, score in pieces.items() if x[0] == SPACE_MARK}
    )
    rules = rules.without("numbers", *["case"] * (cased < 0.9))
    options = (dataclasses.replace(rules, stand_ins=sign) for sign in _COPIED_SIGNS)
    return next((x for x in options if x.can_copy_with(source, target)), rules.without("spans"))


def _pieces(tokenizer: Tokenizer) -> dict[str, float]:
    """Those that it splits text into, with their scores, less any of another language."""
    model = tokenizer.processor
    others = model.is_control, model.is_unknown, model.is_unused, model.is_byte
    ids = (x for x in range(tokenizer.vocabulary_size) if not any(test(x) for test in others))
    scores = {model.id_to_piece(id_): model.get_score(id_) for id_ in ids}
    lowest = min(scores.values())
    return {piece: score for piece, score in scores.items() if score > lowest}


def _readable(tokenizer: Tokenizer, *kinds: Kind) -> str:
    """The characters of those kinds that do not become the unknown token, or nothing."""
    every = np.flatnonzero(np.isin(unicode().kinds[:0x10000], kinds))
    characters = text_of(every[(every < 0xD800) | (every > 0xF8FF)])
    encoded = zip(characters, tokenizer.encode(list(characters)), strict=True)
    return "".join(x for x, ids in encoded if ids and tokenizer.unknown_id not in ids)
