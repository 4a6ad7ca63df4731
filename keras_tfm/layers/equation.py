"""Equation 1 of the paper."""

from keras import ops

from keras_tfm.backend import Tensor
from keras_tfm.kernels.dropout import Dropout
from keras_tfm.kernels.masking import softmax, wide
from keras_tfm.kernels.products import matmul_by_head, scaled
from keras_tfm.layers.masks import AttentionMask


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: AttentionMask,
    scale: float,
    bias: Tensor | None,
    dropout: Dropout,
) -> tuple[Tensor, Tensor]:
    """Attention(Q, K, V) = softmax(Q K^T / sqrt(d_k)) V, and the softmax's weights.

    The tensors are `[batch, heads, length, width]`, and the paper's `scale` is 1 / sqrt(d_k).
    """
    scores = matmul_by_head(scaled(query, scale), ops.swapaxes(key, 2, 3))
    if bias is not None:
        scores = wide(scores)
        scores = scores + ops.cast(bias, scores.dtype)
    allowed = mask.dense(ops.shape(query)[2], ops.shape(key)[2])
    weights = ops.cast(softmax(scores, allowed), value.dtype)
    return matmul_by_head(dropout(weights), value), weights
