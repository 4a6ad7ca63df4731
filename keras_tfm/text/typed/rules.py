"""The public face of the rules for typed text."""

import dataclasses
import random
from collections.abc import Iterable

import keras

from keras_tfm.text.corpus import Pair
from keras_tfm.text.lines import sample_of, text_list
from keras_tfm.text.tokenizer import TextCodec
from keras_tfm.text.typed import learning
from keras_tfm.text.typed.lessons import Lessons
from keras_tfm.text.typed.profile import Profile, rule_names

COPYING_RULES = "numbers", "spans"  # A model must be trained for these.

_MOST_PAIRS = 100_000
_MOST_CHARACTERS = 12_000_000
_ALIGNED_PAIRS = 30_000


@keras.saving.register_keras_serializable("keras_tfm")
class TextRules(Profile):
    """What a `Translator` does to text before and after its model. Make them with `learn`.

    Attributes:
        applied: Some of these names.
            "sentences": A text is split, translated and joined, and keeps its line breaks.
            "numbers": They are copied.
            "spans": Links, e-mail addresses, emoji, symbols and other scripts are copied, and
                what has no words comes back as it is.
            "case": Upper, title and lower case are read as the usual case.
            "characters": Invisible ones are dropped, and rare quotes and dashes become usual ones.

    >>> pairs = [("A dog runs.", "Ein Hund rennt."), ("It is 5 km.", "Es sind 5 km.")]
    >>> rules = tfm.TextRules.learn(pairs)
    >>> print(rules)
    sentences,numbers,spans,case,characters
    >>> ("It is \\1 km.", "Es sind \\1 km.") in rules.training_pairs(pairs)
    True
    """

    @classmethod
    def learn(cls, pairs: Iterable[Pair], apply: str | Iterable[str] | None = None) -> "TextRules":
        """The rules that suit these `(source, target)` pairs, or else those named in `apply`."""
        names = None if apply is None else rule_names(apply)
        sources, targets = zip(*_sample(pairs, _MOST_PAIRS), strict=True)
        rules = cls(**dataclasses.asdict(learning.learn(sources, targets)))
        return rules if names is None else rules.applying(names)

    def applying(self, names: str | Iterable[str]) -> "TextRules":
        """A copy that applies just these rules: names, or "all" or "none"."""
        return dataclasses.replace(self, applied=rule_names(names))

    def without(self, *names: str) -> "TextRules":
        return self.applying(name for name in self.applied if name not in rule_names(names))

    def can_copy_with(self, *tokenizers: TextCodec) -> bool:
        """Whether they can all write the stand-ins."""
        signs = self.stand_ins
        return all(x.decode(x.encode([signs])[0]).strip() == signs for x in tokenizers)

    def training_pairs(self, pairs: Iterable[Pair], seed: int = 0) -> list[Pair]:
        """The pairs to tokenize for `fit`: as the model will get them, with practice in copying."""
        pairs = list(pairs)
        return list(self.lessons(pairs).of(pairs, seed))

    def lessons(self, pairs: Iterable[Pair]) -> Lessons:
        """`training_pairs` for a corpus that is streamed, or is needed with many seeds."""
        return Lessons(self, _sample(pairs, _ALIGNED_PAIRS) if self.applied else ())

    def __str__(self) -> str:
        return ",".join(self.applied) or "none"


def _sample(pairs: Iterable[Pair], most: int) -> list[Pair]:
    """In random order, since a corpus may be sorted by length."""
    sample = sample_of(pairs, most)
    if not sample:
        raise ValueError("There are no pairs to learn rules from.")
    random.Random(0).shuffle(sample)
    characters = 0
    for count, pair in enumerate(sample, 1):
        if isinstance(pair, str) or len(pair) != 2:
            raise TypeError(f"`pairs` must be (source, target) strings; got {pair!r:.60}.")
        characters += sum(map(len, text_list("pairs", pair)))
        if characters > _MOST_CHARACTERS:
            return sample[:count]
    return sample
