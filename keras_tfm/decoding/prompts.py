"""Prompts of different lengths, in the form in which a decoder reads them."""

from typing import NamedTuple

from keras import ops

from keras_tfm.backend import Tensor, take_in_rows
from keras_tfm.ids import SpecialIds, real_decoder_inputs
from keras_tfm.layers.masks import end_of, positions_from


class Prompt(NamedTuple):
    """All of each row's prompt but its last token, which is the input of the first step."""

    inputs: Tensor  # [batch, length, ...], padded on the left
    mask: Tensor  # [batch, length], False for padding


def right_aligned(x: Tensor, real: Tensor, fill: int) -> Tensor:
    """`x`, one position longer, with each row's last real position at its end."""
    length = ops.shape(x)[1]
    index = positions_from(end_of(real, length) - length - 1, length + 1)
    inside = index >= 0 if len(x.shape) == 2 else ops.expand_dims(index >= 0, 2)
    return ops.where(inside, take_in_rows(x, ops.maximum(index, 0)), fill)


def split_ids(prompt_ids: Tensor, special: SpecialIds) -> tuple[Prompt, Tensor]:
    """For ids that are padded on either side: the prompt, and each row's last id, `[batch, 1]`."""
    real = real_decoder_inputs(prompt_ids, special)
    ids = right_aligned(prompt_ids, real, special.pad)
    mask = right_aligned(ops.cast(real, "int32"), real, 0) > 0
    return Prompt(ids[:, :-1], mask[:, :-1]), ops.expand_dims(ids[:, -1], 1)
