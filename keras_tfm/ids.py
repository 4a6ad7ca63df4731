"""Token ids: the special ones, and the check that the rest fit a vocabulary."""

from typing import Any, NamedTuple

import numpy as np
from keras import ops

from keras_tfm.backend import Tensor, is_concrete, to_numpy
from keras_tfm.backend.checks import check_tensors

UNKNOWN_ID = 1


class SpecialIds(NamedTuple):
    """The ids that pad a row, start a target and end a sentence.

    >>> barts = tfm.SpecialIds(pad=1, start=2, end=2)
    >>> tfm.pad_targets([[8], [9, 4]], barts)[1].tolist()
    [[8, 2, 1], [9, 4, 2]]
    """

    pad: int = 0
    start: int = 2
    end: int = 3


DEFAULT_IDS = SpecialIds()


def real_with_start(ids: Tensor, pad_id: int) -> Tensor:
    """Which of a decoder's inputs are not padding, if that is also its start token.

    A start token stands before a real one, or first in a row that has none.
    """
    real = ops.cast(ops.not_equal(ids, pad_id), "int32")
    is_blank = 1 - ops.max(real, axis=1, keepdims=True)
    following = ops.concatenate([real[:, 1:], ops.zeros_like(is_blank)], axis=1)
    first = ops.concatenate([is_blank, ops.zeros_like(real[:, 1:])], axis=1)
    return real + following + first > 0


def real_decoder_inputs(ids: Tensor, special: SpecialIds) -> Tensor:
    if special.start == special.pad:
        return real_with_start(ids, special.pad)
    return ops.not_equal(ids, special.pad)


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


def as_array(rows: list[Any]) -> np.ndarray:
    """Rows of different lengths give an array of objects, which `check_tensors` refuses."""
    is_ragged = len({np.size(row) for row in rows}) > 1
    return np.asarray(rows, object if is_ragged else None)


def id_matrix(name: str, ids: Any, vocabulary_size: int, pad_id: int) -> np.ndarray:
    """Checked `[batch, length]` ids. A list of rows of different lengths is padded."""
    rows = list(map(to_numpy, ids)) if isinstance(ids, list | tuple) else None
    if rows is not None and all(row.ndim == 1 for row in rows):
        flat, lengths = np.concatenate([np.zeros(0, int), *rows]), np.fromiter(map(len, rows), int)
        ids = np.full((len(rows), lengths.max(initial=0)), pad_id, flat.dtype)
        ids[np.arange(ids.shape[1]) < lengths[:, None]] = flat
    check_tensors(ids)
    matrix = to_numpy(ids)
    if matrix.ndim != 2:
        raise ValueError(f"`{name}` must have shape [batch, length]; got {matrix.shape}.")
    check_ids(name, matrix, vocabulary_size)
    return matrix.astype("int32")
