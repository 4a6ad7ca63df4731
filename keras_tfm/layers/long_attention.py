"""Equation 1 for long inputs, in memory that grows with the length and not its square."""

import math
from typing import Any

from keras import ops

from keras_tfm import backend
from keras_tfm.backend import Tensor
from keras_tfm.layers.dropout import drop, mix
from keras_tfm.layers.equation import attention_weights
from keras_tfm.layers.masks import AttentionMask

_SCORES_IN_A_BLOCK = 2**19  # for each head; a block has 32 to 128 queries
_FLASH_FROM = 512**2
# A CPU gains as soon as the scores outgrow its cache; an accelerator only saves memory.
_BLOCKWISE_FROM = {"cpu": 1024**2, "accelerator": 4096**2}


def attend_if_long(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: AttentionMask,
    rate: float,
    dropout_key: Tensor | None,
) -> Tensor | None:
    """The output for a scaled query, or None where the lengths are short or not known yet."""
    queries, keys = query.shape[2], key.shape[2]
    if not (isinstance(queries, int) and isinstance(keys, int)) or queries * keys < _FLASH_FROM:
        return None
    if query.shape[0] != key.shape[0] or query.shape[1] != key.shape[1]:
        return None
    is_huge = (
        queries * keys >= _BLOCKWISE_FROM["accelerator" if backend.has_accelerator() else "cpu"]
    )
    needs_square = any(part is not None for part in mask[:-1]) or (mask.causal and queries != keys)
    if (
        dropout_key is None
        and backend.has_flash_attention(query, value)
        and not (is_huge and needs_square)
    ):
        return _flash(
            query, key, value, mask.dense(queries, keys) if needs_square else None, mask.causal
        )
    return _blockwise(query, key, value, mask, rate, dropout_key) if is_huge else None


def _flash(
    query: Tensor, key: Tensor, value: Tensor, allowed: Tensor | None, causal: bool
) -> Tensor:
    inputs = [ops.swapaxes(x, 1, 2) for x in (query, key, value)]
    if allowed is None:
        return ops.swapaxes(ops.dot_product_attention(*inputs, scale=1.0, is_causal=causal), 1, 2)
    # The kernel has no rule for a row with nothing to attend to, so such a row is zeroed after.
    has_any = ops.any(allowed, axis=-1, keepdims=True)
    allowed = ops.logical_or(allowed, ops.logical_not(has_any))
    allowed = ops.broadcast_to(
        allowed, (query.shape[0], allowed.shape[1], query.shape[2], key.shape[2])
    )
    output = ops.dot_product_attention(*inputs, mask=allowed, scale=1.0)
    return ops.where(has_any, ops.swapaxes(output, 1, 2), 0)


def _blockwise(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: AttentionMask,
    rate: float,
    dropout_key: Tensor | None,
) -> Tensor:
    """Under a causal mask, cuts the queries into spans that skip the keys they cannot see."""
    queries, keys = query.shape[2], key.shape[2]
    size = min(max(_SCORES_IN_A_BLOCK >> (keys - 1).bit_length(), 32), 128)
    spans = 1 if not mask.causal else 4 if keys <= 8192 else 2  # Each holds its keys' gradients.
    span = size * math.ceil(queries / size / spans)
    outputs = []
    for first in range(0, queries, span):
        last = min(first + span, queries)
        seen = max(last + keys - queries, 1) if mask.causal else keys

        def weights_of(
            block: Tensor, number: Tensor, key: Tensor, first: int = first, seen: int = seen
        ) -> Any:
            start = first + number * size
            rows = ops.minimum(start + ops.arange(size, dtype="int32"), queries - 1)
            weights = attention_weights(block, key, mask.dense(queries, keys, rows, seen))
            block_key = None if dropout_key is None else mix(ops.cast(start, "int32"), dropout_key)
            return weights, lambda x: drop(x, rate, block_key)

        outputs.append(
            _attend_span(
                query[:, :, first:last], key[:, :, :seen], value[:, :, :seen], size, weights_of
            )
        )
    return ops.concatenate(outputs, axis=2)


def _attend_span(query: Tensor, key: Tensor, value: Tensor, size: int, weights_of: Any) -> Tensor:
    """Attends a block at a time. The backward pass recomputes each block's weights."""
    length = query.shape[2]
    count = math.ceil(length / size)

    def to_blocks(x: Tensor) -> Tensor:
        x = ops.pad(x, [[0, 0], [0, 0], [0, count * size - length], [0, 0]])
        return ops.moveaxis(ops.reshape(x, (-1, x.shape[1], count, size, x.shape[3])), 2, 0)

    def from_blocks(x: Tensor) -> Tensor:
        x = ops.reshape(ops.moveaxis(x, 0, 2), (-1, x.shape[2], count * size, x.shape[4]))
        return x[:, :, :length]

    def each_block(body: Any, *state: Tensor) -> tuple[Tensor, ...]:
        first = ops.convert_to_tensor(0, "int32")
        return ops.while_loop(
            lambda n, *_: n < count, lambda n, *s: (n + 1, *body(n, *s)), (first, *state)
        )[1:]

    def put(blocks: Tensor, number: Tensor, block: Tensor) -> Tensor:
        return ops.scatter_update(blocks, ops.reshape(number, (1, 1)), block[None])

    @ops.custom_gradient
    def attend(blocks: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Any]:
        def forward(number: Tensor, outputs: Tensor) -> tuple[Tensor]:
            weights, dropout = weights_of(blocks[number], number, key)
            return (put(outputs, number, ops.matmul(dropout(weights), value)),)

        shape = (*ops.shape(blocks)[:-1], value.shape[-1])
        (outputs,) = each_block(forward, ops.zeros(shape, value.dtype))

        def gradient(*args: Tensor, upstream: Tensor | None = None) -> tuple[Tensor, ...]:
            d_outputs = args[0] if upstream is None else upstream

            def backward(number: Tensor, d_blocks: Tensor, d_key: Tensor, d_value: Tensor) -> Any:
                block, d_output = blocks[number], d_outputs[number]
                weights, dropout = weights_of(block, number, key)
                d_weights = dropout(ops.matmul(d_output, ops.swapaxes(value, 2, 3)))
                d_scores = weights * (
                    d_weights - ops.sum(d_output * outputs[number], -1, keepdims=True)
                )
                return (
                    put(d_blocks, number, ops.matmul(d_scores, key)),
                    d_key + _transposed_product(block, d_scores),
                    d_value + _transposed_product(d_output, dropout(weights)),
                )

            sums = [ops.swapaxes(ops.zeros_like(x, "float32"), 2, 3) for x in (key, value)]
            d_blocks, *sums = each_block(backward, ops.zeros_like(blocks), *sums)
            return d_blocks, *(ops.cast(ops.swapaxes(x, 2, 3), key.dtype) for x in sums)

        return outputs, gradient

    return from_blocks(attend(to_blocks(query), key, value))


def _transposed_product(narrow: Tensor, wide: Tensor) -> Tensor:
    """`narrow^T wide` in float32, for summing over blocks. Only the small side is transposed."""
    return ops.cast(ops.matmul(ops.swapaxes(narrow, 2, 3), wide), "float32")
