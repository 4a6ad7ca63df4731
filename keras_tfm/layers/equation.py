"""Equation 1 of the paper: Attention(Q, K, V) = softmax(Q K^T / sqrt(d_k)) V."""

import keras
from keras import ops

from keras_tfm.backend import Tensor
from keras_tfm.backend.fusion import fused_in_training

# Its exponential is exactly zero. Unlike -inf, it leaves a fully masked row finite.
MASKED_SCORE = -1e30


def wide(x: Tensor) -> Tensor:
    """`x` in at least float32."""
    return ops.cast(x, keras.backend.result_type(x.dtype, "float32"))


def scaled_transpose(key: Tensor, scale: float | None) -> Tensor:
    """K^T / sqrt(d_k), or else K^T times `scale`. A cache holds its keys in this form."""
    key_dim = key.shape[-1]
    # A column, because oneDNN fuses a scalar with the product and the bias, and that kernel
    # makes a TensorFlow loop return empty tensors.
    factors = [[key_dim**-0.5 if scale is None else scale]] * key_dim
    return ops.swapaxes(key, 2, 3) * ops.convert_to_tensor(factors, key.dtype)


def attention_weights(
    query: Tensor,
    key_t: Tensor,
    mask: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool | None = False,
) -> Tensor:
    """softmax(Q K^T) as `[batch, heads, queries, keys]`, and zero wherever `mask` is False."""
    scores = wide(ops.matmul(query, key_t))
    if bias is not None:
        scores = scores + ops.cast(bias, scores.dtype)
    weights = fused_in_training(training, _softmax, scores, mask, gradient=_softmax_gradient)
    return ops.cast(weights, query.dtype)


def _softmax(scores: Tensor, mask: Tensor | None) -> Tensor:
    if mask is not None:
        return ops.where(mask, _softmax(ops.where(mask, scores, MASKED_SCORE), None), 0)
    # Keras warns of a softmax over one value, which is no mistake here.
    return ops.exp(scores - scores) if scores.shape[-1] == 1 else ops.softmax(scores)


def _softmax_gradient(upstream: Tensor, weights: Tensor) -> Tensor:
    """It needs no mask, since a masked weight is zero."""
    return weights * (upstream - ops.sum(upstream * weights, axis=-1, keepdims=True))
