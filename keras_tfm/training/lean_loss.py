"""Cross-entropy from a decoder's states, without ever holding all the logits.

A token's loss is the logarithm of its softmax's denominator, less terms that are linear in the
state. Only the denominator needs many logits. It is summed over blocks of the vocabulary, which
is exact, or over one block that stands for all of it.
"""

import math
from typing import Any, NamedTuple

from keras import ops

from keras_tfm.backend import Tensor
from keras_tfm.backend.loops import map_blocks
from keras_tfm.kernels.dropout import mix
from keras_tfm.kernels.fusion import fused, fused_with_gradient
from keras_tfm.kernels.masking import MASKED_SCORE
from keras_tfm.kernels.products import as_rows

_IDS_FOR_EACH_WIDTH = 16  # in a block; the blocks' gradients are this much smaller than the logits
_CERTAIN_SHARE = 0.75  # of a sample, that the batch's own labels may take


class Logits(NamedTuple):
    """`states @ table.T + bias`, not yet multiplied."""

    states: Tensor  # [batch, length, width]
    table: Tensor  # [vocabulary, width]
    bias: Tensor | None


def lean_cross_entropy(
    labels: Tensor, logits: Logits, smoothing: float, samples: int | None = None
) -> Tensor:
    """Each token's loss, for labels in range. With `samples`, an estimate from so many ids."""
    states, size = as_rows(logits.states), logits.table.shape[0]
    flat = ops.reshape(labels, (-1,))
    if samples is None or samples >= size:
        ids, counts = _every_id(size, _IDS_FOR_EACH_WIDTH * states.shape[-1])
    else:
        ids, counts = fused(_sample, flat, ops.stop_gradient(states), size, samples)
    table = _dense(logits.table)
    bias = ops.zeros(size, "float32") if logits.bias is None else _dense(logits.bias)
    rows, biases = ops.take(table, ids, axis=0), ops.take(bias, ids)
    offsets = ops.where(counts > 0, biases + ops.log(ops.maximum(counts, 1)), MASKED_SCORE)
    others = _log_total_of_others(states, ops.cast(rows, states.dtype), offsets, ids, flat)
    own = ops.take(table, flat, axis=0), ops.take(bias, flat)
    losses = fused_with_gradient(_losses, states, others, own, (rows, biases, counts), smoothing)
    return ops.reshape(losses, ops.shape(labels))


def _dense(weights: Tensor) -> Tensor:
    """In float32, with a dense gradient: Keras would square a sparse one's repeated rows apart."""
    return ops.reshape(ops.cast(weights, "float32"), weights.shape)


def _losses(
    states: Tensor,
    others: Tensor,
    own: tuple[Tensor, ...],
    scored: tuple[Tensor, ...],
    smoothing: float,
) -> Tensor:
    x, (rows, biases, counts) = ops.cast(states, "float32"), scored
    shares = counts / ops.sum(counts)
    chosen = ops.sum(x * own[0], axis=-1) + own[1]
    mean_row = ops.sum(rows * ops.expand_dims(shares, -1), axis=(0, 1))
    mean = ops.sum(x * mean_row, axis=-1) + ops.sum(biases * shares)
    return ops.softplus(others - chosen) + smoothing * (chosen - mean)


def _every_id(size: int, block: int) -> tuple[Tensor, Tensor]:
    """`[blocks, ids]`, and how often each counts: once, or not at all where it pads."""
    blocks = math.ceil(size / block)
    places = ops.arange(blocks * math.ceil(size / blocks), dtype="int32")
    places = ops.reshape(places, (blocks, -1))
    return ops.minimum(places, size - 1), ops.cast(places < size, "float32")


def _sample(labels: Tensor, states: Tensor, size: int, samples: int) -> tuple[Tensor, Tensor]:
    """One block: the batch's labels, and a uniform sample of the other ids that counts for all."""
    is_label = ops.cast(ops.segment_sum(ops.ones_like(labels), labels, size) > 0, "int32")
    is_certain = is_label * ops.cast(ops.cumsum(is_label) <= int(_CERTAIN_SHARE * samples), "int32")
    # The states change at every step, so they seed the draw, and a resumed run needs no seed.
    key = ops.view(ops.sum(ops.abs(ops.cast(states[:8], "float32"))), "int32")
    draws = ops.cast(mix(ops.arange(size, dtype="int32"), key), "float32") / 2.0**33
    ids = ops.cast(ops.top_k(draws + ops.cast(is_certain, "float32"), samples)[1], "int32")
    certain = ops.cast(ops.sum(is_certain), "float32")
    counts = ops.where(ops.take(is_certain, ids) > 0, 1.0, (size - certain) / (samples - certain))
    return ops.expand_dims(ids, 0), ops.expand_dims(counts, 0)


def _log_total_of_others(
    states: Tensor, rows: Tensor, offsets: Tensor, ids: Tensor, labels: Tensor
) -> Tensor:
    """For each token, log sum exp of the blocks' logits, but for its label's."""

    @ops.custom_gradient
    def log_total(states: Tensor, rows: Tensor, offsets: Tensor) -> tuple[Tensor, Any]:
        blocks = rows, offsets, ids
        # The logits of a single block are kept for the backward pass.
        kept = ops.matmul(states, ops.transpose(rows[0])) if ids.shape[0] == 1 else None

        def logits_of(rows: Tensor) -> Tensor:
            return ops.matmul(states, ops.transpose(rows)) if kept is None else kept

        def total_of(rows: Tensor, *columns: Tensor) -> Tensor:
            return fused(_log_total, logits_of(rows), *columns, labels)

        total = ops.logsumexp(map_blocks(total_of, blocks), axis=0)

        def gradient(*args: Tensor, upstream: Tensor | None = None) -> tuple[Tensor, ...]:
            upstream = args[0] if upstream is None else upstream

            def gradients_of(rows: Tensor, *columns: Tensor) -> tuple[Tensor, ...]:
                slopes = fused(_slopes, logits_of(rows), *columns, labels, total, upstream)
                by_offset = ops.sum(ops.cast(slopes, "float32"), axis=0)
                return (
                    ops.matmul(slopes, rows),
                    ops.matmul(ops.transpose(slopes), states),
                    by_offset,
                )

            by_state, *others = map_blocks(gradients_of, blocks)
            return ops.cast(ops.sum(ops.cast(by_state, "float32"), axis=0), states.dtype), *others

        return total, gradient

    return log_total(states, rows, offsets)


def _of_others(logits: Tensor, offsets: Tensor, ids: Tensor, labels: Tensor) -> Tensor:
    is_label = ops.equal(ids, ops.expand_dims(labels, -1))
    return ops.where(is_label, MASKED_SCORE, ops.cast(logits, "float32") + offsets)


def _log_total(*block: Tensor) -> Tensor:
    return ops.logsumexp(_of_others(*block), axis=-1)


def _slopes(
    logits: Tensor, offsets: Tensor, ids: Tensor, labels: Tensor, total: Tensor, upstream: Tensor
) -> Tensor:
    shares = ops.exp(_of_others(logits, offsets, ids, labels) - ops.expand_dims(total, -1))
    return ops.cast(shares * ops.expand_dims(upstream, -1), logits.dtype)
