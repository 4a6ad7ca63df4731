"""Which batch each step of a run trains on."""

import functools
import itertools
import math

import keras

from keras_tfm.backend.devices import device_count
from keras_tfm.recipes.data import Sides, TrainingText, after, encode_pairs
from keras_tfm.recipes.recipe import Plan
from keras_tfm.text.limits import Encode
from keras_tfm.text.sampling import SubwordSampler
from keras_tfm.text.tokenizer import Tokenizer
from keras_tfm.text.typed.lessons import Lessons
from keras_tfm.training.packed_rows import Batch
from keras_tfm.training.packing import PackedPairs
from keras_tfm.training.sequences import TokenSequences

_MOST_SAMPLED_PAIRS = 500_000
VARIED_SHARE = 0.8  # of a run, that gets fresh practice in copying where no subwords are sampled


class Curriculum(keras.utils.PyDataset):
    """The batches of a run from batch `start` onwards, as one long epoch of one shape.

    A run opens in both directions (Ding et al. 2021), goes on with sampled subwords (Kudo 2018)
    and ends on the subwords that translation will see. A batch depends only on its number, so a
    resumed run sees what an unbroken one would. Without `lessons`, all batches are of `plain`.
    """

    has_one_shape = True

    def __init__(
        self,
        text: TrainingText,
        lessons: Lessons | None,
        plain: Sides,
        tokenizers: tuple[Tokenizer, Tokenizer],
        prefix_ids: list[int],
        recipe: Plan,
    ) -> None:
        super().__init__()
        self.start = 0
        self.total = recipe.steps * recipe.accumulate
        pack = functools.partial(
            PackedPairs,
            batch_tokens=recipe.batch_tokens,
            seed=recipe.seed,
            special_ids=tokenizers[0].special_ids,
        )
        self.plain = pack(*plain)
        if recipe.two_way_share:
            self.plain = pack(*plain, row_length=max(self.plain.row_lengths))
        rows = device_count() * math.ceil(self.plain.rows / device_count())
        pack = functools.partial(pack, row_length=self.plain.row_lengths, rows=rows)
        if rows != self.plain.rows:
            self.plain = pack(*plain)

        self._phases = []  # each with the batch at which it ends
        varied, share = (
            plain,
            recipe.sampled_share or VARIED_SHARE * bool(lessons and lessons.varies),
        )
        copies = copies_for(recipe, self.total * share / len(self.plain), len(plain[0]))
        if lessons and (recipe.sampled_share or copies > 1):
            source, target = _encoders(tokenizers, recipe)
            encoders, varied = (
                (after(prefix_ids, source), target),
                (TokenSequences(), TokenSequences()),
            )
            for seed in range(recipe.seed + 1, recipe.seed + 1 + copies):
                encode_pairs(lessons.of(text, seed), encoders, self.plain.row_lengths, into=varied)
            varied = varied if len(varied[0]) else plain
        if recipe.two_way_share:
            both = (TokenSequences.joined(*varied), TokenSequences.joined(*varied[::-1]))
            self._phases.append((pack(*both), round(self.total * recipe.two_way_share)))
        if share > recipe.two_way_share and varied is not plain:
            self._phases.append((pack(*varied), round(self.total * share)))
        self._phases.append((self.plain, self.total))

    @property
    def fill(self) -> float:
        """The share of the run's positions that hold real tokens."""
        spans = itertools.pairwise([0, *(end for _, end in self._phases)])
        fills = (
            data.fill * (end - start)
            for (data, _), (start, end) in zip(self._phases, spans, strict=True)
        )
        return sum(fills) / self.total

    def __len__(self) -> int:
        return self.total - self.start

    def __getitem__(self, index: int) -> Batch:
        number, phase_start = self.start + index, 0
        for data, end in self._phases:
            if number < end:
                return data.batch(*divmod(number - phase_start, len(data)))
            phase_start = end
        raise IndexError(index)


def copies_for(recipe: Plan, epochs: float, pairs: int) -> int:
    """How often to encode the corpus anew, for so many varied epochs. Each copy takes seconds."""
    uses = 3 if recipe.sampled_share else 4
    return min(math.ceil(epochs / uses), math.ceil(_MOST_SAMPLED_PAIRS / pairs))


def _encoders(tokenizers: tuple[Tokenizer, Tokenizer], recipe: Plan) -> tuple[Encode, Encode]:
    if not recipe.sampled_share:
        return tokenizers[0].encode, tokenizers[1].encode
    source = target = SubwordSampler(tokenizers[0].processor, recipe.seed)
    if tokenizers[1] is not tokenizers[0]:
        target = SubwordSampler(tokenizers[1].processor, recipe.seed + 1)
    return source, target
