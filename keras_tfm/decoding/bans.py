"""Tokens that a hypothesis may not take next."""

from dataclasses import dataclass

from keras import ops

from keras_tfm.backend import Tensor
from keras_tfm.decoding.search import IMPOSSIBLE
from keras_tfm.layers.masks import all_of


@dataclass(frozen=True, kw_only=True)
class Bans:
    """They steer a search, and leave its scores the model's own."""

    min_length: int = 0  # counting the end token
    no_repeat_ngram_size: int = 0

    def bias(self, ids: Tensor, index: Tensor, size: int, end_id: int) -> Tensor | None:
        """What to add to the logits for token `index` of `ids`, if anything is ever banned."""
        counts = self._repeats(ids, index, size) if self.no_repeat_ngram_size else None
        if self.min_length > 1:
            is_end = ops.cast(ops.equal(ops.arange(size, dtype="int32"), end_id), "float32")
            early = ops.reshape(is_end, (1, 1, -1)) * ops.cast(
                index + 1 < self.min_length, "float32"
            )
            counts = early if counts is None else counts + early
        return None if counts is None else ops.minimum(counts, 1) * IMPOSSIBLE

    def _repeats(self, ids: Tensor, index: Tensor, size: int) -> Tensor:
        """How often each token has followed the last few."""
        before, length = self.no_repeat_ngram_size - 1, ids.shape[-1]
        rows = ops.reshape(ids, (-1, length))
        padded = ops.pad(rows, [[0, 0], [before, 0]])
        places = ops.zeros_like(rows) + ops.arange(length, dtype="int32")
        follows = all_of(
            places < index,
            places >= before,
            *(
                ops.equal(
                    padded[:, n : n + length], ops.take(padded, ops.reshape(index + n, (1,)), 1)
                )
                for n in range(before)
            ),
        )
        count = ops.shape(rows)[0]
        cells = rows + ops.expand_dims(ops.arange(count, dtype="int32") * size, 1)
        totals = ops.segment_sum(
            ops.reshape(ops.cast(follows, "float32"), (-1,)),
            ops.reshape(cells, (-1,)),
            count * size,
        )
        return ops.reshape(totals, (-1, ids.shape[1], size))


NO_BANS = Bans()
