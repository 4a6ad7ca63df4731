"""Token ids: the special ones, and the check that the rest fit a vocabulary."""

from typing import NamedTuple

import numpy as np

from keras_tfm.backend import Tensor, is_concrete, to_numpy

UNKNOWN_ID = 1


class SpecialIds(NamedTuple):
    """The ids that pad a row, start a target and end a sentence.

    >>> tfm.SpecialIds(pad=1, start=2, end=2)
    SpecialIds(pad=1, start=2, end=2)
    """

    pad: int = 0
    start: int = 2
    end: int = 3


DEFAULT_IDS = SpecialIds()


def check_ids(name: str, ids: Tensor, vocabulary_size: int) -> None:
    """Refuses ids outside the vocabulary, where their values can be read."""
    if not is_concrete(ids):
        return
    values = to_numpy(ids)
    if values.dtype.kind not in "iuf" or (values.dtype.kind == "f" and np.any(values % 1)):
        raise ValueError(f"`{name}` must hold whole-number ids; got {values.dtype} values.")
    if values.size and (values.min() < 0 or values.max() >= vocabulary_size):
        culprit = values.min() if values.min() < 0 else values.max()
        raise ValueError(
            f"`{name}` holds id {culprit}, out of range for a vocabulary of {vocabulary_size} "
            f"(0 to {vocabulary_size - 1}). Was it made by this model's tokenizer?"
        )
