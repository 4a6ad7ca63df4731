"""Moves constant work into a stack's weights, for an interpreter that pays for each operation.

A pre-norm's gain and bias go into the products that read it, and attention's scale into the
queries' product. If all that is added to the residual stream has a mean of zero, a layer norm
need not subtract one, so each sublayer's output weights are centred.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_tfm.backend import to_numpy
from keras_tfm.kernels.norms import centred
from keras_tfm.layers.sublayers import Residual
from keras_tfm.models.stacks import Stack

# Gains that differ by more are there to tame outliers, which int8 activations could not hold.
_MOST_GAIN_SPREAD = 8


class _Sublayer(NamedTuple):
    residual: Residual
    readers: list[keras.layers.Dense]  # of the norm's output
    writer: keras.layers.Dense


def fold(stack: Stack) -> None:
    """Changes the stack in place. Its last norm stays, since a tied table is stored once."""
    for block in stack.blocks:
        for attention in filter(None, (block.self_attention, _cross_attention(block))):
            key_dim = attention.query_dense.units // attention.num_heads
            scale = key_dim**-0.5 if attention.scale is None else attention.scale
            attention.query_dense.set_weights(
                [x * scale for x in attention.query_dense.get_weights()]
            )
            attention.scale, attention.is_frozen = 1.0, True
    sublayers = [sublayer for block in stack.blocks for sublayer in _sublayers(block)]
    if not all(map(_can_fold, sublayers)):
        return
    subtracts_mean = stack.blocks[0].normalization == "layer"
    for residual, readers, writer in sublayers:
        gain, *shift = residual.norm.get_weights()
        for reader in readers:
            kernel, *bias = reader.get_weights()
            bias = [bias[0] + shift[0] @ kernel] if shift else bias
            reader.set_weights([gain[:, None] * kernel, *bias])
        if subtracts_mean:
            writer.set_weights([x - x.mean(axis=-1, keepdims=True) for x in writer.get_weights()])
        residual.is_folded = True
    if subtracts_mean:
        stack.centring = keras.layers.Activation(centred, dtype="float32")  # which keeps a mask


def _cross_attention(block: Any) -> Any:
    return getattr(block, "cross_attention", None)


def _sublayers(block: Any) -> Iterator[_Sublayer]:
    own, network = block.self_attention, block.feed_forward
    readers = [own.query_dense, own.key_dense, own.value_dense]
    yield _Sublayer(block.self_residual, readers, own.output_dense)
    if cross := _cross_attention(block):
        yield _Sublayer(block.cross_residual, [cross.query_dense], cross.output_dense)
    readers = [network.intermediate_dense, *([network.gate_dense] if network.gated else [])]
    yield _Sublayer(block.feed_forward_residual, readers, network.output_dense)


def _can_fold(sublayer: _Sublayer) -> bool:
    gain, *shift = (np.abs(to_numpy(x.value)) for x in sublayer.residual.norm.weights)
    return (
        sublayer.residual.normalize_first
        and (not shift or all(reader.use_bias for reader in sublayer.readers))
        and np.median(gain) <= _MOST_GAIN_SPREAD * gain.min()
    )
