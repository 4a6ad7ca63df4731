"""Weights that make accumulated gradients equal those of one large batch."""

import functools
import math
from typing import Any

import keras
import numpy as np

from keras_tfm.checks import check_count
from keras_tfm.ids import DEFAULT_IDS


class Accumulated(keras.utils.PyDataset):
    """Batches for an optimizer with `gradient_accumulation_steps=steps`.

    Keras averages the gradients of a group of batches, so a token in an emptier batch would
    count for more. This weights each batch by its share of its group's real tokens. Batches of
    weight zero complete the last group. The batches must come in order: `Transformer.fit` sees
    to that, and other models need `shuffle=False`.

    Args:
        batches: `PackedPairs`, or any sequence of `(inputs, labels)`.

    >>> batches = [tfm.pad_pairs([[5]], [[6]]), tfm.pad_pairs([[5]], [[6, 7, 8, 9, 4]])]
    >>> [weights.tolist() for _, _, weights in tfm.Accumulated(batches, 2)]
    [[0.5], [1.5]]
    """

    def __init__(self, batches: Any, steps: int, *, pad_id: int = DEFAULT_IDS.pad) -> None:
        super().__init__()
        check_count("steps", steps)
        self.batches = batches
        self.steps = steps
        self.pad_id = pad_id
        self.has_one_shape = getattr(batches, "has_one_shape", False)
        self._group = functools.lru_cache(maxsize=1)(self._read_group)

    def __len__(self) -> int:
        return self.steps * math.ceil(len(self.batches) / self.steps)

    def __getitem__(self, index: int) -> tuple[Any, np.ndarray, np.ndarray]:
        group, rank = divmod(range(len(self))[index], self.steps)
        batches, shares = self._group(group)
        inputs, labels = batches[min(rank, len(batches) - 1)]
        return inputs, labels, np.full(len(labels), shares[rank] * self.steps, "float32")

    def _read_group(self, group: int) -> tuple[list[Any], np.ndarray]:
        indices = range(len(self.batches))[group * self.steps : (group + 1) * self.steps]
        batches = [self.batches[index] for index in indices]
        tokens = np.zeros(self.steps)
        tokens[: len(batches)] = [np.sum(labels != self.pad_id) for _, labels in batches]
        return batches, tokens / max(tokens.sum(), 1)

    def on_epoch_end(self) -> None:
        self._group.cache_clear()
        if isinstance(self.batches, keras.utils.PyDataset):
            self.batches.on_epoch_end()
