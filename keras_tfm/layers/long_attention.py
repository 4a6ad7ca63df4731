"""Chooses between the flash kernel, blocks of queries and the plain path for long inputs."""

from keras import ops

from keras_tfm import backend
from keras_tfm.backend import Tensor
from keras_tfm.layers.blockwise import attend_blockwise
from keras_tfm.layers.masks import AttentionMask

_FLASH_FROM = 512**2
# A CPU gains as soon as the scores outgrow its cache; an accelerator only saves memory.
_BLOCKWISE_FROM = {"cpu": 1024**2, "accelerator": 4096**2}


def attend_if_long(
    query: Tensor,
    key_t: Tensor,
    value: Tensor,
    mask: AttentionMask,
    rate: float,
    dropout_key: Tensor | None,
    training: bool | None,
) -> Tensor | None:
    """The output for a scaled K^T, or None where the lengths are short or not known yet."""
    queries, keys = query.shape[2], value.shape[2]
    if not (isinstance(queries, int) and isinstance(keys, int)) or queries * keys < _FLASH_FROM:
        return None
    key = ops.swapaxes(key_t, 2, 3)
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
    if is_huge:
        return attend_blockwise(query, key, value, mask, rate, dropout_key, training)
    return None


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
