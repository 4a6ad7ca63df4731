"""Equation 1 of the paper: Attention(Q, K, V) = softmax(Q K^T / sqrt(d_k)) V."""

import keras
from keras import ops

from keras_tfm.backend import Tensor

# Its exponential is exactly zero. Unlike -inf, it leaves a fully masked row finite.
MASKED_SCORE = -1e30


def _softmax(scores: Tensor) -> Tensor:
    # Keras warns of a softmax over one value, which is no mistake here.
    return ops.exp(scores - scores) if scores.shape[-1] == 1 else ops.softmax(scores)


def attention_weights(
    scaled_query: Tensor, key: Tensor, mask: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    """softmax(Q K^T) as `[batch, heads, queries, keys]`, and zero wherever `mask` is False."""
    scores = ops.matmul(scaled_query, ops.swapaxes(key, -1, -2))
    scores = ops.cast(scores, keras.backend.result_type(scores.dtype, "float32"))
    if bias is not None:
        scores = scores + ops.cast(bias, scores.dtype)
    if mask is None:
        weights = _softmax(scores)
    else:
        weights = ops.where(mask, _softmax(ops.where(mask, scores, MASKED_SCORE)), 0)
    return ops.cast(weights, scaled_query.dtype)
