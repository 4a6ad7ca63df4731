"""How good a set of weights is."""

from typing import NamedTuple

import numpy as np

from keras_tfm.decoding.options import MAX_LENGTH
from keras_tfm.evaluation import score_translations
from keras_tfm.models.translator import Translator
from keras_tfm.recipes.data import MAX_TOKENS
from keras_tfm.text.corpus import Pair
from keras_tfm.text.typed.lessons import Lessons

_EXERCISES = 128


class Figures(NamedTuple):
    loss: float  # for each token
    bleu: float
    chrf: float
    placed: float | None  # the share of the exercises in which every span found a place

    @property
    def merit(self) -> list[float]:
        """Compared item by item. Where no translation scores at all, the loss still moves.

        Clean pairs alone would favour the start of fine-tuning, before the model can copy.
        """
        return [self.chrf + 10 * (self.placed or 0), -self.loss]

    def __str__(self) -> str:
        placed = "" if self.placed is None else f", {self.placed:.0%} of spans placed"
        return (
            f"validation loss {self.loss:.3f}, BLEU {self.bleu:.1f}, chrF {self.chrf:.1f}{placed}"
        )


class Validation:
    """`judge` is a float32 twin of the model in training. Its translations are greedy."""

    def __init__(self, judge: Translator, pairs: list[Pair], lessons: Lessons) -> None:
        # The rules may lengthen a source that fits, and that must not end a run.
        self._judge = Translator(
            judge.model,
            judge.tokenizer,
            judge.target_tokenizer,
            rules=judge.rules,
            prefix=judge.prefix,
            max_source_length=MAX_LENGTH,
        )
        sources = judge.tokenizer.encode([source for source, _ in pairs])
        targets = judge.target_tokenizer.encode([target for _, target in pairs])
        self.pairs = [
            pair
            for pair, source, target in zip(pairs, sources, targets, strict=True)
            if len(source) < judge.max_source_length and len(target) < MAX_TOKENS
        ]
        self._exercises = lessons.exercises(self.pairs[:_EXERCISES])

    def figures(self, weights: list[np.ndarray]) -> Figures:
        self._judge.model.set_weights(weights)
        sources, references = zip(*self.pairs, strict=True)
        lengths = [len(ids) + 1 for ids in self._judge.target_tokenizer.encode([*references])]
        found = self._judge.candidates(
            [*sources, *self._exercises], beam_size=1, max_length=min(max(lengths) + 7, MAX_TOKENS)
        )
        scores = score_translations([best.text for (best,) in found[: len(sources)]], references)
        placed = [not best.moved for (best,) in found[len(sources) :]]
        log_probability = self._judge.score(sources, references, length_penalty=0).sum()
        loss = -float(log_probability) / sum(lengths)
        return Figures(
            loss, scores.bleu, scores.chrf, sum(placed) / len(placed) if placed else None
        )
